/* Files that wait for a lane, the heaviest first. Adding never waits, since a server gives up on a
 * listing that is not read; what does not fit in memory goes to a spool. Any thread may call. */
#pragma once
#include <pthread.h>

#include "engine/job/item.h"

struct queue {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct level {
		uint32_t weight;
		struct items items;
		struct braid_spool overflow;
		uint64_t position; /* in overflow */
	} levels[ORDER_WEIGHTS_MAX + 1];
	size_t level_count;
	size_t in_memory; /* bytes */
	struct backlog {
		size_t files, idle; /* idle counts the threads that wait for any */
		uint64_t bytes;
	} backlog;
	unsigned takers; /* threads that will go on taking */
	bool closed;
	atomic_bool is_long;
};

void queue_init(struct queue *queue);
void queue_dispose(struct queue *queue);

/* Takes the item, even if it fails. Sets *backlog to what is waiting now. */
int queue_add(struct queue *queue, struct item *item, struct backlog *backlog,
	      struct braid_error *err);
/* Whether an item with content, which is never spooled, may be added. */
bool queue_has_room(struct queue *queue);
size_t queue_length(struct queue *queue);
/* Whether the spool has grown large, and a wait until the takers have emptied it. */
bool queue_is_long(const struct queue *queue);
void queue_pause(struct queue *queue);
void queue_count_takers(struct queue *queue, int change);
/* Nothing more will be added. */
void queue_close(struct queue *queue);

/* Returns 1 with an item of at least that weight; 0 once the queue is closed and has none; -EAGAIN
 * if nothing came in time; or an error, with which the items in the spool are lost. */
int queue_take(struct queue *queue, uint32_t weight, int timeout_ms, struct item **item,
	       struct braid_error *err);
