/* The sending side of a braid/1 stream: confirmations and credits, then the next block. */
#include "engine/mux_state.h"

static constexpr size_t CONFIRM_BYTES = 4 * BRAID_MIB;
static constexpr size_t FIRST_FLIGHT = 64 * BRAID_KIB;

enum {
	CONFIRM_MS = 10,
	WATCH_MS = 10, /* how often an idle stream looks for a slow one */
	CREDITS_MAX = 32,
};

static bool has_signals(const struct braid_stream *stream, uint64_t now_ms)
{
	const struct braid_duplex *duplex = &stream->duplex;
	bool owes = duplex->reported < duplex->received;

	return now_ms - duplex->signalled_ms >= BRAID_HEARTBEAT_MS ||
	       (owes && (duplex->unreported_bytes >= CONFIRM_BYTES ||
			 now_ms - duplex->unreported_ms >= CONFIRM_MS)) ||
	       (stream->link->mux->has_credits && braid_mux_takes_credits(stream));
}

static int send_signals(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	const struct braid_framing *framing = &braid_framing_braid;
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_link *link = stream->link;
	struct braid_frame frame = { .kind = BRAID_FRAME_CONFIRM, .offset = duplex->received };
	uint8_t frames[(1 + CREDITS_MAX) * BRAID_FRAME_HEADER_MAX];
	size_t len = 0;

	pthread_mutex_lock(&link->lock);
	if (now_ms - duplex->signalled_ms >= BRAID_HEARTBEAT_MS) {
		duplex->signalled_ms = now_ms;
		if (link->mux->credits_repeated_ms + BRAID_HEARTBEAT_MS / 2 <= now_ms) {
			link->mux->credits_repeated_ms = now_ms;
			braid_mux_repeat_credits(link);
		}
	}
	do {
		framing->encode(&frame, frames + len);
		len += framing->header_len;
	} while (len < sizeof(frames) && braid_mux_takes_credits(stream) &&
		 braid_mux_next_credit(link->mux, &frame));
	pthread_mutex_unlock(&link->lock);
	duplex->reported = duplex->received;
	duplex->unreported_bytes = 0;
	int rc = braid_transport_write(&stream->transport, frames, len, false);

	return rc < 0 ? braid_stream_lost(stream, rc, err) : BRAID_WANT_AGAIN;
}

/* A file that cannot be read fails its channel. The stream goes on, unless the frame has begun. */
static int send_file(struct braid_stream *stream, struct braid_channel *file,
		     struct braid_error *err)
{
	struct braid_cursor *out = &stream->turn.out;
	int want = braid_stream_send_payload(stream, file, err);
	bool unreadable = want < 0 && err->fault != BRAID_FAULT_NETWORK;

	braid_mux_release(stream->link, file, unreadable ? err : nullptr);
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

static int send_block(struct braid_stream *stream, struct braid_channel *channel,
		      const struct braid_block *block, struct braid_error *err)
{
	struct braid_frame frame = { .channel = channel->number,
				     .offset = block->offset,
				     .len = block->len };
	struct braid_route *route = stream->duplex.route;

	if (route)
		route->moved += frame.len;
	if (!channel->buffered) {
		braid_stream_begin_frame(stream, frame);
		return send_file(stream, channel, err);
	}
	braid_mux_fetch(channel, &frame, stream->task.worker->chunk);
	braid_mux_release(stream->link, channel, nullptr);
	braid_stream_begin_frame(stream, frame);
	stream->turn.out.frame.len = 0;
	stream->sent += frame.len;
	return braid_stream_write(stream, frame.len, false, err);
}

/* Returns the channel that is next for the stream, or null. Sampling costs system calls, so it is
 * done only if there is one, or if some stream may need help. Needs the lock. */
static struct braid_channel *look_for_work(struct braid_stream *stream, uint64_t now_ms)
{
	struct braid_sched *sched = &stream->link->sched;
	struct braid_strand *strand = &stream->strand;
	bool watches = sched->unconfirmed > 0 && stream->link->stream_count > 1;

	if (watches)
		stream->wake_ms = MIN(stream->wake_ms, WATCH_MS);
	if (!braid_sched_peek(sched, strand) &&
	    (!watches || now_ms - stream->duplex.watched_ms < WATCH_MS))
		return nullptr;
	stream->duplex.watched_ms = now_ms;
	braid_stream_observe(stream);
	if (stream->duplex.reserve)
		braid_mux_assign_roles(stream->link);
	struct braid_flow *flow = braid_sched_peek(sched, strand);

	return flow ? BRAID_OWNER(flow, struct braid_channel, flow) : nullptr;
}

/* ssh takes megabytes at once, and a new connection needs many round trips to deliver them, while
 * streams that have joined meanwhile stand by. So its load only doubles with each round trip. */
static uint64_t flight_room(const struct braid_stream *stream)
{
	uint64_t most = FIRST_FLIGHT + 2 * stream->strand.delivered;

	return stream->duplex.vital ? most - MIN(most, stream->sent) : UINT64_MAX;
}

/* The most that the channel's next block may hold. Talk is never held back. */
static uint64_t block_limit(struct braid_stream *stream, const struct braid_channel *channel)
{
	uint64_t paced = channel->number == BRAID_PIPE_TALK
				 ? UINT64_MAX
				 : MIN(braid_pace_allowance(stream->link->config.pace,
							    &stream->out_refused_us),
				       flight_room(stream));

	return MIN(paced,
		   braid_stream_sends_directly(stream, channel) ? BRAID_BLOCK_MAX : BRAID_CHUNK);
}

static int next_block(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_link *link = stream->link;
	enum braid_verdict verdict = BRAID_IDLE;
	struct braid_block block;

	pthread_mutex_lock(&link->lock);
	stream->duplex.idle = false;
	struct braid_channel *channel = look_for_work(stream, now_ms);
	uint64_t most = channel ? block_limit(stream, channel) : 1;

	if (most > 0)
		verdict = braid_sched_next(&link->sched, &stream->strand, most, braid_now_us(),
					   &block);
	if (verdict == BRAID_SEND) {
		channel = BRAID_OWNER(block.flow, struct braid_channel, flow);
		channel->busy++;
		stream->duplex.watched_ms = 0; /* it may go straight on to help others */
		braid_pace_spend(link->config.pace, block.len);
	}
	/* What is left must not wait for this socket while another has room. */
	if (most > 0)
		braid_mux_wake_idle(link);
	stream->duplex.idle = most > 0 && verdict == BRAID_IDLE;
	pthread_mutex_unlock(&link->lock);
	if (verdict == BRAID_SEND)
		return send_block(stream, channel, &block, err);
	return most > 0 ? braid_stream_await(stream, verdict) : BRAID_WANT_TICK;
}

int braid_mux_send(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;
	bool in_frame = stream->turn.out.frame.len > 0;
	bool signals = !in_frame && has_signals(stream, now_ms);

	stream->wake_ms = duplex->reported < duplex->received ? CONFIRM_MS : BRAID_HEARTBEAT_MS / 4;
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
	if (want == BRAID_WANT_WRITE && !stream->throttled) {
		pthread_mutex_lock(&stream->link->lock);
		duplex->idle = false;
		braid_mux_wake_idle(stream->link);
		pthread_mutex_unlock(&stream->link->lock);
	}
	return want;
}
