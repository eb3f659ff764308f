#include "engine/channel.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/load.h"
#include "engine/pace.h"
#include "engine/worker.h"
#include "store/crc64.h"
#include "store/file.h"

static constexpr size_t SEND_RING = 2 * BRAID_MIB;
static constexpr size_t RECALL_STEP = 32 * BRAID_MIB;

/* What a file has already does not pass through the ring. */
static void skip_stored(struct braid_channel *channel)
{
	channel->ring.head =
		braid_ranges_gap(&channel->ranges, channel->ring.head, UINT64_MAX).start;
}

int braid_channel_prepare(struct braid_channel *channel, bool receiving)
{
	pthread_mutex_init(&channel->lock, nullptr);
	if (channel->drain && !channel->window)
		channel->window = BRAID_WINDOW_DEFAULT;
	size_t ring = channel->fill		       ? SEND_RING
		      : receiving || channel->buffered ? channel->window
						       : 0;

	channel->flow.weight = MAX(channel->flow.weight, 1);
	channel->offered_all = !channel->fill;
	channel->copies = channel->digest || ring;
	if ((channel->fill && !(channel->staging = braid_file_buffer(BRAID_CHUNK))) ||
	    (ring && braid_reorder_init(&channel->ring, ring) < 0))
		return -ENOMEM;
	if (!receiving)
		return 0;
	skip_stored(channel);
	return braid_ranges_merge(&channel->claimed, &channel->ranges);
}

void braid_channel_dispose(struct braid_channel *channel)
{
	braid_ranges_dispose(&channel->ranges);
	braid_ranges_dispose(&channel->claimed);
	braid_reorder_dispose(&channel->ring);
	free(channel->staging);
	channel->staging = nullptr;
}

int braid_channel_stored(struct braid_channel *channel, struct braid_ranges *set)
{
	pthread_mutex_lock(&channel->lock);
	int rc = braid_ranges_merge(set, &channel->ranges);

	pthread_mutex_unlock(&channel->lock);
	return rc;
}

uint64_t braid_channel_size(const struct braid_channel *channel)
{
	return MAX(braid_ranges_end(&channel->ring.held), braid_ranges_end(&channel->ranges));
}

uint64_t braid_channel_crc64(const struct braid_channel *channel)
{
	return braid_crc64_finish(channel->terms, braid_channel_size(channel));
}

int braid_channel_check_whole(const struct braid_channel *channel, uint64_t start,
			      struct braid_error *err)
{
	struct braid_range gap =
		braid_ranges_gap(&channel->ranges, start, braid_channel_size(channel));

	if (gap.start == gap.end)
		return 0;
	return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
			  "bytes %" PRIu64 " to %" PRIu64 " never arrived", gap.start, gap.end);
}

static void add_term(struct braid_channel *channel, uint64_t offset, const void *data, size_t len)
{
	if (channel->digest)
		channel->terms ^= braid_crc64_term(offset, data, len);
}

int braid_channel_read(struct braid_channel *channel, uint64_t offset, void *data, size_t len,
		       struct braid_error *err)
{
	if (channel->fill) {
		pthread_mutex_lock(&channel->lock);
		braid_reorder_read(&channel->ring, data, len);
		pthread_mutex_unlock(&channel->lock);
		return 0;
	}
	braid_storage_enter();
	int rc = braid_file_read(channel->fd, data, len, offset, err);

	braid_storage_leave();
	return rc;
}

int braid_channel_recall(struct braid_channel *channel, struct braid_ranges *kept,
			 struct braid_error *err)
{
	uint8_t *buffer = braid_file_buffer(BRAID_CHUNK);
	int rc = buffer ? 0 : braid_no_memory(err);

	for (size_t done = 0; rc == 0 && kept->count > 0 && done < RECALL_STEP;
	     done += BRAID_CHUNK) {
		struct braid_range piece = braid_ranges_take(kept, BRAID_CHUNK);

		rc = braid_channel_read(channel, piece.start, buffer, piece.end - piece.start, err);
		if (rc == 0)
			add_term(channel, piece.start, buffer, piece.end - piece.start);
	}
	free(buffer);
	return rc;
}

uint64_t braid_channel_room(struct braid_channel *channel, uint64_t offset)
{
	if (!channel->window)
		return UINT64_MAX;
	pthread_mutex_lock(&channel->lock);
	uint64_t room = braid_reorder_room(&channel->ring, offset);

	pthread_mutex_unlock(&channel->lock);
	return room;
}

static int bookkeeping_error(struct braid_error *err, int rc)
{
	if (rc == -E2BIG)
		return braid_fail(err, BRAID_FAULT_NETWORK, E2BIG,
				  "the blocks leave more than %d gaps", BRAID_RANGES_MAX);
	return braid_file_error(err, rc, "keep track of the blocks");
}

/* Narrows *range to its first stretch that nobody has claimed, and claims that. With whole set, it
 * claims all of the range or, leaving it empty, nothing. */
static int claim(struct braid_channel *channel, struct braid_range *range, bool whole,
		 struct braid_error *err)
{
	pthread_mutex_lock(&channel->lock);
	struct braid_range gap = braid_ranges_gap(&channel->claimed, range->start, range->end);

	if (whole && (gap.start != range->start || gap.end != range->end))
		gap.end = gap.start;
	int rc = braid_ranges_add(&channel->claimed, gap.start, gap.end);

	pthread_mutex_unlock(&channel->lock);
	*range = gap;
	return bookkeeping_error(err, rc);
}

typedef int fresh_fn(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
		     size_t len, struct braid_error *err);

/* Claims each stretch of the bytes that nobody has, and acts on it. */
static int each_fresh(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
		      size_t len, fresh_fn *act, struct braid_error *err)
{
	int rc = 0;

	for (uint64_t at = offset, end = offset + len; at < end && rc == 0;) {
		struct braid_range fresh = { at, end };

		rc = claim(channel, &fresh, false, err);
		if (rc == 0 && fresh.start < fresh.end)
			rc = act(channel, fresh.start,
				 data ? data + (fresh.start - offset) : nullptr,
				 fresh.end - fresh.start, err);
		at = fresh.end;
	}
	return rc;
}

void braid_channel_count(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			 size_t len)
{
	add_term(channel, offset, data, len);
	channel->moved += len;
}

static int count_claimed(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			 size_t len, struct braid_error *err)
{
	braid_channel_count(channel, offset, data, len);
	return 0;
}

int braid_channel_count_sent(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			     size_t len, struct braid_error *err)
{
	return each_fresh(channel, offset, data, len, count_claimed, err);
}

static int write_file(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
		      size_t len, struct braid_error *err)
{
	braid_storage_enter();
	int rc = braid_file_write(channel->fd, data, len, (int64_t)offset);

	braid_storage_leave();
	return braid_file_error(err, rc, "write the file");
}

/* data is null if the bytes are in the file already. */
static int store_claimed(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			 size_t len, struct braid_error *err)
{
	if (data)
		add_term(channel, offset, data, len);
	int rc = data && !channel->window ? write_file(channel, offset, data, len, err) : 0;

	if (rc < 0)
		return rc;
	pthread_mutex_lock(&channel->lock);
	rc = data && channel->window ? braid_reorder_put(&channel->ring, offset, data, len)
				     : braid_ranges_add(&channel->ranges, offset, offset + len);
	pthread_mutex_unlock(&channel->lock);
	channel->moved += len;
	return bookkeeping_error(err, rc);
}

int braid_channel_store(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			size_t len, struct braid_error *err)
{
	return each_fresh(channel, offset, data, len, store_claimed, err);
}

int braid_channel_store_pipe(struct braid_channel *channel, uint64_t offset, int pipe, size_t len,
			     uint8_t *buffer, struct braid_error *err)
{
	struct braid_range fresh = { offset, offset + len };
	int rc = claim(channel, &fresh, true, err);
	bool claimed = rc == 0 && fresh.start < fresh.end;
	size_t done = 0;

	while (claimed && done < len) {
		off_t at = (off_t)(offset + done);

		braid_storage_enter();
		ssize_t moved = splice(pipe, nullptr, channel->fd, &at, len - done, 0);

		braid_storage_leave();
		if (moved <= 0) { /* a plain write either works or says why not */
			channel->copies = true;
			break;
		}
		done += (size_t)moved;
	}
	if (done > 0)
		rc = store_claimed(channel, offset, nullptr, done, err);
	while (done < len) {
		ssize_t got = read(pipe, buffer, MIN(len - done, BRAID_CHUNK));

		if (got <= 0)
			return braid_file_error(err, -EIO, "read back received data");
		if (rc == 0)
			rc = (claimed ? store_claimed : braid_channel_store)(
				channel, offset + done, buffer, (size_t)got, err);
		done += (size_t)got;
	}
	return rc;
}

static int pump_fill(struct braid_channel *channel, bool *at_end, struct braid_error *err)
{
	pthread_mutex_lock(&channel->lock);
	uint64_t tail = braid_ranges_end(&channel->ring.held);
	uint64_t room = braid_reorder_room(&channel->ring, tail);

	pthread_mutex_unlock(&channel->lock);
	if (room < BRAID_CHUNK)
		return 0;
	ssize_t got = channel->fill(channel->arg, channel->staging, BRAID_CHUNK, err);

	if (got < 0)
		return (int)got;
	*at_end = got == 0;
	pthread_mutex_lock(&channel->lock);
	int rc = braid_reorder_put(&channel->ring, tail, channel->staging, (size_t)got);

	pthread_mutex_unlock(&channel->lock);
	return rc < 0 ? bookkeeping_error(err, rc) : 1;
}

static int pump_drain(struct braid_channel *channel, struct braid_error *err)
{
	const uint8_t *data;

	pthread_mutex_lock(&channel->lock);
	size_t due = braid_reorder_peek(&channel->ring, &data), len = MIN(due, BRAID_MIB);

	pthread_mutex_unlock(&channel->lock);
	if (len == 0)
		return 0;
	uint64_t offset = channel->ring.head;
	int rc = channel->drain ? channel->drain(channel->arg, data, len, err)
				: write_file(channel, offset, data, len, err);

	if (rc < 0)
		return rc;
	pthread_mutex_lock(&channel->lock);
	rc = braid_ranges_add(&channel->ranges, offset, offset + len);
	skip_stored(channel);
	pthread_mutex_unlock(&channel->lock);
	return rc < 0 ? bookkeeping_error(err, rc) : 1;
}

int braid_channel_pump(struct braid_channel *channel, bool *at_end, struct braid_error *err)
{
	*at_end = false;
	if (channel->window)
		return pump_drain(channel, err);
	return channel->offered_all ? 0 : pump_fill(channel, at_end, err);
}

void braid_channel_write_back(struct braid_channel *channel)
{
	if (!channel->drain)
		braid_file_write_back(channel->fd, channel->moved, &channel->written_back);
}
