/* An RCP router's rate for one interface, and its split of the link with other traffic. Rates here
 * are in bytes a second, and fractions have 16 bits.
 *
 * There is no timer: the packet that ends an interval does its sums. The queue is a virtual one,
 * drained at RCP's part of the link, so nothing need be asked of the queue discipline. */
#pragma once
#include "law.h"

enum {
	BRAID_RCP_ONE = 1 << 16,
	BRAID_RCP_ALPHA = BRAID_RCP_ONE * 6 / 10,
	BRAID_RCP_BETA = BRAID_RCP_ONE * 2 / 10,
	BRAID_RCP_ETA = BRAID_RCP_ONE * 97 / 100,
	BRAID_RCP_THETA = BRAID_RCP_ONE / 8,
	BRAID_RCP_SHARE_MIN = BRAID_RCP_ONE / 10, /* that either kind of traffic is left */

	BRAID_RCP_INTERVAL_US = 10000,
	BRAID_RCP_RTT_MIN_US = 5000, /* a shorter interval would hold too few packets */
	BRAID_RCP_SPLIT_RTTS = 8,
	BRAID_RCP_RATE_MIN = 1000,
	BRAID_RCP_ZOMBIES = 64,
};

/* One kind of traffic since the last split. A packet is compared with a random recent one, and with
 * N flows they match one time in N. */
struct braid_rcp_census {
	__u64 bytes;
	__u32 packets, hits;
	__u32 zombies[BRAID_RCP_ZOMBIES];
};

struct braid_rcp_router {
	__u64 capacity; /* the only field to set in a zeroed router */

	__u64 rate;   /* R */
	__u64 part;   /* C_R */
	__u64 queue;  /* bytes */
	__u64 rtt_us; /* d; 0 until a packet has told one */
	__u64 weight; /* w_R */

	__u64 began_us, bytes, rtt_sum_us, rtt_count; /* of this interval */
	__u64 split_us;
	struct braid_rcp_census rcp, other;
	__u32 dice;
};

struct braid_rcp_packet {
	__u32 len, flow;
	__u32 rtt_us; /* or 0 */
	bool is_rcp;
};

BRAID_LAW __u64 braid_rcp_fraction(__u64 part, __u64 whole)
{
	return part * BRAID_RCP_ONE / braid_most(whole, 1);
}

BRAID_LAW __u64 braid_rcp_times(__u64 value, __u64 fraction)
{
	return value * fraction / BRAID_RCP_ONE;
}

BRAID_LAW __u64 braid_rcp_delay(const struct braid_rcp_router *router)
{
	return braid_most(router->rtt_us, BRAID_RCP_RTT_MIN_US);
}

BRAID_LAW void braid_rcp_count(struct braid_rcp_census *census,
			       const struct braid_rcp_packet *packet, __u32 dice)
{
	__u32 *zombie = &census->zombies[dice % BRAID_RCP_ZOMBIES];

	census->bytes += packet->len;
	census->packets++;
	census->hits += *zombie == packet->flow;
	if (dice >> 14 == 0)
		*zombie = packet->flow;
}

/* The bytes of one flow. */
BRAID_LAW __u64 braid_rcp_each(const struct braid_rcp_census *census)
{
	return braid_rcp_times(census->bytes,
			       braid_rcp_fraction(braid_most(census->hits, 1), census->packets));
}

/* Moves the weight towards equal flows. RCP also gets what the others leave, less room for them to
 * grow into, since its queue goes first. */
BRAID_LAW void braid_rcp_split(struct braid_rcp_router *router, __u64 now_us)
{
	__u64 ours = braid_rcp_each(&router->rcp), theirs = braid_rcp_each(&router->other);
	__u64 others =
		router->other.bytes * 1000 / braid_most((now_us - router->split_us) / 1000, 1);
	__u64 left = router->capacity - braid_least(others + others / 8, router->capacity);
	__u64 raised =
		router->weight +
		braid_rcp_times(2 * braid_rcp_fraction(theirs, ours + theirs), BRAID_RCP_THETA);

	/* While the others leave more than the weight, it has no effect, and must not run away. */
	if (ours && left <= braid_rcp_times(router->capacity, router->weight))
		router->weight = braid_between(BRAID_RCP_SHARE_MIN,
					       raised - braid_least(BRAID_RCP_THETA, raised),
					       BRAID_RCP_ONE - BRAID_RCP_SHARE_MIN);
	router->part = braid_most(left, braid_rcp_times(router->capacity, router->weight));
	router->rcp.bytes = router->other.bytes = 0;
	router->rcp.packets = router->other.packets = router->rcp.hits = router->other.hits = 0;
	router->split_us = now_us;
}

/* It falls more slowly than it rises, which keeps flows with long round trips stable. */
BRAID_LAW void braid_rcp_average_rtt(struct braid_rcp_router *router, __u64 step)
{
	__u64 sample = router->rtt_sum_us / router->rtt_count, mean = router->rtt_us;

	if (sample >= mean) {
		router->rtt_us += mean ? braid_rcp_times(sample - mean, step) : sample;
		return;
	}
	step = braid_rcp_times(step, braid_rcp_fraction(router->rate, router->capacity));
	step = braid_rcp_times(step, braid_rcp_fraction(sample, mean));
	router->rtt_us -= braid_rcp_times(mean - sample, step);
}

/* R *= 1 + (T/d) (alpha (eta C - y) - beta q/d) / (eta C) */
BRAID_LAW void braid_rcp_adjust(struct braid_rcp_router *router, __u64 elapsed_us)
{
	__u64 delay_us = braid_rcp_delay(router),
	      goal = braid_rcp_times(router->part, BRAID_RCP_ETA);
	__u64 step = braid_rcp_fraction(braid_least(elapsed_us, delay_us), delay_us);
	__u64 drained = router->part / 1000 * elapsed_us / 1000,
	      load = router->queue + router->bytes;

	router->queue = braid_least(load - braid_least(drained, load),
				    router->capacity / 1000 * delay_us / 1000);
	__u64 input = router->bytes * 1000000 / elapsed_us;
	__u64 down = braid_rcp_fraction(
		braid_rcp_times(input, BRAID_RCP_ALPHA) +
			braid_rcp_times(router->queue * 1000000 / delay_us, BRAID_RCP_BETA),
		goal);

	/* A crowd of new flows goes on for a round trip whatever R is. Unchecked, it would drive R
	 * to nothing, from where it takes dozens of round trips to return. */
	down = braid_least(down, BRAID_RCP_ALPHA + BRAID_RCP_ONE * 3 / 2);
	down = braid_least(braid_rcp_times(down, step), BRAID_RCP_ONE);
	router->rate = braid_between(
		BRAID_RCP_RATE_MIN,
		braid_rcp_times(router->rate,
				BRAID_RCP_ONE + braid_rcp_times(BRAID_RCP_ALPHA, step) - down),
		goal);
	if (router->rtt_count)
		braid_rcp_average_rtt(router, step);
}

BRAID_LAW void braid_rcp_rest(struct braid_rcp_router *router, __u64 now_us)
{
	router->part = router->capacity;
	router->rate = braid_rcp_times(router->capacity, BRAID_RCP_ETA);
	router->weight = BRAID_RCP_ONE / 2;
	router->queue = router->rtt_us = 0;
	router->split_us = now_us;
}

/* Counts any packet that is to leave. Returns the rate to stamp, in bytes a millisecond. */
BRAID_LAW __u32 braid_rcp_route(struct braid_rcp_router *router,
				const struct braid_rcp_packet *packet, __u64 now_us)
{
	now_us = braid_most(now_us, router->began_us); /* another core read the clock later */
	__u64 elapsed_us = now_us - router->began_us, delay_us = braid_rcp_delay(router);

	if (elapsed_us >= braid_least(delay_us, BRAID_RCP_INTERVAL_US)) {
		if (!router->rate || elapsed_us > 4 * delay_us + 100000)
			braid_rcp_rest(router, now_us);
		else
			braid_rcp_adjust(router, elapsed_us);
		if (now_us - router->split_us >= BRAID_RCP_SPLIT_RTTS * delay_us + 100000)
			braid_rcp_split(router, now_us);
		router->began_us = now_us;
		router->bytes = router->rtt_sum_us = router->rtt_count = 0;
	}
	braid_rcp_count(packet->is_rcp ? &router->rcp : &router->other, packet,
			braid_dice(&router->dice));
	router->bytes += packet->is_rcp ? packet->len : 0;
	router->rtt_sum_us += packet->rtt_us;
	router->rtt_count += packet->rtt_us != 0;
	return (__u32)braid_most(router->rate / 1000, 1);
}
