/* Jobs on a fluid link, which goes to those that want it in proportion to their streams. */
#include <math.h>

#include "cm/shares.h"
#include "cm/split.h"
#include "unit.h"

static constexpr double LINK = 100e6;

struct sender {
	uint32_t weight, streams, user;
	bool unaware; /* that its most is not the link's doing */
	double most;  /* what it could send, or 0 for any amount */
	struct braid_share_job job;
	double mean;
};

static struct braid_shares shares;
static uint64_t now_ms;

static void play_period(struct sender *senders, size_t count, double link)
{
	struct braid_claim claims[8];

	for (size_t i = 0; i < count; i++) {
		uint64_t granted = senders[i].job.grant.rate;

		claims[i] = (struct braid_claim){ senders[i].streams,
						  granted ? granted : UINT64_MAX, 0 };
		if (senders[i].most > 0)
			claims[i].limit = MIN(claims[i].limit, (uint64_t)senders[i].most);
	}
	braid_split((uint64_t)(link * (0.98 + (double)random_below(40) / 1000)), claims, count);
	/* The next grants do not yet know of this period. */
	braid_shares_step(&shares, now_ms += BRAID_SHARE_PERIOD_MS);
	for (size_t i = 0; i < count; i++) {
		struct sender *one = &senders[i];
		bool at_most = claims[i].share == (uint64_t)one->most;
		struct braid_share_report report = {
			.version = BRAID_SHARE_VERSION,
			.weight = one->weight,
			.rate = claims[i].share,
			.hungry = one->unaware || !at_most,
			.held = !at_most && claims[i].share == claims[i].limit,
		};

		one->job.user = one->user;
		one->job.allowed = 10;
		one->mean += (double)report.rate;
		CHECK(braid_shares_report(&shares, &one->job, &report) == 0);
	}
}

/* Settles for 5 s, and then sets each mean to its part of the link over 30 s. */
static void play(struct sender *senders, size_t count, double link)
{
	for (int period = -50; period < 300; period++) {
		for (size_t i = 0; period == 0 && i < count; i++)
			senders[i].mean = 0;
		play_period(senders, count, link);
	}
	for (size_t i = 0; i < count; i++)
		senders[i].mean /= 300 * link;
}

static void finish(struct sender *senders, size_t count)
{
	for (size_t i = 0; i < count; i++)
		braid_shares_leave(&senders[i].job, now_ms);
	braid_shares_dispose(&shares);
}

void test_shares_go_by_weight(void)
{
	for (int round = 0; round < 200; round++) {
		struct sender senders[8] = {};
		size_t count = 2 + random_below(7);
		double weights = 0;

		for (uint32_t i = 0; i < count; i++) {
			senders[i] = (struct sender){ .weight = 1 + (uint32_t)random_below(10),
						      .streams = 1 + (uint32_t)random_below(64),
						      .user = i };
			weights += senders[i].weight;
		}
		/* The link then shrinks, as under other traffic, and grows. */
		for (int phase = 0; phase < 3; phase++) {
			play(senders, count, phase == 1 ? LINK / 3 : LINK);
			for (size_t i = 0; i < count; i++)
				CHECK(fabs(senders[i].mean - senders[i].weight / weights) < 0.02);
		}
		finish(senders, count);
	}
}

void test_an_unused_share_goes_to_others(void)
{
	for (int unaware = 0; unaware < 2; unaware++) {
		struct sender senders[] = { { 9, 2, 0, .most = LINK / 10, .unaware = unaware },
					    { 1, 16, 1, .most = 0 } };

		play(senders, 2, LINK);
		CHECK(senders[0].mean > 0.095 && senders[0].mean + senders[1].mean > 0.9);
		CHECK(unaware || senders[1].job.grant.rate == 0);
		senders[0].most = 0;
		play(senders, 2, LINK);
		CHECK(fabs(senders[0].mean - 0.9) < 0.02);
		finish(senders, 2);
	}
}

/* Looking for unused capacity must not upset a split that is right. */
void test_a_settled_split_stays_steady(void)
{
	struct sender senders[] = { { 3, 2, 0, .most = 0 }, { 1, 16, 1, .most = 0 } };

	play(senders, 2, LINK);
	for (int span = 0; span < 40; span++) {
		senders[1].mean = 0;
		for (int period = 0; period < 15; period++)
			play_period(senders, 2, LINK);
		CHECK(fabs(senders[1].mean / (15 * LINK) - 0.25) < 0.04);
	}
	finish(senders, 2);
}

void test_a_lone_job_is_never_held(void)
{
	struct sender lone = { 1, 4, 0, .most = 0 };

	for (int period = 0; period < 1000; period++) {
		play_period(&lone, 1, LINK * (double)(1 + random_below(10)));
		CHECK(lone.job.grant.rate == 0);
	}
	finish(&lone, 1);
}

void test_a_user_weighs_what_is_allowed(void)
{
	struct sender senders[] = { { 1000, 16, 0, .most = 0 },
				    { 10, 16, 0, .most = 0 },
				    { 10, 16, 0, .most = 0 },
				    { 10, 1, 1, .most = 0 } };

	play(senders, 4, LINK);
	CHECK(fabs(senders[3].mean - 0.5) < 0.02);
	finish(senders, 4);
}
