/* Verifies a peer's chain: RFC 5280, RFC 3820, and what GSI asks beyond them. */
#pragma once
#include "gsi/names.h"
#include "gsi/trustdir.h"

/* Certificates in a chain, the CA's included. */
enum { BRAID_CHAIN_MAX = 32 };

/* Verifies leaf, with the help of the other certificates that the peer sent. On success *chain is
 * the path from leaf to root, for the caller to free. -EACCES names the certificate and its flaw.
 */
int braid_trust_verify(struct braid_trust *trust, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain, struct braid_error *err);
/* The same with only known as its anchors, whoever issued those. */
bool braid_trust_vouch(STACK_OF(X509) * known, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain);
