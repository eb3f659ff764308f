/* The GSI security context of a control connection (RFC 2228). Tokens are TLS records in base64.
 * After the handshake, the initiator sends 'D' or '0', and for 'D' signs a proxy for a key that the
 * acceptor makes. If braid/1 was chosen, it sends the name of an account instead, with its last
 * token of the handshake, and the connection then goes on as plain TLS. */
#pragma once
#include <limits.h>
#include <sys/types.h>

#include "gsi/tls.h"

struct braid_gss {
	struct braid_tls tls;
	enum {
		BRAID_GSS_HANDSHAKE,
		BRAID_GSS_FLAG,
		BRAID_GSS_DELEGATION,
		BRAID_GSS_ESTABLISHED,
	} state;
	bool delegate;		      /* initiator: give the acceptor a limited proxy */
	struct braid_cred delegated;  /* acceptor: that proxy; its chain is null if there is none */
	char account[LOGIN_NAME_MAX]; /* braid/1: the one asked for; empty for the mapped one */
};

/* gss must not move until it is disposed. Zeroed, it may be disposed too. */
int braid_gss_init(struct braid_gss *gss, const struct braid_security *security, bool initiator,
		   struct braid_error *err);
void braid_gss_dispose(struct braid_gss *gss);

/* Takes the peer's token (empty for the initiator's first step) and sets *answer to the token to
 * send, possibly empty, which the caller frees. Once the handshake is over, the acceptor no longer
 * refers to its credential. */
int braid_gss_step(struct braid_gss *gss, const char *token, char **answer,
		   struct braid_error *err);

/* The token for text, which the caller frees, or null. */
char *braid_gss_wrap(struct braid_gss *gss, const char *text, size_t len);
/* Returns the length of a token's text, -EMSGSIZE if it does not fit in size, or -EBADMSG. */
ssize_t braid_gss_unwrap(struct braid_gss *gss, const char *token, char *text, size_t size);
