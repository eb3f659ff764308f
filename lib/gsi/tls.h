/* TLS as GSI uses it: both sides show a chain, proxies count, and there are no tickets. */
#pragma once
#include <openssl/ssl.h>

#include "gsi/cred.h"
#include "gsi/trust.h"

/* Settings shared by all connections; it holds no credential. The versions can be narrowed with
 * GLOBUS_GSSAPI_MIN_TLS_PROTOCOL and GLOBUS_GSSAPI_MAX_TLS_PROTOCOL. */
int braid_tls_context_new(SSL_CTX **context, struct braid_error *err);

enum { BRAID_TLS_SECRET = 32 };

/* Who we are and whom we accept. Everything is borrowed, and must outlive the connections. */
struct braid_security {
	SSL_CTX *context;
	const struct braid_cred *cred;
	struct braid_trust *trust;
	bool vouches;	     /* as after DCSC, cred's own certificates are trusted too */
	const char *subject; /* the identity that the peer must have, or null */
	const char *host;    /* the host that the peer must be, or null */
	/* If not null, BRAID_TLS_SECRET bytes that both ends prove to know, in place of all that.
	 */
	const uint8_t *key;
};

struct braid_tls {
	SSL *ssl; /* null when disposed; the caller gives it its BIOs */
	struct braid_security security;
	STACK_OF(X509) * peer_chain; /* verified, from leaf to root */
	struct braid_error refusal;  /* why we turned the peer down */
	/* TLS 1.3 with SHA-256: for what the client sends, and what the server sends. */
	struct braid_traffic {
		bool known;
		uint8_t secret[BRAID_TLS_SECRET];
		unsigned records; /* that OpenSSL has passed under it */
	} traffic[2];
};

/* Until it is disposed, only braid_tls_move may move tls. */
int braid_tls_init(struct braid_tls *tls, const struct braid_security *security, bool initiator,
		   struct braid_error *err);
void braid_tls_dispose(struct braid_tls *tls);

void braid_tls_move(struct braid_tls *to, struct braid_tls *from);

/* Has a context's acceptors never choose braid/1. */
void braid_tls_decline_braid(SSL_CTX *context);
/* The initiator may offer braid/1 by ALPN. An acceptor chooses it whenever TLS 1.3 is in use. */
void braid_tls_offer_braid(struct braid_tls *tls);
bool braid_tls_chose_braid(const struct braid_tls *tls);

/* What lets further streams join a braid/1 login. Both ends export it from the first. */
struct braid_join {
	uint8_t key[BRAID_TLS_SECRET];
	char id[2 * 16 + 1]; /* public, in hex */
};

bool braid_tls_export_join(const struct braid_tls *tls, struct braid_join *join);

/* Describes the failure of the last call on tls->ssl. Returns -EACCES or -EPROTO. */
int braid_tls_error(struct braid_tls *tls, struct braid_error *err);
