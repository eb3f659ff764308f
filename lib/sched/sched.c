/* Flows take turns by deficit round robin, in the form of section 6.3 of Iwashima's thesis: the
 * rounds in which no flow could send are skipped, so the turn is that of the flow that is fewest
 * steps from one. A heap keeps them in that order, and no flow is ever a block from its share. */
#include <assert.h>

#include "inner.h"

static constexpr uint64_t PAGE = 4096;

enum { STEPS_PER_BYTE = 1 << 20 };

static_assert(+BRAID_WEIGHT_MAX <= STEPS_PER_BYTE, "every block costs a step");

static bool is_pinnable(const struct braid_sched *sched, const struct braid_flow *flow)
{
	return sched->policy == BRAID_POLICY_PIN && flow->rank == 0 && flow->kind == 0;
}

static void leave_queue(struct braid_flow *flow)
{
	braid_heap_remove(&flow->node);
	if (flow->queue && flow->rank == 0)
		flow->queue->weight -= flow->weight;
	flow->queue = nullptr;
}

/* A flow saves up no turns while it is away, and does not escape the cost of its last block. */
static void enter_queue(struct braid_queue *queue, uint64_t clock, struct braid_flow *flow)
{
	if (flow->due - clock > flow->step)
		flow->due = clock;
	flow->node.rank = flow->rank;
	flow->node.key = flow->due;
	flow->queue = queue;
	if (flow->rank == 0)
		queue->weight += flow->weight;
	braid_heap_insert(&queue->heap, &flow->node);
}

/* The kinds share their clocks, so that their flows can be compared. */
static uint64_t *clock_of(struct braid_sched *sched, const struct braid_flow *flow)
{
	return &(flow->pin ? &flow->pin->queue : sched->queues)->clocks[flow->rank];
}

void braid_flow_settle(struct braid_sched *sched, struct braid_flow *flow)
{
	bool waits = flow->waiting > 0;
	struct braid_queue *queue = waits ? &sched->queues[flow->kind] : nullptr;

	if (!waits && flow->in_flight == 0)
		braid_pins_release(sched, flow);
	/* A flow that has been moved waits for its last blocks, which the next must not pass. */
	if (waits && is_pinnable(sched, flow))
		queue = flow->pin && (flow->in_flight == 0 || flow->last == flow->pin)
				? &flow->pin->queue
				: nullptr;
	if (queue && queue == flow->queue)
		return;
	leave_queue(flow);
	if (queue) {
		enter_queue(queue, *clock_of(sched, flow), flow);
	} else if (waits && !flow->pin) {
		flow->node = (struct braid_node){ .rank = flow->weight };
		braid_heap_insert(&sched->pins.unpinned, &flow->node);
	}
}

int braid_sched_offer(struct braid_sched *sched, struct braid_flow *flow, uint64_t start,
		      uint64_t end)
{
	assert(flow->weight > 0 && flow->weight <= BRAID_WEIGHT_MAX);
	assert(flow->rank < BRAID_RANKS && flow->kind < BRAID_KINDS);
	uint64_t fresh = braid_ranges_lacking(&flow->pending, start, end);
	int rc = braid_ranges_add(&flow->pending, start, end);

	if (rc == 0) {
		flow->waiting += fresh;
		sched->waiting += fresh;
		braid_flow_settle(sched, flow);
	}
	return rc;
}

void braid_sched_set_weight(struct braid_sched *sched, struct braid_flow *flow, uint32_t weight)
{
	assert(weight > 0 && weight <= BRAID_WEIGHT_MAX);
	uint64_t clock = *clock_of(sched, flow), owed = flow->due - clock;

	leave_queue(flow);
	braid_pins_release(sched, flow);
	flow->step = owed <= flow->step ? owed * flow->weight / weight : 0;
	flow->due = clock + flow->step;
	flow->weight = weight;
	braid_flow_settle(sched, flow);
}

void braid_sched_withdraw(struct braid_sched *sched, struct braid_flow *flow)
{
	braid_ledger_forget(sched, flow);
	braid_ranges_dispose(&flow->pending);
	sched->waiting -= flow->waiting;
	flow->waiting = flow->in_flight = 0;
	braid_flow_settle(sched, flow);
}

void braid_sched_join(struct braid_sched *sched, struct braid_strand *strand)
{
	LIST_INSERT_HEAD(&sched->strands, strand, entry);
	braid_pins_reconsider(sched, strand);
}

void braid_sched_refuse(struct braid_sched *sched, struct braid_strand *strand, unsigned kinds)
{
	if (strand->refused == kinds)
		return;
	strand->refused = kinds;
	braid_pins_reconsider(sched, strand);
}

struct braid_flow *braid_sched_peek(struct braid_sched *sched, struct braid_strand *strand)
{
	struct braid_node *best = nullptr;

	if (is_behind(strand) || strand->sent - strand->confirmed >= BRAID_UNCONFIRMED_MAX)
		return nullptr;
	for (unsigned kind = 0; kind < BRAID_KINDS; kind++) {
		struct braid_node *first = sched->queues[kind].heap.first;

		if (first && carries(strand, kind) && (!best || braid_node_precedes(first, best)))
			best = first;
	}
	if (!best && sched->policy == BRAID_POLICY_PIN) {
		braid_pins_assign(sched);
		best = strand->queue.heap.first;
	}
	return flow_of(best);
}

/* The papers' policies grant a whole allocation at once. The others are asked for each block. */
static bool has_allowance(const struct braid_sched *sched, struct braid_strand *strand)
{
	if (strand->allowance == 0 ||
	    (sched->policy != BRAID_POLICY_URR && sched->policy != BRAID_POLICY_WRR)) {
		struct braid_grant grant = braid_policy_grant(sched->policy, &strand->sample);

		strand->allowance = roundup(grant.bytes, PAGE); /* a receiver writes whole pages */
		strand->low_water = grant.low_water;
	}
	return strand->allowance > 0;
}

/* A forecast can be wrong, so a strand holds back no longer than its block would have taken. */
static bool holds_back(struct braid_sched *sched, const struct braid_strand *strand, uint64_t lead,
		       uint64_t now_us)
{
	if (lead < sched->waiting)
		return false;
	if (!sched->declined_us)
		sched->declined_us = now_us;
	return now_us - sched->declined_us < braid_forecast_us(strand, 0, now_us);
}

/* What others will deliver first is left to them, so that this block arrives in its turn. */
static uint64_t bytes_to_skip(const struct braid_flow *flow, uint64_t lead, uint64_t len)
{
	if (!flow->ordered || flow->rank > 0 || flow->waiting <= len)
		return 0;
	uint64_t share = (uint64_t)((double)lead * flow->weight / (double)flow->queue->weight);

	return MIN(share, flow->waiting - len) / PAGE * PAGE;
}

enum braid_verdict braid_sched_next(struct braid_sched *sched, struct braid_strand *strand,
				    uint64_t max_len, uint64_t now_us, struct braid_block *block)
{
	struct braid_flow *flow = braid_sched_peek(sched, strand);

	assert(max_len > 0 && max_len <= BRAID_BLOCK_LIMIT);
	strand->busy = flow;
	if (!flow)
		return BRAID_IDLE;
	if (!has_allowance(sched, strand))
		return BRAID_FULL;
	uint64_t len = MIN(max_len, strand->allowance);
	uint64_t lead = sched->policy == BRAID_POLICY_AUTO
				? braid_forecast_lead(sched, strand, flow->kind, now_us)
				: 0;

	strand->busy = !(flow->pin ? braid_pins_is_ahead(sched, strand)
				   : holds_back(sched, strand, lead, now_us));
	if (!strand->busy)
		return BRAID_LATER;
	struct braid_range taken =
		braid_ranges_take_after(&flow->pending, bytes_to_skip(flow, lead, len), len);

	*block = (struct braid_block){ flow, taken.start, taken.end - taken.start };
	braid_ledger_add(sched, strand, block, now_us);
	strand->allowance -= block->len;
	strand->progress += flow->pin ? block->len : 0;
	sched->declined_us = 0;
	sched->waiting -= block->len;
	flow->waiting -= block->len;
	flow->last = strand;

	uint64_t *clock = clock_of(sched, flow);

	/* A strand that refuses a kind runs ahead of it, and the clock must not go back. */
	if ((int64_t)(flow->due - *clock) > 0)
		*clock = flow->due;
	flow->step = block->len * STEPS_PER_BYTE / flow->weight;
	flow->due += flow->step;
	leave_queue(flow);
	braid_flow_settle(sched, flow);
	return BRAID_SEND;
}
