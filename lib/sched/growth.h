/* How many streams a path deserves. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
	BRAID_GROWTH_MAX = 32,
	BRAID_NEAR_US = 2000, /* a path with a shorter round trip is not a long one */
};

struct braid_outlook {
	unsigned cores;
	uint32_t rtt_us;
	bool encrypted;
};

/* What to start a large transfer with. */
unsigned braid_growth_start(struct braid_outlook outlook);

/* Adds streams for as long as each step makes the transfer faster, as on a path that loses
 * packets. Zeroed is the start. */
struct braid_growth {
	unsigned streams;
	unsigned proved; /* the most that have been faster than fewer, or 0 */
	bool measuring, settled;
	uint64_t since_us, since_bytes;
	uint64_t best_rate; /* bytes a second */
};

/* Call it often, with all the bytes moved so far. Returns the streams to have now. */
unsigned braid_growth_step(struct braid_growth *growth, struct braid_outlook outlook,
			   uint64_t now_us, uint64_t bytes);
