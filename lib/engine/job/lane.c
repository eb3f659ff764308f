/* What a lane does with a file. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/job/job.h"
#include "util.h"

static constexpr size_t GROUP_BYTES = 64 * BRAID_MIB;

enum {
	GROUP_FILES = 2048,
	GROUP_MS = 500,	    /* so that a kill loses little */
	MEMORY_WEIGHT = 32, /* so that long paths and attributes keep a group within 2 MiB */
	ATTEMPTS = 3,
	PAUSE_MS = 200, /* after a lost connection; it doubles */
	BUSY_MS = 3000, /* for another writer of the file, such as a killed one, to let go */
	BUSY_AFTER_LOSS_MS = 90000, /* and for our own last login to notice that it is cut off */
};

void lane_report_at(struct lane *lane, struct outcome outcome, struct braid_error err)
{
	struct job *job = lane->job;

	endpoint_blame(lane->target, -1, &err);
	job->source_failed |= err.side == BRAID_SIDE_SOURCE;
	outcome.err = &err;
	outcome.cut_off =
		lane->source->unreachable || lane->target->unreachable || error_is_loss(&err);
	if (outcome.cut_off)
		job_stop(job, &err);
	outcome.cut_off |= job_is_over(job) && err.code == ECANCELED;
	job->context->tell(job->context, &outcome);
}

void lane_report(struct lane *lane, const struct item *item, struct braid_error err)
{
	if (item->inode)
		inodes_spoil(&lane->job->inodes, item);
	/* The other files may fare better than one whose connections never last. */
	if (item->retried && error_is_loss(&err))
		err.code = EIO;
	lane_report_at(lane, item_outcome(item), err);
}

static void settle(void *arg, struct item *item, const struct braid_error *err)
{
	struct lane *lane = arg;
	struct context *context = lane->job->context;
	struct outcome outcome = item_outcome(item);

	if (!err && item->change == CHANGE_NONE) {
		context->counts[COUNT_UNCHANGED]++;
		context->counts[COUNT_FILES_TOTAL]--;
	} else if (!err) {
		context->counts[COUNT_FILES]++;
		context->counts[COUNT_GAINS]++;
		context->tell(context, &outcome);
	} else {
		lane_report(lane, item, *err);
	}
	if (err && !job_is_over(lane->job))
		item_count(context, item, 0);
	if (!err && !context->order.dry_run)
		item_expect(context, item, item->moved);
	item_free(item);
}

void lane_commit(struct lane *lane)
{
	struct braid_error err;

	if (lane->target->ops->commit(lane->target, &lane->group, settle, lane, &err) < 0)
		lane_report_at(
			lane,
			(struct outcome){ .target = lane->job->context->order.target, .name = "." },
			err);
	lane->group_count = 0;
	lane->group_bytes = 0;
}

void lane_commit_if_due(struct lane *lane)
{
	struct job *job = lane->job;

	if (lane->group_count > 0 &&
	    (lane->group_count >= MIN(GROUP_FILES, job->staged_max / (job->lanes_started +
								      job->express_started + 1)) ||
	     lane->group_bytes >= GROUP_BYTES ||
	     braid_now_ms() - lane->group_started_ms >= GROUP_MS))
		lane_commit(lane);
}

enum braid_algorithm lane_checksum(const struct lane *lane)
{
	return braid_algorithm_best(lane->source->sums & lane->target->sums);
}

/* Whatever keeps the sums from being compared is met again, and reported, by the copy. */
static bool has_same_content(struct lane *lane, const struct item *item)
{
	struct endpoint *source = lane->source, *target = lane->target;
	enum braid_algorithm algorithm = lane_checksum(lane);
	char ours[BRAID_SUM_TEXT], theirs[BRAID_SUM_TEXT];
	struct braid_error ignored;

	if (algorithm == BRAID_ALGORITHMS)
		return false;
	if (item->enclosure)
		braid_checksum_format_crc64(item->sum, theirs);
	else if (source->ops->sum(source, item_source(item), algorithm, theirs, &ignored) < 0)
		return false;
	return target->ops->sum(target, item_target(item), algorithm, ours, &ignored) == 0 &&
	       strcmp(ours, theirs) == 0;
}

void lane_resolve_doubt(struct lane *lane, struct item *item)
{
	if (item->in_doubt && !has_same_content(lane, item)) {
		item->change = CHANGE_CONTENT;
		item_expect(lane->job->context, item, item_size(item));
	}
	item->in_doubt = false;
}

/* A file that changed, or was damaged on the way, deserves another try as it is now. */
static bool refresh(struct lane *lane, struct item *item)
{
	struct braid_error ignored;
	struct braid_entry entry;

	if (item->is_part ||
	    lane->source->ops->look(lane->source, item_source(item), &entry, &ignored) < 0 ||
	    !S_ISREG(entry.mode))
		return false;
	item_describe(item, &entry);
	item_expect(lane->job->context, item, item_size(item));
	return true;
}

struct attempts {
	unsigned failed;
	uint64_t gains;
	uint64_t busy_since_ms; /* 0 unless the last one found the file in use */
};

static void pause_for(const struct lane *lane, unsigned ms)
{
	if (!job_is_over(lane->job))
		usleep(ms * 1000);
}

static bool await_writer(struct lane *lane, struct attempts *attempts)
{
	bool after_loss = lane->job->context->order.began || lane->target->lost_login;

	if (!attempts->busy_since_ms)
		attempts->busy_since_ms = braid_now_ms();
	lane_commit(lane);
	pause_for(lane, PAUSE_MS);
	return braid_now_ms() - attempts->busy_since_ms <
	       (after_loss ? BUSY_AFTER_LOSS_MS : BUSY_MS);
}

static bool may_retry(struct lane *lane, struct item *item, const struct braid_error *err,
		      struct attempts *attempts)
{
	/* Once a byte has gone into or out of a pipe, there is no going back. */
	bool repeatable = S_ISREG(item->mode) && (!item->in_place || item->moved == 0);

	if (lane->source->unreachable || lane->target->unreachable)
		return false;
	if (err->code == EBUSY)
		return await_writer(lane, attempts);
	attempts->busy_since_ms = 0;
	if (error_is_loss(err) && repeatable) {
		if (item->gains != attempts->gains)
			attempts->failed = 0;
		attempts->gains = item->gains;
		item->retried = ++attempts->failed >= ATTEMPTS;
		if (!item->retried)
			pause_for(lane, PAUSE_MS / 2U << attempts->failed);
		return !item->retried;
	}
	return err->fault == BRAID_FAULT_INTEGRITY &&
	       (err->code == ESTALE || err->code == EBADMSG) && repeatable &&
	       ++attempts->failed < ATTEMPTS && refresh(lane, item);
}

static int stage(struct lane *lane, struct item *item, struct braid_error *err)
{
	struct attempts attempts = {};

	item->started_us = braid_now_us();
	for (;;) {
		int rc = item->staged
				 ? 0
				 : lane->target->ops->stage(lane->target, item, lane->source, err);

		item_drop_content(item);
		if (rc == 0 || !may_retry(lane, item, err, &attempts))
			return rc;
		/* It has not failed for good: the job's next attempt may well get it over. */
		if (job_is_over(lane->job))
			return braid_file_error(err, -ECANCELED, "go on");
		item_count(lane->job->context, item, 0);
	}
}

int lane_copy(struct lane *lane, struct item *item, struct braid_error *err)
{
	struct context *context = lane->job->context;

	/* Small files must not wait under their hidden names for a large one. */
	if (lane->group_count > 0 && S_ISREG(item->mode) && !item->is_alias &&
	    item->size >= GROUP_BYTES)
		lane_commit(lane);
	lane_resolve_doubt(lane, item);
	if (context->order.dry_run) {
		settle(lane, item, nullptr);
		return 0;
	}
	int rc = item_needs_content(item) ? stage(lane, item, err)
					  : lane->target->ops->adjust(lane->target, item, err);

	item_drop_content(item);
	if (rc < 0)
		return rc;
	if (lane->group_count++ == 0)
		lane->group_started_ms = braid_now_ms();
	lane->group_bytes += item->moved + item->bytes * MEMORY_WEIGHT;
	STAILQ_INSERT_TAIL(&lane->group, item, entry);
	lane_commit_if_due(lane);
	return 0;
}

void lane_take(struct lane *lane, struct item *item)
{
	struct braid_error err;

	if (job_is_over(lane->job) && !item->staged)
		item_free(item);
	else if (lane_copy(lane, item, &err) < 0)
		settle(lane, item, &err);
}
