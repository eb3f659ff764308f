/* What holds a process up: its storage or its processors. Any thread may call. */
#pragma once
#include <stdint.h>

/* These go around calls that wait for storage, and may nest. */
void braid_storage_enter(void);
void braid_storage_leave(void);

/* Of this process, since it started. */
struct braid_load {
	uint64_t storage_us; /* with at least one thread waiting for storage */
	uint64_t cpu_us;     /* of all its threads */
};

struct braid_load braid_load_now(void);
