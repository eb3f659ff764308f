#include "growth.h"

#include "util.h"

enum {
	PERIOD_ROUND_TRIPS = 12, /* for new streams to leave slow start */
	PERIOD_MIN_US = 500000,
	BUSY_RATE = 64 << 10, /* below this, the job is not waiting for the path */
};

/* A stream keeps one core busy with its data and another with its packets, but decrypting and
 * writing can fill both. A long path also needs enough streams that the kernel's limit on one
 * socket's buffer does not set the speed. */
unsigned braid_growth_start(struct braid_outlook outlook)
{
	unsigned for_cores = outlook.encrypted && outlook.cores < 4 ? MIN(outlook.cores, 2)
								    : MIN(outlook.cores / 2, 8);
	unsigned for_path =
		outlook.rtt_us < BRAID_NEAR_US ? 1 : MIN(4 + outlook.rtt_us / 12000, 16);

	return MAX(for_cores, for_path);
}

unsigned braid_growth_step(struct braid_growth *growth, struct braid_outlook outlook,
			   uint64_t now_us, uint64_t bytes)
{
	unsigned start = braid_growth_start(outlook);
	uint64_t elapsed_us = now_us - growth->since_us;

	if (growth->streams < start) {
		*growth = (struct braid_growth){ .streams = start, .since_us = now_us };
		return start;
	}
	if (growth->settled || outlook.rtt_us < BRAID_NEAR_US ||
	    elapsed_us < MAX(PERIOD_MIN_US, (uint64_t)PERIOD_ROUND_TRIPS * outlook.rtt_us))
		return growth->streams;
	uint64_t rate = (bytes - growth->since_bytes) * 1000 / (elapsed_us / 1000);

	if (growth->measuring && rate >= BUSY_RATE) {
		growth->settled = rate < growth->best_rate + growth->best_rate / 8;
		if (!growth->settled && growth->best_rate)
			growth->proved = growth->streams;
		growth->best_rate = rate;
		if (!growth->settled)
			growth->streams = MIN(growth->streams * 3 / 2, BRAID_GROWTH_MAX);
	}
	growth->measuring = !growth->measuring;
	growth->since_us = now_us;
	growth->since_bytes = bytes;
	return growth->streams;
}
