#include "engine/pace.h"

#include <stdlib.h>

#include "util.h"
#include "wire/text.h"

enum { SLICES_PER_SECOND = 50, BURST_US = 20000, COST_MAX_US = 1000000 };

enum { LEAD_PARTS = 16, LEAD_MAX_US = 100000 };

bool braid_rate_parse(const char *text, uint64_t *rate)
{
	static const char *const units[] = { "B", "K", "M", "G", "T" };
	char *end;
	double number = strtod(text, &end);
	const char *rest = end;
	unsigned power = 0;

	while (power < BRAID_COUNT(units) && !braid_scan_word(&rest, units[power]))
		power++;
	if (power < BRAID_COUNT(units) && power > 0)
		braid_scan_word(&rest, "iB");
	number *= (double)(UINT64_C(1) << 10 * (power < BRAID_COUNT(units) ? power : 1));
	if (end == text || *rest ||
	    !(number == 0 || (number >= 1 && number <= (double)BRAID_RATE_MAX)))
		return false;
	*rate = (uint64_t)number;
	return true;
}

/* The quota that binds, and its rate; or null. */
static struct braid_quota *strictest(struct braid_pace *pace, uint64_t *rate)
{
	struct braid_quota *best = (*rate = pace->own.rate) ? &pace->own : nullptr;

	for (size_t i = 0; i < BRAID_GRANTORS; i++) {
		struct braid_quota *quota = pace->quotas[i];
		uint64_t granted = quota ? quota->rate : 0;

		if (granted && (!best || granted < *rate)) {
			best = quota;
			*rate = granted;
		}
	}
	return best;
}

uint64_t braid_pace_allowance(struct braid_pace *pace, uint64_t *refused_us)
{
	uint64_t rate;
	struct braid_quota *quota = pace ? strictest(pace, &rate) : nullptr;

	if (!quota)
		return UINT64_MAX;
	uint64_t now_us = braid_now_us();

	if (!*refused_us)
		*refused_us = now_us;
	/* Whoever has waited longest may go furthest ahead of time, and so is the next. */
	if (pace->due_us <= now_us + MIN((now_us - *refused_us) / LEAD_PARTS, LEAD_MAX_US)) {
		*refused_us = 0;
		return rate / SLICES_PER_SECOND + 1;
	}
	quota->held = true;
	return 0;
}

void braid_pace_spend(struct braid_pace *pace, uint64_t bytes)
{
	uint64_t rate;

	if (!pace)
		return;
	struct braid_quota *servers = pace->quotas[BRAID_BY_SERVER];

	pace->own.spent += bytes;
	if (servers)
		servers->spent += bytes;
	if (!strictest(pace, &rate))
		return;
	uint64_t due = pace->due_us, earliest = braid_now_us() - BURST_US;
	/* The bytes may have been allowed at a far higher rate, a moment ago. */
	uint64_t cost_us = MIN((bytes * 1000000 + rate / 2) / rate, COST_MAX_US);

	while (!atomic_compare_exchange_weak(&pace->due_us, &due, MAX(due, earliest) + cost_us))
		;
}
