/* Managed flows over UDP sockets, on CLOCK_MONOTONIC. The sockets stay the caller's. */
#pragma once
#include <sys/types.h>

#include "cm.h"

enum { BRAID_CM_UDP_HEADER = 20 /* before the data of each datagram; it counts as sent */ };

/* It must not move while its flow is open. To end it, close the flow and set that to null. */
struct braid_cm_udp {
	struct braid_cm_flow *flow;
	int fd;
	int error; /* the socket's, until a wait returns it */
	uint8_t token[BRAID_CM_TOKEN];
};

uint64_t braid_cm_udp_now(void);
/* Opens a flow, with probes, to where fd is connected. */
int braid_cm_udp_open(struct braid_cm_udp *udp, struct braid_cm *cm, int fd,
		      const uint8_t token[BRAID_CM_TOKEN], const struct braid_cm_app *app);
/* Sends one datagram, and notifies. One that this host has no room for counts as sent and lost. */
int braid_cm_udp_send(struct braid_cm_udp *udp, const void *data, size_t len);
/* Runs the manager, sleeps until it has more to do, a response comes or it is until_us, and takes
 * the responses. Returns 0 or an error of a socket, such as -ECONNREFUSED; the flows go on. */
int braid_cm_udp_wait(struct braid_cm *cm, struct braid_cm_udp *flows, size_t count,
		      uint64_t until_us);

/* The receiver of one flow. Open its cmr, and set the rest. */
struct braid_cmr_udp {
	struct braid_cmr cmr;
	int fd;
	/* Whom it listens to: zeroed for anyone, or with a port of 0 for any on that host. The
	 * first such sender to show the token is written here. */
	struct sockaddr_storage sender;
};

/* Reads one datagram without waiting. Returns how much data it put in data, cut to size; -ENOMSG
 * for a probe, which it has answered, or for what it has dropped; or -EAGAIN if none is there. */
ssize_t braid_cmr_udp_receive(struct braid_cmr_udp *udp, void *data, size_t size);
