/* The sending side of a stream: ask the policy, take a block, write it. */
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "engine/load.h"
#include "engine/stream.h"

enum { LATER_MS = 4 };

void braid_stream_observe(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;
	struct braid_sample sample;

	pthread_mutex_unlock(&link->lock);
	braid_net_sample(stream->transport.fd, stream->multipath, &sample);
	pthread_mutex_lock(&link->lock);
	braid_sched_observe(braid_stream_sched(stream), &stream->strand, &sample, braid_now_us());
}

int braid_stream_await(struct braid_stream *stream, enum braid_verdict verdict)
{
	const struct braid_strand *strand = &stream->strand;
	uint64_t in_flight = strand->sample.queued - strand->sample.unsent;

	if (verdict == BRAID_LATER)
		stream->wake_ms = LATER_MS;
	if (verdict != BRAID_FULL)
		return BRAID_WANT_WAKE;
	stream->throttled = true;
	/* The kernel can wake us when unsent data runs low, but not when data is acknowledged. */
	return in_flight < strand->low_water &&
			       braid_net_limit_unsent(stream->transport.fd,
						      strand->low_water - in_flight)
		       ? BRAID_WANT_WRITE
		       : BRAID_WANT_TICK;
}

int braid_stream_write(struct braid_stream *stream, size_t len, bool more, struct braid_error *err)
{
	size_t header_len = stream->turn.out.header_len;
	uint8_t *start = stream->task.worker->chunk - header_len;

	memcpy(start, stream->turn.out.header, header_len);
	stream->turn.out.header_len = 0;
	int rc = braid_transport_write(&stream->transport, start, header_len + len, more);

	return rc < 0 ? braid_stream_lost(stream, rc, err) : BRAID_WANT_AGAIN;
}

static int count_sent(struct braid_stream *stream, struct braid_channel *channel,
		      const uint8_t *data, size_t len, struct braid_error *err)
{
	struct braid_frame *frame = &stream->turn.out.frame;
	uint64_t offset = channel->base + frame->offset;
	int rc = 0;

	/* Only braid/1 may send a byte twice. */
	if (stream->link->mux)
		rc = braid_channel_count_sent(channel, offset, data, len, err);
	else
		braid_channel_count(channel, offset, data, len);
	frame->offset += len;
	frame->len -= len;
	stream->sent += len;
	return rc < 0 ? rc : BRAID_WANT_AGAIN;
}

/* Sends len bytes that have been read into the chunk. */
static int send_chunk(struct braid_stream *stream, struct braid_channel *channel, size_t len,
		      struct braid_error *err)
{
	int rc = count_sent(stream, channel, stream->task.worker->chunk, len, err);

	return rc < 0 ? rc : braid_stream_write(stream, len, false, err);
}

static int send_copy(struct braid_stream *stream, struct braid_channel *channel,
		     struct braid_error *err)
{
	const struct braid_frame *frame = &stream->turn.out.frame;
	size_t len = MIN(frame->len, BRAID_CHUNK);
	int rc = braid_channel_read(channel, channel->base + frame->offset,
				    stream->task.worker->chunk, len, err);

	return rc < 0 ? rc : send_chunk(stream, channel, len, err);
}

int braid_stream_send_payload(struct braid_stream *stream, struct braid_channel *channel,
			      struct braid_error *err)
{
	if (!braid_stream_sends_directly(stream, channel))
		return send_copy(stream, channel, err);
	if (stream->turn.out.header_len)
		return braid_stream_write(stream, 0, true, err);
	off_t offset = (off_t)(channel->base + stream->turn.out.frame.offset);

	braid_storage_enter();
	ssize_t sent =
		sendfile(stream->transport.fd, channel->fd, &offset, stream->turn.out.frame.len);

	braid_storage_leave();
	if (sent < 0 && errno == EAGAIN)
		return BRAID_WANT_WRITE;
	if (sent > 0)
		return count_sent(stream, channel, nullptr, (size_t)sent, err);
	/* A read and a write either work, or say which of them failed. */
	channel->copies = true;
	return BRAID_WANT_AGAIN;
}

void braid_stream_begin_frame(struct braid_stream *stream, struct braid_frame frame)
{
	const struct braid_framing *framing = stream->link->config.framing;

	stream->turn.out.frame = frame;
	stream->turn.out.header_len = framing->header_len;
	if (framing->header_len)
		framing->encode(&frame, stream->turn.out.header);
}

/* A stripe's last stream to end says how many ends to wait for. Needs the link's lock. */
static void begin_end(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;
	unsigned streams = link->config.streams;

	stream->turn.joined = true;
	link->tally.joined++;
	braid_stream_begin_frame(
		stream, (struct braid_frame){ .ends_stream = true,
					      .has_count = ++link->stripes[stream->stripe].joined ==
							   streams,
					      .stream_count = streams });
}

/* These framings have no confirmations, and the loss of a stream fails the transfer. Needs the
 * lock. */
static enum braid_verdict schedule(struct braid_stream *stream, uint64_t most,
				   struct braid_block *block)
{
	struct braid_sched *sched = braid_stream_sched(stream);

	braid_stream_observe(stream);
	uint64_t now_us = braid_now_us();
	enum braid_verdict verdict = braid_sched_next(sched, &stream->strand, most, now_us, block);

	braid_sched_confirm(sched, &stream->strand, stream->strand.sent, now_us);
	return verdict;
}

static int take_block(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err)
{
	struct braid_link *link = stream->link;
	uint64_t most = MIN(braid_pace_allowance(link->config.pace, &stream->out_refused_us),
			    channel->fill ? BRAID_CHUNK : BRAID_BLOCK_MAX);
	const struct braid_sched *sched = braid_stream_sched(stream);
	enum braid_verdict verdict = BRAID_IDLE;
	struct braid_block block = {};

	stream->wake_ms = 0;
	pthread_mutex_lock(&link->lock);
	int rc = braid_stripe_refill(stream, channel);

	if (rc == 0 && sched->waiting > 0 && most > 0)
		verdict = schedule(stream, most, &block);
	bool all_gone = rc == 0 && sched->waiting == 0 && channel->offered_all;

	if (verdict == BRAID_SEND && channel->fill)
		braid_channel_read(channel, block.offset, stream->task.worker->chunk, block.len,
				   err);
	if (all_gone && verdict != BRAID_SEND)
		begin_end(stream);
	else if (all_gone && link->stream_count > 1)
		braid_link_wake_all(link);
	pthread_mutex_unlock(&link->lock);

	if (rc < 0)
		return braid_file_error(err, rc, "plan the transfer");
	if (stream->turn.joined)
		return stream->turn.out.header_len ? braid_stream_write(stream, 0, false, err)
						   : BRAID_WANT_AGAIN;
	if (verdict != BRAID_SEND)
		return most > 0 ? braid_stream_await(stream, verdict) : BRAID_WANT_TICK;
	braid_pace_spend(link->config.pace, block.len);
	braid_stream_begin_frame(
		stream,
		(struct braid_frame){ .offset = block.offset - channel->base, .len = block.len });
	if (!channel->fill)
		return braid_stream_send_payload(stream, channel, err);
	braid_link_notify(link); /* the ring has room again */
	return send_chunk(stream, channel, block.len, err);
}

static int end_stream(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_link *link = stream->link;

	if (!link->config.framing->header_len) {
		braid_net_reset_on_close(stream->transport.fd, false);
		if (shutdown(stream->transport.fd, SHUT_WR) < 0)
			return braid_stream_lost(stream, braid_errno(), err);
	}
	stream->turn.ended = true;
	pthread_mutex_lock(&link->lock);
	if (++link->tally.ended == link->tally.expected)
		braid_link_notify(link);
	pthread_mutex_unlock(&link->lock);
	return BRAID_WANT_WAKE;
}

int braid_stream_flush(struct braid_stream *stream, struct braid_error *err)
{
	if (stream->throttled) {
		/* A connection that was reset never drains, and nothing else would notice. */
		int lost = braid_net_pending_error(stream->transport.fd);

		if (lost < 0)
			return braid_stream_lost(stream, lost, err);
		braid_net_limit_unsent(stream->transport.fd, 0);
		stream->throttled = false;
	}
	int rc = braid_transport_flush(&stream->transport);

	if (rc < 0)
		return rc == -EAGAIN ? BRAID_WANT_WRITE : braid_stream_lost(stream, rc, err);
	return BRAID_WANT_AGAIN;
}

int braid_stream_send(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err)
{
	int want = braid_stream_flush(stream, err);

	if (want != BRAID_WANT_AGAIN)
		return want;
	if (stream->turn.out.frame.len > 0)
		return braid_stream_send_payload(stream, channel, err);
	return stream->turn.joined ? end_stream(stream, err) : take_block(stream, channel, err);
}
