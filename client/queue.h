/* Files that wait for a lane. Adding never waits, since a server gives up on a listing that is not
 * read; what does not fit in memory goes to a spool. Any thread may call. */
#pragma once
#include <pthread.h>

#include "item.h"

struct queue {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct items items;
	size_t in_memory;
	struct spool overflow;
	uint64_t position; /* in overflow */
	struct backlog {
		size_t files;
		uint64_t bytes;
	} backlog;
	unsigned takers; /* threads that will go on taking */
	bool closed;
};

void queue_init(struct queue *queue);
void queue_dispose(struct queue *queue);

/* Takes the item, even if it fails. Sets *backlog to what is waiting now. */
int queue_add(struct queue *queue, struct item *item, struct backlog *backlog,
	      struct braid_error *err);
/* If the spool has grown large, waits until the takers have emptied it. */
void queue_pause(struct queue *queue);
void queue_count_takers(struct queue *queue, int change);
/* Nothing more will be added. */
void queue_close(struct queue *queue);

/* Returns 1 with an item; 0 once the queue is closed and empty; -EAGAIN if nothing came for that
 * many seconds; or an error, with which the items in the spool are lost. */
int queue_take(struct queue *queue, int seconds, struct item **item, struct braid_error *err);
