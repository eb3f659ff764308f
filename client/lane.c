/* The lanes that copy a job's files. */
#include <stdlib.h>
#include <sys/resource.h>

#include "engine/link.h"
#include "job.h"
#include "report.h"
#include "util.h"

#define GROUP_BYTES (64 * BRAID_MIB)
#define BYTES_PER_LANE (64 * BRAID_MIB)

enum {
	FILES_PER_LANE = 8, /* waiting, before another login is worth its cost */
	GROUP_FILES = 512,
	GROUP_MS = 2000,
	ATTEMPTS = 3,
};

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
		progress->bytes_total += item->moved - item_size(item);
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
	uint64_t old_size = item_size(item);
	struct braid_error ignored;
	struct braid_entry entry;

	if (err->fault != BRAID_FAULT_INTEGRITY || (err->code != ESTALE && err->code != EBADMSG) ||
	    item->in_place || !S_ISREG(item->mode) ||
	    source->ops->stat(source, item_source(item).path, &entry, &ignored) < 0 ||
	    !S_ISREG(entry.mode))
		return false;
	item_describe(item, &entry);
	lane->job->context->progress->bytes_total += item_size(item) - old_size;
	return true;
}

int lane_copy(struct lane *lane, struct item *item, struct braid_error *err)
{
	int rc, attempts = 0;

	/* Small files must not wait under their hidden names for a large one. */
	if (lane->group_count > 0 && item->size >= GROUP_BYTES)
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

static void work(struct lane *lane)
{
	struct braid_error err;
	struct item *item;

	for (int rc; (rc = queue_take(&lane->job->queue, GROUP_MS / 1000, &item, &err)) != 0;) {
		if (rc == -EAGAIN && lane->group_count > 0) {
			lane_commit(lane);
		} else if (rc < 0 && rc != -EAGAIN) {
			report_error("", NULL, &err);
			lane->job->cut_short = true;
		} else if (rc > 0 && job_is_over(lane->job)) {
			lane->job->cut_short = true;
			free(item);
		} else if (rc > 0 && lane_copy(lane, item, &err) < 0) {
			settle(lane, item, &err);
		}
	}
	if (lane->group_count > 0)
		lane_commit(lane);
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
	job->lanes_allowed = 0;
	queue_count_takers(&job->queue, -1);
	return NULL;
}

static void add_lane_if_behind(struct job *job, struct backlog backlog)
{
	size_t lanes = job->lanes_started;

	if (lanes >= job->lanes_allowed || backlog.files <= lanes ||
	    (backlog.files < lanes * FILES_PER_LANE && backlog.bytes < lanes * BYTES_PER_LANE))
		return;
	struct lane *lane = &job->lanes[lanes];

	lane->job = job;
	queue_count_takers(&job->queue, 1);
	if (pthread_create(&lane->thread, NULL, help, lane) == 0)
		job->lanes_started++;
	else
		queue_count_takers(&job->queue, -1);
}

int job_queue(struct job *job, struct item *item, struct braid_error *err)
{
	struct backlog backlog;

	job->context->progress->files_total++;
	job->context->progress->bytes_total += item_size(item);
	int rc = queue_add(&job->queue, item, &backlog, err);

	add_lane_if_behind(job, backlog);
	return rc;
}

void job_drain(struct job *job)
{
	queue_close(&job->queue);
	work(&job->lanes[0]);
	while (job->lanes_started > 1)
		pthread_join(job->lanes[--job->lanes_started].thread, NULL);
}

/* Fewer lanes for many streams, so that all their buffers together stay bounded. */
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
		.lanes_started = 1,
	};
	job->lanes_allowed = lanes_for(job);
	queue_init(&job->queue);
	return open_lane(&job->lanes[0], job, err);
}

void job_dispose(struct job *job)
{
	close_lane(&job->lanes[0]);
	queue_dispose(&job->queue);
}
