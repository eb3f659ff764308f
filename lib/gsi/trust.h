/* Verifies a peer's chain against a trust directory: CAs (<hash>.0), signing policies and CRLs
 * (<hash>.r0). Files are read when first needed and then kept, so make a new trust to see changes.
 * One trust may be used from many threads. */
#pragma once
#include <limits.h>

#include "gsi/names.h"

/* Certificates in a chain, the CA's included. */
enum { BRAID_CHAIN_MAX = 32 };

struct braid_trust {
	X509_STORE *store; /* NULL when disposed */
	char dir[PATH_MAX];
};

/* Finds the trust directory where Globus programs look. */
int braid_trust_init(struct braid_trust *trust, struct braid_error *err);
void braid_trust_dispose(struct braid_trust *trust);

/* Verifies leaf, with the help of the other certificates that the peer sent. On success *chain is
 * the path from leaf to root, for the caller to free. -EACCES names the certificate and its flaw.
 */
int braid_trust_verify(const struct braid_trust *trust, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain, struct braid_error *err);
