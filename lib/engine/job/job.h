/* A copy from one endpoint to another. One thread takes in what the walk finds, and queues files;
 * lanes, each a thread with its own pair of endpoints, take them from the queue. That first thread
 * is a lane too, so a small job needs no other. */
#pragma once
#include <pthread.h>

#include "engine/job/endpoint.h"
#include "engine/job/inodes.h"
#include "engine/job/queue.h"

enum { LANES_MAX = 64, EXPRESS_LANES_MAX = 32 };

struct lane {
	struct job *job;
	pthread_t thread;
	uint32_t weight; /* an express lane takes only files of this or more; else 0 */
	struct endpoint *source, *target;
	struct items group; /* staged, and waiting to be flushed together */
	unsigned group_count;
	uint64_t group_bytes, group_started_ms;
	size_t batch_files; /* the most to try at once; a failure lowers it */
	/* Of the small files that it is offered: */
	uint64_t small_count, small_us; /* the second is a moving sum of what they cost */
	uint64_t run_directory;
	bool shares_run;
};

struct job {
	struct context *context;
	struct lane lanes[LANES_MAX]; /* the first has the endpoints that the job was given */
	struct lane express[EXPRESS_LANES_MAX];
	struct queue queue;
	struct inodes inodes;
	unsigned staged_max; /* in all lanes together */
	atomic_bool source_failed;

	pthread_mutex_t lock; /* over starting a lane, and lost */
	atomic_uint lanes_started, lanes_allowed, express_started;
	atomic_bool stopped;
	struct braid_error lost; /* why it stopped: the user has not been told */
};

void job_init(struct job *job, struct endpoint *source, struct endpoint *target);
void job_dispose(struct job *job);
bool job_is_over(const struct job *job);
/* For an error after which an end cannot go on. The first is kept. */
void job_stop(struct job *job, const struct braid_error *err);
/* Ends the walk, and returns once every queued file is settled. */
void job_drain(struct job *job);

/* A further lane, for a thread of the caller's. Close it even if this fails. */
int lane_open(struct lane *lane, struct job *job, struct braid_error *err);
void lane_close(struct lane *lane);
/* Takes a file: copies it now if it has come with its content, or queues it. */
void lane_offer(struct lane *lane, struct item *item);
/* Takes a file, and copies it now. */
void lane_take(struct lane *lane, struct item *item);
/* batch.c: the same, along with more from the queue if they are small and the ends allow it. */
void lane_take_with_others(struct lane *lane, struct item *item);
bool lane_batches(const struct lane *lane);
/* Stages an item, takes it into the group, and commits that when it is due. On failure the item is
 * still the caller's, and has not been reported. */
int lane_copy(struct lane *lane, struct item *item, struct braid_error *err);
/* The one that both ends have, or BRAID_ALGORITHMS. */
enum braid_algorithm lane_checksum(const struct lane *lane);
/* Compares the checksums of an item that is in doubt, and so settles what it needs. */
void lane_resolve_doubt(struct lane *lane, struct item *item);
/* Flushes what the lane has changed, and settles its group. */
void lane_commit(struct lane *lane);
void lane_commit_if_due(struct lane *lane);
/* Reports an item's failure, against the target unless the error names the source. */
void lane_report(struct lane *lane, const struct item *item, struct braid_error err);
/* The same for a failure that has no item. */
void lane_report_at(struct lane *lane, struct outcome outcome, struct braid_error err);
