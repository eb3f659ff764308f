/* The kernel's control laws, against fluid models of their traffic. */
#include "kernel/afd.h"
#include "kernel/rcp_router.h"
#include "kernel/rcp_sender.h"
#include "kernel/vrtt.h"
#include "unit.h"

enum { RTT_MS = 50 };

static bool is_near(uint64_t value, uint64_t goal, uint64_t percent)
{
	return value * 100 >= goal * (100 - percent) && value * 100 <= goal * (100 + percent);
}

struct path {
	struct braid_rcp_router router;
	uint32_t stamped[RTT_MS]; /* senders obey the stamp of a round trip ago */
	uint64_t now_ms;
};

/* The other flows take what RCP leaves, as TCP would. Returns the last rate, in bytes a second. */
static uint64_t carry(struct path *path, unsigned flows, unsigned others, unsigned rtts)
{
	for (unsigned i = 0; i < rtts * RTT_MS; i++) {
		uint32_t *stamp = &path->stamped[++path->now_ms % RTT_MS], rate = *stamp;
		uint64_t all = path->router.capacity / 1000;
		uint64_t left = (all - MIN(all, (uint64_t)flows * rate)) / MAX(others, 1);

		for (unsigned flow = 0; flow < flows + others; flow++) {
			bool is_rcp = flow < flows;
			struct braid_rcp_packet packet = { is_rcp ? rate : (uint32_t)left, flow + 1,
							   is_rcp ? RTT_MS * 1000 : 0, is_rcp };

			*stamp = braid_rcp_route(&path->router, &packet, path->now_ms * 1000);
		}
	}
	return path->router.rate;
}

void test_rcp_settles(void)
{
	static const unsigned crowds[] = { 1, 2, 3, 5, 10, 6, 3 };

	for (uint64_t capacity = 500000; capacity <= 50000000000; capacity *= 10) {
		struct path path = { .router.capacity = capacity };

		for (size_t i = 0; i < BRAID_COUNT(crowds); i++) {
			CHECK(is_near(carry(&path, crowds[i], 0, 12), capacity / crowds[i], 10));
			CHECK(is_near(carry(&path, crowds[i], 0, 20), capacity / crowds[i], 5));
			CHECK(path.router.queue < capacity / 1000);
		}
		CHECK(is_near(carry(&path, 100, 0, 60), capacity / 100, 25));
	}
}

void test_rcp_splits_fairly(void)
{
	for (unsigned others = 1; others <= 16; others *= 4) {
		struct path path = { .router.capacity = 125000000 };
		uint64_t sum = 0;

		carry(&path, 4, others, 300);
		for (int i = 0; i < 100; i++)
			sum += carry(&path, 4, others, 1);
		CHECK(is_near(sum / 100, 125000000 / (4 + others), 15));
		CHECK(is_near(carry(&path, 4, 0, 50), 125000000 / 4, 10));
	}
}

enum trouble { CALM, LOSS, DELAY, ANSWERED, LASTING, SILENCE };

/* Trouble begins after 10 round trips. Returns in which one the sender gives up, or 0. */
static unsigned watch(enum trouble trouble)
{
	struct braid_rcp_sight sight = { .now_us = UINT32_MAX - 600000, .min_rtt_us = 50000 };
	struct braid_rcp_watch state = {};

	for (unsigned ms = 0; ms < 100 * RTT_MS; ms++, sight.now_us += 1000) {
		bool begun = ms >= 10 * RTT_MS;
		bool lower = trouble == LASTING ? ms / RTT_MS % 2
						: trouble == ANSWERED && ms > 11 * RTT_MS;

		sight.lost += (ms == 10 * RTT_MS && (trouble == LOSS || trouble == ANSWERED)) ||
			      (begun && trouble == LASTING);
		sight.rtt_us = begun && trouble == DELAY ? 110000 : 60000;
		sight.echoes += !begun || trouble != SILENCE;
		sight.rate = lower ? 800 : 1000;
		if (braid_rcp_gives_up(&state, &sight))
			return ms / RTT_MS;
	}
	return 0;
}

void test_rcp_sender(void)
{
	CHECK(watch(CALM) == 0 && watch(ANSWERED) == 0);
	CHECK(watch(LOSS) == 12 && watch(DELAY) == 14);
	CHECK(watch(LASTING) == 25 && watch(SILENCE) == 35);
	CHECK(is_near(braid_rcp_pacing(50000000, 8918), 49544444444, 1));
	CHECK(is_near(braid_rcp_window(50000000, 200000, 8918), 1388888, 1));
}

void test_vrtt(void)
{
	CHECK(braid_vrtt_step(20, 1, false) == 20 && braid_vrtt_step(20, 1, true) == 1);
	CHECK(braid_vrtt_step(20, 100, false) == 200000);
	CHECK(braid_vrtt_step(1 << 24, BRAID_VRTT_MULTIPLIER_MAX, false) == 1U << 31);
}

/* Of every 12 packets, flow 0 has 9 and three others have one each. Delay stays at 4 ms. */
void test_afd(void)
{
	static struct braid_afd afd;
	struct braid_afd_params params = { .delay_us = 5000, .interval_us = 100000 };
	struct braid_afd_packet packet = { .len = 1500, .now_us = -1000000U, .delay_us = 4000 };
	unsigned kept[4] = {};

	for (unsigned i = 0; i < 240000; i++, packet.now_us += 50) {
		packet.hash = i % 12 < 4 ? i % 12 : 0;
		bool passes = braid_afd_judge(&afd, &params, &packet) == BRAID_AFD_PASS;

		braid_afd_record(&afd, &params, &packet, !passes);
		kept[packet.hash] += passes && i >= 120000;
	}
	CHECK(afd.crowd == 4 && afd.flows[0].unresponsive && !afd.flows[1].unresponsive);
	CHECK(is_near(kept[1], 10000, 1) && is_near(kept[0], kept[1], 10));
	CHECK(braid_afd_flow_target(5000, 100, 100) == 5000);
	CHECK(is_near(braid_afd_flow_target(5000, 100, 150), 1481, 2));
	params.moving = true;
	CHECK(braid_afd_target(&afd, &params) == 2500);
	/* A thousand short flows push the old ones out. */
	for (unsigned i = 0; i < 100000; i++, packet.now_us += 50) {
		packet.hash = 4 + (uint32_t)random_below(1000);
		braid_afd_record(&afd, &params, &packet, false);
	}
	CHECK(afd.flows[0].offered == 0 && afd.flows[0].dropped == 0 && afd.crowd < 300);
}
