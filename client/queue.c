#include "queue.h"

#include <stdlib.h>

#include "util.h"

/* About a million files: far enough ahead that most jobs know their total early. */
#define PAUSE_AT (256 * BRAID_MIB)

enum { IN_MEMORY_MAX = 16384 };

void queue_init(struct queue *queue)
{
	*queue = (struct queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER,
				 .items = STAILQ_HEAD_INITIALIZER(queue->items) };
}

void queue_dispose(struct queue *queue)
{
	spool_dispose(&queue->overflow);
}

int queue_add(struct queue *queue, struct item *item, struct backlog *backlog,
	      struct braid_error *err)
{
	uint64_t size = item_size(item);
	int rc = 0;

	pthread_mutex_lock(&queue->lock);
	if (queue->in_memory < IN_MEMORY_MAX && queue->overflow.size == 0) {
		STAILQ_INSERT_TAIL(&queue->items, item, entry);
		queue->in_memory++;
	} else {
		rc = spool_append(&queue->overflow, item, err);
		free(item);
	}
	if (rc == 0) {
		queue->backlog.files++;
		queue->backlog.bytes += size;
	}
	*backlog = queue->backlog;
	pthread_cond_signal(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
	return rc;
}

void queue_pause(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	while (queue->overflow.size > PAUSE_AT && queue->takers > 0)
		pthread_cond_wait(&queue->changed, &queue->lock);
	pthread_mutex_unlock(&queue->lock);
}

void queue_count_takers(struct queue *queue, int change)
{
	pthread_mutex_lock(&queue->lock);
	queue->takers += (unsigned)change;
	pthread_cond_broadcast(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
}

void queue_close(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->closed = true;
	pthread_cond_broadcast(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
}

static int take_first(struct queue *queue, struct item **item, struct braid_error *err)
{
	if (queue->in_memory > 0) {
		*item = STAILQ_FIRST(&queue->items);
		STAILQ_REMOVE_HEAD(&queue->items, entry);
		queue->in_memory--;
		return 1;
	}
	int rc = spool_next(&queue->overflow, &queue->position, item, err);

	if (rc < 0 || (rc > 0 && queue->position == queue->overflow.size)) {
		spool_dispose(&queue->overflow);
		queue->position = 0;
		pthread_cond_broadcast(&queue->changed);
	}
	return rc;
}

int queue_take(struct queue *queue, int seconds, struct item **item, struct braid_error *err)
{
	struct timespec deadline;
	int rc;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += seconds;
	pthread_mutex_lock(&queue->lock);
	while ((rc = take_first(queue, item, err)) == 0 && !queue->closed) {
		if (pthread_cond_clockwait(&queue->changed, &queue->lock, CLOCK_MONOTONIC,
					   &deadline)) {
			rc = -EAGAIN;
			break;
		}
	}
	if (rc > 0) {
		queue->backlog.files--;
		queue->backlog.bytes -= item_size(*item);
	}
	pthread_mutex_unlock(&queue->lock);
	return rc;
}
