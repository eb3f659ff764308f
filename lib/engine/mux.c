/* A braid/1 link's channels, and the coming and going of its streams. */
#include <stdlib.h>
#include <unistd.h>

#include "engine/mux_state.h"

#define BULK BRAID_MIB

enum {
	SILENCE_MS = 60000,
	JOIN_PAUSE_MS = 200, /* doubles with each failure in a row */
	JOIN_DOUBLINGS = 8,
};

struct braid_channel *braid_mux_find(struct braid_mux *mux, uint32_t number, bool sending)
{
	struct braid_channel *channel = LIST_FIRST(&mux->channels);

	while (channel && (channel->number != number || channel->sending != sending))
		channel = LIST_NEXT(channel, entry);
	return channel && !channel->failure ? channel : NULL;
}

bool braid_mux_carries(const struct braid_stream *stream, enum braid_rank rank)
{
	const struct braid_mux *mux = stream->link->mux;
	bool file = rank == BRAID_RANK_FILES;

	if (stream->duplex.last_resort)
		return (file ? mux->open_own : mux->open_own_secure) == 0;
	return file || stream->duplex.secure;
}

void braid_mux_wake_idle(struct braid_link *link)
{
	struct braid_stream *chosen = NULL;

	/* The list ends with the oldest, whose window has had the most time to open. */
	for (struct braid_stream *stream = LIST_FIRST(&link->streams); stream;
	     stream = LIST_NEXT(stream, entry))
		for (enum braid_rank rank = 0; stream->duplex.idle && rank < BRAID_RANKS; rank++)
			if ((link->mux->stripes[rank].turn ||
			     (rank == BRAID_RANK_TALK && link->mux->credits_due)) &&
			    braid_mux_carries(stream, rank))
				chosen = stream;
	if (chosen) {
		chosen->duplex.idle = false;
		braid_task_wake(&chosen->task);
	}
}

int braid_mux_offer(struct braid_link *link, uint32_t number, uint64_t start, uint64_t end)
{
	struct braid_mux *mux = link->mux;
	struct braid_channel *file = braid_mux_find(mux, number, true);

	if (number >= BRAID_PIPES && !file)
		return 0;
	int rc = braid_stripe_offer(&mux->stripes[braid_rank_of(number)],
				    file ? &file->flow : &mux->out[number].flow, start, end);

	braid_mux_wake_idle(link);
	return rc;
}

static void kill_pipes(struct braid_mux *mux)
{
	for (unsigned id = 0; id < BRAID_PIPES; id++) {
		braid_pipe_kill(&mux->in[id]);
		braid_pipe_kill(&mux->out[id]);
	}
}

void braid_mux_abort(struct braid_link *link, const struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	braid_link_fail(link, err);
	if (link->config.ended)
		*link->config.ended = true;
	for (struct braid_channel *channel = LIST_FIRST(&link->mux->channels); channel;
	     channel = LIST_NEXT(channel, entry))
		sem_post(channel->bell);
	pthread_mutex_unlock(&link->lock);
	kill_pipes(link->mux);
}

static void count_stream(struct braid_mux *mux, const struct braid_duplex *duplex, int change)
{
	mux->open += (unsigned)change;
	mux->open_own += duplex->last_resort ? 0 : (unsigned)change;
	mux->open_own_secure += duplex->last_resort || !duplex->secure ? 0 : (unsigned)change;
}

/* Needs the lock. */
static void welcome(struct braid_stream *stream)
{
	struct braid_mux *mux = stream->link->mux;
	uint32_t rtt_us = braid_net_rtt_us(stream->transport.fd);

	stream->duplex.open = true;
	stream->duplex.heard_ms = stream->duplex.signalled_ms = braid_now_ms();
	stream->ready = UV_READABLE;
	if (rtt_us && (!mux->rtt_us || rtt_us < mux->rtt_us))
		mux->rtt_us = rtt_us;
	count_stream(mux, &stream->duplex, 1);
}

void braid_mux_join(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;

	pthread_mutex_lock(&link->lock);
	stream->duplex.secure = !braid_transport_is_clear(&stream->transport);
	welcome(stream);
	link->mux->joined++;
	link->mux->failed_joins = 0;
	pthread_mutex_unlock(&link->lock);
}

void braid_mux_lose(struct braid_stream *stream, const struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_link *link = stream->link;
	struct braid_mux *mux = link->mux;
	bool fatal = duplex->last_resort || (duplex->secure && err->code == EPROTO);

	pthread_mutex_lock(&link->lock);
	if (duplex->open) {
		count_stream(mux, duplex, -1);
		duplex->open = duplex->idle = false;
		for (; duplex->confirmed < duplex->sent; duplex->confirmed++) {
			const struct braid_sent *block = braid_sent_at(duplex, duplex->confirmed);

			fatal |= braid_mux_offer(link, block->channel, block->offset,
						 block->offset + block->len) < 0;
		}
		mux->credits_due = (1U << BRAID_PIPES) - 1;
		braid_link_wake_all(link);
		fatal |= mux->open == 0;
	} else {
		link->refusal = *err;
		if (braid_now_ms() >= mux->next_dial_ms)
			mux->next_dial_ms =
				braid_now_ms() +
				((uint64_t)JOIN_PAUSE_MS << MIN(mux->failed_joins, JOIN_DOUBLINGS));
		mux->failed_joins++;
	}
	pthread_mutex_unlock(&link->lock);
	if (fatal)
		braid_mux_abort(link, err);
}

/* Until the first byte comes through ssh, its user may be typing a password. */
static bool is_silent(const struct braid_stream *stream, uint64_t now_ms)
{
	return now_ms - stream->duplex.heard_ms > SILENCE_MS &&
	       (stream->heard || stream->transport.protection != BRAID_PROTECT_NONE);
}

int braid_mux_step(struct braid_stream *stream, struct braid_error *err)
{
	uint64_t now_ms = braid_now_ms();

	/* This end may have been the one that stood still, so look once more. */
	if (is_silent(stream, now_ms))
		stream->ready |= UV_READABLE;
	int in = stream->ready & UV_READABLE ? braid_mux_receive(stream, now_ms, err)
					     : BRAID_WANT_READ;

	if (in < 0)
		return in;
	if (is_silent(stream, now_ms))
		return braid_stream_lost(stream, -ETIMEDOUT, err);
	int out = braid_mux_send(stream, now_ms, err);

	return out < 0 ? out : in | out | BRAID_WANT_READ;
}

static int add_first(struct braid_link *link, const struct braid_first_stream *first)
{
	struct braid_stream *stream = braid_stream_new(link, first->fd, BRAID_OPEN);

	if (!stream)
		return -ENOMEM;
	stream->duplex.secure = true;
	stream->duplex.last_resort = link->mux->has_last_resort = first->last_resort;
	int rc = braid_transport_prime(&stream->transport, first->early, first->greeted);

	if (rc == 0 && first->tls)
		rc = braid_transport_adopt(&stream->transport, first->tls);
	welcome(stream);
	return braid_stream_start(stream, rc);
}

int braid_mux_new(struct braid_link **out, struct braid_engine *engine,
		  const struct braid_link_config *config, const struct braid_first_stream *first,
		  struct braid_error *err)
{
	struct braid_link *link = braid_link_alloc(engine, config);
	int rc = link && (link->mux = calloc(1, sizeof(*link->mux))) ? 0 : -ENOMEM;

	for (enum braid_pipe_id id = 0; id < BRAID_PIPES && rc == 0; id++)
		if ((rc = braid_pipe_init(&link->mux->in[id], id)) == 0)
			rc = braid_pipe_init(&link->mux->out[id], id);
	if (rc == 0)
		rc = add_first(link, first);
	else
		close(first->fd);
	if (first->tls)
		braid_tls_dispose(first->tls);
	if (rc < 0)
		braid_link_free(link);
	else
		*out = link;
	return braid_net_error(err, rc, "start a transfer");
}

void braid_mux_free(struct braid_mux *mux)
{
	for (unsigned id = 0; mux && id < BRAID_PIPES; id++) {
		braid_ranges_dispose(&mux->out[id].flow.pending);
		braid_reorder_dispose(&mux->in[id].ring);
		braid_reorder_dispose(&mux->out[id].ring);
	}
	free(mux);
}

int braid_mux_configure(struct braid_link *link, const struct braid_link_config *config,
			struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	link->config = *config;
	/* Clear streams are for files alone, so the first is then all that messages have. */
	if (config->protection != BRAID_PROTECT_PRIVATE && !link->mux->has_last_resort &&
	    link->mux->open == 1) {
		struct braid_duplex *first = &LIST_FIRST(&link->streams)->duplex;

		count_stream(link->mux, first, -1);
		first->last_resort = link->mux->has_last_resort = true;
		count_stream(link->mux, first, 1);
	}
	pthread_mutex_unlock(&link->lock);
	return config->listener < 0 ? 0 : braid_link_listen(link, err);
}

void braid_mux_expect_bulk(struct braid_link *link)
{
	pthread_mutex_lock(&link->lock);
	link->mux->bulk = true;
	pthread_mutex_unlock(&link->lock);
	braid_mux_tend(link);
}

void braid_mux_tend(struct braid_link *link)
{
	struct braid_mux *mux = link->mux;
	struct braid_error ignored;

	pthread_mutex_lock(&link->lock);
	unsigned wanted = link->config.streams;

	if (!wanted && (mux->bulk || mux->moved >= BULK))
		wanted = braid_growth_step(&mux->growth, braid_engine_cores(link->engine),
					   mux->rtt_us, braid_now_us(), mux->moved);
	wanted += mux->has_last_resort;
	/* Until one has joined, one is enough to find out whether any can. */
	if (mux->failed_joins)
		wanted = braid_now_ms() < mux->next_dial_ms ? 0 : MIN(wanted, mux->open + 1);
	if (!link->config.remote.any.sa_family || link->error.fault)
		wanted = 0;
	unsigned lacking = wanted - MIN(wanted, link->stream_count + mux->dialling);

	mux->dialling += lacking;
	pthread_mutex_unlock(&link->lock);
	for (unsigned i = 0; i < lacking; i++)
		braid_link_dial(link, &ignored);
	pthread_mutex_lock(&link->lock);
	mux->dialling -= lacking;
	pthread_mutex_unlock(&link->lock);
}

void braid_mux_describe(struct braid_link *link, struct braid_mux_state *state)
{
	pthread_mutex_lock(&link->lock);
	*state = (struct braid_mux_state){ link->mux->open, link->mux->joined, link->mux->rtt_us,
					   link->refusal };
	pthread_mutex_unlock(&link->lock);
}

int braid_mux_open(struct braid_link *link, struct braid_channel *channel, bool sending,
		   struct braid_error *err)
{
	int rc = braid_channel_prepare(channel, !sending);

	channel->sending = sending;
	pthread_mutex_lock(&link->lock);
	LIST_INSERT_HEAD(&link->mux->channels, channel, entry);
	for (size_t i = 0; sending && i < channel->ranges.count && rc == 0; i++)
		rc = braid_mux_offer(link, channel->number, channel->ranges.items[i].start,
				     channel->ranges.items[i].end);
	pthread_mutex_unlock(&link->lock);
	return braid_file_error(err, rc, "start a transfer");
}

void braid_mux_release(struct braid_link *link, struct braid_channel *channel,
		       const struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	if (err && !channel->failure) {
		channel->error = *err;
		channel->failure = true;
		braid_stripe_withdraw(&link->mux->stripes[BRAID_RANK_FILES], &channel->flow);
	}
	if (err || channel->moved >= channel->goal)
		sem_post(channel->bell);
	if (--channel->busy == 0)
		pthread_cond_broadcast(&link->quiet);
	pthread_mutex_unlock(&link->lock);
}

int braid_mux_check(struct braid_link *link, struct braid_channel *channel, struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	const struct braid_error *cause = channel->failure ? &channel->error : &link->error;
	int rc = -cause->code;

	if (rc < 0)
		*err = *cause;
	pthread_mutex_unlock(&link->lock);
	return rc;
}

void braid_mux_close(struct braid_link *link, struct braid_channel *channel)
{
	pthread_mutex_lock(&link->lock);
	LIST_REMOVE(channel, entry);
	braid_stripe_withdraw(&link->mux->stripes[BRAID_RANK_FILES], &channel->flow);
	while (channel->busy > 0)
		pthread_cond_wait(&link->quiet, &link->lock);
	pthread_mutex_unlock(&link->lock);
}
