/* A GridFTP sender's stripes: which of the receiver's addresses gets which bytes. */

#include "engine/stream.h"
#include "util.h"

/* A layout's blocks are offered a few at a time, since a file may have millions. */
enum { BLOCKS_AHEAD = 256 };

unsigned braid_stripe_count(const struct braid_link *link)
{
	return MAX(link->config.striping.count, 1);
}

static bool has_layout(const struct braid_link *link)
{
	return link->config.sending && link->config.striping.count > 1 &&
	       link->config.striping.layout != BRAID_LAYOUT_FREE;
}

struct braid_sched *braid_stream_sched(const struct braid_stream *stream)
{
	struct braid_link *link = stream->link;

	return stream->stripe > 0 && has_layout(link) ? &link->stripes[stream->stripe].sched
						      : &link->sched;
}

int braid_stripes_start(struct braid_link *link)
{
	struct braid_channel *channel = link->channel;
	int rc = 0;

	for (unsigned i = 0; i < braid_stripe_count(link); i++)
		link->stripes[i] = (struct braid_stripe){ .sched = link->stripes[i].sched,
							  .flow.weight = 1,
							  .next_block = i };
	for (size_t i = 0; !has_layout(link) && i < channel->ranges.count && rc == 0; i++)
		rc = braid_sched_offer(&link->sched, &channel->flow, channel->ranges.items[i].start,
				       channel->ranges.items[i].end);
	return rc;
}

void braid_stripes_stop(struct braid_link *link, struct braid_channel *channel)
{
	braid_sched_withdraw(&link->sched, &channel->flow);
	for (unsigned i = 0; has_layout(link) && i < braid_stripe_count(link); i++)
		braid_sched_withdraw(i ? &link->stripes[i].sched : &link->sched,
				     &link->stripes[i].flow);
}

/* Offers what the channel has of [start, end). */
static int offer_within(struct braid_sched *sched, struct braid_flow *flow,
			const struct braid_ranges *ranges, uint64_t start, uint64_t end)
{
	int rc = 0;

	while (rc == 0 && start < end) {
		struct braid_range gap = braid_ranges_gap(ranges, start, end);

		if (start < gap.start)
			rc = braid_sched_offer(sched, flow, start, gap.start);
		start = gap.end;
	}
	return rc;
}

int braid_stripe_refill(struct braid_stream *stream, const struct braid_channel *channel)
{
	struct braid_link *link = stream->link;
	const struct braid_striping *striping = &link->config.striping;
	struct braid_stripe *stripe = &link->stripes[stream->stripe];
	int rc = 0;

	if (!has_layout(link) || channel->fill || channel->ranges.count == 0)
		return 0;
	uint64_t size = braid_ranges_end(&channel->ranges) - channel->base;
	uint64_t block = striping->layout == BRAID_LAYOUT_BLOCKED ? MIN(striping->block, size)
								  : howmany(size, striping->count);

	for (; rc == 0 && stripe->flow.pending.count < BLOCKS_AHEAD &&
	       stripe->next_block < howmany(size, block);
	     stripe->next_block += striping->count) {
		uint64_t start = stripe->next_block * block;

		rc = offer_within(braid_stream_sched(stream), &stripe->flow, &channel->ranges,
				  channel->base + start, channel->base + MIN(start + block, size));
	}
	return rc;
}
