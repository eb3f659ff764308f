/* The end of a job, once all its files are in: links, deletions, and directories' attributes. */
#include <stdlib.h>

#include "engine/job/intake.h"

/* How long a chain of links can be, on a server that links only to what exists. */
enum { LINK_ROUNDS = 8 };

struct item *intake_unspool(struct intake *intake, struct braid_spool *spool, uint64_t *position,
			    bool forward)
{
	struct job *job = &intake->job;
	struct braid_error err;
	struct item *item = nullptr;
	int rc = job_is_over(job) ? 0 : item_unspool(spool, position, forward, &item, &err);

	if (rc < 0)
		job_stop(job, &err);
	return rc > 0 ? item : nullptr;
}

/* Whether the first name's copy is there, as this job left it, and so can be linked to. */
static bool is_sound(struct endpoint *target, const struct item *alias, struct braid_entry *copy)
{
	struct braid_error ignored;

	return target->ops->look(target, item_original(alias), copy, &ignored) == 0 &&
	       S_ISREG(copy->mode) && copy->size == alias->size &&
	       copy->mtime.tv_sec == alias->mtime.tv_sec;
}

/* Returns null if there is nothing to link to. */
static struct item *alias_for(struct endpoint *target, const struct item *item,
			      const struct original *original)
{
	struct braid_entry facts = { .link = original->path, .xattrs = item_xattrs(item) }, old;
	struct braid_error ignored;
	struct item *alias;

	if (item_new(&alias, item_source(item), item_target(item), &facts, &ignored) < 0)
		return nullptr;
	struct item sizes = *alias;

	*alias = *item;
	alias->bytes = sizes.bytes;
	alias->xattrs_at = sizes.xattrs_at;
	alias->link_trusted = original->trusted;
	alias->is_alias = true;
	alias->in_doubt = false;
	alias->change = item->change == CHANGE_NEW ? CHANGE_NEW : CHANGE_CONTENT;
	bool sound = is_sound(target, alias, &facts);

	if (sound && !original->changes &&
	    target->ops->look(target, item_target(alias), &old, &ignored) == 0 &&
	    old.device == facts.device && old.inode == facts.inode)
		alias->change = CHANGE_NONE;
	if (sound || target->context->order.dry_run)
		return alias;
	context_lose(target->context, LOSS_HARD_LINKS);
	item_free(alias);
	return nullptr;
}

/* Makes a further name of a file into a link to its first. If the first has no good copy, this one
 * stays a file, and is copied in its place. */
static struct item *as_alias(struct lane *lane, struct item *item)
{
	struct original *original = inodes_find(&lane->job->inodes, item);
	struct item *alias = original ? alias_for(lane->target, item, original) : nullptr;

	free(original);
	if (alias)
		item_free(item);
	else
		inodes_add(&lane->job->inodes, item);
	return alias ? alias : item;
}

static void make_link(struct intake *intake, struct item *item)
{
	struct lane *lane = intake_lane(intake);
	struct context *context = intake->job.context;
	bool stands_in = S_ISREG(item->mode) && !item->is_alias;
	struct braid_error err;

	if (item->is_alias && item->change == CHANGE_NONE) {
		context->counts[COUNT_UNCHANGED]++;
		item_free(item);
		return;
	}
	context->counts[COUNT_FILES_TOTAL] += item->rounds == 0;
	int rc = lane_copy(lane, item, &err);

	if (rc == 0 && stands_in) /* further names need it under its own */
		lane_commit(lane);
	if (rc == 0)
		return;
	if (rc == -ENOLINK && ++item->rounds < LINK_ROUNDS)
		rc = item_spool(&intake->links, item, &err);
	if (rc < 0)
		lane_report(lane, item, err);
	item_free(item);
}

static void make_links(struct intake *intake)
{
	struct lane *lane = intake_lane(intake);
	uint64_t position = 0;
	unsigned round = 0;

	for (struct item *item; (item = intake_unspool(intake, &intake->links, &position, true));) {
		if (item->rounds > round) {
			round = item->rounds;
			lane_commit(lane);
		}
		make_link(intake, S_ISREG(item->mode) ? as_alias(lane, item) : item);
	}
	if (lane->group_count > 0)
		lane_commit(lane);
}

static void adjust_directories(struct lane *lane, struct item *const *items, size_t count)
{
	struct endpoint *target = lane->target;
	bool done = count > 1 && target->ops->adjust_many &&
		    target->ops->adjust_many(target, items, count);
	struct braid_error err;

	for (size_t i = 0; i < count; i++) {
		if (!done && !job_is_over(lane->job) &&
		    target->ops->adjust(target, items[i], &err) < 0)
			lane_report(lane, items[i], err);
		item_free(items[i]);
	}
}

static void finish_directories(struct intake *intake)
{
	struct lane *lane = intake_lane(intake);
	uint64_t position = intake->entered.size;
	struct item *items[BATCH_FILES];
	size_t count;

	do {
		for (count = 0;
		     count < BATCH_FILES &&
		     (items[count] = intake_unspool(intake, &intake->entered, &position, false));)
			count++;
		adjust_directories(lane, items, count);
	} while (count == BATCH_FILES);
	if (intake->entered.size > 0)
		lane_commit(lane);
}

/* Once the ledger has gone, only the top directory's time tells a late shard that it is the copy of
 * one, so that cannot wait for all the others. */
static void date_top(struct intake *intake)
{
	struct endpoint *target = intake_lane(intake)->target;
	uint64_t position = 0;
	struct item *top = intake_unspool(intake, &intake->entered, &position, true);
	struct braid_error ignored;

	if (top) {
		top->mode |= S_IRWXU;
		target->ops->adjust(target, top, &ignored);
	}
	item_free(top);
}

int intake_finish(struct intake *intake, struct braid_error *err)
{
	struct job *job = &intake->job;
	struct context *context = job->context;

	context->total_known = !intake->has_pipe;
	job_drain(job);
	make_links(intake);
	bool twins_are_apart = twins_settle(intake);

	if (context->order.deletes && job->source_failed)
		context_lose(context, LOSS_DELETIONS);
	else if (twins_are_apart && !job_is_over(job) && removal_run(&intake->doomed, err) < 0)
		job_stop(job, err);
	enum turn turn = intake_sign_off(intake);

	if (context->order.shard.closes && intake->ledger.made)
		date_top(intake);
	/* A directory that is made read-only would lock out a shard that is still at work. */
	if (turn == TURN_ALONE)
		finish_directories(intake);
	else
		lane_commit(intake_lane(intake));
	*err = job->lost;
	if (turn == TURN_TO_CLOSE && !job_is_over(job))
		braid_error_set(err, BRAID_FAULT_FILES, LEDGER_CLOSE, "the closing pass is due");
	removal_dispose(&intake->doomed);
	braid_spool_dispose(&intake->links);
	braid_spool_dispose(&intake->doubts);
	braid_spool_dispose(&intake->entered);
	for (size_t i = 0; i < context->order.root_count; i++)
		free(intake->targets[i]);
	free((void *)intake->targets);
	free(intake->names.hashes);
	free(intake->folded_names.hashes);
	item_free(intake->directory);
	item_free(intake->skipped);
	job_dispose(job);
	return -err->code;
}
