/* Two channels share two streams, three to one.
 *   cc schedule.c $(pkg-config --cflags --libs braid) */
#include <braid/sched.h>
#include <stdio.h>

int main(void)
{
	static struct braid_strand streams[2];
	struct braid_flow urgent = { .weight = 3 }, bulk = { .weight = 1 };
	struct braid_sched sched = { .policy = BRAID_POLICY_STRIPE };

	braid_sched_join(&sched, &streams[0]);
	braid_sched_join(&sched, &streams[1]);
	if (braid_sched_offer(&sched, &urgent, 0, 6000) < 0 ||
	    braid_sched_offer(&sched, &bulk, 0, 4000) < 0)
		return 1;
	for (uint64_t now_us = 1; urgent.waiting + bulk.waiting > 0; now_us++) {
		struct braid_strand *stream = &streams[now_us % 2];
		/* A real program fills this from TCP_INFO and SIOCOUTQ. */
		struct braid_sample sample = { .cwnd = 14600, .mss = 1460, .rate = 1000000 };
		struct braid_block block;

		braid_sched_observe(&sched, stream, &sample, now_us);
		if (braid_sched_next(&sched, stream, 1000, now_us, &block) != BRAID_SEND)
			continue;
		printf("stream %d: %s from %d\n", (int)(stream - streams),
		       block.flow == &urgent ? "urgent" : "bulk", (int)block.offset);
		/* And it says this once the peer has the block. */
		braid_sched_confirm(&sched, stream, stream->sent, now_us);
	}
	braid_sched_withdraw(&sched, &urgent);
	braid_sched_withdraw(&sched, &bulk);
	return 0;
}
