/* Messages over a braid/1 link: each is its length, in 4 big-endian bytes, and then its fields. */
#include <endian.h>
#include <unistd.h>

#include "engine/mux_state.h"

static constexpr size_t TALK_WINDOW = 4 * BRAID_MIB;
static constexpr size_t BATCH = 128 * BRAID_KIB;

enum { BATCH_US = 2000, LINGER_STEP_US = 1000 };

static_assert(BRAID_MESSAGE_MAX < TALK_WINDOW / 8 * 7,
	      "a whole message fits while a credit is held back");

static int open_pipe(struct braid_link *link, enum braid_pipe_id id, bool sending,
		     struct braid_error *err)
{
	struct braid_pipe *pipe = sending ? &link->mux->out[id] : &link->mux->in[id];
	bool talk = id == BRAID_PIPE_TALK;

	*pipe = (struct braid_pipe){
		.channel = { .window = talk ? TALK_WINDOW : BRAID_WINDOW_DEFAULT,
			     .number = id,
			     .bell = &pipe->bell,
			     .goal = UINT64_MAX,
			     .buffered = sending,
			     .flow = { .rank = talk ? BRAID_RANK_TALK : BRAID_RANK_PIPES,
				       .kind = BRAID_KIND_MESSAGES } },
		.writer = PTHREAD_MUTEX_INITIALIZER
	};
	sem_init(&pipe->bell, 0, 0);
	return braid_mux_open(link, &pipe->channel, sending, err);
}

int braid_pipes_open(struct braid_link *link, struct braid_error *err)
{
	int rc = 0;

	for (enum braid_pipe_id id = 0; id < BRAID_PIPES && rc == 0; id++)
		if ((rc = open_pipe(link, id, true, err)) == 0)
			rc = open_pipe(link, id, false, err);
	return rc;
}

void braid_pipes_close(struct braid_link *link)
{
	for (enum braid_pipe_id id = 0; id < BRAID_PIPES; id++) {
		braid_sched_withdraw(&link->sched, &link->mux->out[id].channel.flow);
		braid_channel_dispose(&link->mux->out[id].channel);
		braid_channel_dispose(&link->mux->in[id].channel);
	}
}

void braid_pipe_demote(struct braid_link *link, enum braid_pipe_id id)
{
	pthread_mutex_lock(&link->lock);
	link->mux->out[id].channel.flow.rank = 0;
	pthread_mutex_unlock(&link->lock);
}

/* The peer would wait for ever for a message that was left out, so any failure ends the link. */
static int give_up(struct braid_link *link, struct braid_error *err)
{
	braid_mux_abort(link, err);
	int rc = braid_link_error(link, err);

	/* A lack of threads has the code that tells a reader to come again. */
	return rc == -EAGAIN ? -ECONNABORTED : rc;
}

/* Needs the writer's lock. */
static int append(struct braid_link *link, struct braid_pipe *pipe,
		  const struct braid_codec *message, bool more, struct braid_error *err)
{
	uint32_t header = htobe32((uint32_t)message->len);
	uint64_t now_us = more ? braid_now_us() : 0;

	if (pipe->held_bytes == 0)
		pipe->held_since_us = now_us;
	pipe->held_bytes += sizeof(header) + message->len;
	if (!more || pipe->held_bytes >= BATCH || now_us - pipe->held_since_us >= BATCH_US)
		pipe->held_bytes = 0;
	int rc = braid_mux_write(link, &pipe->channel, &header, sizeof(header), true, err);

	return rc < 0 ? rc
		      : braid_mux_write(link, &pipe->channel, message->bytes, message->len,
					pipe->held_bytes > 0, err);
}

int braid_pipe_send(struct braid_link *link, enum braid_pipe_id id,
		    const struct braid_codec *message, bool more, struct braid_error *err)
{
	struct braid_pipe *pipe = &link->mux->out[id];

	pthread_mutex_lock(&pipe->writer);
	int rc = message->failed ? braid_file_error(err, -EMSGSIZE, "send a message")
				 : append(link, pipe, message, more, err);

	pthread_mutex_unlock(&pipe->writer);
	return rc < 0 ? give_up(link, err) : 0;
}

void braid_pipe_flush(struct braid_link *link, enum braid_pipe_id id)
{
	struct braid_pipe *pipe = &link->mux->out[id];

	if (pthread_mutex_trylock(&pipe->writer) != 0)
		return;
	if (pipe->held_bytes > 0)
		braid_mux_flush(link, &pipe->channel);
	pipe->held_bytes = 0;
	pthread_mutex_unlock(&pipe->writer);
}

void braid_pipe_linger(struct braid_link *link, enum braid_pipe_id id, int timeout_ms)
{
	const struct braid_flow *flow = &link->mux->out[id].channel.flow;

	for (uint64_t until_ms = braid_now_ms() + (uint64_t)timeout_ms;
	     braid_now_ms() < until_ms;) {
		pthread_mutex_lock(&link->lock);
		bool over = link->error.fault || link->stream_count == 0 ||
			    (flow->waiting == 0 && flow->in_flight == 0);

		pthread_mutex_unlock(&link->lock);
		if (over)
			return;
		usleep(LINGER_STEP_US);
	}
}

/* Returns the next message's length once all of it is in. */
static int64_t whole_message(struct braid_channel *channel)
{
	uint32_t header = 0;

	pthread_mutex_lock(&channel->lock);
	uint64_t due = braid_reorder_due(&channel->ring);

	if (due >= sizeof(header))
		braid_reorder_copy(&channel->ring, channel->ring.head, &header, sizeof(header));
	pthread_mutex_unlock(&channel->lock);
	uint32_t len = be32toh(header);

	if (len > BRAID_MESSAGE_MAX)
		return -EMSGSIZE;
	return due < sizeof(header) + len ? -EAGAIN : (int64_t)len;
}

int braid_pipe_receive(struct braid_link *link, enum braid_pipe_id id, struct braid_codec *message,
		       int timeout_ms, struct braid_error *err)
{
	struct braid_channel *channel = &link->mux->in[id].channel;
	uint64_t until_ms = timeout_ms > 0 ? braid_now_ms() + (uint64_t)timeout_ms : 0;
	uint32_t header;
	int64_t len;

	while ((len = whole_message(channel)) == -EAGAIN) {
		/* What came before the error is still read. */
		if (braid_mux_check(link, channel, err) < 0 && whole_message(channel) == -EAGAIN)
			return give_up(link, err);
		uint64_t now_ms = braid_now_ms();

		if (now_ms >= until_ms)
			return -EAGAIN;
		braid_bell_await(channel->bell, (int)(until_ms - now_ms));
	}
	uint8_t *room = len < 0 ? nullptr : braid_codec_load(message, (size_t)len);

	if (!room) {
		braid_net_error(err, len < 0 ? (int)len : -ENOMEM, "read a message");
		return give_up(link, err);
	}
	braid_mux_read(link, channel, &header, sizeof(header));
	braid_mux_read(link, channel, room, (size_t)len);
	return (int)braid_code_number(message, 0, UINT8_MAX);
}
