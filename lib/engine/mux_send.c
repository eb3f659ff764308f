/* The sending side of a braid/1 stream: confirmations and credits, then the next block. */
#include "engine/mux_state.h"

#define CONFIRM_BYTES (4 * BRAID_MIB)

enum {
	CONFIRM_MS = 10,
	HEARTBEAT_MS = 2000,
	WATCH_MS = 20,	    /* how often an idle stream looks for a slow one */
	LATE_MARGIN_MS = 50 /* beyond two round trips */
};

static unsigned credits_for(const struct braid_stream *stream)
{
	return stream->duplex.secure ? stream->link->mux->credits_due : 0;
}

static bool has_signals(const struct braid_stream *stream, uint64_t now_ms)
{
	const struct braid_duplex *duplex = &stream->duplex;
	bool owes = duplex->reported < duplex->received;

	return now_ms - duplex->signalled_ms >= HEARTBEAT_MS ||
	       (owes && (duplex->unreported_bytes >= CONFIRM_BYTES ||
			 now_ms - duplex->unreported_ms >= CONFIRM_MS)) ||
	       credits_for(stream);
}

/* A heartbeat repeats every credit, in case the stream that had one has gone silent. */
static int send_signals(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	const struct braid_framing *framing = &braid_framing_braid;
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_mux *mux = stream->link->mux;
	uint8_t frames[(1 + BRAID_PIPES) * BRAID_FRAME_HEADER_MAX], *at = frames;
	unsigned credits = duplex->secure ? atomic_exchange(&mux->credits_due, 0) : 0;

	if (now_ms - duplex->signalled_ms >= HEARTBEAT_MS) {
		credits = duplex->secure ? ~0U : 0;
		duplex->signalled_ms = now_ms;
	}
	framing->encode(
		&(struct braid_frame){ .kind = BRAID_FRAME_CONFIRM, .offset = duplex->received },
		at);
	for (unsigned id = 0; id < BRAID_PIPES; id++)
		if (credits & 1U << id)
			framing->encode(
				&(struct braid_frame){ .kind = BRAID_FRAME_CREDIT,
						       .channel = id,
						       .offset = braid_pipe_head(&mux->in[id]) },
				at += framing->header_len);
	duplex->reported = duplex->received;
	duplex->unreported_bytes = 0;
	int rc = braid_transport_write(&stream->transport, frames,
				       (size_t)(at - frames) + framing->header_len, false);

	return rc < 0 ? braid_stream_lost(stream, rc, err) : BRAID_WANT_AGAIN;
}

/* Has a block of a slower stream sent again. The newest go first, so that the two streams work
 * towards each other. Returns whether other streams have anything unconfirmed. Needs the lock. */
static bool relieve_others(struct braid_stream *stream, uint64_t now_ms)
{
	struct braid_link *link = stream->link;
	uint64_t patience_ms = 2 * link->mux->rtt_us / 1000 + LATE_MARGIN_MS;
	bool outstanding = false;

	for (struct braid_stream *other = LIST_FIRST(&link->streams); other;
	     other = LIST_NEXT(other, entry)) {
		struct braid_duplex *slow = &other->duplex;

		for (uint64_t i = slow->sent; i > slow->confirmed; i--) {
			struct braid_sent *block = braid_sent_at(slow, i - 1);

			if (block->len == 0 ||
			    !braid_mux_carries(stream, braid_rank_of(block->channel)))
				continue;
			outstanding = true;
			if (block->sent_ms + patience_ms > now_ms ||
			    braid_mux_offer(link, block->channel, block->offset,
					    block->offset + block->len) < 0)
				continue;
			block->len = 0;
			slow->late_until = MAX(slow->late_until, i);
			slow->idle = false;
			return true;
		}
	}
	return outstanding;
}

/* Needs the lock. */
static struct braid_stripe *choose(struct braid_stream *stream, bool paced)
{
	struct braid_stripe *stripes = stream->link->mux->stripes;

	for (enum braid_rank rank = 0; rank < (paced ? BRAID_RANK_PIPES : BRAID_RANKS); rank++)
		if (stripes[rank].turn && braid_mux_carries(stream, rank))
			return &stripes[rank];
	return NULL;
}

/* Makes the stripe's next block the stream's frame. Returns its channel, if a file's. Needs the
 * lock. */
static struct braid_channel *take(struct braid_stream *stream, struct braid_stripe *stripe,
				  uint64_t most, uint64_t now_ms)
{
	struct braid_duplex *duplex = &stream->duplex;
	bool of_file = stripe == &stream->link->mux->stripes[BRAID_RANK_FILES];
	struct braid_channel *file =
		of_file ? BRAID_OWNER(stripe->turn, struct braid_channel, flow) : NULL;
	uint32_t number = file ? file->number : ((struct braid_pipe *)stripe->turn)->id;
	bool direct = file && braid_stream_sends_directly(stream, file);
	struct braid_block block;

	braid_stripe_next(stripe, MIN(most, direct ? BRAID_BLOCK_MAX : BRAID_CHUNK), &block);
	*braid_sent_at(duplex, duplex->sent++) =
		(struct braid_sent){ number, (uint32_t)block.len, block.offset, now_ms };
	stream->turn.out.frame =
		(struct braid_frame){ .channel = number, .offset = block.offset, .len = block.len };
	stream->turn.allowance -= block.len;
	if (file)
		file->busy++;
	braid_mux_wake_idle(stream->link);
	return file;
}

/* A file that cannot be read fails its channel. The stream goes on, unless the frame has begun. */
static int send_file(struct braid_stream *stream, struct braid_channel *file,
		     struct braid_error *err)
{
	struct braid_cursor *out = &stream->turn.out;
	int want = braid_stream_send_payload(stream, file, err);
	bool unreadable = want < 0 && err->fault != BRAID_FAULT_NETWORK;

	braid_mux_release(stream->link, file, unreadable ? err : NULL);
	if (!unreadable)
		return want;
	if (!out->header_len)
		return braid_stream_lost(stream, -ECONNABORTED, err);
	braid_stream_begin_frame(stream, (struct braid_frame){ .channel = out->frame.channel });
	return braid_stream_write(stream, 0, false, err);
}

static int continue_file(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_link *link = stream->link;

	pthread_mutex_lock(&link->lock);
	struct braid_channel *file =
		braid_mux_find(link->mux, stream->turn.out.frame.channel, true);

	if (file)
		file->busy++;
	pthread_mutex_unlock(&link->lock);
	return file ? send_file(stream, file, err) : braid_stream_lost(stream, -ECONNABORTED, err);
}

static int send_block(struct braid_stream *stream, struct braid_channel *file,
		      struct braid_error *err)
{
	struct braid_link *link = stream->link;
	struct braid_frame frame = stream->turn.out.frame;

	if (!file)
		braid_pipe_fetch(&link->mux->out[frame.channel], &frame,
				 stream->task.worker->chunk);
	link->mux->moved += frame.len;
	braid_stream_begin_frame(stream, frame);
	if (file)
		return send_file(stream, file, err);
	stream->turn.out.frame.len = 0;
	return braid_stream_write(stream, frame.len, false, err);
}

static int next_block(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_link *link = stream->link;
	struct braid_channel *file = NULL;

	pthread_mutex_lock(&link->lock);
	struct braid_pace *pace = link->config.pace;
	enum braid_policy policy = link->config.policy;
	uint64_t paced = braid_pace_allowance(pace);
	/* One that others have had to relieve takes no more until it has caught up. */
	bool able = duplex->confirmed >= duplex->late_until &&
		    duplex->sent - duplex->confirmed < BRAID_UNCONFIRMED_MAX;

	duplex->idle = false;
	if (able && duplex->sent == duplex->confirmed && !choose(stream, false) &&
	    relieve_others(stream, now_ms))
		duplex->wake_ms = MIN(duplex->wake_ms, WATCH_MS);
	struct braid_stripe *stripe = able ? choose(stream, paced == 0) : NULL;
	bool waits_for_pace = able && !stripe && choose(stream, false);
	bool takes = stripe && stream->turn.allowance > 0;

	if (takes)
		file = take(stream, stripe, MIN(stream->turn.allowance, paced ? paced : UINT64_MAX),
			    now_ms);
	duplex->idle = able && !stripe;
	pthread_mutex_unlock(&link->lock);
	if (!stripe)
		return waits_for_pace ? BRAID_WANT_TICK : BRAID_WANT_WAKE;
	if (!takes)
		return braid_stream_ask_policy(stream, policy);
	braid_pace_spend(pace, stream->turn.out.frame.len);
	return send_block(stream, file, err);
}

int braid_mux_send(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;
	bool in_frame = stream->turn.out.frame.len > 0;
	bool signals = !in_frame && has_signals(stream, now_ms);

	duplex->wake_ms = duplex->reported < duplex->received ? CONFIRM_MS : HEARTBEAT_MS / 4;
	if (duplex->full && !(stream->ready & UV_WRITABLE) && !(signals && stream->throttled))
		return BRAID_WANT_WRITE;
	stream->ready &= ~UV_WRITABLE;
	int want = braid_stream_flush(stream, err);

	if (want == BRAID_WANT_AGAIN)
		want = in_frame	 ? continue_file(stream, err)
		       : signals ? send_signals(stream, now_ms, err)
				 : next_block(stream, now_ms, err);
	duplex->full = want == BRAID_WANT_WRITE;
	/* What it was woken for must not wait for this socket while another has room. */
	if (want == BRAID_WANT_WRITE || want == BRAID_WANT_TICK) {
		pthread_mutex_lock(&stream->link->lock);
		duplex->idle = false;
		braid_mux_wake_idle(stream->link);
		pthread_mutex_unlock(&stream->link->lock);
	}
	return want;
}
