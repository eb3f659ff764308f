/* The receiving side of a braid/1 stream. It never waits for room, so that no channel can hold up
 * another: a file takes bytes at any offset, and an ordered channel's sender keeps within its
 * credit. */
#include "engine/mux_state.h"

static int violation(struct braid_error *err, const char *what)
{
	return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO, "the peer sent %s", what);
}

static int no_input(struct braid_stream *stream, ssize_t got, struct braid_error *err)
{
	if (got != -EAGAIN)
		return braid_stream_lost(stream, got ? (int)got : -ECONNRESET, err);
	stream->ready &= ~UV_READABLE;
	return BRAID_WANT_READ;
}

static int end_block(struct braid_duplex *duplex, uint64_t now_ms)
{
	if (duplex->received++ == duplex->reported)
		duplex->unreported_ms = now_ms;
	return BRAID_WANT_AGAIN;
}

static void hear(struct braid_stream *stream, uint64_t now_ms)
{
	struct braid_route *route = stream->duplex.route;
	struct braid_mux *mux = stream->link->mux;

	if (stream->duplex.heard_ms == now_ms)
		return;
	mux->heard_ms = stream->duplex.heard_ms = now_ms;
	if (stream->duplex.secure)
		mux->heard_securely_ms = now_ms;
	if (route)
		route->heard_ms = now_ms;
}

static int take_signal(struct braid_stream *stream, const struct braid_frame *frame,
		       struct braid_error *err)
{
	struct braid_strand *strand = &stream->strand;
	struct braid_link *link = stream->link;
	const char *fault = nullptr;

	pthread_mutex_lock(&link->lock);
	if (frame->kind == BRAID_FRAME_CREDIT)
		fault = braid_mux_take_credit(link, frame) ? nullptr
							   : "credit for bytes that it never had";
	else if (frame->offset < strand->confirmed || frame->offset > strand->sent)
		fault = "a confirmation of blocks that it never had";
	else
		braid_sched_confirm(&link->sched, strand, frame->offset, braid_now_us());
	pthread_mutex_unlock(&link->lock);
	return fault ? violation(err, fault) : BRAID_WANT_AGAIN;
}

static int begin_frame(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_cursor *in = &stream->turn.in;
	const struct braid_frame *frame = &in->frame;

	if (braid_framing_braid.decode(in->header, &in->frame) < 0)
		return violation(err, "a frame that cannot be read");
	if (!stream->duplex.secure && frame->kind != BRAID_FRAME_CONFIRM &&
	    (frame->kind == BRAID_FRAME_CREDIT || frame->channel < BRAID_PIPES))
		return violation(err, "a message in clear");
	if (frame->kind != BRAID_FRAME_DATA)
		return take_signal(stream, frame, err);
	return frame->len > 0 ? BRAID_WANT_AGAIN : end_block(&stream->duplex, now_ms);
}

/* Raises the busy count of the frame's channel, if that is open and may take the frame. */
static int borrow(struct braid_link *link, const struct braid_frame *frame,
		  struct braid_channel **out, struct braid_error *err)
{
	uint64_t end = frame->offset + frame->len;
	int rc = 0;

	pthread_mutex_lock(&link->lock);
	struct braid_channel *channel = *out = braid_mux_find(link->mux, frame->channel, false);

	if (channel && channel->limit && end > channel->limit)
		rc = violation(err, "data past the end of a file");
	else if (channel && channel->window && braid_channel_room(channel, end - 1) == 0)
		rc = violation(err, "more than its credit allows");
	else if (channel)
		channel->busy++;
	pthread_mutex_unlock(&link->lock);
	return rc;
}

static int read_payload(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_frame *frame = &stream->turn.in.frame;
	struct braid_route *route = stream->duplex.route;
	struct braid_pace *pace =
		frame->channel == BRAID_PIPE_TALK ? nullptr : stream->link->config.intake;
	uint64_t paced = braid_pace_allowance(pace, &stream->in_refused_us);
	struct braid_channel *channel;

	/* A stream that is not being read is not a silent one. */
	if (paced == 0) {
		hear(stream, now_ms);
		return BRAID_WANT_TICK;
	}
	int stored = borrow(stream->link, frame, &channel, err);

	if (stored < 0)
		return stored;
	ssize_t got =
		braid_stream_read_payload(stream, channel, MIN(frame->len, paced), &stored, err);

	if (channel)
		braid_mux_release(stream->link, channel, stored < 0 ? err : nullptr);
	if (got <= 0)
		return no_input(stream, got, err);
	hear(stream, now_ms);
	braid_pace_spend(pace, (uint64_t)got);
	frame->offset += (uint64_t)got;
	frame->len -= (uint64_t)got;
	if (route)
		route->moved += (uint64_t)got;
	stream->duplex.unreported_bytes += (uint64_t)got;
	return frame->len > 0 ? BRAID_WANT_AGAIN : end_block(&stream->duplex, now_ms);
}

int braid_mux_receive(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_cursor *in = &stream->turn.in;

	if (in->frame.len > 0)
		return read_payload(stream, now_ms, err);
	ssize_t got = braid_stream_read_header(stream, braid_framing_braid.header_len);

	if (got <= 0)
		return no_input(stream, got, err);
	hear(stream, now_ms);
	return in->header_len ? BRAID_WANT_AGAIN : begin_frame(stream, now_ms, err);
}
