/* Which channel fills a stream: deficit round robin among weighted channels, for whichever stream
 * asks first. Every call takes constant time in the number of channels. Zeroed is empty. */
#pragma once
#include "ranges.h"

/* The scheduler's view of a channel. The caller embeds it, zeroed but for the weight. */
struct braid_flow {
	uint32_t weight;	     /* 1 or more */
	struct braid_ranges pending; /* offered and not yet scheduled */
	uint64_t deficit;
	struct braid_flow *next, *prev; /* NULL unless bytes are pending */
};

struct braid_stripe {
	struct braid_flow *turn;
};

struct braid_block {
	struct braid_flow *flow;
	uint64_t offset, len;
};

/* Makes [start, end) of a channel ready to send. Fails as braid_ranges_add does. */
int braid_stripe_offer(struct braid_stripe *stripe, struct braid_flow *flow, uint64_t start,
		       uint64_t end);
/* Forgets what a channel has pending, and frees the flow's memory. */
void braid_stripe_withdraw(struct braid_stripe *stripe, struct braid_flow *flow);
/* Chooses the next block, of 1 to max_len bytes. Returns false if nothing is pending. */
bool braid_stripe_next(struct braid_stripe *stripe, uint64_t max_len, struct braid_block *block);
