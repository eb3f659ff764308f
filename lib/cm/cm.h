/* The Congestion Manager: one congestion state for each destination host, shared by its flows.
 * It does no I/O, takes no lock and reads no clock. Times are microseconds on a clock that does not
 * go back, and rates are bytes a second. docs/congestion-manager.md describes it. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
	BRAID_CM_TOKEN = 16,   /* bytes that both ends of a flow know, and nobody else */
	BRAID_CM_MESSAGE = 44, /* the size of a probe, and of a response */
	BRAID_CM_WEIGHT_MAX = 10000,
	BRAID_CM_FLOWS_MAX = 65536, /* to one destination */
};

struct braid_cm;
struct braid_cm_flow;

/* Only braid_cm_run calls these, and either may be null. They may make any call but braid_cm_run
 * and braid_cm_free. */
struct braid_cm_app {
	void *arg;
	/* Answers one request: send up to an MTU, and notify, with 0 if nothing was sent. */
	void (*send)(void *arg, struct braid_cm_flow *flow);
	/* The flow's share has changed. */
	void (*update)(void *arg, struct braid_cm_flow *flow, uint64_t rate, uint64_t srtt_us);
};

enum braid_cm_loss {
	BRAID_CM_NO_LOSS,
	BRAID_CM_TRANSIENT,
	BRAID_CM_PERSISTENT, /* as a timeout of TCP's */
	BRAID_CM_ECN,
};

struct braid_cm_state {
	uint64_t rate;		       /* the flow's share */
	uint64_t srtt_us, min_rtt_us;  /* 0 until one is measured */
	uint64_t sent, received, lost; /* the flow's bytes; the rest have no known fate yet */
	uint64_t reports;	       /* responses and updates that the flow has had */
};

/* mtu is the most that a grant allows, from 64 to 65,535. Fails with -EINVAL or -ENOMEM. */
int braid_cm_new(struct braid_cm **out, size_t mtu);
/* Closes the flows that are left. Takes null. */
void braid_cm_free(struct braid_cm *cm);
/* Ages the rates, and makes the callbacks that are due. Returns when to call it again, which any
 * other call may bring forward; UINT64_MAX if nothing waits. */
uint64_t braid_cm_run(struct braid_cm *cm, uint64_t now_us);

/* The port plays no part. Fails with -EAFNOSUPPORT, -EMFILE or -ENOMEM. */
int braid_cm_open(struct braid_cm_flow **out, struct braid_cm *cm, const struct sockaddr *to,
		  const struct braid_cm_app *app, uint64_t now_us);
/* Takes null. */
void braid_cm_close(struct braid_cm_flow *flow);
/* The weight starts as 1. limit is the highest rate that the flow has use for, or 0 for any; the
 * rest of its share is offered to the others. Fails with -EINVAL. */
int braid_cm_set_share(struct braid_cm_flow *flow, uint32_t weight, uint64_t limit);
/* Asks for one call of send. */
void braid_cm_request(struct braid_cm_flow *flow);
/* For all that the flow sends, with a grant or without. */
void braid_cm_notify(struct braid_cm_flow *flow, size_t sent, uint64_t now_us);
/* Feedback of the program's own: of sent more bytes, received arrived. rtt_us may be 0. */
void braid_cm_update(struct braid_cm_flow *flow, uint64_t sent, uint64_t received,
		     enum braid_cm_loss loss, uint64_t rtt_us, uint64_t now_us);
struct braid_cm_state braid_cm_query(const struct braid_cm_flow *flow);

/* For a flow that has no feedback of its own, before it sends. braid_cm_run then calls transmit
 * with each probe, which must take the same way as the data. */
typedef void braid_cm_transmit_fn(void *arg, const uint8_t probe[BRAID_CM_MESSAGE]);
void braid_cm_use_probes(struct braid_cm_flow *flow, const uint8_t token[BRAID_CM_TOKEN],
			 braid_cm_transmit_fn *transmit, void *arg);
/* Fails with -EBADMSG if that is no response to this flow, and -EALREADY if it is out of date. */
int braid_cm_take_response(struct braid_cm_flow *flow, const void *datagram, size_t len,
			   uint64_t now_us);

/* The receiver of one flow. It has no timer, and nothing to free. */
struct braid_cmr {
	uint8_t token[BRAID_CM_TOKEN];
	uint64_t received, last_stamp;
};

void braid_cmr_open(struct braid_cmr *cmr, const uint8_t token[BRAID_CM_TOKEN]);
/* For all that arrives, counted as the sender counts it. */
void braid_cmr_notify(struct braid_cmr *cmr, size_t received);
/* Returns 0 with a response to send. Fails as braid_cm_take_response does. */
int braid_cmr_respond(struct braid_cmr *cmr, const void *datagram, size_t len,
		      uint8_t response[BRAID_CM_MESSAGE]);
