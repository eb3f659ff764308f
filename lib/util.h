#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */
#include <time.h>

#define BRAID_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BRAID_KIB ((size_t)1024)
#define BRAID_MIB (1024 * BRAID_KIB)

static inline uint64_t braid_now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t braid_now_ms(void)
{
	return braid_now_us() / 1000;
}
