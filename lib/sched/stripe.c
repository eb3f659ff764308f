#include "stripe.h"

#include <assert.h>
#include <sys/param.h>

/* Bytes that a unit of weight earns in each round. */
enum { QUANTUM = 1 << 20 };

int braid_stripe_offer(struct braid_stripe *stripe, struct braid_flow *flow, uint64_t start,
		       uint64_t end)
{
	int rc = braid_ranges_add(&flow->pending, start, end);

	if (flow->next || flow->pending.count == 0)
		return rc;
	if (stripe->turn) {
		flow->next = stripe->turn;
		flow->prev = stripe->turn->prev;
		flow->next->prev = flow->prev->next = flow;
	} else {
		stripe->turn = flow->next = flow->prev = flow;
	}
	return rc;
}

static void leave_round(struct braid_stripe *stripe, struct braid_flow *flow)
{
	if (stripe->turn == flow)
		stripe->turn = flow->next == flow ? NULL : flow->next;
	flow->prev->next = flow->next;
	flow->next->prev = flow->prev;
	flow->next = flow->prev = NULL;
	flow->deficit = 0;
}

void braid_stripe_withdraw(struct braid_stripe *stripe, struct braid_flow *flow)
{
	if (flow->next)
		leave_round(stripe, flow);
	braid_ranges_dispose(&flow->pending);
}

bool braid_stripe_next(struct braid_stripe *stripe, uint64_t max_len, struct braid_block *block)
{
	struct braid_flow *flow = stripe->turn;

	if (!flow)
		return false;
	assert(flow->weight > 0 && max_len > 0);
	if (flow->deficit == 0)
		flow->deficit = (uint64_t)flow->weight * QUANTUM;
	struct braid_range taken = braid_ranges_take(&flow->pending, MIN(max_len, flow->deficit));

	*block = (struct braid_block){ flow, taken.start, taken.end - taken.start };
	flow->deficit -= block->len;
	if (flow->pending.count == 0)
		leave_round(stripe, flow);
	else if (flow->deficit == 0)
		stripe->turn = flow->next;
	return true;
}
