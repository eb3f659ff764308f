/* Every policy, on a model of streams that differ, stall, die and join. */
#include <string.h>

#include "sched/reorder.h"
#include "sched/sched.h"
#include "unit.h"

enum { CHANNELS = 6, STREAMS = 5, SIZE_MAX_BYTES = 150000, BLOCK_MAX = 9000, STEP_US = 2000 };

struct channel {
	struct braid_flow flow;
	uint64_t size, offered, start_us;
	struct braid_reorder ring;
	uint64_t scheduled;
};

/* Its blocks arrive in order, each after the last and no sooner than a delay. */
struct stream {
	struct braid_strand strand;
	bool alive;
	uint64_t rate, delay_us, free_us, stalled_until_us, delivered;
	struct {
		struct braid_block block;
		uint64_t arrival_us;
	} wire[BRAID_UNCONFIRMED_MAX];
};

struct world {
	struct braid_sched sched;
	struct channel channels[CHANNELS];
	struct stream streams[STREAMS];
	uint64_t now_us, most_early;
	uint8_t source[SIZE_MAX_BYTES + CHANNELS];
};

static void start_stream(struct world *world, struct stream *stream)
{
	memset(stream, 0, sizeof(*stream));
	stream->alive = true;
	stream->rate = UINT64_C(100000) << random_below(5);
	stream->delay_us = UINT64_C(1000) << random_below(7);
	stream->strand.path = (uint32_t)random_below(3);
	braid_sched_join(&world->sched, &stream->strand);
}

static const uint8_t *bytes_of(struct world *world, const struct channel *channel, uint64_t offset)
{
	return world->source + (channel - world->channels) + offset;
}

/* The receiver drops what it has, and must have room for the rest. */
static void arrive(struct world *world, struct braid_block block)
{
	struct channel *channel = (struct channel *)block.flow;

	for (uint64_t at = block.offset, end = at + block.len; at < end;) {
		struct braid_range gap = braid_ranges_gap(&channel->ring.held, at, end);

		CHECK(gap.start == gap.end || braid_reorder_put(&channel->ring, gap.start,
								bytes_of(world, channel, gap.start),
								gap.end - gap.start) == 0);
		at = gap.end;
	}
	world->most_early = MAX(world->most_early, braid_reorder_early(&channel->ring));
}

static void carry(struct world *world, struct stream *stream)
{
	struct braid_strand *strand = &stream->strand;

	for (; stream->delivered < strand->sent && stream->stalled_until_us <= world->now_us;
	     stream->delivered++) {
		size_t slot = stream->delivered % BRAID_UNCONFIRMED_MAX;

		if (stream->wire[slot].arrival_us > world->now_us)
			break;
		arrive(world, stream->wire[slot].block);
	}
	if (random_below(2) && stream->stalled_until_us <= world->now_us)
		braid_sched_confirm(&world->sched, strand, stream->delivered, world->now_us);
}

static void ask(struct world *world, struct stream *stream)
{
	uint64_t now_us = world->now_us, limit = 1 + random_below(BLOCK_MAX);
	uint64_t unsent = (MAX(stream->free_us, now_us) - now_us) * stream->rate / 1000000;
	uint64_t cwnd = stream->rate * 2 * stream->delay_us / 1000000 + 1000;
	uint32_t rtt_us = 2 * (uint32_t)stream->delay_us;
	struct braid_block block;

	braid_sched_observe(&world->sched, &stream->strand,
			    &(struct braid_sample){ cwnd, 0, 1000, unsent + cwnd, unsent,
						    stream->rate, rtt_us, rtt_us },
			    now_us);
	size_t slot = stream->strand.sent % BRAID_UNCONFIRMED_MAX;

	if (braid_sched_next(&world->sched, &stream->strand, limit, now_us, &block) != BRAID_SEND)
		return;
	struct channel *channel = (struct channel *)block.flow;

	CHECK(block.len > 0 && block.len <= limit && block.offset + block.len <= channel->offered);
	channel->scheduled += block.len;
	stream->free_us = MAX(stream->free_us, now_us) + block.len * 1000000 / stream->rate;
	stream->wire[slot].block = block;
	stream->wire[slot].arrival_us = stream->free_us + stream->delay_us;
}

/* The reader takes some of what is due, and the sender offers what the window then allows. Returns
 * whether the channel is done. */
static bool serve(struct world *world, struct channel *channel)
{
	const uint8_t *due;
	size_t len = random_below(braid_reorder_peek(&channel->ring, &due) + 1);

	CHECK(memcmp(due, bytes_of(world, channel, channel->ring.head), len) == 0);
	braid_reorder_consume(&channel->ring, len);
	uint64_t edge = MIN(channel->size, channel->ring.head + channel->ring.capacity);

	if (world->now_us >= channel->start_us) {
		CHECK(braid_sched_offer(&world->sched, &channel->flow, channel->offered, edge) ==
		      0);
		channel->offered = edge;
	}
	if (random_below(300) == 0)
		braid_sched_set_weight(&world->sched, &channel->flow,
				       1 + (uint32_t)random_below(50));
	return channel->ring.head == channel->size;
}

/* The first stream may stall and be replaced too, but never for good. */
static void disturb(struct world *world, struct stream *stream)
{
	uint64_t fate = random_below(1000);
	bool first = stream == world->streams;

	if (stream->alive && fate < 3) {
		CHECK(braid_sched_leave(&world->sched, &stream->strand) == 0);
		stream->alive = false;
	} else if (stream->alive && fate < 6 && stream->stalled_until_us < world->now_us) {
		stream->stalled_until_us =
			fate == 3 && !first ? UINT64_MAX : world->now_us + random_below(2000000);
	}
}

static void play(struct world *world, enum braid_policy policy, bool faults)
{
	world->sched = (struct braid_sched){ .policy = policy };
	world->now_us = 1;
	world->most_early = 0;
	for (struct channel *one = world->channels; one < world->channels + CHANNELS; one++) {
		*one = (struct channel){
			.flow = { .weight = 1 + (uint32_t)random_below(9),
				  .ordered = random_below(2) },
			.size = random_below(SIZE_MAX_BYTES),
			.start_us = random_below(200000),
		};
		CHECK(braid_reorder_init(&one->ring, 2000 + random_below(60000)) == 0);
	}
	for (struct stream *one = world->streams; one < world->streams + STREAMS; one++)
		one->alive = false;
	for (bool done = false; !done; world->now_us += STEP_US) {
		CHECK(world->now_us < 600 * UINT64_C(1000000));
		for (struct stream *one = world->streams; one < world->streams + STREAMS; one++) {
			if (faults)
				disturb(world, one);
			if (!one->alive && random_below(30) == 0)
				start_stream(world, one);
			if (one->alive) {
				carry(world, one);
				ask(world, one);
			}
		}
		done = true;
		for (struct channel *one = world->channels; one < world->channels + CHANNELS; one++)
			done &= serve(world, one);
	}
}

static void check_delivery(bool faults)
{
	static struct world world;

	random_fill(world.source, sizeof(world.source));
	for (int round = 0; round < 60 * BRAID_POLICIES; round++) {
		enum braid_policy policy = (enum braid_policy)(round % BRAID_POLICIES);

		play(&world, policy, faults);
		for (struct channel *one = world.channels; one < world.channels + CHANNELS; one++) {
			CHECK(one->scheduled >= one->size);
			/* Channels move between streams even then, as those join. */
			if (policy == BRAID_POLICY_PIN && !faults)
				CHECK(one->scheduled == one->size && world.most_early == 0);
			braid_sched_withdraw(&world.sched, &one->flow);
			braid_reorder_dispose(&one->ring);
		}
		CHECK(world.sched.waiting == 0 && world.sched.pins.count == 0);
	}
}

void test_delivery(void)
{
	check_delivery(false);
}

void test_delivery_with_faults(void)
{
	check_delivery(true);
}
