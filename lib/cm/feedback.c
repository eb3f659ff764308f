#include "feedback.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "util.h"

enum {
	VERSION = 1,
	PROBES_PER_RTT = 4,
	LEAST_GAP_US = 1000,
	LONGEST_GAP_US = 1000000,
	DOUBLINGS_MAX = 10,
};

void braid_datagram_begin(uint8_t header[BRAID_CM_HEADER], enum braid_cm_type type,
			  const uint8_t token[BRAID_CM_TOKEN])
{
	memcpy(header, (uint8_t[]){ VERSION, (uint8_t)type, 0, 0 }, 4);
	memcpy(header + 4, token, BRAID_CM_TOKEN);
}

bool braid_datagram_is(const void *datagram, size_t len, enum braid_cm_type type,
		       const uint8_t token[BRAID_CM_TOKEN])
{
	const uint8_t *bytes = datagram;
	volatile uint8_t difference = 0;

	if (len < BRAID_CM_HEADER || bytes[0] != VERSION || bytes[1] != type)
		return false;
	for (size_t i = 0; i < BRAID_CM_TOKEN; i++)
		difference |= bytes[4 + i] ^ token[i];
	return difference == 0;
}

static void write_tally(uint8_t out[BRAID_CM_MESSAGE], enum braid_cm_type type,
			const uint8_t *token, struct braid_tally tally)
{
	uint64_t words[] = { htobe64(tally.stamp), htobe64(tally.sent), htobe64(tally.received) };

	braid_datagram_begin(out, type, token);
	memcpy(out + BRAID_CM_HEADER, words, sizeof(words));
}

static bool read_tally(const uint8_t *datagram, size_t len, enum braid_cm_type type,
		       const uint8_t *token, struct braid_tally *tally)
{
	uint64_t words[3];

	if (len != BRAID_CM_MESSAGE || !braid_datagram_is(datagram, len, type, token))
		return false;
	memcpy(words, datagram + BRAID_CM_HEADER, sizeof(words));
	*tally = (struct braid_tally){ be64toh(words[0]), be64toh(words[1]), be64toh(words[2]) };
	return true;
}

uint64_t braid_prober_due(const struct braid_prober *prober, const struct braid_window *window,
			  uint64_t sent)
{
	uint64_t srtt_us = (uint64_t)window->srtt_us;
	uint64_t gap_us = (window->min_rtt_us ? window->min_rtt_us : srtt_us) / PROBES_PER_RTT;

	if (prober->asked.stamp == 0)
		return prober->opened_us;
	if (prober->answered.stamp && prober->answered.sent == sent && prober->doubt <= 0)
		return UINT64_MAX;
	gap_us = MAX(gap_us, LEAST_GAP_US);
	if (prober->asked.sent == sent)
		gap_us = MAX(gap_us, srtt_us / 2) << prober->repeats;
	return prober->opened_us + prober->asked.stamp - 1 + MIN(gap_us, LONGEST_GAP_US);
}

void braid_prober_ask(struct braid_prober *prober, uint64_t sent, uint64_t now_us,
		      uint8_t probe[BRAID_CM_MESSAGE])
{
	bool repeated = prober->asked.stamp && prober->asked.sent == sent;

	prober->repeats = repeated ? MIN(prober->repeats + 1, DOUBLINGS_MAX) : 0;
	prober->asked = (struct braid_tally){ now_us - prober->opened_us + 1, sent, 0 };
	write_tally(probe, BRAID_CM_PROBE, prober->token, prober->asked);
}

/* A probe may overtake data, or be overtaken, and the next response then errs the other way. So
 * bytes are lost only once two responses have lacked them. Returns those. */
static uint64_t settle(int64_t *doubt, int64_t lacking)
{
	int64_t old = *doubt, made_up = 0;

	if (old > 0 && lacking < 0)
		made_up = MIN(old, -lacking);
	else if (old < 0 && lacking > 0)
		made_up = -MIN(-old, lacking);
	*doubt = lacking + made_up;
	return (uint64_t)MAX(old - made_up, 0);
}

int braid_prober_hear(struct braid_prober *prober, const void *datagram, size_t len,
		      uint64_t now_us, struct braid_report *report)
{
	struct braid_tally last = prober->answered, tally;

	if (!read_tally(datagram, len, BRAID_CM_RESPONSE, prober->token, &tally) ||
	    tally.stamp > prober->asked.stamp || tally.sent > prober->asked.sent ||
	    tally.received > INT64_MAX)
		return -EBADMSG;
	if (tally.stamp <= last.stamp)
		return -EALREADY;
	if (tally.sent < last.sent || tally.received < last.received)
		return -EBADMSG;
	uint64_t sent = tally.sent - last.sent, open = sent + (uint64_t)MAX(prober->doubt, 0);
	uint64_t lost =
		settle(&prober->doubt, (int64_t)sent - (int64_t)(tally.received - last.received));

	*report = (struct braid_report){
		.received = open - lost - (uint64_t)MAX(prober->doubt, 0),
		.lost = lost,
		.loss = lost ? BRAID_CM_TRANSIENT : BRAID_CM_NO_LOSS,
		.rtt_us = MAX(now_us - prober->opened_us + 1 - tally.stamp, 1),
		.sent_us = prober->opened_us + (lost ? prober->earlier_stamp : last.stamp),
	};
	prober->earlier_stamp = last.stamp;
	prober->answered = tally;
	prober->repeats = 0;
	return 0;
}

void braid_cmr_open(struct braid_cmr *cmr, const uint8_t token[BRAID_CM_TOKEN])
{
	*cmr = (struct braid_cmr){};
	memcpy(cmr->token, token, BRAID_CM_TOKEN);
}

void braid_cmr_notify(struct braid_cmr *cmr, size_t received)
{
	cmr->received += received;
}

int braid_cmr_respond(struct braid_cmr *cmr, const void *datagram, size_t len,
		      uint8_t response[BRAID_CM_MESSAGE])
{
	struct braid_tally tally;

	if (!read_tally(datagram, len, BRAID_CM_PROBE, cmr->token, &tally))
		return -EBADMSG;
	if (tally.stamp <= cmr->last_stamp)
		return -EALREADY;
	cmr->last_stamp = tally.stamp;
	tally.received = cmr->received;
	write_tally(response, BRAID_CM_RESPONSE, cmr->token, tally);
	return 0;
}
