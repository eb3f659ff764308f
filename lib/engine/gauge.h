/* Time as a job spends it: the pace that it may keep, and what holds it up. Any thread may call. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#define BRAID_RATE_MAX (UINT64_C(1) << 42)

/* A limit on the rate of all that shares it. Zeroed is no limit. */
struct braid_pace {
	_Atomic uint64_t rate; /* bytes a second */
	_Atomic uint64_t due_us;
	_Atomic uint64_t spent; /* bytes so far, limited or not */
};

/* How much may move now: nothing, a small part of a second's worth, or any amount. Both take NULL.
 */
uint64_t braid_pace_allowance(struct braid_pace *pace);
void braid_pace_spend(struct braid_pace *pace, uint64_t bytes);

/* These go around calls that wait for storage, and may nest. */
void braid_storage_enter(void);
void braid_storage_leave(void);

/* Of this process, since it started. */
struct braid_load {
	uint64_t storage_us; /* with at least one thread waiting for storage */
	uint64_t cpu_us;     /* of all its threads */
};

struct braid_load braid_load_now(void);
