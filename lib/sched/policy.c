#include "policy.h"

#include <errno.h>
#include <stdbool.h>
#include <strings.h>

enum { URR_BLOCK = 1 << 20 };

static struct braid_grant grant_urr(const struct braid_sample *sample)
{
	return (struct braid_grant){ sample->queued <= URR_BLOCK ? URR_BLOCK : 0, URR_BLOCK };
}

/* Keeps two to four round trips of data queued. In slow start the window doubles each round
 * trip, so those are 1+2 and 1+2+4+8 windows; afterwards it grows by one segment each time. */
static struct braid_grant grant_wrr(const struct braid_sample *sample)
{
	if (sample->cwnd == 0)
		return grant_urr(sample);
	bool slow_start = sample->cwnd < sample->ssthresh;
	uint64_t least = slow_start ? 3 * sample->cwnd : 2 * sample->cwnd + sample->mss;
	uint64_t most = slow_start ? 15 * sample->cwnd : 4 * sample->cwnd + 3 * sample->mss;
	uint64_t low_water = least + least / 2;

	return (struct braid_grant){ sample->queued > low_water ? 0 : most - sample->queued,
				     low_water };
}

static const struct {
	const char *name;
	struct braid_grant (*grant)(const struct braid_sample *sample);
} policies[] = {
	[BRAID_POLICY_WRR] = { "wrr", grant_wrr },
	[BRAID_POLICY_URR] = { "urr", grant_urr },
};

struct braid_grant braid_policy_grant(enum braid_policy policy, const struct braid_sample *sample)
{
	return policies[policy].grant(sample);
}

int braid_policy_parse(const char *name, enum braid_policy *policy)
{
	for (unsigned i = 0; i < sizeof(policies) / sizeof(*policies); i++) {
		if (strcasecmp(name, policies[i].name) == 0) {
			*policy = (enum braid_policy)i;
			return 0;
		}
	}
	return -EINVAL;
}

const char *braid_policy_name(enum braid_policy policy)
{
	return policies[policy].name;
}
