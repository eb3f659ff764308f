/* The policies, and the first of each one's choices: how much a stream may queue. URR and WRR are
 * algorithms 2 and 1 of Hacker, Noble and Athey, "Adaptive Data Block Scheduling for Parallel TCP
 * Streams". Striping and pinning are from section 5.4 of Iwashima's thesis on weighted channels. */
#pragma once
#include <stdint.h>

enum braid_policy {
	BRAID_POLICY_AUTO,   /* each block goes where it will arrive first */
	BRAID_POLICY_URR,    /* two blocks of 1 MiB in each socket, whatever its window */
	BRAID_POLICY_WRR,    /* in proportion to the congestion window */
	BRAID_POLICY_STRIPE, /* each block goes to the first stream that is free */
	BRAID_POLICY_PIN,    /* each channel keeps to one stream */
	BRAID_POLICIES,
};

#define BRAID_POLICY_NAMES "auto, urr, wrr, stripe or pin"

/* What the kernel says of a stream, in bytes. All zero for one that is not TCP. */
struct braid_sample {
	uint64_t cwnd, ssthresh, mss;
	uint64_t queued; /* written and not yet acknowledged (SIOCOUTQ) */
	uint64_t unsent; /* the part of queued that has not left the host */
	uint64_t rate;	 /* delivered in a second */
	uint32_t rtt_us, min_rtt_us;
};

struct braid_grant {
	uint64_t bytes;	    /* may be written now */
	uint64_t low_water; /* with 0 bytes: ask again once queued has fallen to this */
};

struct braid_grant braid_policy_grant(enum braid_policy policy, const struct braid_sample *sample);

/* Returns 0 or -EINVAL. Letter case does not matter. */
int braid_policy_parse(const char *name, enum braid_policy *policy);
const char *braid_policy_name(enum braid_policy policy);
