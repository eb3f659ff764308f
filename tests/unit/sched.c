#include <errno.h>
#include <string.h>

#include "sched/growth.h"
#include "sched/policy.h"
#include "sched/ranges.h"
#include "unit.h"

void test_ranges(void)
{
	for (int round = 0; round < 300; round++) {
		struct braid_ranges set = {};
		bool model[256] = {};

		for (int step = 0; step < 30; step++) {
			uint64_t start = random_below(230), end = start + random_below(20);

			bool adds = random_below(3);

			CHECK((adds ? braid_ranges_add : braid_ranges_remove)(&set, start, end) ==
			      0);
			memset(model + start, adds, end - start);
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
	struct braid_ranges set = {};

	for (uint64_t i = 0; i < BRAID_RANGES_MAX; i++)
		CHECK(braid_ranges_add(&set, 2 * i, 2 * i + 1) == 0);
	CHECK(braid_ranges_add(&set, 1 << 30, 1U << 31) == -E2BIG);
	CHECK(braid_ranges_add(&set, 0, 1 << 30) == 0 && set.count == 1);
	braid_ranges_dispose(&set);
}

static uint64_t granted(enum braid_policy policy, uint64_t cwnd, uint64_t ssthresh, uint64_t queued)
{
	const struct braid_sample sample = {
		.cwnd = cwnd, .ssthresh = ssthresh, .mss = cwnd ? 1000 : 0, .queued = queued
	};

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

/* What is in flight does not count: 1 MB/s is topped up from 8 ms of data to 16. */
void test_little_is_left_unsent(void)
{
	struct braid_sample sample = {
		.cwnd = 500000, .mss = 500, .queued = 508000, .unsent = 8000, .rate = 1000000
	};

	CHECK(braid_policy_grant(BRAID_POLICY_AUTO, &sample).bytes == 8000);
	sample.unsent++;
	sample.queued++;
	CHECK(braid_policy_grant(BRAID_POLICY_AUTO, &sample).bytes == 0);
	CHECK(braid_policy_grant(BRAID_POLICY_AUTO, &sample).low_water == 508000);
	/* A slow stream keeps a window ready. */
	sample = (struct braid_sample){
		.cwnd = 9000, .mss = 1000, .queued = 18000, .unsent = 9000, .rate = 50000
	};
	CHECK(braid_policy_grant(BRAID_POLICY_AUTO, &sample).bytes == 1000);
}

/* The streams after a minute on a path where each carries so much, up to the link's rate. */
static unsigned grown(uint32_t rtt_us, uint64_t stream_rate, uint64_t link_rate)
{
	struct braid_growth growth = {};
	uint64_t bytes = 0;
	unsigned streams = 0;

	for (uint64_t now_us = 1000000; now_us < 60000000; now_us += 100000) {
		streams = braid_growth_step(&growth, (struct braid_outlook){ 2, rtt_us, false },
					    now_us, bytes);
		bytes += MIN(streams * stream_rate, link_rate) / 10;
	}
	return streams;
}

void test_growth(void)
{
	CHECK(braid_growth_start((struct braid_outlook){ 2, 50, true }) == 2);
	CHECK(grown(50, 1000000000, 2000000000) == 1);
	CHECK(grown(50000, 50000000, 125000000) == 12);
	CHECK(grown(50000, 7000000, 125000000) == 27);
	CHECK(grown(50000, 500000, 125000000) == BRAID_GROWTH_MAX);
	CHECK(grown(50000, 0, 125000000) == 8);
}

void test_min_and_max_evaluate_once(void)
{
	int calls = 0, least = MIN(calls++, 1), most = MAX(calls++, 0);

	CHECK(least == 0 && most == 1 && calls == 2);
}
