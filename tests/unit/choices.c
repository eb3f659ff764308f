/* What the scheduler chooses, case by case. */
#include <string.h>

#include "sched/sched.h"
#include "unit.h"

enum { FLOWS = 15, STRANDS = 5, BLOCK = 4096 };

static struct braid_sched sched;
static struct braid_flow flows[FLOWS];
static struct braid_strand strands[STRANDS];

static void begin(enum braid_policy policy, int strand_count)
{
	sched.policy = policy;
	for (int i = 0; i < strand_count; i++)
		braid_sched_join(&sched, &strands[i]);
}

static void offer(int flow, uint32_t weight, uint64_t size)
{
	flows[flow].weight = weight;
	CHECK(braid_sched_offer(&sched, &flows[flow], 0, size) == 0);
}

static void observe(int strand, uint64_t rate, uint32_t rtt_us, uint64_t now_us)
{
	braid_sched_observe(&sched, &strands[strand],
			    &(struct braid_sample){ .cwnd = 10000,
						    .mss = 1000,
						    .rate = rate,
						    .rtt_us = rtt_us,
						    .min_rtt_us = rtt_us },
			    now_us);
}

/* A block of no length if the strand is given none. */
static struct braid_block next(int strand, uint64_t max_len, uint64_t now_us)
{
	struct braid_block block = {};

	braid_sched_next(&sched, &strands[strand], max_len, now_us, &block);
	return block;
}

/* Sends a block, which arrives at once. Returns its flow's number, or -1. */
static int deliver(int strand, uint64_t max_len, uint64_t *sent)
{
	observe(strand, 1 << 30, 0, 1);
	struct braid_block block = next(strand, max_len, 1);

	braid_sched_confirm(&sched, &strands[strand], strands[strand].sent, 1);
	if (block.flow && sent)
		sent[block.flow - flows] += block.len;
	return block.flow ? (int)(block.flow - flows) : -1;
}

static void check_shares(const uint64_t *sent)
{
	for (int i = 0; i < FLOWS; i++)
		for (int j = 0; j < FLOWS; j++)
			CHECK((double)sent[i] / flows[i].weight -
				      (double)sent[j] / flows[j].weight <=
			      1.01 * (double)BLOCK / flows[i].weight +
				      1.01 * (double)BLOCK / flows[j].weight);
}

/* At every moment, and not only after whole rounds. */
void test_stripe_shares(void)
{
	begin(BRAID_POLICY_STRIPE, STRANDS);
	for (int i = 0; i < FLOWS; i++)
		offer(i, 1 + (uint32_t)random_below(100), INT64_MAX);
	for (int change = 0; change < 20; change++) {
		uint64_t sent[FLOWS] = {};

		for (int i = 0; i < 2000; i++) {
			CHECK(deliver((int)random_below(STRANDS), 1 + random_below(BLOCK), sent) >=
			      0);
			check_shares(sent);
		}
		braid_sched_set_weight(&sched, &flows[random_below(FLOWS)],
				       1 + (uint32_t)random_below(100));
	}
}

void test_ranks_and_kinds(void)
{
	begin(BRAID_POLICY_STRIPE, 2);
	flows[1] = (struct braid_flow){ .rank = 1, .kind = 1 };
	offer(0, BRAID_WEIGHT_MAX, INT64_MAX);
	offer(1, 1, 2 * (uint64_t)BLOCK);
	braid_sched_refuse(&sched, &strands[1], 1U << 1);
	CHECK(deliver(1, BLOCK, nullptr) == 0);
	CHECK(deliver(0, BLOCK, nullptr) == 1 && deliver(0, BLOCK, nullptr) == 1);
	CHECK(deliver(0, BLOCK, nullptr) == 0);
}

/* A bit for each flow that the strand carries. */
static unsigned pinned_to(int strand)
{
	unsigned carried = 0;

	for (int i = 0, flow; i < 200 && (flow = deliver(strand, BLOCK, nullptr)) >= 0; i++)
		carried |= 1U << flow;
	return carried;
}

static void check_pins(int strand_count, unsigned first, unsigned second, unsigned third)
{
	unsigned seen = 0;

	for (int i = 0; i < strand_count; i++) {
		unsigned carried = pinned_to(i);

		CHECK(carried == first || carried == second || carried == third);
		seen |= carried;
	}
	CHECK(seen == (first | second | third));
}

void test_pinning(void)
{
	static const uint32_t rising[] = { 1, 3, 5, 9, 12 };

	begin(BRAID_POLICY_PIN, 2);
	for (int i = 0; i < 5; i++) {
		offer(i, rising[i], INT64_MAX);
		deliver(0, BLOCK, nullptr);
	}
	check_pins(2, 0x12, 0x0d, 0x0d); /* 12 + 3, and 9 + 5 + 1 */
	braid_sched_join(&sched, &strands[2]);
	check_pins(3, 0x10, 0x08, 0x07); /* 12, 9, and 5 + 3 + 1 */
	braid_sched_withdraw(&sched, &flows[4]);
	check_pins(3, 0x08, 0x04, 0x03); /* 9, 5, and 3 + 1 */
	CHECK(braid_sched_leave(&sched, &strands[2]) == 0);
	check_pins(2, 0x08, 0x07, 0x07);
}

/* The second strand never asks, as if TCP gave it nothing. */
void test_pinned_strands_keep_level(void)
{
	uint64_t sent = 0;

	begin(BRAID_POLICY_PIN, 2);
	offer(0, 1, INT64_MAX);
	offer(1, 1, INT64_MAX);
	for (uint64_t rate = 500000; rate >= 100000; rate /= 5) {
		observe(1, rate, 0, 1);
		for (uint64_t len = 1; len > 0 && sent < 9000000; sent += len) {
			observe(0, 1000000, 0, 1);
			len = next(0, BLOCK, 1).len;
			braid_sched_confirm(&sched, &strands[0], strands[0].sent, 1);
		}
		CHECK(rate == 500000 ? sent > 1000000 && sent < 1200000 : sent >= 9000000);
	}
}

void test_a_stalled_strand_is_relieved(void)
{
	begin(BRAID_POLICY_PIN, 2);
	offer(0, 1, INT64_MAX);
	observe(0, 1000000, 10000, 1);
	observe(1, 1000000, 10000, 1);
	int stuck = next(0, BLOCK, 1).flow ? 0 : 1, other = !stuck;

	CHECK(stuck == 0 || next(1, BLOCK, 1).flow);
	observe(other, 1000000, 10000, 900000);
	CHECK(!next(other, BLOCK, 900000).flow);
	observe(other, 1000000, 10000, 1200000);
	struct braid_block again = next(other, BLOCK, 1200000);

	CHECK(again.flow && again.offset == 0 && strands[stuck].stalled);
	braid_sched_confirm(&sched, &strands[stuck], 1, 1300000);
	CHECK(!strands[stuck].stalled);
}

/* The near strand delivers 10 MB/s, and is 50 ms ahead of the far one. */
void test_auto_goes_by_arrival(void)
{
	struct braid_block block;

	begin(BRAID_POLICY_AUTO, 2);
	observe(0, 10000000, 20000, 1);
	observe(1, 10000000, 120000, 1);
	flows[0].ordered = true;
	offer(0, 1, 400000);
	CHECK(braid_sched_next(&sched, &strands[1], BLOCK, 1, &block) == BRAID_LATER);
	offer(0, 1, 5000000);
	block = next(1, BLOCK, 1);
	CHECK(block.offset > 490000 && block.offset <= 500000);
	CHECK(next(0, BLOCK, 1).offset == 0);

	/* If the near one does not come after all, the far one goes on. */
	braid_sched_withdraw(&sched, &flows[0]);
	offer(0, 1, 1000);
	CHECK(!next(1, BLOCK, 2).flow && next(1, BLOCK, 70000).flow);
}

void test_heap(void)
{
	static struct braid_node nodes[300];
	struct braid_heap heap = {};

	for (int step = 0; step < 30000; step++) {
		struct braid_node *node = random_below(4) || !heap.first
						  ? &nodes[random_below(BRAID_COUNT(nodes))]
						  : heap.first;

		braid_heap_remove(node);
		node->rank = (uint32_t)random_below(2);
		node->key = random_below(1000) - 500;
		if (random_below(3))
			braid_heap_insert(&heap, node);
		for (node = nodes; node < nodes + BRAID_COUNT(nodes); node++)
			CHECK(!node->heap ||
			      (heap.first && !braid_node_precedes(node, heap.first)));
	}
}
