/* The queue of files, and the lanes that empty it. */
#include <stdlib.h>
#include <sys/resource.h>

#include "engine/link.h"
#include "job.h"
#include "report.h"
#include "util.h"

#define GROUP_BYTES (64 * BRAID_MIB)
#define BYTES_PER_LANE (64 * BRAID_MIB)

enum {
	QUEUE_MAX = 4096,
	QUEUE_ALONE_MAX = 200000, /* with no other lane, nothing leaves it during the walk */
	FILES_PER_LANE = 8,	  /* waiting, before another login is worth its cost */
	GROUP_FILES = 512,
	GROUP_MS = 2000,
	ATTEMPTS = 3,
};

static uint64_t size_of(const struct item *item)
{
	return item->size == BRAID_SIZE_UNKNOWN ? 0 : item->size;
}

bool job_is_over(const struct job *job)
{
	return job->stopped || job->context->cancelled;
}

void lane_report(struct lane *lane, const struct item *item, struct braid_error err)
{
	struct job *job = lane->job;
	bool at_source = err.side == BRAID_SIDE_SOURCE;
	bool fatal = lane->source->unreachable || lane->target->unreachable;

	endpoint_blame(lane->target, -1, &err);
	/* When every lane meets the same dead server, one line says it. */
	if (job->context->cancelled || (fatal && atomic_exchange(&job->stopped, true)))
		job->cut_short = true;
	else
		report_error((at_source ? job->source : job->target)->origin,
			     (at_source ? item_source(item) : item_target(item)).path, &err);
}

static void settle(void *arg, struct item *item, const struct braid_error *err)
{
	struct lane *lane = arg;
	struct job *job = lane->job;
	struct progress *progress = job->context->progress;

	if (err) {
		lane_report(lane, item, *err);
		context_count(job->context, item, 0);
	} else {
		json_t *event = report_event(S_ISLNK(item->mode) ? "link" : "file");

		progress->files++;
		progress->bytes_total += item->moved - size_of(item);
		report_set_text(event, "source", job->source->origin, item_source(item).path);
		report_set_text(event, "target", job->target->origin, item_target(item).path);
		report_set_number(event, "bytes", item->moved);
		report_emit(event);
	}
	free(item);
}

void lane_commit(struct lane *lane)
{
	const struct braid_url *target = lane->job->target;
	struct braid_error err;

	if (lane->target->ops->commit(lane->target, &lane->group, settle, lane, &err) < 0)
		report_error(target->origin, target->path, &err);
	lane->group_count = 0;
	lane->group_bytes = 0;
}

/* A file that changed, or was damaged on the way, deserves another try as it is now. */
static bool prepare_retry(struct lane *lane, struct item *item, const struct braid_error *err)
{
	struct endpoint *source = lane->source;
	uint64_t old_size = size_of(item);
	struct braid_error ignored;
	struct braid_entry entry;

	if (err->fault != BRAID_FAULT_INTEGRITY || (err->code != ESTALE && err->code != EBADMSG) ||
	    item->in_place || !S_ISREG(item->mode) ||
	    source->ops->stat(source, item_source(item).path, &entry, &ignored) < 0 ||
	    !S_ISREG(entry.mode))
		return false;
	item_describe(item, &entry);
	lane->job->context->progress->bytes_total += size_of(item) - old_size;
	return true;
}

int lane_copy(struct lane *lane, struct item *item, struct braid_error *err)
{
	int rc, attempts = 0;

	/* Small files must not wait under their hidden names for a large one. */
	if (lane->group_count > 0 && item->size >= GROUP_BYTES && !S_ISLNK(item->mode))
		lane_commit(lane);
	do {
		rc = lane->target->ops->stage(lane->target, item, lane->source, err);
		if (rc < 0)
			context_count(lane->job->context, item, 0);
	} while (rc < 0 && ++attempts < ATTEMPTS && prepare_retry(lane, item, err));
	if (rc < 0)
		return rc;
	if (lane->group_count++ == 0)
		lane->group_started_ms = braid_now_ms();
	lane->group_bytes += item->moved;
	STAILQ_INSERT_TAIL(&lane->group, item, entry);
	if (lane->group_count >= lane->job->group_max || lane->group_bytes >= GROUP_BYTES ||
	    braid_now_ms() - lane->group_started_ms >= GROUP_MS)
		lane_commit(lane);
	return 0;
}

/* Returns NULL if nothing came for a while; *last then says whether anything still could. */
static struct item *take(struct job *job, bool *last)
{
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += GROUP_MS / 1000;
	pthread_mutex_lock(&job->lock);
	while (STAILQ_EMPTY(&job->queue) && !job->walked &&
	       pthread_cond_clockwait(&job->has_items, &job->lock, CLOCK_MONOTONIC, &deadline) == 0)
		continue;
	struct item *item = STAILQ_FIRST(&job->queue);

	if (item) {
		STAILQ_REMOVE_HEAD(&job->queue, entry);
		job->queued_bytes -= size_of(item);
		if (--job->queued == QUEUE_MAX / 2)
			pthread_cond_signal(&job->has_room);
	}
	*last = !item && job->walked;
	pthread_mutex_unlock(&job->lock);
	return item;
}

static void work(struct lane *lane)
{
	struct braid_error err;

	for (bool last = false; !last;) {
		struct item *item = take(lane->job, &last);

		if (!item) {
			if (lane->group_count > 0)
				lane_commit(lane);
		} else if (job_is_over(lane->job)) {
			lane->job->cut_short = true;
			free(item);
		} else if (lane_copy(lane, item, &err) < 0) {
			settle(lane, item, &err);
		}
	}
}

static int open_lane(struct lane *lane, struct job *job, struct braid_error *err)
{
	lane->job = job;
	STAILQ_INIT(&lane->group);
	int rc = endpoint_open(&lane->source, job->context, job->source, BRAID_SIDE_SOURCE, err);

	return rc < 0 ? rc
		      : endpoint_open(&lane->target, job->context, job->target, BRAID_SIDE_TARGET,
				      err);
}

static void close_lane(struct lane *lane)
{
	endpoint_close(lane->source);
	endpoint_close(lane->target);
}

/* A server may allow only so many logins. The job then goes on with those that it has. */
static void *help(void *arg)
{
	struct lane *lane = arg;
	struct job *job = lane->job;
	struct braid_error err;
	bool ready = open_lane(lane, job, &err) == 0 &&
		     lane->source->ops->connect(lane->source, &err) == 0 &&
		     lane->target->ops->connect(lane->target, &err) == 0;

	if (ready)
		work(lane);
	close_lane(lane);
	pthread_mutex_lock(&job->lock);
	job->helpers--;
	job->lanes_allowed = 0;
	pthread_cond_signal(&job->has_room);
	pthread_mutex_unlock(&job->lock);
	return NULL;
}

/* Needs the lock. */
static void add_lane_if_behind(struct job *job)
{
	size_t lanes = job->lanes_started;
	struct lane *lane = &job->lanes[lanes];

	if (lanes >= job->lanes_allowed || job->queued <= lanes ||
	    (job->queued < lanes * FILES_PER_LANE && job->queued_bytes < lanes * BYTES_PER_LANE))
		return;
	lane->job = job;
	if (pthread_create(&lane->thread, NULL, help, lane) == 0) {
		job->lanes_started++;
		job->helpers++;
	}
}

int job_queue(struct job *job, struct item *item, struct braid_error *err)
{
	pthread_mutex_lock(&job->lock);
	while (job->queued >= QUEUE_MAX && job->helpers > 0)
		pthread_cond_wait(&job->has_room, &job->lock);
	bool fits = job->queued < QUEUE_ALONE_MAX;

	if (fits) {
		STAILQ_INSERT_TAIL(&job->queue, item, entry);
		job->queued++;
		job->queued_bytes += size_of(item);
		job->context->progress->files_total++;
		job->context->progress->bytes_total += size_of(item);
		add_lane_if_behind(job);
		pthread_cond_signal(&job->has_items);
	}
	pthread_mutex_unlock(&job->lock);
	if (fits)
		return 0;
	free(item);
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_NETWORK, ENOBUFS,
				       "more than %d files need a second login, which was refused",
				       QUEUE_ALONE_MAX),
			    "copy the tree in parts");
}

void job_drain(struct job *job)
{
	pthread_mutex_lock(&job->lock);
	job->walked = true;
	pthread_cond_broadcast(&job->has_items);
	pthread_mutex_unlock(&job->lock);
	work(&job->lanes[0]);
	while (job->lanes_started > 1)
		pthread_join(job->lanes[--job->lanes_started].thread, NULL);
}

/* All lanes together keep to the streams of one link, which bounds their buffers. */
static unsigned lanes_for(const struct job *job)
{
	int streams = job->context->options->streams;

	if (job->target->scheme == BRAID_SCHEME_STDIO)
		return 1;
	return streams > 0 ? (unsigned)MAX(2, MIN(LANES_MAX, BRAID_STREAMS_MAX / streams))
			   : LANES_MAX;
}

int job_init(struct job *job, struct context *context, const struct braid_url *source,
	     const struct braid_url *target, struct braid_error *err)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	*job = (struct job){
		.context = context,
		.source = source,
		.target = target,
		/* A staged file may hold two descriptors; half are left for the streams. */
		.group_max = (unsigned)MIN(GROUP_FILES, files.rlim_cur / (4UL * LANES_MAX)),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_items = PTHREAD_COND_INITIALIZER,
		.has_room = PTHREAD_COND_INITIALIZER,
		.queue = STAILQ_HEAD_INITIALIZER(job->queue),
		.lanes_started = 1,
	};
	job->lanes_allowed = lanes_for(job);
	return open_lane(&job->lanes[0], job, err);
}

void job_dispose(struct job *job)
{
	close_lane(&job->lanes[0]);
}
