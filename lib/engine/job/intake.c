#include "engine/job/intake.h"

#include <stdlib.h>
#include <string.h>

#include "util.h"

static void report_finding(struct lane *lane, const struct finding *finding, struct braid_error err)
{
	const struct order *order = &lane->job->context->order;
	const char *root = order->roots[finding->root].path;
	struct place source = place_of(root);
	struct braid_error ignored;
	char path[PATH_MAX];

	place_join(&source, path, source, finding->path, &ignored);
	lane_report_at(
		lane,
		(struct outcome){ .source = source.path,
				  .target = order_target(order, &order->roots[finding->root]),
				  .root = finding->root + 1,
				  .name = *finding->path ? finding->path : "." },
		err);
}

static void report_at_source(struct lane *lane, const struct finding *finding,
			     struct braid_error err)
{
	err.side = BRAID_SIDE_SOURCE;
	report_finding(lane, finding, err);
}

static void note_losses(struct lane *lane, const struct item *item)
{
	struct context *context = lane->job->context;

	if (lane->source->is_ftp || lane->target->is_ftp) {
		if (context->order.owners)
			context_lose(context, LOSS_OWNERS);
		if (context->order.xattrs && (lane->source->is_ftp || item_xattrs(item).len))
			context_lose(context, LOSS_XATTRS);
		if (lane->source->is_ftp || item->mtime.tv_nsec)
			context_lose(context, LOSS_FRACTIONS);
	}
	if (lane->target->is_ftp && item->holes)
		context_lose(context, LOSS_HOLES);
}

/* Returns null after reporting. top is where the finding's root goes. */
static struct item *item_for(struct lane *lane, struct braid_accounts *accounts,
			     const struct finding *finding, const char *top)
{
	const struct order *order = &lane->job->context->order;
	struct place source = place_of(order->roots[finding->root].path), target;
	char source_path[PATH_MAX], target_path[PATH_MAX];
	struct braid_error err;
	struct item *item;

	source.root = finding->root;
	source.ticket = finding->ticket;
	if (place_join(&source, source_path, source, finding->path, &err) < 0 ||
	    place_join(&target, target_path, place_of(top), finding->path, &err) < 0 ||
	    item_new(&item, source, target, &finding->entry, &err) < 0) {
		report_at_source(lane, finding, err);
		return nullptr;
	}
	item->uid = (uid_t)-1;
	item->gid = (gid_t)-1;
	if (order->owners && !lane->source->is_ftp)
		braid_accounts_find(accounts, &finding->entry, &item->uid, &item->gid);
	item->weight = order_weight(order, finding->root, finding->path);
	item->enclosure = finding->enclosure;
	item->sum = finding->sum;
	item->content = finding->enclosure == ENCLOSE_CONTENT ? finding->content.bytes : nullptr;
	note_losses(lane, item);
	return item;
}

/* A name that cannot be examined counts as new; writing it will tell what is wrong. */
static bool find_old(struct intake *intake, const struct item *item, struct braid_entry *old)
{
	struct endpoint *target = intake_lane(intake)->target;
	struct braid_error err;

	if (place_is_named(item_target(item)) && intake->plan.kind == PLAN_ABSENT)
		return false;
	int rc = intake->fresh ? -ENOENT : target->ops->look(target, item_target(item), old, &err);

	if (rc < 0 && !intake->fresh && target->unreachable)
		lane_report(intake_lane(intake), item, err);
	return rc == 0;
}

static int judge(struct intake *intake, struct item *item, struct braid_error *err)
{
	struct lane *lane = intake_lane(intake);
	struct braid_entry old;

	item->change = item->in_place ? CHANGE_CONTENT : CHANGE_NEW;
	if (item->in_place || !find_old(intake, item, &old))
		return 0;
	if (braid_entry_is_link(&old) || S_ISREG(old.mode) || !(old.mode & S_IFMT)) {
		compare_item(item, &old, lane->target,
			     lane->source->is_ftp || lane->target->is_ftp);
		return 0;
	}
	if (!S_ISDIR(old.mode))
		return braid_fail(err, BRAID_FAULT_FILES, EEXIST,
				  "a device or a pipe has that name");
	if (intake_make_way(intake, item, &old))
		return 0;
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_FILES, EISDIR, "a directory has that name"),
			    "remove it, or use 'braid sync --delete'");
}

/* Whether the item is a further name of a file, and so waits to be linked to its copy. */
static bool is_further_name(struct intake *intake, const struct item *item)
{
	struct original *original = item->inode ? inodes_find(&intake->job.inodes, item) : nullptr;
	bool further = original && !intake_lane(intake)->target->is_ftp && !item->in_place;

	if (original && !further)
		context_lose(intake->job.context, LOSS_HARD_LINKS);
	if (item->inode && !original)
		inodes_add(&intake->job.inodes, item);
	free(original);
	return further;
}

/* Takes the item. */
static void consider(struct intake *intake, struct item *item, enum duty duty)
{
	struct lane *lane = intake_lane(intake);
	struct endpoint *source = lane->source;
	struct braid_error err;
	int rc = duty == DUTY_LINK ? 0 : judge(intake, item, &err);
	bool link = S_ISLNK(item->mode), settled = item->change == CHANGE_NONE && !item->in_doubt;

	if (rc == 0 && (link ? !settled : is_further_name(intake, item))) {
		rc = item_spool(&intake->links, item, &err);
	} else if (rc == 0 &&
		   (link || !source->ops->foresee || !source->ops->foresee(source, item))) {
		if (!settled) {
			lane_offer(lane, item);
			return;
		}
		intake->job.context->counts[COUNT_UNCHANGED]++;
	}
	intake->passed_over |= rc < 0;
	if (rc < 0)
		lane_report(lane, item, err);
	item_free(item);
}

static void shape_root_file(struct intake *intake, struct item *item, const struct placing *placing)
{
	struct braid_range part = intake->job.context->order.part;

	item->is_part = part.end > 0;
	item->in_place = placing->in_place || item->is_part;
	if (item->is_part && item->size != BRAID_SIZE_UNKNOWN)
		item->size = MIN(item->size, part.end) - MIN(item->size, part.start);
	if (S_ISREG(item->mode))
		return;
	item->mode = S_IFIFO | placing->mode;
	item->has_permissions = intake->has_pipe = true;
	item->has_mtime = false;
	item->uid = (uid_t)-1;
	item->gid = (gid_t)-1;
}

/* Takes the item. */
static void take_root_file(struct intake *intake, struct item *item, enum claim claim)
{
	enum duty duty = intake_duty(intake, item, claim);
	struct braid_error err;

	if (duty && intake->job.context->order.began && (item->in_place || !S_ISREG(item->mode))) {
		braid_error_set(
			&err, BRAID_FAULT_NETWORK, EPROTO,
			"the connection was lost, and a pipe or a device cannot be resumed");
		lane_report(intake_lane(intake), item, err);
		duty = DUTY_NONE;
	}
	if (duty)
		consider(intake, item, duty);
	else
		item_free(item);
}

static int take_root(struct intake *intake, const struct finding *finding)
{
	struct lane *lane = intake_lane(intake);
	const struct order *order = &intake->job.context->order;
	const struct root *root = &order->roots[finding->root];
	bool directory = S_ISDIR(finding->entry.mode);
	struct placing placing = {};
	struct braid_error err;

	if (intake->targets[finding->root])
		return SKIP;
	if (directory &&
	    (root_has_target(root) ? *root->name : !order->recursive && !order->selects)) {
		braid_error_set(&err, BRAID_FAULT_FILES, EISDIR, "it is a directory");
		err.remedy = root_has_target(root) ? "end its URL with a slash to copy it"
						   : "give -r to copy it";
		report_at_source(lane, finding, err);
		return SKIP;
	}
	int rc = plan_place(&intake->plan, lane->target, root, directory, &placing, &err);
	char *top = rc == 0 && directory ? strdup(placing.path) : nullptr;

	intake->targets[finding->root] = top;
	if (rc == 0 && directory && !top)
		rc = braid_no_memory(&err);
	if (rc < 0)
		report_finding(lane, finding, err);
	intake->passed_over |= rc < 0;
	if (rc == 0 && !order->alone && !intake_join(intake, order->target, false)) {
		intake->plan.is_hopeless = true;
		return SKIP;
	}
	intake->borrowed =
		placing.borrowed && !(top && order->alone && order->shard.count &&
				      ledger_tells_of_copy(lane->target, top, &finding->entry));
	struct item *item = rc < 0 || directory
				    ? nullptr
				    : item_for(lane, &intake->accounts, finding, placing.path);

	if (!item)
		return rc == 0 && directory ? 0 : SKIP;
	shape_root_file(intake, item, &placing);
	take_root_file(intake, item, finding->claim);
	return 0;
}

static void take_name(struct intake *intake, struct item *item, enum claim claim)
{
	struct lane *lane = intake_lane(intake);
	enum duty duty = intake_duty(intake, item, claim);
	struct braid_error err;

	if (!duty) {
		item_free(item);
		return;
	}
	if (S_ISREG(item->mode) || S_ISLNK(item->mode)) {
		consider(intake, item, duty);
		return;
	}
	braid_error_set(&err, BRAID_FAULT_FILES, ENOTSUP,
			item->mode & S_IFMT ? "not a regular file, a directory or a link"
					    : "the server cannot tell what it is");
	err.remedy =
		item->mode & S_IFMT
			? "leave it out with --exclude, or name it by itself to copy what it gives"
			: "check the permissions of its directory";
	endpoint_blame(lane->source, -1, &err);
	lane_report(lane, item, err);
	item_free(item);
}

static int take_below(struct intake *intake, const struct finding *finding)
{
	struct lane *lane = intake_lane(intake);
	const char *top = intake->targets[finding->root];
	bool directory = S_ISDIR(finding->entry.mode);

	if (!top || intake_skips(intake, finding) ||
	    order_excludes(&intake->job.context->order, finding->root, finding->path, directory))
		return SKIP;
	intake_note_name(intake, finding->path);
	if (finding->step == STEP_NAME && directory) {
		intake_foresee_dir(intake, top, finding->path);
		return 0;
	}
	struct item *item = item_for(lane, &intake->accounts, finding, top);

	if (item && finding->step == STEP_ENTER)
		return intake_enter(intake, item, finding->whole);
	if (item)
		take_name(intake, item, finding->claim);
	return item ? 0 : SKIP;
}

int intake_take(void *arg, struct finding *finding)
{
	struct intake *intake = arg;
	struct lane *lane = intake_lane(intake);

	if (job_is_over(&intake->job) || intake->plan.is_hopeless)
		return -ECANCELED;
	/* An FTP server gives up on a listing that is not read. */
	if ((finding->step == STEP_ENTER || !lane->source->is_ftp) &&
	    queue_is_long(&intake->job.queue)) {
		lane_commit(lane);
		queue_pause(&intake->job.queue);
	}
	lane_commit_if_due(lane);
	if (finding->step != STEP_NAME && finding->step != STEP_PROBLEM)
		intake_leave(intake, finding->step == STEP_LEAVE);
	if (finding->step == STEP_PROBLEM)
		report_at_source(lane, finding, *finding->problem);
	if (finding->step == STEP_ROOT)
		return take_root(intake, finding);
	return finding->step == STEP_ENTER || finding->step == STEP_NAME
		       ? take_below(intake, finding)
		       : 0;
}

void intake_take_again(struct intake *intake, struct lane *lane, struct braid_accounts *accounts,
		       const struct finding *finding)
{
	const char *top = intake->targets[finding->root];

	if (finding->step == STEP_PROBLEM) {
		report_at_source(lane, finding, *finding->problem);
		return;
	}
	struct item *item = top ? item_for(lane, accounts, finding, top) : nullptr;

	if (item) {
		item->change = finding->change == CHANGE_NEW ? CHANGE_NEW : CHANGE_CONTENT;
		lane_offer(lane, item);
	}
}

int intake_init(struct intake *intake, struct endpoint *source, struct endpoint *target,
		struct braid_error *err)
{
	*intake = (struct intake){ .targets = calloc(source->context->order.root_count + 1,
						     sizeof(*intake->targets)) };
	if (!intake->targets)
		return braid_no_memory(err);
	job_init(&intake->job, source, target);
	intake->doomed = intake_removal(intake);
	return 0;
}
