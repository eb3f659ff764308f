/* The datagrams of a managed flow, and the sender's half of the probe protocol. Big-endian:
 *
 *   version (1) | type (1) | unused (2) | token (16)
 *
 * and then data, or in a probe and a response: stamp (8) | sent (8) | received (8). */
#pragma once
#include "window.h"

enum { BRAID_CM_HEADER = 4 + BRAID_CM_TOKEN };
enum braid_cm_type { BRAID_CM_PROBE = 1, BRAID_CM_RESPONSE, BRAID_CM_DATA };

void braid_datagram_begin(uint8_t header[BRAID_CM_HEADER], enum braid_cm_type type,
			  const uint8_t token[BRAID_CM_TOKEN]);
/* Whether it has that type and token. It takes as long whichever byte of the token is wrong. */
bool braid_datagram_is(const void *datagram, size_t len, enum braid_cm_type type,
		       const uint8_t token[BRAID_CM_TOKEN]);

struct braid_tally {
	uint64_t stamp; /* microseconds since the flow opened, from 1 */
	uint64_t sent, received;
};

/* Zeroed but for the first two fields is the start. */
struct braid_prober {
	uint8_t token[BRAID_CM_TOKEN];
	uint64_t opened_us;
	struct braid_tally asked, answered; /* the last probe, and the last response */
	uint64_t earlier_stamp;		    /* of the response before that */
	int64_t doubt;	  /* bytes that the last response lacked, or if negative had in excess */
	unsigned repeats; /* probes since the last data or response */
};

/* When the next probe should go, or UINT64_MAX. sent is all that the flow has sent. */
uint64_t braid_prober_due(const struct braid_prober *prober, const struct braid_window *window,
			  uint64_t sent);
void braid_prober_ask(struct braid_prober *prober, uint64_t sent, uint64_t now_us,
		      uint8_t probe[BRAID_CM_MESSAGE]);
/* Fails as braid_cm_take_response does. */
int braid_prober_hear(struct braid_prober *prober, const void *datagram, size_t len,
		      uint64_t now_us, struct braid_report *report);
