/* The receiving side of a stream: read a header, store its payload. It never reads past the frame
 * in hand, so the next channel's blocks may follow this one's end directly. */
#include <fcntl.h>
#include <inttypes.h>

#include "engine/stream.h"

#define protocol_error(err, ...) braid_fail(err, BRAID_FAULT_NETWORK, EPROTO, __VA_ARGS__)

static void join(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;

	stream->proved = stream->turn.joined = true;
	pthread_mutex_lock(&link->lock);
	link->tally.joined++;
	pthread_mutex_unlock(&link->lock);
}

/* Acts on a frame's flags, once its payload is stored. */
static int finish_frame(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;
	const struct braid_frame *frame = &stream->turn.in.frame;

	if (!frame->ends_stream && !frame->has_count)
		return BRAID_WANT_AGAIN;
	stream->turn.ended = frame->ends_stream;
	pthread_mutex_lock(&link->lock);
	link->tally.ended += frame->ends_stream;
	if (frame->has_count && !link->tally.expected) {
		link->tally.counted += (unsigned)frame->stream_count;
		if (++link->tally.counts == braid_stripe_count(link))
			link->tally.expected = link->tally.counted;
	}
	braid_link_notify(link);
	pthread_mutex_unlock(&link->lock);
	return frame->closes ? BRAID_WANT_CLOSE : BRAID_WANT_AGAIN;
}

/* What a read that brought nothing means. */
static int no_input(struct braid_stream *stream, ssize_t got, struct braid_error *err)
{
	if (got == -EAGAIN)
		return BRAID_WANT_READ;
	if (got < 0)
		return braid_stream_lost(stream, (int)got, err);
	if (stream->link->config.framing->header_len)
		return braid_fail(err, BRAID_FAULT_NETWORK, ECONNRESET,
				  "a data connection closed before the end of its data");
	return finish_frame(stream);
}

static int begin_frame(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_frame *frame = &stream->turn.in.frame;
	int rc = stream->link->config.framing->decode(stream->turn.in.header, frame);

	if (rc == -EOVERFLOW)
		return protocol_error(err, "a block lies past the largest possible offset");
	if (rc < 0)
		return protocol_error(err, "a block has the unknown descriptor 0x%02x",
				      stream->turn.in.header[0]);
	if (frame->has_count && (frame->stream_count == 0 || frame->stream_count > UINT16_MAX))
		return protocol_error(err, "a block announces %" PRIu64 " connections",
				      frame->stream_count);
	/* A sender may give up an idle connection between transfers, or after its count. */
	if (frame->closes && !frame->ends_stream && (stream->turn.joined || frame->len > 0))
		return protocol_error(err, "a block closes its connection before the end of data");
	stream->proved = true;
	if (!stream->turn.joined && (frame->ends_stream || frame->len > 0))
		join(stream);
	if (frame->len > 0)
		return BRAID_WANT_AGAIN;
	int want = finish_frame(stream);

	return frame->closes ? BRAID_WANT_CLOSE : want;
}

ssize_t braid_stream_read_header(struct braid_stream *stream, size_t size)
{
	struct braid_cursor *in = &stream->turn.in;
	ssize_t got = braid_transport_read(&stream->transport, in->header + in->header_len,
					   size - in->header_len);

	if (got > 0) {
		stream->heard = true;
		in->header_len = (in->header_len + (size_t)got) % size;
	}
	return got;
}

static int read_header(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_cursor *in = &stream->turn.in;
	size_t size = stream->link->config.framing->header_len;

	if (size == 0) {
		in->frame = (struct braid_frame){ .len = INT64_MAX, .ends_stream = true };
		join(stream);
		return BRAID_WANT_AGAIN;
	}
	ssize_t got = braid_stream_read_header(stream, size);

	if (got <= 0)
		return no_input(stream, got, err);
	return in->header_len ? BRAID_WANT_AGAIN : begin_frame(stream, err);
}

static ssize_t read_into_pipe(struct braid_stream *stream, size_t len)
{
	ssize_t got = splice(stream->transport.fd, nullptr, stream->task.worker->pipe[1], nullptr,
			     len, SPLICE_F_NONBLOCK);

	return got < 0 ? braid_errno() : got;
}

ssize_t braid_stream_read_payload(struct braid_stream *stream, struct braid_channel *channel,
				  uint64_t len, int *stored, struct braid_error *err)
{
	struct braid_worker *worker = stream->task.worker;
	bool splices = channel && !channel->copies && braid_transport_is_clear(&stream->transport);
	ssize_t got = splices ? read_into_pipe(stream, MIN(len, BRAID_BLOCK_MAX))
			      : braid_transport_read(&stream->transport, worker->chunk,
						     MIN(len, BRAID_CHUNK));

	stream->received += (uint64_t)MAX(got, 0);
	if (got <= 0 || !channel)
		return got;
	uint64_t offset = channel->base + stream->turn.in.frame.offset;

	*stored = splices ? braid_channel_store_pipe(channel, offset, worker->pipe[0], (size_t)got,
						     worker->chunk, err)
			  : braid_channel_store(channel, offset, worker->chunk, (size_t)got, err);
	return got;
}

static int read_payload(struct braid_stream *stream, struct braid_channel *channel,
			struct braid_error *err)
{
	struct braid_pace *pace = stream->link->config.pace;
	struct braid_frame *frame = &stream->turn.in.frame;
	uint64_t offset = channel->base + frame->offset;
	uint64_t limit = channel->limit ? channel->limit : INT64_MAX;
	uint64_t room = braid_channel_room(channel, offset);
	uint64_t paced = braid_pace_allowance(pace, &stream->in_refused_us);
	/* At the limit, one more byte is read to tell the end of a stream from too much data. */
	uint64_t allowed = offset < limit ? limit - offset : 1;
	int stored = 0;

	stream->waits_for_room = room == 0;
	if (room == 0 || paced == 0)
		return room ? BRAID_WANT_TICK : BRAID_WANT_WAKE;
	ssize_t got = braid_stream_read_payload(stream, offset < limit ? channel : nullptr,
						MIN(MIN(frame->len, room), MIN(allowed, paced)),
						&stored, err);

	if (got <= 0)
		return no_input(stream, got, err);
	if (offset >= limit)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, ESTALE,
				  "data came past the expected end, at byte %" PRIu64, offset);
	if (stored < 0)
		return stored;
	braid_pace_spend(pace, (uint64_t)got);
	if (channel->window)
		braid_link_notify(stream->link);
	frame->offset += (uint64_t)got;
	frame->len -= (uint64_t)got;
	return frame->len > 0 ? BRAID_WANT_AGAIN : finish_frame(stream);
}

int braid_stream_receive(struct braid_stream *stream, struct braid_channel *channel,
			 struct braid_error *err)
{
	return stream->turn.in.frame.len > 0 ? read_payload(stream, channel, err)
					     : read_header(stream, err);
}
