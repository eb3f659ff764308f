/* The end of a job, once all its files are in: links, deletions, and directories' attributes. */
#include <stdlib.h>

#include "engine/job/intake.h"

/* How long a chain of links can be, on a server that links only to what exists. */
enum { LINK_ROUNDS = 8 };

/* Returns the next item, or NULL at the end of the spool or of the job. */
static struct item *unspool(struct job *job, struct braid_spool *spool, uint64_t *position,
			    bool forward)
{
	struct braid_error err;
	struct item *item = NULL;
	int rc = job_is_over(job) ? 0 : item_unspool(spool, position, forward, &item, &err);

	if (rc < 0)
		job_stop(job, &err);
	return rc > 0 ? item : NULL;
}

static bool are_one_file(struct endpoint *target, struct place first, struct place second)
{
	struct braid_entry one, other;
	struct braid_error ignored;

	return target->ops->look(target, first, &one, &ignored) == 0 &&
	       target->ops->look(target, second, &other, &ignored) == 0 &&
	       one.device == other.device && one.inode == other.inode;
}

/* Makes a further name of a file into a link to its first. If the first has no good copy, this one
 * stays a file, and is copied in its place. */
static struct item *as_alias(struct lane *lane, struct item *item)
{
	struct original *original = inodes_find(&lane->job->inodes, item);
	struct braid_error ignored;
	struct item *alias = NULL;

	if (original &&
	    item_new(&alias, item_source(item), item_target(item),
		     &(struct braid_entry){ .link = original->path, .xattrs = item_xattrs(item) },
		     &ignored) == 0) {
		struct item sizes = *alias;

		*alias = *item;
		alias->bytes = sizes.bytes;
		alias->xattrs_at = sizes.xattrs_at;
		alias->link_trusted = original->trusted;
		alias->is_alias = true;
		alias->in_doubt = false;
		if (!original->changes &&
		    are_one_file(lane->target, item_original(alias), item_target(alias)))
			alias->change = CHANGE_NONE;
		else if (alias->change != CHANGE_NEW)
			alias->change = CHANGE_CONTENT;
		item_free(item);
	} else {
		lane_commit(lane);
		inodes_add(&lane->job->inodes, item);
	}
	free(original);
	return alias ? alias : item;
}

static void make_link(struct intake *intake, struct item *item)
{
	struct lane *lane = &intake->job.lanes[0];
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
	struct lane *lane = &intake->job.lanes[0];
	uint64_t position = 0;
	unsigned round = 0;

	for (struct item *item; (item = unspool(&intake->job, &intake->links, &position, true));) {
		if (item->rounds > round) {
			round = item->rounds;
			lane_commit(lane);
		}
		make_link(intake, S_ISREG(item->mode) ? as_alias(lane, item) : item);
	}
	if (lane->group_count > 0)
		lane_commit(lane);
}

static void finish_directories(struct intake *intake)
{
	struct lane *lane = &intake->job.lanes[0];
	uint64_t position = intake->entered.size;
	struct braid_error err;

	for (struct item *item;
	     (item = unspool(&intake->job, &intake->entered, &position, false));) {
		if (lane->target->ops->adjust(lane->target, item, &err) < 0)
			lane_report(lane, item, err);
		item_free(item);
	}
	if (intake->entered.size > 0)
		lane_commit(lane);
}

int intake_finish(struct intake *intake, struct braid_error *err)
{
	struct job *job = &intake->job;
	struct context *context = job->context;

	context->total_known = !intake->has_pipe;
	job_drain(job);
	make_links(intake);
	if (context->order.deletes && job->source_failed)
		context_lose(context, LOSS_DELETIONS);
	else if (!job_is_over(job) && removal_run(&intake->doomed, err) < 0)
		job_stop(job, err);
	finish_directories(intake);

	*err = job->lost;
	removal_dispose(&intake->doomed);
	braid_spool_dispose(&intake->links);
	braid_spool_dispose(&intake->entered);
	for (size_t i = 0; i < context->order.root_count; i++)
		free(intake->targets[i]);
	free((void *)intake->targets);
	free(intake->names.hashes);
	item_free(intake->directory);
	item_free(intake->skipped);
	job_dispose(job);
	return -err->code;
}
