/* TCP sockets. All are non-blocking and close on exec; errors are negated errnos. */
#pragma once
#include "error.h"
#include "sched/policy.h"
#include "wire/address.h"
#include "wire/lines.h"

/* Zeroed means any port. */
struct braid_port_range {
	uint16_t low, high;
};

/* "LOW,HIGH" */
bool braid_port_range_parse(const char *text, struct braid_port_range *range);
/* Reads GLOBUS_TCP_PORT_RANGE, if it is set. */
int braid_port_range_from_env(struct braid_port_range *range, struct braid_error *err);

/* Fills up to max addresses for a name or a numeric address. Returns how many. */
int braid_net_resolve(const char *host, uint16_t port, union braid_address *found, int max,
		      struct braid_error *err);

/* Listens at *address. If its port is 0, one is chosen from range and written back. */
int braid_net_listen(union braid_address *address, struct braid_port_range range);
int braid_net_accept(int listener, union braid_address *peer);
/* Starts to connect, from the host of from if that is of the same family. */
int braid_net_dial(const union braid_address *to, const union braid_address *from);
/* Takes the error that a socket holds, or 0. Once it is writable, this is how dialling ended. */
int braid_net_pending_error(int fd);
int braid_net_local_address(int fd, union braid_address *address);

/* A connection can be passed to another process, with the bytes that were read from it already. The
 * taker listens under a name, which is not in the file system. */
int braid_net_listen_for_handovers(const char *name);
int braid_net_hand_over(const char *name, int fd, const void *early, size_t len);
int braid_net_take_over(int listener, void *early, size_t size, size_t *len);

/* Writes all of data, waiting up to timeout_ms each time that the socket is full. */
int braid_net_send(int fd, const void *data, size_t len, int timeout_ms);
/* One read into lines. Returns the count, 0 at the end, or an error such as -EAGAIN. */
ssize_t braid_net_read_lines(int fd, struct braid_lines *lines);

/* Whether closing sends a reset instead of an orderly end. A stream-mode receiver has no other way
 * to tell a sender that died from one that finished. */
void braid_net_reset_on_close(int fd, bool reset);

void braid_net_sample(int fd, struct braid_sample *sample);
/* The smoothed round trip, or 0 if fd is not TCP. */
uint32_t braid_net_rtt_us(int fd);
/* The most that the kernel lets one socket's buffers grow to, or 0 where that is unknown. */
struct braid_buffer_limits {
	uint64_t send, receive;
};

struct braid_buffer_limits braid_net_buffer_limits(void);
/* Makes the socket writable only while fewer bytes than this are unsent. 0 lifts the limit. */
void braid_net_limit_unsent(int fd, uint64_t bytes);
