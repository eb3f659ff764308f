#include "engine/job/queue.h"

#include <stdlib.h>

#include "util.h"

/* About a million files: far enough ahead that most jobs know their total early. */
#define PAUSE_AT (256 * BRAID_MIB)
#define SPOOL_AT (4 * BRAID_MIB)
#define IN_MEMORY_MAX (16 * BRAID_MIB)

static size_t footprint(const struct item *item)
{
	return item->bytes + (item->content ? item->size : 0);
}

void queue_init(struct queue *queue)
{
	*queue = (struct queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER,
				 .items = STAILQ_HEAD_INITIALIZER(queue->items) };
}

void queue_dispose(struct queue *queue)
{
	braid_spool_dispose(&queue->overflow);
}

int queue_add(struct queue *queue, struct item *item, struct backlog *backlog,
	      struct braid_error *err)
{
	uint64_t size = item_size(item);
	int rc = 0;

	pthread_mutex_lock(&queue->lock);
	if (item->content || (queue->in_memory < SPOOL_AT && queue->overflow.size == 0)) {
		STAILQ_INSERT_TAIL(&queue->items, item, entry);
		queue->in_memory += footprint(item);
	} else {
		rc = item_spool(&queue->overflow, item, err);
		item_free(item);
		queue->is_long = queue->overflow.size > PAUSE_AT && queue->takers > 0;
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

bool queue_has_room(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	bool room = queue->in_memory < IN_MEMORY_MAX;

	pthread_mutex_unlock(&queue->lock);
	return room;
}

size_t queue_length(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	size_t files = queue->backlog.files;

	pthread_mutex_unlock(&queue->lock);
	return files;
}

bool queue_is_long(const struct queue *queue)
{
	return queue->is_long;
}

void queue_pause(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->is_long = false;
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
		queue->in_memory -= footprint(*item);
		return 1;
	}
	int rc = item_unspool(&queue->overflow, &queue->position, true, item, err);

	if (rc < 0 || (rc > 0 && queue->position == queue->overflow.size)) {
		braid_spool_dispose(&queue->overflow);
		queue->position = 0;
		pthread_cond_broadcast(&queue->changed);
	}
	return rc;
}

int queue_take(struct queue *queue, int timeout_ms, struct item **item, struct braid_error *err)
{
	struct timespec deadline = braid_deadline(timeout_ms);
	int rc;

	pthread_mutex_lock(&queue->lock);
	queue->backlog.idle++;
	while ((rc = take_first(queue, item, err)) == 0 && !queue->closed) {
		if (pthread_cond_clockwait(&queue->changed, &queue->lock, CLOCK_MONOTONIC,
					   &deadline)) {
			rc = -EAGAIN;
			break;
		}
	}
	queue->backlog.idle--;
	if (rc > 0) {
		queue->backlog.files--;
		queue->backlog.bytes -= item_size(*item);
	}
	pthread_mutex_unlock(&queue->lock);
	return rc;
}
