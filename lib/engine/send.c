/* The sending side of a stream: ask the policy, take a block, write it. */
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "engine/stream.h"

#define BLOCK_MAX BRAID_MIB
#define BLOCK_ALIGN (4 * BRAID_KIB) /* the receiver then writes whole pages */

/* Returns AGAIN once the stream has an allowance, or what to wait for until it can have one. */
static enum braid_want ask_policy(struct braid_stream *stream)
{
	int fd = stream->transport.fd;
	struct braid_sample sample;

	braid_net_sample(fd, &sample);
	struct braid_grant grant = braid_policy_grant(stream->link->config.policy, &sample);
	uint64_t in_flight = sample.queued - sample.unsent;

	if (grant.bytes > 0) {
		stream->turn.allowance = roundup(grant.bytes, BLOCK_ALIGN);
		return BRAID_WANT_AGAIN;
	}
	stream->throttled = true;
	/* The kernel can wake us when unsent data runs low, but not when data is acknowledged. */
	if (in_flight >= grant.low_water)
		return BRAID_WANT_TICK;
	braid_net_limit_unsent(fd, grant.low_water - in_flight);
	return BRAID_WANT_WRITE;
}

static int write_out(struct braid_stream *stream, uint8_t *payload, size_t len, bool more,
		     struct braid_error *err)
{
	size_t header_len = stream->turn.header_len;

	memcpy(payload - header_len, stream->turn.header, header_len);
	stream->turn.header_len = 0;
	int rc = braid_transport_write(&stream->transport, payload - header_len, header_len + len,
				       more);

	return rc < 0 ? braid_stream_lost(err, rc) : BRAID_WANT_AGAIN;
}

static void count_sent(struct braid_stream *stream, struct braid_channel *channel, size_t len)
{
	stream->turn.frame.offset += len;
	stream->turn.frame.len -= len;
	channel->moved += len;
}

static int send_copy(struct braid_stream *stream, struct braid_channel *channel,
		     struct braid_error *err)
{
	const struct braid_frame *frame = &stream->turn.frame;
	uint8_t *chunk = stream->task.worker->chunk;
	size_t len = MIN(frame->len, BRAID_CHUNK);
	int rc = braid_channel_read(channel, channel->base + frame->offset, chunk, len, err);

	if (rc < 0)
		return rc;
	count_sent(stream, channel, len);
	return write_out(stream, chunk, len, false, err);
}

static int send_payload(struct braid_stream *stream, struct braid_channel *channel,
			struct braid_error *err)
{
	if (channel->copies || !braid_transport_is_clear(&stream->transport))
		return send_copy(stream, channel, err);
	if (stream->turn.header_len)
		return write_out(stream, stream->task.worker->chunk, 0, true, err);
	off_t offset = (off_t)(channel->base + stream->turn.frame.offset);
	ssize_t sent = sendfile(stream->transport.fd, channel->fd, &offset, stream->turn.frame.len);

	if (sent < 0 && errno == EAGAIN)
		return BRAID_WANT_WRITE;
	if (sent > 0)
		count_sent(stream, channel, (size_t)sent);
	else /* a read and a write either work, or say which of them failed */
		channel->copies = true;
	return BRAID_WANT_AGAIN;
}

static void begin_frame(struct braid_stream *stream, struct braid_frame frame)
{
	const struct braid_framing *framing = stream->link->config.framing;

	stream->turn.frame = frame;
	stream->turn.header_len = framing->header_len;
	if (framing->header_len)
		framing->encode(&frame, stream->turn.header);
}

/* The last stream to end tells the receiver how many ends to wait for. Needs the link's lock. */
static void begin_end(struct braid_stream *stream)
{
	struct braid_tally *tally = &stream->link->tally;

	stream->turn.joined = true;
	begin_frame(stream, (struct braid_frame){ .ends_stream = true,
						  .has_count = ++tally->joined == tally->expected,
						  .stream_count = tally->expected });
}

static int take_block(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err)
{
	struct braid_link *link = stream->link;
	uint8_t *chunk = stream->task.worker->chunk;
	uint64_t most = MIN(stream->turn.allowance, channel->fill ? BRAID_CHUNK : BLOCK_MAX);
	struct braid_block block = { 0 };
	int want = BRAID_WANT_AGAIN;

	pthread_mutex_lock(&link->lock);
	if (!link->stripe.turn && channel->offered_all)
		begin_end(stream);
	else if (!link->stripe.turn)
		want = BRAID_WANT_WAKE;
	else if (most > 0 && braid_stripe_next(&link->stripe, most, &block) && channel->fill)
		braid_channel_read(channel, block.offset, chunk, block.len, err);
	pthread_mutex_unlock(&link->lock);

	if (stream->turn.joined && stream->turn.header_len)
		return write_out(stream, chunk, 0, false, err);
	if (stream->turn.joined || want != BRAID_WANT_AGAIN)
		return want;
	if (block.len == 0)
		return (int)ask_policy(stream);
	stream->turn.allowance -= block.len;
	begin_frame(stream, (struct braid_frame){ .offset = block.offset - channel->base,
						  .len = block.len });
	if (!channel->fill)
		return send_payload(stream, channel, err);
	braid_link_notify(link); /* the ring has room again */
	count_sent(stream, channel, block.len);
	return write_out(stream, chunk, block.len, false, err);
}

static int end_stream(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_link *link = stream->link;

	if (!link->config.framing->header_len) {
		braid_net_reset_on_close(stream->transport.fd, false);
		if (shutdown(stream->transport.fd, SHUT_WR) < 0)
			return braid_stream_lost(err, braid_errno());
	}
	stream->turn.ended = true;
	pthread_mutex_lock(&link->lock);
	if (++link->tally.ended == link->tally.expected)
		braid_link_notify(link);
	pthread_mutex_unlock(&link->lock);
	return BRAID_WANT_WAKE;
}

int braid_stream_send(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err)
{
	if (stream->throttled) {
		/* A connection that was reset never drains, and nothing else would notice. */
		int lost = braid_net_pending_error(stream->transport.fd);

		if (lost < 0)
			return braid_stream_lost(err, lost);
		braid_net_limit_unsent(stream->transport.fd, 0);
		stream->throttled = false;
	}
	int rc = braid_transport_flush(&stream->transport);

	if (rc < 0)
		return rc == -EAGAIN ? BRAID_WANT_WRITE : braid_stream_lost(err, rc);
	if (stream->turn.frame.len > 0)
		return send_payload(stream, channel, err);
	return stream->turn.joined ? end_stream(stream, err) : take_block(stream, channel, err);
}
