/* The control laws are integer headers with no libc and no allocation, so that BPF programs,
 * modules and unit tests compile the same text. Times of 32 bits wrap; only their differences
 * count. */
#pragma once
#include <linux/types.h>
#ifndef __KERNEL__
#include <stdbool.h>
#endif

/* BPF allows no call while a lock is held. */
#define BRAID_LAW static inline __attribute__((always_inline))

BRAID_LAW __u64 braid_least(__u64 a, __u64 b)
{
	return a < b ? a : b;
}

BRAID_LAW __u64 braid_most(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

BRAID_LAW __u64 braid_between(__u64 low, __u64 value, __u64 high)
{
	return braid_least(braid_most(value, low), high);
}

/* 16 bits, for sampling. Any seed will do. */
BRAID_LAW __u32 braid_dice(__u32 *state)
{
	*state = *state * 1664525 + 1013904223;
	return *state >> 16;
}
