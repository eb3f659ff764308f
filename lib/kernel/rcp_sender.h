/* An RCP sender: its window and pacing at a rate, and when it must stop believing that rate. Rates
 * are in bytes a millisecond, with headers. */
#pragma once
#include "law.h"

enum {
	BRAID_RCP_HEADERS = 82,	       /* Ethernet, IP, TCP, timestamps and the option */
	BRAID_RCP_JITTER_US = 5000,    /* less delay than this says nothing about a queue */
	BRAID_RCP_ANSWER_RTTS = 2,     /* for a router's lower rate to arrive */
	BRAID_RCP_TROUBLE_RTTS = 12,   /* for it to drain its queue */
	BRAID_RCP_SILENCE_US = 500000, /* without an echo, beyond those round trips */
};

/* Payload bytes a second. */
BRAID_LAW __u64 braid_rcp_pacing(__u32 rate, __u32 mss)
{
	return (__u64)rate * 1000 * mss / (mss + BRAID_RCP_HEADERS);
}

/* Segments. Pacing sets the rate; the slack keeps late acknowledgements from lowering it. */
BRAID_LAW __u32 braid_rcp_window(__u32 rate, __u32 rtt_us, __u32 mss)
{
	__u64 bytes = (__u64)rate * rtt_us / 1000;

	return (__u32)braid_least(bytes * 5 / 4 / (mss + BRAID_RCP_HEADERS) + 4, 1U << 24);
}

/* What an acknowledgement shows. */
struct braid_rcp_sight {
	__u32 now_us, rtt_us, min_rtt_us;
	__u32 rate;
	__u32 lost, echoes; /* counts, since the connection began */
};

/* Starts with lost and echoes as they stand, and the rest zeroed. */
struct braid_rcp_watch {
	__u32 lost, echoes, peak;
	/* Each of these times counts only while its flag is set. */
	__u32 fell_us, suspect_us, trouble_us, symptom_us, silent_us;
	bool fell, suspect, troubled, silent;
};

BRAID_LAW bool braid_rcp_is_deaf(struct braid_rcp_watch *watch, const struct braid_rcp_sight *sight,
				 __u32 rtt_us)
{
	if (!watch->silent)
		watch->silent_us = sight->now_us;
	watch->silent = sight->echoes == watch->echoes;
	watch->echoes = sight->echoes;
	return watch->silent && sight->now_us - watch->silent_us >
					BRAID_RCP_SILENCE_US + BRAID_RCP_TROUBLE_RTTS * rtt_us;
}

/* Whether the bottleneck is not an RCP router: a loss or a doubled round trip that no fall in the
 * rate goes with. A busy router elsewhere makes the rate fall all the time, so trouble that lasts
 * counts too, whatever the rate does. So does the end of the echoes. */
BRAID_LAW bool braid_rcp_gives_up(struct braid_rcp_watch *watch,
				  const struct braid_rcp_sight *sight)
{
	/* In a deep buffer the round trip grows nearly as fast as time passes. */
	__u32 rtt_us = (__u32)braid_least(sight->rtt_us, 2 * (__u64)sight->min_rtt_us) +
		       BRAID_RCP_JITTER_US;
	__u32 now = sight->now_us, answer_us = BRAID_RCP_ANSWER_RTTS * rtt_us;
	bool symptom = sight->lost != watch->lost ||
		       sight->rtt_us > 2 * (__u64)sight->min_rtt_us + BRAID_RCP_JITTER_US;

	watch->lost = sight->lost;
	watch->peak = (__u32)braid_most(watch->peak, sight->rate);
	watch->fell &= now - watch->fell_us <= answer_us;
	watch->troubled &= now - watch->symptom_us <= answer_us;
	if (sight->rate < watch->peak - watch->peak / 16) {
		watch->peak = sight->rate;
		watch->fell_us = now;
		watch->fell = true;
		watch->suspect = false;
	}
	if (symptom) {
		watch->symptom_us = now;
		watch->trouble_us = watch->troubled ? watch->trouble_us : now;
		watch->suspect_us = watch->suspect ? watch->suspect_us : now;
		watch->troubled = true;
		watch->suspect |= !watch->fell;
	}
	return braid_rcp_is_deaf(watch, sight, rtt_us) ||
	       (watch->suspect && now - watch->suspect_us > answer_us) ||
	       (symptom && now - watch->trouble_us > BRAID_RCP_TROUBLE_RTTS * rtt_us);
}
