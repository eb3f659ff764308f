#include "window.h"

#include <float.h>

#include "util.h"

static constexpr double FIRST_WINDOW = 10; /* MTUs, as in RFC 6928 */
static constexpr double BURST_US = 5000;   /* how much of a late timer is made up for */
static constexpr double PAIR = 2;
static constexpr double HEADROOM = 4; /* the rate grows to this many times what is used */

enum {
	FIRST_RTT_US = 333000, /* as in RFC 9002 */
	LONGEST_RTT_US = 60000000,
	LEAST_HALF_LIFE_US = 10000, /* a process may well wait that long for a core */
};

void braid_window_init(struct braid_window *window, size_t mtu, uint64_t now_us)
{
	double size = FIRST_WINDOW * (double)mtu;

	*window = (struct braid_window){ .mtu = (double)mtu,
					 .size = size,
					 .threshold = DBL_MAX,
					 .unaged = size,
					 .srtt_us = FIRST_RTT_US,
					 .quiet_us = now_us,
					 .credit = PAIR * (double)mtu,
					 .credited_us = now_us,
					 .period_us = now_us };
}

double braid_window_rate(const struct braid_window *window)
{
	return window->size * 1e6 / window->srtt_us;
}

static void earn(struct braid_window *window, uint64_t now_us)
{
	double per_us = window->size / window->srtt_us;
	double burst = MAX((PAIR + 1) * window->mtu, MIN(window->size / 2, per_us * BURST_US));

	if (now_us <= window->credited_us)
		return;
	window->credit += per_us * (double)(now_us - window->credited_us);
	window->credit = MIN(window->credit, burst);
	window->credited_us = now_us;
}

static void take_rtt(struct braid_window *window, uint64_t rtt_us)
{
	bool first = window->min_rtt_us == 0;

	window->srtt_us += ((double)rtt_us - window->srtt_us) / (first ? 1 : 8);
	window->min_rtt_us = first ? rtt_us : MIN(window->min_rtt_us, rtt_us);
}

/* The bytes sent in a recent round trip. */
static double used(const struct braid_window *window)
{
	return MAX(window->use * window->srtt_us / 1e6, window->period_bytes);
}

/* A rate that nobody has tried says nothing of the path. But a sender of layers must be offered
 * more than it uses, or it would never take the next. */
static void grow(struct braid_window *window, double received)
{
	double size = window->size;
	double grown = size < window->threshold ? MIN(size + received, window->threshold)
						: size + window->mtu * received / size;

	window->size = MAX(size, MIN(grown, MIN(2 * size, HEADROOM * used(window))));
}

void braid_window_report(struct braid_window *window, const struct braid_report *report,
			 uint64_t now_us)
{
	/* What was sent before a decrease tells of the rate before it. */
	bool fresh = report->sent_us >= window->cut_us;

	earn(window, now_us);
	if (report->rtt_us)
		take_rtt(window, MIN(report->rtt_us, LONGEST_RTT_US));
	/* The silence is over, and the report tells whether it was congestion. What ageing took
	 * comes back at once if it was in use lately, and otherwise by slow start. */
	if (window->size < window->unaged) {
		window->threshold = MAX(window->threshold, window->unaged);
		window->size = MAX(window->size, MIN(window->unaged, used(window)));
	}
	window->size = MAX(window->size, window->mtu);
	if (fresh && report->loss != BRAID_CM_NO_LOSS) {
		/* Linux's TCP rounds down to whole segments too. */
		uint64_t half = (uint64_t)(window->unaged / window->mtu / 2);

		window->threshold = (double)MAX(half, 2) * window->mtu;
		window->size = MIN(window->size, window->threshold);
		window->cut_us = now_us;
	} else if (fresh) {
		grow(window, (double)report->received);
	}
	if (report->loss == BRAID_CM_PERSISTENT)
		window->size = window->mtu;
	window->unaged = window->size;
	window->quiet_us = now_us;
}

/* Reports follow datagrams, so they cannot be expected more often than those are sent. */
static uint64_t half_life_us(const struct braid_window *window)
{
	uint64_t two_pairs_us = (uint64_t)(2 * PAIR * window->mtu * window->srtt_us / window->size);
	uint64_t rtt_us = window->min_rtt_us ? window->min_rtt_us : FIRST_RTT_US;

	return MAX(MAX(rtt_us, LEAST_HALF_LIFE_US), two_pairs_us);
}

uint64_t braid_window_age(struct braid_window *window, uint64_t now_us)
{
	double least = window->mtu * window->srtt_us / 1e6; /* a datagram a second */

	while (window->size > least) {
		uint64_t due_us = window->quiet_us + half_life_us(window);

		if (due_us > now_us)
			return due_us;
		earn(window, due_us);
		window->size = MAX(window->size / 2, least);
		window->quiet_us = due_us;
	}
	return UINT64_MAX;
}

void braid_window_resume(struct braid_window *window, uint64_t now_us)
{
	braid_window_age(window, now_us);
	window->quiet_us = MAX(window->quiet_us, now_us + (uint64_t)window->srtt_us);
}

/* TCP sends two segments for each acknowledgement, and a queue that is nearly full drops the second
 * of two more often than one alone. Single datagrams would miss losses that TCP backs off from. */
uint64_t braid_window_turn(struct braid_window *window, uint64_t now_us)
{
	earn(window, now_us);
	window->flowing = window->credit >= (window->flowing ? 1 : PAIR) * window->mtu;
	if (window->flowing)
		return now_us;
	return now_us + 1 +
	       (uint64_t)((PAIR * window->mtu - window->credit) * window->srtt_us / window->size);
}

void braid_window_spend(struct braid_window *window, double bytes, double prepaid, uint64_t now_us)
{
	earn(window, now_us);
	/* A flow that sends beyond its share holds the others up for about a round trip at most. */
	window->credit = MAX(window->credit + prepaid - bytes, -window->size);
	if (now_us >= window->period_us + (uint64_t)window->srtt_us) {
		window->use = window->period_bytes * 1e6 / (double)(now_us - window->period_us);
		window->period_bytes = 0;
		window->period_us = now_us;
	}
	window->period_bytes += bytes;
}
