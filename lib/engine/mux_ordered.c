/* Ordered channels on a braid/1 link. The sender offers only what lies within a window of the
 * receiver's last credit. So the receiver has room for every block, no stream ever waits for the
 * reader, and the byte that is due can always be sent again. */
#include "engine/mux_state.h"

enum { CREDITS_PER_WINDOW = 32, WAIT_MS = 1000 };

void braid_mux_owe_credit(struct braid_link *link, struct braid_channel *channel)
{
	if (!channel->credit_due)
		LIST_INSERT_HEAD(&link->mux->credits_due, channel, credit_entry);
	link->mux->has_credits = channel->credit_due = true;
	braid_mux_wake_idle(link);
}

void braid_mux_repeat_credits(struct braid_link *link)
{
	struct braid_channel *channel;

	for (size_t i = 0; i < BRAID_BUCKETS; i++)
		LIST_FOREACH (channel, &link->mux->channels[i], entry)
			if (!channel->sending && channel->window &&
			    (channel->credited > 0 || channel->awaits_credit))
				braid_mux_owe_credit(link, channel);
}

bool braid_mux_next_credit(struct braid_mux *mux, struct braid_frame *credit)
{
	struct braid_channel *channel = LIST_FIRST(&mux->credits_due);

	if (channel) {
		LIST_REMOVE(channel, credit_entry);
		channel->credit_due = false;
		*credit = (struct braid_frame){ .kind = BRAID_FRAME_CREDIT,
						.channel = channel->number,
						.offset = channel->credited };
	}
	mux->has_credits = !LIST_EMPTY(&mux->credits_due);
	return channel;
}

bool braid_mux_take_credit(struct braid_link *link, const struct braid_frame *credit)
{
	struct braid_channel *channel = braid_mux_find(link->mux, credit->channel, true);
	uint64_t head = credit->offset;

	if (!channel)
		return true;
	if (!channel->window || (channel->buffered && head > channel->offered))
		return false;
	pthread_mutex_lock(&channel->lock);
	if (channel->buffered && head > channel->ring.head)
		braid_reorder_consume(&channel->ring, head - channel->ring.head);
	pthread_mutex_unlock(&channel->lock);
	channel->edge = MAX(channel->edge, head + channel->window);
	braid_mux_offer(link, channel);
	if (channel->buffered)
		braid_bell_ring(channel->bell);
	return true;
}

void braid_mux_fetch(struct braid_channel *channel, struct braid_frame *block, uint8_t *out)
{
	pthread_mutex_lock(&channel->lock);
	uint64_t head = channel->ring.head, read = MIN(block->len, head - MIN(head, block->offset));

	block->offset += read;
	block->len -= read;
	braid_reorder_copy(&channel->ring, block->offset, out, block->len);
	pthread_mutex_unlock(&channel->lock);
}

void braid_mux_flush(struct braid_link *link, struct braid_channel *channel)
{
	struct braid_error err;

	pthread_mutex_lock(&link->lock);
	if (braid_file_error(&err, braid_ranges_add(&channel->ranges, 0, channel->moved), "go on") <
	    0)
		braid_mux_fail_locked(link, channel, &err);
	braid_mux_offer(link, channel);
	pthread_mutex_unlock(&link->lock);
}

/* Returns how many bytes there was room for. */
static ssize_t put(struct braid_channel *channel, const uint8_t *data, size_t len,
		   struct braid_error *err)
{
	uint64_t tail = channel->moved;

	pthread_mutex_lock(&channel->lock);
	len = MIN(len, braid_reorder_room(&channel->ring, tail));
	int rc = braid_reorder_put(&channel->ring, tail, data, len);

	pthread_mutex_unlock(&channel->lock);
	if (rc < 0)
		return braid_no_memory(err);
	braid_channel_count(channel, tail, data, len);
	return (ssize_t)len;
}

int braid_mux_write(struct braid_link *link, struct braid_channel *channel, const void *data,
		    size_t len, bool more, struct braid_error *err)
{
	int rc = 0;

	for (size_t done = 0; done < len && rc == 0;) {
		ssize_t taken =
			put(channel, (const uint8_t *)data + done, MIN(len - done, BRAID_MIB), err);

		if (taken < 0)
			return (int)taken;
		done += (size_t)taken;
		if (done == len && more)
			break;
		braid_mux_flush(link, channel);
		rc = braid_mux_check(link, channel, err);
		if (rc == 0 && taken == 0)
			braid_bell_await(channel->bell, WAIT_MS);
	}
	return rc;
}

/* Only the reader moves the head, so it needs no lock to look. */
static void credit_if_due(struct braid_link *link, struct braid_channel *channel)
{
	if (channel->ring.head - channel->credited < channel->window / CREDITS_PER_WINDOW)
		return;
	pthread_mutex_lock(&link->lock);
	channel->credited = channel->ring.head;
	braid_mux_owe_credit(link, channel);
	pthread_mutex_unlock(&link->lock);
}

size_t braid_mux_read(struct braid_link *link, struct braid_channel *channel, void *data,
		      size_t size)
{
	pthread_mutex_lock(&channel->lock);
	size = MIN(size, braid_reorder_due(&channel->ring));
	braid_reorder_read(&channel->ring, data, size);
	pthread_mutex_unlock(&channel->lock);
	credit_if_due(link, channel);
	return size;
}

int braid_mux_pump(struct braid_link *link, struct braid_channel *channel, struct braid_error *err)
{
	bool at_end;
	int rc = braid_channel_pump(channel, &at_end, err);

	if (rc > 0)
		credit_if_due(link, channel);
	return rc;
}

struct braid_mux_counts braid_mux_count(struct braid_link *link, struct braid_channel *channel)
{
	pthread_mutex_lock(&link->lock);
	pthread_mutex_lock(&channel->lock);
	uint64_t early = braid_reorder_early(&channel->ring);
	uint64_t in_order = channel->ring.head + braid_reorder_due(&channel->ring);
	struct braid_mux_counts counts = {
		in_order + early,
		channel->sending ? channel->flow.waiting + in_order - channel->offered : early
	};

	pthread_mutex_unlock(&channel->lock);
	pthread_mutex_unlock(&link->lock);
	return counts;
}
