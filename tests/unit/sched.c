#include <errno.h>
#include <string.h>

#include "sched/growth.h"
#include "sched/policy.h"
#include "sched/reorder.h"
#include "sched/stripe.h"
#include "unit.h"

void test_ranges(void)
{
	for (int round = 0; round < 300; round++) {
		struct braid_ranges set = { 0 };
		bool model[256] = { 0 };

		for (int step = 0; step < 30; step++) {
			uint64_t start = random_below(230), end = start + random_below(20);

			CHECK(braid_ranges_add(&set, start, end) == 0);
			memset(model + start, true, end - start);
			for (size_t i = 1; i < set.count; i++)
				CHECK(set.items[i - 1].end < set.items[i].start);

			start = random_below(200);
			end = start + random_below(50);
			struct braid_range gap = braid_ranges_gap(&set, start, end);

			while (start < end && model[start])
				start++;
			CHECK(gap.start == start);
			while (start < end && !model[start])
				start++;
			CHECK(gap.end == start);
		}
		braid_ranges_dispose(&set);
	}
}

void test_ranges_limit(void)
{
	struct braid_ranges set = { 0 };

	for (uint64_t i = 0; i < BRAID_RANGES_MAX; i++)
		CHECK(braid_ranges_add(&set, 2 * i, 2 * i + 1) == 0);
	CHECK(braid_ranges_add(&set, 1 << 30, 1U << 31) == -E2BIG);
	CHECK(braid_ranges_add(&set, 0, 1 << 30) == 0 && set.count == 1);
	braid_ranges_dispose(&set);
}

static uint64_t granted(enum braid_policy policy, uint64_t cwnd, uint64_t ssthresh, uint64_t queued)
{
	const struct braid_sample sample = { cwnd, ssthresh, cwnd ? 1000 : 0, queued, 0 };

	return braid_policy_grant(policy, &sample).bytes;
}

void test_urr(void)
{
	CHECK(granted(BRAID_POLICY_URR, 10000, 0, 0) == BRAID_MIB);
	CHECK(granted(BRAID_POLICY_URR, 90000000, 0, BRAID_MIB) == BRAID_MIB);
	CHECK(granted(BRAID_POLICY_URR, 90000000, 0, BRAID_MIB + 1) == 0);
}

void test_wrr(void)
{
	/* Slow start: fill to 15 windows once no more than 4.5 are queued. */
	CHECK(granted(BRAID_POLICY_WRR, 10000, 20000, 0) == 150000);
	CHECK(granted(BRAID_POLICY_WRR, 10000, 20000, 45000) == 105000);
	CHECK(granted(BRAID_POLICY_WRR, 10000, 20000, 45001) == 0);
	/* Afterwards: to 4 windows and 3 segments, from 1.5 times 2 windows and 1 segment. */
	CHECK(granted(BRAID_POLICY_WRR, 10000, 10000, 0) == 43000);
	CHECK(granted(BRAID_POLICY_WRR, 10000, 10000, 31500) == 11500);
	CHECK(granted(BRAID_POLICY_WRR, 10000, 10000, 31501) == 0);
	/* A stream that is not TCP. */
	CHECK(granted(BRAID_POLICY_WRR, 0, 0, 0) == BRAID_MIB);
}

void test_stripe_shares(void)
{
	struct braid_flow flows[3] = { { .weight = 1 }, { .weight = 2 }, { .weight = 5 } };
	uint64_t sent[3] = { 0 }, total = 0;
	struct braid_stripe stripe = { 0 };
	struct braid_block block;

	for (int i = 0; i < 3; i++)
		CHECK(braid_stripe_offer(&stripe, &flows[i], 0, INT64_MAX) == 0);
	for (; total < 800 * BRAID_MIB; total += block.len) {
		CHECK(braid_stripe_next(&stripe, 1 + random_below(BRAID_MIB), &block));
		CHECK(block.offset == sent[block.flow - flows]);
		sent[block.flow - flows] += block.len;
	}
	for (int i = 0; i < 3; i++) {
		CHECK(sent[i] == 100 * BRAID_MIB * flows[i].weight);
		braid_stripe_withdraw(&stripe, &flows[i]);
	}
	CHECK(!braid_stripe_next(&stripe, 1, &block));
}

/* Streams that stall at random carry a channel into a small reorder buffer: every byte comes out
 * once and in order, and some stream can always move. */
void test_delivery(void)
{
	enum { SIZE = 200000, STREAMS = 6, WINDOW = 3000 };
	static uint8_t source[SIZE], sink[SIZE];
	struct braid_block streams[STREAMS] = { 0 };
	struct braid_flow flow = { .weight = 1 };
	struct braid_stripe stripe = { 0 };
	struct braid_reorder buffer;

	random_fill(source, SIZE);
	CHECK(braid_reorder_init(&buffer, WINDOW) == 0);
	CHECK(braid_stripe_offer(&stripe, &flow, 0, SIZE) == 0);
	for (int steps = 0; buffer.head < SIZE; steps++) {
		struct braid_block *block = &streams[random_below(1 + random_below(STREAMS))];
		const uint8_t *due;

		CHECK(steps < 10 * SIZE);
		if (block->len == 0 && !braid_stripe_next(&stripe, 1 + random_below(5000), block))
			continue;
		uint64_t room = braid_reorder_room(&buffer, block->offset);
		size_t len = random_below(MIN(block->len, room) + 1);

		CHECK(braid_reorder_put(&buffer, block->offset, source + block->offset, len) == 0);
		block->offset += len;
		block->len -= len;
		while ((len = braid_reorder_peek(&buffer, &due)) > 0)
			braid_reorder_read(&buffer, sink + buffer.head, len);
	}
	CHECK(memcmp(source, sink, SIZE) == 0);
	braid_stripe_withdraw(&stripe, &flow);
	braid_reorder_dispose(&buffer);
}

/* The streams after a minute on a path where each carries so much, up to the link's rate. */
static unsigned grown(uint32_t rtt_us, uint64_t stream_rate, uint64_t link_rate)
{
	struct braid_growth growth = { 0 };
	uint64_t bytes = 0;
	unsigned streams = 0;

	for (uint64_t now_us = 1000000; now_us < 60000000; now_us += 100000) {
		streams = braid_growth_step(&growth, 2, rtt_us, now_us, bytes);
		bytes += MIN(streams * stream_rate, link_rate) / 10;
	}
	return streams;
}

void test_growth(void)
{
	CHECK(grown(50, 1000000000, 2000000000) == 1);
	CHECK(grown(50000, 50000000, 125000000) == 12);
	CHECK(grown(50000, 7000000, 125000000) == 27);
	CHECK(grown(50000, 500000, 125000000) == BRAID_GROWTH_MAX);
	CHECK(grown(50000, 0, 125000000) == 8);
}
