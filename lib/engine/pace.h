/* The pace that a job may keep. Any thread may call. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#define BRAID_RATE_MAX (UINT64_C(1) << 42)

/* As in rsync: "500K", "1.5G". The units are powers of 1024, a bare number is in KiB, and 0 is no
 * limit. */
bool braid_rate_parse(const char *text, uint64_t *rate);

/* A rate that someone else grants, and what they need to know of its use. */
struct braid_quota {
	_Atomic uint64_t rate; /* 0 for no limit */
	_Atomic uint64_t spent;
	atomic_bool held; /* it has been the reason for a wait; whoever grants it clears this */
};

enum braid_grantor { BRAID_BY_HOST, BRAID_BY_SERVER, BRAID_GRANTORS };

/* A limit on the rate of all that shares it: the least of its own and its quotas. Zeroed is none.
 */
struct braid_pace {
	struct braid_quota own;
	struct braid_quota *_Atomic quotas[BRAID_GRANTORS];
	_Atomic uint64_t due_us;
};

/* How much may move now: nothing, a small part of a second's worth, or any amount. Each caller has
 * its own *refused_us, zeroed at first, by which they take turns. Both take a null pace. */
uint64_t braid_pace_allowance(struct braid_pace *pace, uint64_t *refused_us);
void braid_pace_spend(struct braid_pace *pace, uint64_t bytes);
