#include "policy.h"

#include <errno.h>
#include <strings.h>

#include "util.h"

enum {
	URR_BLOCK = 1 << 20,
	BURST_SEGMENTS = 16,
	REFILLS_PER_SECOND = 125, /* seldom enough that a busy sender is back in time */
};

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

/* Leaves just enough unsent that TCP never waits for the sender, so that each block is placed as
 * late as it can be. What is in flight is TCP's own business. */
static struct braid_grant grant_little(const struct braid_sample *sample)
{
	if (sample->cwnd == 0)
		return grant_urr(sample);
	uint64_t step = MAX(sample->rate / REFILLS_PER_SECOND, sample->mss);
	/* Without pacing, a small window's acknowledgements come back in one burst. A socket that
	 * runs dry then is not let to grow its window, and after a loss shrinks it further. */
	uint64_t low = MAX(step, MIN(sample->cwnd, BURST_SEGMENTS * sample->mss));

	return (struct braid_grant){ sample->unsent > low
					     ? 0
					     : MIN(low + step - sample->unsent, 2 * step),
				     sample->queued - sample->unsent + low };
}

static const struct {
	const char *name;
	struct braid_grant (*grant)(const struct braid_sample *sample);
} policies[BRAID_POLICIES] = {
	[BRAID_POLICY_AUTO] = { "auto", grant_little },
	[BRAID_POLICY_URR] = { "urr", grant_urr },
	[BRAID_POLICY_WRR] = { "wrr", grant_wrr },
	[BRAID_POLICY_STRIPE] = { "stripe", grant_little },
	[BRAID_POLICY_PIN] = { "pin", grant_little },
};

struct braid_grant braid_policy_grant(enum braid_policy policy, const struct braid_sample *sample)
{
	return policies[policy].grant(sample);
}

int braid_policy_parse(const char *name, enum braid_policy *policy)
{
	for (unsigned i = 0; i < BRAID_POLICIES; i++) {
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
