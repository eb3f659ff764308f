/* The scheduler: which channel's next block goes on which stream. It does no I/O, takes no lock and
 * reads no clock. The caller embeds its structures, and they must not move while it knows them.
 * docs/library.md has the whole contract. */
#pragma once
#include <sys/queue.h>

#include "heap.h"
#include "policy.h"
#include "ranges.h"

enum {
	BRAID_WEIGHT_MAX = 1000000,
	BRAID_RANKS = 3,
	BRAID_KINDS = 2,
	BRAID_BLOCK_LIMIT = 1 << 30,
	BRAID_UNCONFIRMED_MAX = 512, /* blocks on one strand */
};

/* The scheduler's view of a channel. The caller zeroes it, and sets the first four. */
struct braid_flow {
	uint32_t weight; /* from 1; changed afterwards by braid_sched_set_weight */
	uint8_t rank;	 /* a higher one goes first, whatever the weights, and is never pinned */
	uint8_t kind;	 /* strands may refuse it; only kind 0 is pinned */
	bool ordered;	 /* it may be sent out of order, so as to arrive in order */

	uint64_t waiting; /* bytes that are offered and not yet scheduled */

	/* The rest is the scheduler's. */
	struct braid_ranges pending;
	size_t in_flight; /* unconfirmed blocks that are not pending again */
	struct braid_node node;
	uint64_t due, step; /* on its queue's clock: its next turn, and what the last one cost */
	struct braid_queue *queue;
	struct braid_strand *pin, *last;
	LIST_ENTRY(braid_flow) entry;
};

/* Flows that take turns. The clocks count bytes for each unit of weight. */
struct braid_queue {
	struct braid_heap heap;
	uint64_t clocks[BRAID_RANKS];
	uint64_t weight;
};

/* The scheduler's view of a stream. The caller zeroes it, and may set the first. */
struct braid_strand {
	uint32_t path; /* equal for strands that share a bottleneck */

	bool stalled;		  /* it has delivered nothing for a second or more */
	uint64_t low_water;	  /* for BRAID_FULL */
	uint64_t sent, confirmed; /* blocks */

	/* The rest is the scheduler's. */
	unsigned refused; /* a bit for each kind */
	bool busy;	  /* it will ask again as soon as it has room */
	struct braid_sample sample;
	uint64_t sampled_us, confirmed_us;
	uint64_t allowance, delivered; /* bytes */
	uint64_t kept;		       /* the blocks from this one on have been offered again */
	struct braid_sent {
		struct braid_flow *flow; /* null once withdrawn */
		uint64_t offset, len;
		uint64_t arrival_us, revised_us; /* as first forecast, and as later */
	} ledger[BRAID_UNCONFIRMED_MAX];
	struct braid_queue queue;
	LIST_HEAD(, braid_flow) pinned;
	uint64_t load, progress; /* of the pinned flows: their weights, and bytes */
	LIST_ENTRY(braid_strand) entry;
};

/* Zeroed is empty, with the policy auto. Another may be set while nothing is waiting. */
struct braid_sched {
	enum braid_policy policy;

	uint64_t unconfirmed; /* blocks, on all strands */

	/* The rest is the scheduler's. */
	LIST_HEAD(, braid_strand) strands;
	struct braid_queue queues[BRAID_KINDS];
	uint64_t waiting;
	uint64_t declined_us; /* when a strand first left the next block to the others, or 0 */
	struct braid_pins {
		struct braid_heap unpinned;
		size_t count, asked; /* pinned flows; questions since the last review */
		uint32_t lightest;   /* weight, since all were last pinned afresh */
		bool changed, disordered;
	} pins;
};

struct braid_block {
	struct braid_flow *flow;
	uint64_t offset, len;
};

/* Those that return an int fail as braid_ranges_add does. */

/* Makes [start, end) of a channel ready to send. */
int braid_sched_offer(struct braid_sched *sched, struct braid_flow *flow, uint64_t start,
		      uint64_t end);
void braid_sched_set_weight(struct braid_sched *sched, struct braid_flow *flow, uint32_t weight);
/* Forgets a flow, with all that it has waiting or unconfirmed, and frees its memory. */
void braid_sched_withdraw(struct braid_sched *sched, struct braid_flow *flow);

void braid_sched_join(struct braid_sched *sched, struct braid_strand *strand);
/* kinds has a bit for each that the strand is not to carry. */
void braid_sched_refuse(struct braid_sched *sched, struct braid_strand *strand, unsigned kinds);
/* Forgets a strand, even if this fails. Its unconfirmed blocks wait again. */
int braid_sched_leave(struct braid_sched *sched, struct braid_strand *strand);
/* The peer has the strand's first count blocks; count lies from confirmed to sent. */
void braid_sched_confirm(struct braid_sched *sched, struct braid_strand *strand, uint64_t count,
			 uint64_t now_us);

/* Takes a fresh sample, before each braid_sched_next and every 20 ms or so while any block is
 * unconfirmed. The strand then looks at the others, and has their late blocks wait again. */
void braid_sched_observe(struct braid_sched *sched, struct braid_strand *strand,
			 const struct braid_sample *sample, uint64_t now_us);
/* The flow that the strand's next block would come from, or null. */
struct braid_flow *braid_sched_peek(struct braid_sched *sched, struct braid_strand *strand);

enum braid_verdict {
	BRAID_SEND,  /* *block, of 1 to max_len bytes */
	BRAID_IDLE,  /* nothing is there for it */
	BRAID_FULL,  /* ask again once its queue has fallen to low_water */
	BRAID_LATER, /* other strands should go first; ask again in a moment */
};

enum braid_verdict braid_sched_next(struct braid_sched *sched, struct braid_strand *strand,
				    uint64_t max_len, uint64_t now_us, struct braid_block *block);
