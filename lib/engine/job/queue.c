#include "engine/job/queue.h"

#include <stdlib.h>

#include "util.h"

/* About a million files: far enough ahead that most jobs know their total early. */
static constexpr size_t PAUSE_AT = 256 * BRAID_MIB;
static constexpr size_t SPOOL_AT = 4 * BRAID_MIB;
static constexpr size_t IN_MEMORY_MAX = 16 * BRAID_MIB;

static size_t footprint(const struct item *item)
{
	return item->bytes + (item->content ? item->size : 0);
}

void queue_init(struct queue *queue)
{
	*queue = (struct queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER };
}

void queue_dispose(struct queue *queue)
{
	for (size_t i = 0; i < queue->level_count; i++)
		braid_spool_dispose(&queue->levels[i].overflow);
}

static struct level *level_for(struct queue *queue, uint32_t weight)
{
	struct level *level = queue->levels, *end = level + queue->level_count;

	while (level < end && level->weight != weight)
		level++;
	if (level == end) {
		queue->level_count++;
		level->weight = weight;
		STAILQ_INIT(&level->items);
	}
	return level;
}

static bool is_long(const struct queue *queue)
{
	uint64_t spooled = 0;

	for (size_t i = 0; i < queue->level_count; i++)
		spooled += queue->levels[i].overflow.size;
	return spooled > PAUSE_AT && queue->takers > 0;
}

int queue_add(struct queue *queue, struct item *item, struct backlog *backlog,
	      struct braid_error *err)
{
	uint64_t size = item_size(item);
	int rc = 0;

	pthread_mutex_lock(&queue->lock);
	struct level *level = level_for(queue, item->weight);

	if (item->content || (queue->in_memory < SPOOL_AT && level->overflow.size == 0)) {
		STAILQ_INSERT_TAIL(&level->items, item, entry);
		queue->in_memory += footprint(item);
	} else {
		rc = item_spool(&level->overflow, item, err);
		item_free(item);
		queue->is_long = is_long(queue);
	}
	if (rc == 0) {
		queue->backlog.files++;
		queue->backlog.bytes += size;
	}
	*backlog = queue->backlog;
	/* With weights, not every thread that waits may take it. */
	(queue->level_count > 1 ? pthread_cond_broadcast : pthread_cond_signal)(&queue->changed);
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
	while (is_long(queue))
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

static int take_first(struct queue *queue, uint32_t weight, struct item **item,
		      struct braid_error *err)
{
	struct level *level = nullptr;

	for (struct level *one = queue->levels; one < queue->levels + queue->level_count; one++)
		if (one->weight >= (level ? level->weight : weight) &&
		    (!STAILQ_EMPTY(&one->items) || one->overflow.size > 0))
			level = one;
	if (!level)
		return 0;
	if ((*item = STAILQ_FIRST(&level->items))) {
		STAILQ_REMOVE_HEAD(&level->items, entry);
		queue->in_memory -= footprint(*item);
		return 1;
	}
	int rc = item_unspool(&level->overflow, &level->position, true, item, err);

	if (rc < 0 || level->position == level->overflow.size) {
		braid_spool_dispose(&level->overflow);
		level->position = 0;
		pthread_cond_broadcast(&queue->changed);
	}
	return rc;
}

int queue_take(struct queue *queue, uint32_t weight, int timeout_ms, struct item **item,
	       struct braid_error *err)
{
	struct timespec deadline = braid_deadline(timeout_ms);
	int rc;

	pthread_mutex_lock(&queue->lock);
	queue->backlog.idle += weight <= 1;
	while ((rc = take_first(queue, weight, item, err)) == 0 && !queue->closed) {
		if (pthread_cond_clockwait(&queue->changed, &queue->lock, CLOCK_MONOTONIC,
					   &deadline)) {
			rc = -EAGAIN;
			break;
		}
	}
	queue->backlog.idle -= weight <= 1;
	if (rc > 0) {
		queue->backlog.files--;
		queue->backlog.bytes -= item_size(*item);
	}
	pthread_mutex_unlock(&queue->lock);
	return rc;
}
