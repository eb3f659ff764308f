/* A job's lanes: starting them, and feeding them. */
#include "engine/job/job.h"

#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "engine/worker.h"
#include "store/dir.h"
#include "util.h"

static constexpr size_t BYTES_PER_LOGIN = 64 * BRAID_MIB;

enum {
	FILES_PER_LOGIN = 8, /* waiting, before another login is worth its cost */
	BATCHES_PER_LOGIN = 2,
	STAGED_MAX = 4096,
	IDLE_MS = 100,
	/* Storage that takes longer for a small file is worth asking from several threads. */
	SLOW_US = 200,
	SMOOTHING = 1024,
	QUICK_HELPERS = 3,
	SHARE_AFTER = 64,
	RUN_MAX = 128,
	EXPRESS_PER_WEIGHT = 4,
};

bool job_is_over(const struct job *job)
{
	return job->stopped || job->context->cancelled;
}

void job_stop(struct job *job, const struct braid_error *err)
{
	pthread_mutex_lock(&job->lock);
	if (!job->stopped)
		job->lost = *err;
	job->stopped = true;
	pthread_mutex_unlock(&job->lock);
}

static void commit_meanwhile(void *arg)
{
	lane_commit_if_due(arg);
}

static void lane_init(struct lane *lane, struct job *job, struct endpoint *source,
		      struct endpoint *target)
{
	lane->job = job;
	lane->source = source;
	lane->target = target;
	lane->batch_files = BATCH_FILES;
	STAILQ_INIT(&lane->group);
	if (target) {
		target->meanwhile = commit_meanwhile;
		target->meanwhile_arg = lane;
	}
}

int lane_open(struct lane *lane, struct job *job, struct braid_error *err)
{
	const struct endpoint *source = job->lanes[0].source, *target = job->lanes[0].target;

	lane_init(lane, job, source->ops->clone(source), target->ops->clone(target));
	return endpoint_connect_both(lane->source, lane->target, err);
}

void lane_close(struct lane *lane)
{
	if (lane->group_count > 0)
		lane_commit(lane);
	endpoint_close(lane->source);
	endpoint_close(lane->target);
}

static void work(struct lane *lane)
{
	struct braid_error err;
	struct item *item;

	for (int rc;
	     (rc = queue_take(&lane->job->queue, lane->weight, IDLE_MS, &item, &err)) != 0;) {
		if (rc > 0)
			lane_take_with_others(lane, item);
		else if (rc == -EAGAIN)
			lane_commit_if_due(lane);
		else
			job_stop(lane->job, &err);
	}
}

/* A server may allow only so many logins. The job then goes on with those that it has. */
static void *help(void *arg)
{
	struct lane *lane = arg;
	struct job *job = lane->job;
	struct braid_error err;

	if (lane_open(lane, job, &err) == 0)
		work(lane);
	lane_close(lane);
	if (lane->weight)
		return nullptr;
	job->lanes_allowed = 0;
	queue_count_takers(&job->queue, -1);
	return nullptr;
}

static bool is_behind(const struct job *job, struct backlog backlog)
{
	size_t lanes = job->lanes_started;

	if (lanes >= job->lanes_allowed)
		return false;
	/* The first lane is not free while braid/1 findings come, and a lane is only a thread. */
	if (job->lanes[0].source->ops->foresee)
		return backlog.files > backlog.idle;
	if (lane_batches(&job->lanes[0]) && backlog.bytes <= backlog.files * (BATCH_FILE_BYTES / 4))
		return backlog.files >= lanes * lanes * BATCHES_PER_LOGIN * BATCH_FILES ||
		       backlog.bytes >= lanes * BYTES_PER_LOGIN;
	return backlog.files > lanes && (backlog.files >= lanes * FILES_PER_LOGIN ||
					 backlog.bytes >= lanes * BYTES_PER_LOGIN);
}

static void add_lane(struct job *job)
{
	pthread_mutex_lock(&job->lock);
	if (job->lanes_started < job->lanes_allowed) {
		struct lane *lane = &job->lanes[job->lanes_started];

		lane->job = job;
		queue_count_takers(&job->queue, 1);
		if (braid_thread_start(&lane->thread, help, lane) == 0)
			job->lanes_started++;
		else
			queue_count_takers(&job->queue, -1);
	}
	pthread_mutex_unlock(&job->lock);
}

/* A file with a weight must not wait for lanes that lighter ones may keep for hours. */
static void add_express_lane(struct job *job, uint32_t weight)
{
	unsigned wanted = job->lanes[0].source->ops->foresee ? EXPRESS_PER_WEIGHT : 1, had = 0;

	pthread_mutex_lock(&job->lock);
	struct lane *lane = job->express;

	for (; lane < job->express + job->express_started; lane++)
		had += lane->weight == weight;
	if (had < wanted && job->express_started < MIN(EXPRESS_LANES_MAX, job->lanes_allowed)) {
		lane->job = job;
		lane->weight = weight;
		job->express_started += braid_thread_start(&lane->thread, help, lane) == 0;
	}
	pthread_mutex_unlock(&job->lock);
}

/* Whether the item can wait in the queue; its content is only borrowed until then. */
static bool can_wait(struct job *job, struct item *item)
{
	if (!item->content)
		return true;
	if (!queue_has_room(&job->queue) || !(item->own_content = malloc(item->size + 1)))
		return false;
	item->content = memcpy(item->own_content, item->content, item->size);
	return true;
}

static unsigned quick_helpers(const struct job *job)
{
	return MIN(braid_engine_cores(job->context->engine) - 1, QUICK_HELPERS);
}

/* Quick storage is kept waiting only by the processor, so small files are shared out among a few
 * lanes. They go in runs, by directory, since lanes in one directory wait for each other. */
static bool shares_out(struct lane *lane, const struct item *item)
{
	const char *path = item_target(item).path;
	uint64_t directory = crc64_ecma_refl(0, (const uint8_t *)path, braid_path_dir_length(path));

	if (++lane->small_count > SHARE_AFTER &&
	    (lane->small_count % RUN_MAX == 0 || directory != lane->run_directory))
		lane->shares_run = queue_length(&lane->job->queue) <
				   (size_t)RUN_MAX * quick_helpers(lane->job);
	lane->run_directory = directory;
	return lane->shares_run;
}

void lane_offer(struct lane *lane, struct item *item)
{
	struct job *job = lane->job;
	struct braid_error err;
	struct backlog backlog;

	job->context->counts[COUNT_FILES_TOTAL]++;
	item_expect(job->context, item, item_needs_content(item) ? item_size(item) : 0);
	bool quick = (item->content || (item->enclosure && item->in_doubt)) &&
		     lane->small_us < (uint64_t)SLOW_US * SMOOTHING;

	if ((quick && !shares_out(lane, item)) || !can_wait(job, item)) {
		uint64_t started_us = braid_now_us();

		lane_take(lane, item);
		lane->small_us += braid_now_us() - started_us - lane->small_us / SMOOTHING;
		return;
	}
	uint32_t weight = item->weight;

	if (queue_add(&job->queue, item, &backlog, &err) < 0)
		job_stop(job, &err);
	if (weight > 1)
		add_express_lane(job, weight);
	if (is_behind(job, backlog) && (!quick || job->lanes_started <= quick_helpers(job)))
		add_lane(job);
}

void job_drain(struct job *job)
{
	queue_close(&job->queue);
	work(&job->lanes[0]);
	if (job->lanes[0].group_count > 0)
		lane_commit(&job->lanes[0]);
	for (unsigned i = 1; i < job->lanes_started; i++)
		pthread_join(job->lanes[i].thread, nullptr);
	for (unsigned i = 0; i < job->express_started; i++)
		pthread_join(job->express[i].thread, nullptr);
	job->lanes_started = 1;
	job->express_started = 0;
}

void job_init(struct job *job, struct endpoint *source, struct endpoint *target)
{
	struct rlimit files = {};

	getrlimit(RLIMIT_NOFILE, &files);
	/* A staged file may hold two descriptors; half are left for the lanes and the streams. */
	*job = (struct job){ .context = source->context,
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .staged_max = (unsigned)MIN(STAGED_MAX, files.rlim_cur / 4) };
	job->lanes_started = 1;
	job->lanes_allowed =
		job->context->order.to_stdout
			? 1
			: (unsigned)MIN(MIN(source->lanes, target->lanes), files.rlim_cur / 32);
	queue_init(&job->queue);
	inodes_init(&job->inodes);
	lane_init(&job->lanes[0], job, source, target);
}

void job_dispose(struct job *job)
{
	job->lanes[0].target->meanwhile = nullptr;
	queue_dispose(&job->queue);
	inodes_dispose(&job->inodes);
}
