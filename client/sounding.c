#include "sounding.h"

#include <errno.h>

#include "cm/cm_udp.h"
#include "util.h"

enum {
	LARGE = 1232, /* fits the least MTU of IPv6 */
	SMALL = 64,
	IP_UDP_HEADERS = 48,
	PATIENCE_US = 2000000,
	STEP_US = 100000,
	STAGE_RTTS = 24, /* slow start takes about 14 to fill 1 Gbit/s at 100 ms */
	LONGEST_STAGE_US = 8000000,
	SPANS = 5,
	ENOUGH_BYTES = 64 << 20,
	ENOUGH_DATAGRAMS = 2000,
	LEAST_GAP_US = 100,
	CATCH_UP = 8, /* datagrams */
};

struct sounder {
	struct braid_cm *cm;
	struct braid_cm_udp udp;
	size_t size; /* of each datagram; 0 to pass grants up */
	bool greedy;
	unsigned requests;
	/* As of the last step: */
	struct braid_cm_state state;
	uint64_t now_us, silence_us;
};

static void request(struct sounder *sounder)
{
	braid_cm_request(sounder->udp.flow);
	sounder->requests++;
}

static void send_one(void *arg, struct braid_cm_flow *flow)
{
	static const uint8_t zeros[LARGE];
	struct sounder *sounder = arg;

	sounder->requests--;
	if (sounder->size)
		braid_cm_udp_send(&sounder->udp, zeros, sounder->size - BRAID_CM_UDP_HEADER);
	else
		braid_cm_notify(flow, 0, braid_now_us());
	if (sounder->greedy)
		request(sounder);
}

/* Time in which this process did not get to run is not held against the responder. */
static int step(struct sounder *sounder, uint64_t until_us)
{
	uint64_t reports = sounder->state.reports, began_us = sounder->now_us;
	int rc =
		braid_cm_udp_wait(sounder->cm, &sounder->udp, 1, MIN(until_us, began_us + STEP_US));

	sounder->state = braid_cm_query(sounder->udp.flow);
	sounder->now_us = braid_now_us();
	sounder->silence_us += MIN(sounder->now_us - began_us, STEP_US);
	if (sounder->state.reports != reports)
		sounder->silence_us = 0;
	if (rc == 0 && sounder->silence_us > PATIENCE_US + 4 * sounder->state.srtt_us)
		rc = -ETIMEDOUT;
	return rc;
}

/* Waits until the responder has been heard, and has told the fate of every datagram. */
static int settle(struct sounder *sounder)
{
	const struct braid_cm_state *state = &sounder->state;
	uint64_t limit_us = braid_now_us() + LONGEST_STAGE_US + 4 * state->srtt_us;
	int rc = 0;

	sounder->size = 0;
	sounder->greedy = false;
	while (rc == 0 && (!state->reports || state->received + state->lost < state->sent))
		rc = sounder->now_us < limit_us ? step(sounder, limit_us) : -ETIMEDOUT;
	return rc;
}

/* Sends all that the manager allows, and keeps the best rate at which it arrived over a span. */
static int find_rate(struct sounder *sounder, uint64_t least_us, uint64_t stage_us, uint64_t *rate)
{
	const struct braid_cm_state *state = &sounder->state;
	uint64_t began_us = sounder->now_us, mark_us = 0, mark = 0, seen = 0;

	sounder->size = LARGE;
	sounder->greedy = true;
	request(sounder);
	for (;;) {
		/* A slow path may need longer to complete one span. */
		uint64_t end_us = began_us + stage_us + (*rate ? 0 : PATIENCE_US);
		int rc = step(sounder, end_us);
		uint64_t now_us = sounder->now_us;
		bool enough = state->sent >= ENOUGH_BYTES && now_us - began_us >= least_us;

		/* Spans run from one response with news to another. */
		if (state->received > seen &&
		    (!mark_us || now_us - mark_us >= stage_us / SPANS || (enough && !*rate))) {
			if (mark_us && now_us > mark_us)
				*rate = MAX(*rate, (state->received - mark) * 1000000 /
							   (now_us - mark_us));
			mark_us = now_us;
			mark = state->received;
		}
		seen = state->received;
		if (rc < 0 || now_us >= end_us || (enough && *rate))
			return rc < 0 ? rc : settle(sounder);
	}
}

/* The first stage overflows the queue at the bottleneck, as TCP does. At half its rate, what is
 * lost is the path's own doing. Small datagrams make for more samples. */
static int count_losses(struct sounder *sounder, uint64_t stage_us, struct sounding *sounding)
{
	const struct braid_cm_state *state = &sounder->state, before = *state;
	uint64_t gap_us = UINT64_C(2000000) * (SMALL + IP_UDP_HEADERS) / MAX(sounding->rate, LARGE);
	uint64_t next_us = sounder->now_us, end_us = next_us + stage_us;
	int rc = 0;

	gap_us = MAX(gap_us, LEAST_GAP_US);
	sounder->size = SMALL;
	while (rc == 0 && sounder->now_us < end_us &&
	       (state->sent - before.sent) / SMALL < ENOUGH_DATAGRAMS) {
		if (sounder->now_us >= next_us) {
			if (sounder->requests < CATCH_UP)
				request(sounder);
			next_us = MAX(next_us + gap_us, sounder->now_us - CATCH_UP * gap_us);
		}
		rc = step(sounder, next_us);
	}
	if (rc == 0)
		rc = settle(sounder);
	sounding->datagrams = (state->sent - before.sent) / SMALL;
	sounding->lost = (state->lost - before.lost) / SMALL;
	return rc;
}

int sound_path(int fd, const uint8_t token[BRAID_CM_TOKEN], uint64_t stage_us,
	       struct sounding *sounding)
{
	struct sounder sounder = { .now_us = braid_now_us() };
	struct braid_cm_app app = { .arg = &sounder, .send = send_one };
	int rc = braid_cm_new(&sounder.cm, LARGE);

	*sounding = (struct sounding){};
	if (rc == 0)
		rc = braid_cm_udp_open(&sounder.udp, sounder.cm, fd, token, &app);
	if (rc == 0)
		rc = settle(&sounder);
	uint64_t least_us = MIN(STAGE_RTTS * sounder.state.min_rtt_us, LONGEST_STAGE_US);

	if (rc == 0)
		rc = find_rate(&sounder, least_us, MAX(stage_us, least_us), &sounding->rate);
	if (rc == 0)
		rc = count_losses(&sounder, MAX(stage_us, least_us / 2), sounding);
	sounding->rtt_us = sounder.state.min_rtt_us;
	sounding->bytes = sounder.state.sent;
	braid_cm_free(sounder.cm);
	return rc;
}
