/* The receiving side of a braid/1 stream. It never waits for room, so that no channel can hold up
 * another: a file takes bytes at any offset, and a pipe's sender keeps within its credit. */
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

static int take_confirmation(struct braid_stream *stream, uint64_t count, struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;

	if (count < duplex->confirmed || count > duplex->sent)
		return violation(err, "a confirmation of blocks that it never had");
	pthread_mutex_lock(&stream->link->lock);
	duplex->confirmed = count;
	pthread_mutex_unlock(&stream->link->lock);
	return BRAID_WANT_AGAIN;
}

static int begin_frame(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_cursor *in = &stream->turn.in;
	const struct braid_frame *frame = &in->frame;

	if (braid_framing_braid.decode(in->header, &in->frame) < 0)
		return violation(err, "a frame that cannot be read");
	bool of_pipe = frame->channel < BRAID_PIPES;

	if (frame->kind == BRAID_FRAME_CONFIRM)
		return take_confirmation(stream, frame->offset, err);
	if (of_pipe && !stream->duplex.secure)
		return violation(err, "a message in clear");
	if (frame->kind == BRAID_FRAME_DATA)
		return frame->len > 0 ? BRAID_WANT_AGAIN : end_block(&stream->duplex, now_ms);
	if (!of_pipe ||
	    !braid_pipe_take_credit(&stream->link->mux->out[frame->channel], frame->offset))
		return violation(err, "credit for bytes that it never had");
	return BRAID_WANT_AGAIN;
}

static ssize_t read_file(struct braid_stream *stream, int *verdict, struct braid_error *err)
{
	const struct braid_frame *frame = &stream->turn.in.frame;
	struct braid_link *link = stream->link;
	int stored = 0;

	pthread_mutex_lock(&link->lock);
	struct braid_channel *file = braid_mux_find(link->mux, frame->channel, false);

	if (file && frame->offset + frame->len > file->limit) {
		*verdict = violation(err, "data past the end of a file");
		file = NULL;
	}
	if (file)
		file->busy++;
	pthread_mutex_unlock(&link->lock);
	ssize_t got = braid_stream_read_payload(stream, file, frame->len, &stored, err);

	if (file)
		braid_mux_release(link, file, stored < 0 ? err : NULL);
	return got;
}

static int read_payload(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err)
{
	struct braid_frame *frame = &stream->turn.in.frame;
	struct braid_mux *mux = stream->link->mux;
	bool of_pipe = frame->channel < BRAID_PIPES;
	int verdict = 0;
	ssize_t got = of_pipe ? braid_stream_read_payload(stream, NULL, frame->len, &verdict, err)
			      : read_file(stream, &verdict, err);

	if (verdict < 0)
		return verdict;
	if (got <= 0)
		return no_input(stream, got, err);
	if (of_pipe && !braid_pipe_store(&mux->in[frame->channel], frame->offset,
					 stream->task.worker->chunk, (size_t)got))
		return violation(err, "more than its credit allows");
	frame->offset += (uint64_t)got;
	frame->len -= (uint64_t)got;
	mux->moved += (uint64_t)got;
	stream->duplex.heard_ms = now_ms;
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
	stream->duplex.heard_ms = now_ms;
	return in->header_len ? BRAID_WANT_AGAIN : begin_frame(stream, now_ms, err);
}
