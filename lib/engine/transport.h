/* Inside the engine: the bytes of one non-blocking connection, in clear or under TLS. */
#pragma once
#include <sys/types.h>

#include "engine/greeting.h"
#include "gsi/records.h"
#include "wire/codec.h"

enum braid_protection {
	BRAID_PROTECT_NONE,	/* DCAU N */
	BRAID_PROTECT_IDENTITY, /* PROT C: a handshake, then clear data */
	BRAID_PROTECT_PRIVATE,	/* PROT P, and PROT S, which it satisfies */
};

struct braid_bytes {
	uint8_t *bytes;
	size_t start, end, capacity;
};

struct braid_transport {
	int fd;
	enum braid_protection protection;
	bool stays_private; /* set by a braid/1 stream that dials, to go on in TLS after PROT C */
	/* The bytes are clear unless one of these two is in use: */
	struct braid_tls tls;
	struct braid_records *sealer, *opener; /* both or neither */
	bool finished;			       /* the TLS handshake proper */
	bool at_end;			       /* of the socket's input */
	bool closed;			       /* by a close_notify */

	struct braid_bytes out; /* accepted and not yet written */
	struct braid_bytes in;	/* read from the socket, and not yet opened */
	const uint8_t *text;	/* what is left of a record that was opened within in */
	size_t text_len;
	struct braid_greeting *greeting; /* while one is awaited, or if it was a refusal */
};

/* Before anything else. early is what someone has read from the socket already. With greeted, lines
 * come first, up to an FTP reply; unless that is a 2xx, reads then give -ECONNREFUSED. */
int braid_transport_prime(struct braid_transport *transport, struct braid_blob early, bool greeted);
/* That refusal, or null. */
const char *braid_transport_refusal(const struct braid_transport *transport);
/* Goes on with a TLS connection whose handshake was done elsewhere. */
int braid_transport_adopt(struct braid_transport *transport, struct braid_tls *tls);
/* Queues bytes to go in clear, ahead of a handshake. */
int braid_transport_preface(struct braid_transport *transport, const char *text);

/* The side that connected is the TLS client, whichever way the data flows. */
int braid_transport_secure(struct braid_transport *transport, enum braid_protection protection,
			   const struct braid_security *security, bool connected,
			   struct braid_error *err);
/* Returns 0 once data may flow, or -EAGAIN: wait to write if it is blocked, else to read.
 * After an error, a flush sends the alert. */
int braid_transport_handshake(struct braid_transport *transport, struct braid_error *err);
/* Closes the descriptor too. */
void braid_transport_dispose(struct braid_transport *transport);

static inline bool braid_transport_is_clear(const struct braid_transport *transport)
{
	return !transport->tls.ssl && !transport->sealer;
}

static inline bool braid_transport_is_blocked(const struct braid_transport *transport)
{
	return transport->out.start < transport->out.end;
}

/* Accepts all of data, and keeps what the socket will not take yet. Must not be blocked. more says
 * that the caller is about to write to the socket itself. */
int braid_transport_write(struct braid_transport *transport, const void *data, size_t len,
			  bool more);
/* Returns 0 when nothing is kept any more, or -EAGAIN. */
int braid_transport_flush(struct braid_transport *transport);
/* Returns a count, 0 at the end, -EAGAIN, -EBADMSG for a damaged record, or the socket's error. */
ssize_t braid_transport_read(struct braid_transport *transport, void *data, size_t len);
