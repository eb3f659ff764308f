#include "engine/gauge.h"

#include <errno.h>
#include <pthread.h>

#include "util.h"

enum { SLICES_PER_SECOND = 50, BURST_US = 20000 };

uint64_t braid_pace_allowance(struct braid_pace *pace)
{
	if (!pace || !pace->rate)
		return UINT64_MAX;
	return pace->due_us > braid_now_us() ? 0 : pace->rate / SLICES_PER_SECOND + 1;
}

void braid_pace_spend(struct braid_pace *pace, uint64_t bytes)
{
	if (pace)
		pace->spent += bytes;
	if (!pace || !pace->rate)
		return;
	uint64_t due = pace->due_us, earliest = braid_now_us() - BURST_US;
	uint64_t cost_us = (bytes * 1000000 + pace->rate / 2) / pace->rate;

	while (!atomic_compare_exchange_weak(&pace->due_us, &due, MAX(due, earliest) + cost_us))
		;
}

static struct {
	pthread_mutex_t lock;
	unsigned inside;
	uint64_t since_us, total_us;
} storage = { .lock = PTHREAD_MUTEX_INITIALIZER };

void braid_storage_enter(void)
{
	pthread_mutex_lock(&storage.lock);
	if (storage.inside++ == 0)
		storage.since_us = braid_now_us();
	pthread_mutex_unlock(&storage.lock);
}

void braid_storage_leave(void)
{
	int saved = errno;

	pthread_mutex_lock(&storage.lock);
	if (--storage.inside == 0)
		storage.total_us += braid_now_us() - storage.since_us;
	pthread_mutex_unlock(&storage.lock);
	errno = saved;
}

struct braid_load braid_load_now(void)
{
	struct braid_load load = { .cpu_us = braid_clock_us(CLOCK_PROCESS_CPUTIME_ID) };

	pthread_mutex_lock(&storage.lock);
	load.storage_us =
		storage.total_us + (storage.inside ? braid_now_us() - storage.since_us : 0);
	pthread_mutex_unlock(&storage.lock);
	return load;
}
