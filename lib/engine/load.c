#include "engine/load.h"

#include <errno.h>
#include <pthread.h>

#include "util.h"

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
