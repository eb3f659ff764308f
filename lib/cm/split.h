/* Divides a rate by weight. What one claim cannot use goes to the others (weighted max-min). */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct braid_claim {
	uint32_t weight; /* 0 gets nothing */
	uint64_t limit;	 /* the most that it can use; UINT64_MAX for any amount */
	uint64_t share;	 /* the result, rounded down */
};

/* Any unit will do. The weights must add up to less than 2^32. The shares never add up to more
 * than rate. */
void braid_split(uint64_t rate, struct braid_claim *claims, size_t count);
