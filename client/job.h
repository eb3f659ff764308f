/* A copy from one site to another. One thread walks the source and queues files; lanes, each a
 * thread with its own pair of endpoints, take them from the queue. The walker is a lane too once
 * the walk is over, so a small job needs one login. */
#pragma once
#include <pthread.h>

#include "endpoint.h"
#include "queue.h"

enum { LANES_MAX = 8 };

struct lane {
	struct job *job;
	pthread_t thread;
	struct endpoint *source, *target;
	struct items group; /* staged, and waiting to be flushed together */
	unsigned group_count;
	uint64_t group_bytes, group_started_ms;
};

struct job {
	struct context *context;
	const struct braid_url *source, *target;
	struct lane lanes[LANES_MAX]; /* the walker's first */
	unsigned group_max;
	atomic_bool stopped;   /* an end cannot be reached */
	atomic_bool cut_short; /* so some names were not even tried */

	struct queue queue;
	unsigned lanes_started;
	atomic_uint lanes_allowed;
};

int job_init(struct job *job, struct context *context, const struct braid_url *source,
	     const struct braid_url *target, struct braid_error *err);
void job_dispose(struct job *job);
bool job_is_over(const struct job *job);
/* Takes the item. Adds a lane if the queue is long. */
int job_queue(struct job *job, struct item *item, struct braid_error *err);
/* Ends the walk, and returns once every queued file is settled. */
void job_drain(struct job *job);

/* Reports an item's failure, against the target unless the error names the source. */
void lane_report(struct lane *lane, const struct item *item, struct braid_error err);
/* Stages an item, takes it into the group, and commits that when it is due. On failure the item is
 * still the caller's, and has not been reported. */
int lane_copy(struct lane *lane, struct item *item, struct braid_error *err);
void lane_commit(struct lane *lane);
