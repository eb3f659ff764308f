/* Inside the engine: the bytes of one non-blocking connection, in clear or under TLS. */
#pragma once
#include <sys/types.h>

#include "gsi/tls.h"

enum braid_protection {
	BRAID_PROTECT_NONE,	/* DCAU N */
	BRAID_PROTECT_IDENTITY, /* PROT C: a handshake, then clear data */
	BRAID_PROTECT_PRIVATE,	/* PROT P, and PROT S, which it satisfies */
};

struct braid_transport {
	int fd;
	enum braid_protection protection;
	struct braid_tls tls; /* its ssl is NULL whenever the bytes are clear */
	bool finished;	      /* the TLS handshake proper */
	uint8_t *out;	      /* accepted and not yet written */
	size_t out_start, out_end, out_capacity;
};

/* The side that connected is the TLS client, whichever way the data flows. */
int braid_transport_secure(struct braid_transport *transport, enum braid_protection protection,
			   const struct braid_security *security, bool connected,
			   struct braid_error *err);
/* Returns 0 once data may flow, or -EAGAIN: wait to write if it is blocked, else to read. */
int braid_transport_handshake(struct braid_transport *transport, struct braid_error *err);
/* Closes the descriptor too. */
void braid_transport_dispose(struct braid_transport *transport);

static inline bool braid_transport_is_clear(const struct braid_transport *transport)
{
	return !transport->tls.ssl;
}

static inline bool braid_transport_is_blocked(const struct braid_transport *transport)
{
	return transport->out_start < transport->out_end;
}

/* Accepts all of data, and keeps what the socket will not take yet. Must not be blocked. more says
 * that the caller is about to write to the socket itself. */
int braid_transport_write(struct braid_transport *transport, const void *data, size_t len,
			  bool more);
/* Returns 0 when nothing is kept any more, or -EAGAIN. */
int braid_transport_flush(struct braid_transport *transport);
/* Returns a count, 0 at the end, -EAGAIN, -EBADMSG for a damaged record, or the socket's error. */
ssize_t braid_transport_read(struct braid_transport *transport, void *data, size_t len);
