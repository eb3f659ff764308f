/* Messages over a braid/1 link: each is its length, in 4 big-endian bytes, and then its fields. */
#include <endian.h>

#include "engine/mux_state.h"

#define TALK_WINDOW (4 * BRAID_MIB)
#define WINDOW (16 * BRAID_MIB)
#define CREDIT_STEP (512 * BRAID_KIB)
#define BATCH (128 * BRAID_KIB)

enum { BATCH_US = 2000 };

_Static_assert(BRAID_MESSAGE_MAX + sizeof(uint32_t) + CREDIT_STEP <= TALK_WINDOW,
	       "a whole message fits while a credit is held back");

int braid_pipe_init(struct braid_pipe *pipe, enum braid_pipe_id id)
{
	*pipe = (struct braid_pipe){ .flow.weight = 1,
				     .id = id,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .changed = PTHREAD_COND_INITIALIZER,
				     .writer = PTHREAD_MUTEX_INITIALIZER };
	return braid_reorder_init(&pipe->ring, id == BRAID_PIPE_TALK ? TALK_WINDOW : WINDOW);
}

void braid_pipe_kill(struct braid_pipe *pipe)
{
	pthread_mutex_lock(&pipe->lock);
	pipe->dead = true;
	pthread_cond_broadcast(&pipe->changed);
	pthread_mutex_unlock(&pipe->lock);
}

static uint64_t tail_of(const struct braid_pipe *pipe)
{
	return braid_ranges_end(&pipe->ring.held);
}

void braid_pipe_fetch(struct braid_pipe *pipe, struct braid_frame *block, uint8_t *out)
{
	pthread_mutex_lock(&pipe->lock);
	uint64_t read = MIN(block->len, pipe->ring.head - MIN(pipe->ring.head, block->offset));

	block->offset += read;
	block->len -= read;
	braid_reorder_copy(&pipe->ring, block->offset, out, block->len);
	pthread_mutex_unlock(&pipe->lock);
}

bool braid_pipe_take_credit(struct braid_pipe *pipe, uint64_t head)
{
	pthread_mutex_lock(&pipe->lock);
	bool possible = head <= tail_of(pipe);

	if (possible && head > pipe->ring.head) {
		braid_reorder_consume(&pipe->ring, head - pipe->ring.head);
		pthread_cond_broadcast(&pipe->changed);
	}
	pthread_mutex_unlock(&pipe->lock);
	return possible;
}

bool braid_pipe_store(struct braid_pipe *pipe, uint64_t offset, const uint8_t *data, size_t len)
{
	pthread_mutex_lock(&pipe->lock);
	uint64_t end = offset + len;
	bool fits = end <= pipe->ring.head + pipe->ring.capacity;

	for (uint64_t at = offset; fits && at < end;) {
		struct braid_range gap = braid_ranges_gap(&pipe->ring.held, at, end);

		fits = gap.start == gap.end ||
		       braid_reorder_put(&pipe->ring, gap.start, data + (gap.start - offset),
					 gap.end - gap.start) == 0;
		at = gap.end;
	}
	pthread_mutex_unlock(&pipe->lock);
	pthread_cond_broadcast(&pipe->changed);
	return fits;
}

uint64_t braid_pipe_head(struct braid_pipe *pipe)
{
	pthread_mutex_lock(&pipe->lock);
	uint64_t head = pipe->ring.head;

	pthread_mutex_unlock(&pipe->lock);
	return head;
}

static int offer(struct braid_link *link, struct braid_pipe *pipe, uint64_t tail)
{
	pthread_mutex_lock(&link->lock);
	int rc = braid_mux_offer(link, pipe->id, pipe->offered, tail);

	pthread_mutex_unlock(&link->lock);
	pipe->offered = tail;
	return rc;
}

/* Needs the writer's lock. Returns -EPIPE once the link is dead. */
static int append(struct braid_link *link, struct braid_pipe *pipe,
		  const struct braid_codec *message, bool more)
{
	uint32_t header = htobe32((uint32_t)message->len);
	size_t size = sizeof(header) + message->len;
	uint64_t now_us = more ? braid_now_us() : 0;

	pthread_mutex_lock(&pipe->lock);
	uint64_t tail = tail_of(pipe);
	int rc = 0;

	if (braid_reorder_room(&pipe->ring, tail) < size) {
		pthread_mutex_unlock(&pipe->lock);
		rc = offer(link, pipe, tail);
		pthread_mutex_lock(&pipe->lock);
	}
	while (rc == 0 && !pipe->dead && braid_reorder_room(&pipe->ring, tail) < size)
		pthread_cond_wait(&pipe->changed, &pipe->lock);
	if (rc == 0)
		rc = pipe->dead ? -EPIPE
				: braid_reorder_put(&pipe->ring, tail, &header, sizeof(header));
	if (rc == 0)
		rc = braid_reorder_put(&pipe->ring, tail + sizeof(header), message->bytes,
				       message->len);
	pthread_mutex_unlock(&pipe->lock);
	if (pipe->offered == tail)
		pipe->unoffered_since_us = now_us;
	if (rc < 0 || (more && tail + size - pipe->offered < BATCH &&
		       now_us - pipe->unoffered_since_us < BATCH_US))
		return rc;
	return offer(link, pipe, tail + size);
}

int braid_pipe_send(struct braid_link *link, enum braid_pipe_id id,
		    const struct braid_codec *message, bool more, struct braid_error *err)
{
	struct braid_pipe *pipe = &link->mux->out[id];

	pthread_mutex_lock(&pipe->writer);
	int rc = message->failed ? -EMSGSIZE : append(link, pipe, message, more);

	pthread_mutex_unlock(&pipe->writer);
	/* The peer would wait for ever for a message that was left out. */
	if (rc < 0 && rc != -EPIPE) {
		braid_file_error(err, rc, "send a message");
		braid_mux_abort(link, err);
	}
	return rc < 0 ? braid_link_error(link, err) : 0;
}

void braid_pipe_flush(struct braid_link *link, enum braid_pipe_id id)
{
	struct braid_pipe *pipe = &link->mux->out[id];
	struct braid_error err;

	if (pthread_mutex_trylock(&pipe->writer) != 0)
		return;
	int rc = pipe->offered < tail_of(pipe) ? offer(link, pipe, tail_of(pipe)) : 0;

	pthread_mutex_unlock(&pipe->writer);
	if (braid_file_error(&err, rc, "send a message") < 0)
		braid_mux_abort(link, &err);
}

/* Needs the pipe's lock. Returns the next message's length once all of it is in. */
static int64_t whole_message(const struct braid_pipe *pipe)
{
	uint64_t head = pipe->ring.head;
	uint64_t due = braid_ranges_gap(&pipe->ring.held, head, UINT64_MAX).start - head;
	uint32_t header;

	if (due < sizeof(header))
		return -EAGAIN;
	braid_reorder_copy(&pipe->ring, head, &header, sizeof(header));
	uint32_t len = be32toh(header);

	if (len > BRAID_MESSAGE_MAX)
		return -EMSGSIZE;
	return due - sizeof(header) < len ? -EAGAIN : (int64_t)len;
}

static int take(struct braid_pipe *pipe, struct braid_codec *message, int timeout_ms)
{
	int64_t len = whole_message(pipe);

	if (len == -EAGAIN && timeout_ms > 0) {
		struct timespec deadline = braid_deadline(timeout_ms);
		int late = 0;

		while (len == -EAGAIN && !pipe->dead && !late) {
			late = pthread_cond_clockwait(&pipe->changed, &pipe->lock, CLOCK_MONOTONIC,
						      &deadline);
			len = whole_message(pipe);
		}
	}
	if (len < 0)
		return len == -EAGAIN && pipe->dead ? -EPIPE : (int)len;
	uint8_t *room = braid_codec_load(message, (size_t)len);

	if (!room)
		return -ENOMEM;
	braid_reorder_consume(&pipe->ring, sizeof(uint32_t));
	braid_reorder_read(&pipe->ring, room, (size_t)len);
	return 0;
}

int braid_pipe_receive(struct braid_link *link, enum braid_pipe_id id, struct braid_codec *message,
		       int timeout_ms, struct braid_error *err)
{
	struct braid_pipe *pipe = &link->mux->in[id];

	pthread_mutex_lock(&pipe->lock);
	int rc = take(pipe, message, timeout_ms);
	bool credit = pipe->ring.head - pipe->credited >= CREDIT_STEP;

	if (credit)
		pipe->credited = pipe->ring.head;
	pthread_mutex_unlock(&pipe->lock);
	if (credit) {
		link->mux->credits_due |= 1U << id;
		pthread_mutex_lock(&link->lock);
		braid_mux_wake_idle(link);
		pthread_mutex_unlock(&link->lock);
	}
	if (rc == 0)
		return (int)braid_code_number(message, 0, UINT8_MAX);
	if (rc == -EAGAIN)
		return rc;
	if (rc != -EPIPE) {
		braid_net_error(err, rc, "read a message");
		braid_mux_abort(link, err);
	}
	return braid_link_error(link, err);
}
