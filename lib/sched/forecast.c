/* When bytes will arrive, by each strand's last sample. One that is not TCP has no forecast. */
#include "inner.h"

static constexpr double SECOND_US = 1e6;

/* Strands on one path differ by this much by chance, and one must not wait for another then. */
enum { DOUBT_US = 2000, DOUBT_PARTS = 8 };
/* Bytes after which a strand has met its bottleneck. Until then every path looks fast. */
enum { TRIED = 1 << 18 };

/* Queues build up in the direction of the data, so the way back takes half the least round trip. */
static double way_us(const struct braid_sample *sample)
{
	return sample->rtt_us - MIN(sample->rtt_us, sample->min_rtt_us) / 2.0;
}

static double backlog_us(const struct braid_strand *strand, uint64_t now_us)
{
	double then_us = (double)strand->sample.unsent * SECOND_US / (double)strand->sample.rate;

	return then_us - (double)(now_us - strand->sampled_us);
}

uint64_t braid_forecast_us(const struct braid_strand *strand, uint64_t len, uint64_t now_us)
{
	const struct braid_sample *sample = &strand->sample;

	if (sample->rate == 0)
		return 0;
	return (uint64_t)(MAX(backlog_us(strand, now_us), 0) +
			  (double)len * SECOND_US / (double)sample->rate + way_us(sample));
}

/* One that should have had room a round trip ago, and has not asked again, is stuck. */
static bool is_dependable(const struct braid_strand *strand, uint64_t now_us)
{
	return strand->sample.rate > 0 && !is_behind(strand) &&
	       (!strand->busy ||
		backlog_us(strand, now_us) + strand->sample.rtt_us + (double)DOUBT_US > 0);
}

uint64_t braid_forecast_lead(const struct braid_sched *sched, const struct braid_strand *strand,
			     unsigned kind, uint64_t now_us)
{
	uint64_t own_us = braid_forecast_us(strand, 0, now_us);
	uint64_t doubt_us = MAX(DOUBT_US, own_us / DOUBT_PARTS);
	const struct braid_strand *other;
	double lead = 0;

	EACH_STRAND (other, sched) {
		if (other == strand || !carries(other, kind) || !is_dependable(other, now_us) ||
		    (other->path != strand->path &&
		     other->delivered < MIN(TRIED, strand->delivered)))
			continue;
		uint64_t theirs_us = braid_forecast_us(other, 0, now_us);

		if (theirs_us + doubt_us < own_us)
			lead += (double)(own_us - theirs_us) * (double)other->sample.rate /
				SECOND_US;
	}
	return (uint64_t)lead;
}
