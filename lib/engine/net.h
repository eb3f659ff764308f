/* TCP sockets. All are non-blocking and close on exec; errors are negated errnos. */
#pragma once
#include <net/if.h>

#include "error.h"
#include "wire/address.h"
#include "wire/lines.h"

/* Zeroed means any port. */
struct braid_port_range {
	uint16_t low, high;
};

/* "LOW,HIGH" */
bool braid_port_range_parse(const char *text, struct braid_port_range *range);
/* Reads GLOBUS_TCP_PORT_RANGE, if it is set, and checks GLOBUS_TCP_SOURCE_RANGE. */
int braid_port_range_from_env(struct braid_port_range *range, struct braid_error *err);

/* Fills up to max addresses for a name or a numeric address. Returns how many. */
int braid_net_resolve(const char *host, uint16_t port, union braid_address *found, int max,
		      struct braid_error *err);

/* The same for one address that a server is to offer its clients. Returns 0. */
int braid_net_resolve_offer(const char *host, union braid_address *found, struct braid_error *err);

/* A way to a peer. Only remote must be set. */
struct braid_path {
	union braid_address remote;
	union braid_address local; /* its port is ignored, and all of it if of another family */
	char device[IF_NAMESIZE];
	bool multipath; /* asks for MPTCP, which the peer may decline */
};

/* Listens at *address, where :: stands for all that the host has. If its port is 0, one is chosen
 * from range and written back. A multipath listener takes plain TCP too. */
int braid_net_listen(union braid_address *address, struct braid_port_range range, bool multipath);
/* The same, but at all addresses of that family if this one is a NAT's and not the host's own, or
 * with multipath, since subflows may come to any. */
int braid_net_listen_for_data(union braid_address *address, struct braid_port_range range,
			      bool multipath);
/* A UDP socket, bound as braid_net_listen would bind it. */
int braid_net_bind_udp(union braid_address *address, struct braid_port_range range);
int braid_net_accept(int listener, union braid_address *peer);
/* Returns a socket that is bound as the path says, and not yet connected. */
int braid_net_open(const struct braid_path *path);
/* Whether an address is this host's, and not one that a NAT gives it. */
bool braid_net_is_own(const union braid_address *address);
/* Starts to connect, from a port in GLOBUS_TCP_SOURCE_RANGE if that is set. */
int braid_net_dial(const struct braid_path *path);
/* Finds the address that this host would reach remote from. Nothing is sent. */
int braid_net_source_for(const union braid_address *remote, union braid_address *local);
/* Gives a TCP socket from elsewhere the settings of these. */
void braid_net_tune(int fd);
/* Fails, naming the remedy, unless this host has MPTCP. */
int braid_net_check_multipath(struct braid_error *err);
/* Takes the error that a socket holds, or 0. Once it is writable, this is how dialling ended. */
int braid_net_pending_error(int fd);
int braid_net_local_address(int fd, union braid_address *address);
int braid_net_remote_address(int fd, union braid_address *address);
/* Writes all of data, waiting up to timeout_ms each time that the socket is full. */
int braid_net_send(int fd, const void *data, size_t len, int timeout_ms);
/* One read into lines. Returns the count, 0 at the end, or an error such as -EAGAIN. */
ssize_t braid_net_read_lines(int fd, struct braid_lines *lines);

/* Whether closing sends a reset instead of an orderly end. A stream-mode receiver has no other way
 * to tell a sender that died from one that finished. */
void braid_net_reset_on_close(int fd, bool reset);

/* Makes the socket writable only while fewer bytes than this are unsent. 0 lifts the limit. Returns
 * false if the kernel cannot. */
bool braid_net_limit_unsent(int fd, uint64_t bytes);
