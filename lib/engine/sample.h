/* What the kernel knows of a connection. */
#pragma once
#include <stddef.h>

#include "sched/policy.h"

/* Whether both ends have agreed on MPTCP. */
bool braid_net_is_multipath(int fd);
/* With multipath, the sample is of all the subflows together. */
void braid_net_sample(int fd, bool multipath, struct braid_sample *sample);

/* What the peer has had of a connection so far. */
struct braid_delivery {
	uint64_t bytes;	     /* acknowledged, in order or not */
	uint64_t stalled_us; /* waiting for the peer's window, or for our own buffer */
	uint64_t unsent;
	uint32_t min_rtt_us; /* or 0 */
};

struct braid_delivery braid_net_delivery(int fd, bool multipath);
/* The least round trip, or 0 if fd is not TCP. The smoothed one would hold the peer's delayed
 * acknowledgements, by which a busy server looks far away. */
uint32_t braid_net_rtt_us(int fd);
