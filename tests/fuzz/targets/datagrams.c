/* The Congestion Manager's probes and responses. */
#include "../fuzz.h"
#include "cm/cm.h"

#include <netinet/in.h>

enum { MTU = 1000 };

[[gnu::nonstring]] static const uint8_t token[BRAID_CM_TOKEN] = "sixteen letters.";

static void try_probe(struct input input)
{
	uint8_t response[BRAID_CM_MESSAGE];
	struct braid_cmr cmr;

	braid_cmr_open(&cmr, token);
	if (braid_cmr_respond(&cmr, input.bytes, input.len, response) < 0)
		return;
	CHECK(input.len >= sizeof(response) && memcmp(input.bytes + 4, token, sizeof(token)) == 0);
	CHECK(braid_cmr_respond(&cmr, input.bytes, input.len, response) < 0);
	CHECK(braid_cmr_respond(&cmr, response, sizeof(response), response) < 0);
}

static void send_data(void *arg, struct braid_cm_flow *flow)
{
	braid_cm_notify(flow, MTU, *(uint64_t *)arg);
	braid_cm_request(flow);
}

static void keep_probe(void *arg, const uint8_t probe[BRAID_CM_MESSAGE])
{
	memcpy(arg, probe, BRAID_CM_MESSAGE);
}

/* Each step is a pause, a length, and a response as it differs from the truth. Whatever a receiver
 * says, the sender's counts must add up. */
static void try_responses(struct input input)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	uint8_t probe[BRAID_CM_MESSAGE] = {};
	struct braid_cm_flow *flow;
	struct braid_cm *cm;
	uint64_t now_us = 0;

	CHECK(braid_cm_new(&cm, MTU) == 0);
	CHECK(braid_cm_open(&flow, cm, (struct sockaddr *)&to,
			    &(struct braid_cm_app){ .arg = &now_us, .send = send_data }, 0) == 0);
	braid_cm_use_probes(flow, token, keep_probe, probe);
	braid_cm_request(flow);
	while (input.len) {
		uint8_t response[BRAID_CM_MESSAGE + 1] = {};

		CHECK(braid_cm_run(cm, now_us) >= now_us);
		now_us += (UINT64_C(1) << take_byte(&input) % 36) - 1;
		size_t len = sizeof(response) - (take_byte(&input) + 1U) % sizeof(response);

		memcpy(response, probe, sizeof(probe));
		memcpy(response + 36, probe + 28, 8);
		response[1] = 2;
		for (size_t i = 0; i < BRAID_CM_MESSAGE; i++)
			response[i] ^= take_byte(&input);
		braid_cm_take_response(flow, response, len, now_us);
		struct braid_cm_state state = braid_cm_query(flow);

		CHECK(state.received <= state.sent && state.lost <= state.sent - state.received);
		CHECK(state.min_rtt_us <= now_us + 1 && state.rate > 0);
	}
	braid_cm_free(cm);
}

#define ZEROS "\0\0\0\0\0\0\0\0\0\0\0"
#define TRUTH "\20\0" ZEROS ZEROS ZEROS ZEROS

const struct seed seeds[] = {
	SEED(try_probe, "\1\1\0\0sixteen letters.\0\0\0\0\0\0\0\5\0\0\0\0\0\0\2\3\0\0\0\0\0\0\0\0"),
	SEED(try_responses, TRUTH TRUTH TRUTH TRUTH),
	{},
};
