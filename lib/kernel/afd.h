/* The drop decision of AFCD and FaLL. All flows share one queue. A shadow buffer of recent samples
 * estimates each flow's rate, and each runs CoDel against a target delay of its own:
 *
 *   target * (fair share / its share)^3
 *
 * Every division is of 32 bits, as a module for any processor needs. */
#pragma once
#include "law.h"

enum {
	BRAID_AFD_SHADOW = 2000,
	BRAID_AFD_FLOWS = 4096,
	BRAID_AFD_LONG_LIVED = 4,	 /* samples */
	BRAID_AFD_MEMORY_INTERVALS = 10, /* that the shadow buffer spans */
	BRAID_AFD_SPACING_MIN = 1024,
	BRAID_AFD_SPACING_MAX = 1 << 26,
	BRAID_AFD_PATIENCE = 12,	  /* drops in a row that a flow may ignore */
	BRAID_AFD_TIME_MAX_US = 10000000, /* of a parameter */
};

struct braid_afd_params {
	__u32 delay_us; /* AFCD's target, or the round trip that FaLL's follows from */
	__u32 interval_us;
	bool moving; /* FaLL */
};

struct braid_afd_flow {
	__u16 offered, dropped; /* its samples, and how many of them were dropped */
	__u16 count, run;	/* CoDel's count, and the drops since delay was last good */
	__u32 seen_us, due_us;
	bool above, unresponsive;
};

/* Zeroed to start. */
struct braid_afd {
	struct braid_afd_flow flows[BRAID_AFD_FLOWS];
	struct braid_afd_sample {
		__u16 flow;
		bool used, dropped;
	} shadow[BRAID_AFD_SHADOW];
	__u32 cursor, lap_us;
	__u32 spacing, owed;	 /* bytes from sample to sample, and until the next */
	__u32 crowd, crowd_kept; /* long-lived flows, and their samples that were not dropped */
	__u32 dice;
};

struct braid_afd_packet {
	__u32 hash, len;
	__u32 now_us, delay_us;
	bool is_last; /* nothing waits behind it */
};

enum braid_afd_verdict {
	BRAID_AFD_PASS,
	BRAID_AFD_SIGNAL, /* mark it, or else drop it */
	BRAID_AFD_THIN,	  /* drop it */
};

/* 256 * sqrt(n), for n below 65536. */
BRAID_LAW __u32 braid_afd_root(__u32 n)
{
	__u32 root = 0;

	for (__u32 bit = 1 << 15; bit; bit >>= 1)
		if ((root | bit) * (root | bit) <= n << 16)
			root |= bit;
	return root;
}

/* FaLL's is RTT / sqrt(N), the delay of the least buffer that keeps N flows' link full. */
BRAID_LAW __u32 braid_afd_target(const struct braid_afd *afd, const struct braid_afd_params *params)
{
	return params->moving && afd->crowd > 1
		       ? params->delay_us * 256 / braid_afd_root(afd->crowd)
		       : params->delay_us;
}

BRAID_LAW __u32 braid_afd_fair_share(const struct braid_afd *afd)
{
	return afd->crowd ? afd->crowd_kept / afd->crowd : BRAID_AFD_LONG_LIVED;
}

/* Within a factor of 8, so that even a queue of nothing but short flows is kept short. */
BRAID_LAW __u32 braid_afd_flow_target(__u32 target_us, __u32 fair, __u32 offered)
{
	__u64 ratio = offered ? braid_between(128, fair * 256 / offered, 512) : 512;

	return (__u32)(target_us * ratio * ratio * ratio >> 24);
}

/* Adds a sample to its flow's counts, or with a sign of -1 takes it out. */
BRAID_LAW void braid_afd_tally(struct braid_afd *afd, struct braid_afd_sample sample, int sign)
{
	struct braid_afd_flow *flow = &afd->flows[sample.flow];

	if (flow->offered >= BRAID_AFD_LONG_LIVED) {
		afd->crowd--;
		afd->crowd_kept -= (__u32)(flow->offered - flow->dropped);
	}
	flow->offered = (__u16)(flow->offered + sign);
	flow->dropped = (__u16)(flow->dropped + sign * sample.dropped);
	if (flow->offered >= BRAID_AFD_LONG_LIVED) {
		afd->crowd++;
		afd->crowd_kept += (__u32)(flow->offered - flow->dropped);
	}
}

/* The spacing follows the link's rate, so that the shadow buffer spans a steady time. */
BRAID_LAW void braid_afd_end_lap(struct braid_afd *afd, const struct braid_afd_params *params,
				 __u32 now_us)
{
	__u32 span_us = BRAID_AFD_MEMORY_INTERVALS * params->interval_us;
	__u32 took_us = now_us - afd->lap_us;

	if (took_us < span_us * 2 / 3 && afd->spacing < BRAID_AFD_SPACING_MAX)
		afd->spacing = 2 * afd->spacing + BRAID_AFD_SPACING_MIN;
	else if (took_us > span_us * 3 / 2)
		afd->spacing /= 2;
	afd->lap_us = now_us;
	afd->cursor = 0;
}

/* To be told what became of each packet that was judged. */
BRAID_LAW void braid_afd_record(struct braid_afd *afd, const struct braid_afd_params *params,
				const struct braid_afd_packet *packet, bool dropped)
{
	__u32 len = packet->len;

	while (len > afd->owed) {
		struct braid_afd_sample *sample = &afd->shadow[afd->cursor];
		__u64 spacing = afd->spacing + BRAID_AFD_SPACING_MIN;

		len -= afd->owed;
		afd->owed = (__u32)(spacing * (32768 + braid_dice(&afd->dice)) >> 16);
		if (sample->used)
			braid_afd_tally(afd, *sample, -1);
		*sample = (struct braid_afd_sample){ (__u16)(packet->hash % BRAID_AFD_FLOWS), true,
						     dropped };
		braid_afd_tally(afd, *sample, 1);
		if (++afd->cursor == BRAID_AFD_SHADOW)
			braid_afd_end_lap(afd, params, packet->now_us);
	}
	afd->owed -= len;
}

/* CoDel, for a flow whose delay is above its target. Returns whether a signal is due. */
BRAID_LAW bool braid_afd_codel(struct braid_afd_flow *flow, __u32 interval_us, __u32 now_us)
{
	if (!flow->above) {
		bool recent = now_us - flow->due_us + interval_us < 16 * interval_us;

		/* A rate of drops that was needed a moment ago is where to start. */
		flow->count = (__u16)(recent && flow->run > 2 ? flow->count / 2 : 0);
		flow->above = true;
		flow->run = 0;
		flow->due_us = now_us + interval_us;
	}
	if ((__s32)(now_us - flow->due_us) < 0)
		return false;
	flow->count = (__u16)braid_least(flow->count + 1U, 0xffff);
	flow->run = (__u16)braid_least(flow->run + 1U, 0xffff);
	flow->due_us = now_us + interval_us * 256 / braid_afd_root(flow->count);
	return true;
}

/* CoDel's rate of drops takes tens of seconds to catch a flood, so a flow that has ignored it is
 * cut to its share outright. What it got beyond that, while the queue was empty, is taken back. */
BRAID_LAW bool braid_afd_thins(struct braid_afd *afd, const struct braid_afd_flow *flow,
			       __u32 target_us, __u32 delay_us)
{
	__u32 fair = braid_afd_fair_share(afd), kept = (__u32)(flow->offered - flow->dropped);
	__u32 allowed = 3 * fair - (__u32)braid_least(2 * (__u64)kept, 3 * (__u64)fair);
	__u32 chance = (allowed << 16) / flow->offered;

	/* Among floods alone, nothing else would shorten the queue. */
	if (delay_us > 2 * target_us)
		chance = chance / 4 * 3;
	return braid_dice(&afd->dice) >= chance;
}

/* For the packet at the head of the queue. */
BRAID_LAW enum braid_afd_verdict braid_afd_judge(struct braid_afd *afd,
						 const struct braid_afd_params *params,
						 const struct braid_afd_packet *packet)
{
	struct braid_afd_flow *flow = &afd->flows[packet->hash % BRAID_AFD_FLOWS];
	__u32 target_us = braid_afd_target(afd, params), fair = braid_afd_fair_share(afd);
	bool good = packet->is_last ||
		    packet->delay_us < braid_afd_flow_target(target_us, fair, flow->offered);
	bool greedy = flow->offered > fair + fair / 8;

	if (packet->now_us - flow->seen_us > 4 * params->interval_us)
		flow->above = flow->unresponsive = false;
	flow->seen_us = packet->now_us;
	flow->unresponsive &= greedy;
	flow->above &= !good && !flow->unresponsive;
	if (good)
		return BRAID_AFD_PASS;
	if (flow->unresponsive)
		return braid_afd_thins(afd, flow, target_us, packet->delay_us) ? BRAID_AFD_THIN
									       : BRAID_AFD_PASS;
	if (!braid_afd_codel(flow, params->interval_us, packet->now_us))
		return BRAID_AFD_PASS;
	flow->unresponsive = flow->run >= BRAID_AFD_PATIENCE && greedy;
	/* A flood may claim ECN too. */
	return flow->run > BRAID_AFD_PATIENCE ? BRAID_AFD_THIN : BRAID_AFD_SIGNAL;
}
