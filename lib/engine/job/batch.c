/* Small files go to and from an FTP server in batches, so that they share their round trips. */
#include <string.h>

#include "engine/job/job.h"
#include "util.h"

/* A download's batch is held in memory. */
static constexpr size_t DOWNLOAD_BYTES = 4 * BRAID_MIB;
static constexpr size_t UPLOAD_BYTES = 24 * BRAID_MIB;
/* All of a batch's commands must fit into the server's queue before it is given any data. */
static constexpr size_t BATCH_PATH_BYTES = 32 * BRAID_KIB;

bool lane_batches(const struct lane *lane)
{
	const struct endpoint *source = lane->source, *target = lane->target;

	return (source->batches || target->batches) && source->batches == source->is_ftp &&
	       target->batches == target->is_ftp;
}

static bool is_small(const struct lane *lane, const struct item *item)
{
	return S_ISREG(item->mode) && !item->in_place &&
	       item->size < (lane->target->is_ftp ? 2U : 1U) * (uint64_t)BATCH_FILE_BYTES &&
	       (item->in_doubt || (item_needs_content(item) && !lane->job->context->order.dry_run));
}

/* Settles the doubts, and keeps only the files that are to be copied. Returns their count. */
static size_t sift(struct lane *lane, struct item **items, size_t count)
{
	struct endpoint *const ends[] = { lane->source, lane->target };
	struct item *doubtful[BATCH_FILES];
	size_t doubts = 0, kept = 0;

	for (size_t i = 0; i < count; i++)
		if (items[i]->in_doubt)
			doubtful[doubts++] = items[i];
	for (size_t i = 0; doubts > 1 && i < BRAID_COUNT(ends); i++)
		if (ends[i]->ops->foresee_sums)
			ends[i]->ops->foresee_sums(ends[i], doubtful, doubts, lane_checksum(lane));
	for (size_t i = 0; i < doubts && !job_is_over(lane->job); i++)
		lane_resolve_doubt(lane, doubtful[i]);
	for (size_t i = 0; i < count; i++)
		if (is_small(lane, items[i]))
			items[kept++] = items[i];
		else
			lane_take(lane, items[i]);
	return kept;
}

static size_t move(struct lane *lane, struct item *const *items, size_t count)
{
	struct endpoint *source = lane->source, *target = lane->target;

	if (count < 2 || job_is_over(lane->job))
		return count;
	if (!lane_batches(lane))
		return 0;
	return target->is_ftp ? target->ops->stage_many(target, items, count, source)
			      : source->ops->gather(source, items, count);
}

static void take_batch(struct lane *lane, struct item **items, size_t count)
{
	count = sift(lane, items, count);
	for (size_t done = 0; done < count;) {
		size_t offered = MIN(count - done, lane->batch_files);
		size_t good = move(lane, items + done, offered);

		lane->batch_files = good == offered ? MIN(2 * lane->batch_files, BATCH_FILES)
						    : MAX(good, howmany(lane->batch_files, 4));
		for (size_t end = done + MIN(good + 1, offered); done < end; done++)
			lane_take(lane, items[done]);
	}
}

void lane_take_with_others(struct lane *lane, struct item *item)
{
	struct item *items[BATCH_FILES];
	size_t count = 0, bytes = 0, path_bytes = 0;
	struct braid_error err;

	while (item && lane_batches(lane) && is_small(lane, item)) {
		items[count++] = item;
		bytes += item->size;
		path_bytes += MAX(strlen(item_source(item).path), strlen(item_target(item).path));
		int rc = count < BATCH_FILES &&
					 bytes < (lane->target->is_ftp ? UPLOAD_BYTES
								       : DOWNLOAD_BYTES) &&
					 path_bytes < BATCH_PATH_BYTES
				 ? queue_take(&lane->job->queue, lane->weight, 0, &item, &err)
				 : 0;

		if (rc < 0 && rc != -EAGAIN)
			job_stop(lane->job, &err);
		if (rc <= 0)
			item = nullptr;
	}
	take_batch(lane, items, count);
	if (item)
		lane_take(lane, item);
}
