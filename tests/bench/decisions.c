/* decisions POLICY CHANNELS
 *
 * Prints how many blocks it had scheduled, and the nanoseconds that each took. */
#include <stdio.h>
#include <stdlib.h>

#include "sched/sched.h"
#include "util.h"

enum { STRANDS = 8, DECISIONS = 1000000, BLOCK = 16384, CHURN = 16 };

static void open_flow(struct braid_sched *sched, struct braid_flow *flow, unsigned short seed[3])
{
	*flow = (struct braid_flow){ .weight = 1 + (uint32_t)nrand48(seed) % 100 };
	if (braid_sched_offer(sched, flow, 0, INT32_MAX * UINT64_C(1024)) < 0)
		abort();
}

/* One decision in 16 ends a channel and starts another. */
static void measure(enum braid_policy policy, struct braid_flow *flows, size_t count)
{
	static struct braid_strand strands[STRANDS];
	const struct braid_sample sample = { 1 << 20, 0, 1448, 0, 0, 1 << 27, 10000, 10000 };
	struct braid_sched sched = { .policy = policy };
	unsigned short seed[3] = { 1, 2, 3 };
	uint64_t sent = 0;

	for (size_t i = 0; i < STRANDS; i++) {
		strands[i] = (struct braid_strand){};
		braid_sched_join(&sched, &strands[i]);
	}
	for (size_t i = 0; i < count; i++)
		open_flow(&sched, &flows[i], seed);
	uint64_t started_us = braid_now_us();

	for (uint64_t now_us = 1; now_us <= DECISIONS; now_us++) {
		struct braid_strand *strand = &strands[now_us % STRANDS];
		struct braid_block block;

		braid_sched_confirm(&sched, strand, strand->sent, now_us);
		braid_sched_observe(&sched, strand, &sample, now_us);
		if (braid_sched_next(&sched, strand, BLOCK, now_us, &block) == BRAID_SEND &&
		    ++sent % CHURN == 0) {
			braid_sched_withdraw(&sched, block.flow);
			open_flow(&sched, block.flow, seed);
		}
	}
	printf("%ju %.0f\n", (uintmax_t)sent,
	       (double)(braid_now_us() - started_us) * 1000 / (double)sent);
	for (size_t i = 0; i < count; i++)
		braid_sched_withdraw(&sched, &flows[i]);
}

int main(int argc, char **argv)
{
	static struct braid_flow flows[100000];
	enum braid_policy policy;

	if (argc != 3 || braid_policy_parse(argv[1], &policy) < 0)
		return 2;
	measure(policy, flows, MIN(strtoul(argv[2], nullptr, 10), BRAID_COUNT(flows)));
	return 0;
}
