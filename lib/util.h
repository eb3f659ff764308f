#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define BRAID_COUNT(array) (sizeof(array) / sizeof((array)[0]))
static constexpr size_t BRAID_KIB = 1024;
static constexpr size_t BRAID_MIB = 1024 * BRAID_KIB;

/* The C library's evaluate an operand twice, and a clock or an atomic may have changed by then. */
#undef MIN
#undef MAX
#define MIN(a, b) BRAID_PICK(a, <, b, __COUNTER__)
#define MAX(a, b) BRAID_PICK(a, >, b, __COUNTER__)
#define BRAID_PICK(a, is, b, n) BRAID_PICK_AS(a, is, b, n)
#define BRAID_PICK_AS(a, is, b, n)                                                                 \
	({                                                                                         \
		typeof((a) + (b)) first_##n = (a), second_##n = (b);                               \
		first_##n is second_##n ? first_##n : second_##n;                                  \
	})

/* The struct that holds a member. */
#define BRAID_OWNER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

static inline uint64_t braid_clock_us(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t braid_now_us(void)
{
	return braid_clock_us(CLOCK_MONOTONIC);
}

/* On CLOCK_MONOTONIC. */
static inline struct timespec braid_deadline(int timeout_ms)
{
	uint64_t us = braid_now_us() + (uint64_t)timeout_ms * 1000;

	return (struct timespec){ (time_t)(us / 1000000), (long)(us % 1000000) * 1000 };
}

static inline uint64_t braid_now_ms(void)
{
	return braid_now_us() / 1000;
}
