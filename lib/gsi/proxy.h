/* Proxy certificates (RFC 3820). */
#pragma once
#include "gsi/cred.h"
#include "gsi/names.h"

enum braid_proxy_kind {
	BRAID_NOT_PROXY,
	BRAID_PROXY_FULL,
	BRAID_PROXY_LIMITED,	 /* Globus's own: good for data, not for starting jobs */
	BRAID_PROXY_INDEPENDENT, /* inherits nothing, and is its own identity */
	BRAID_PROXY_RESTRICTED,	 /* under a policy that braid cannot enforce */
};

enum braid_proxy_kind braid_proxy_kind(X509 *cert);

/* The certificate whose subject a chain (leaf first) acts for, or null if the chain lacks it. */
X509 *braid_proxy_identity(const STACK_OF(X509) * chain);

/* Its subject, which is empty if there is none. Returns out. */
char *braid_proxy_subject(const STACK_OF(X509) * chain, char out[BRAID_DN_SIZE]);

/* Signs a full or limited proxy for key, which lasts no longer than its signer. One signed by a
 * limited proxy is always limited. Returns null if OpenSSL fails. */
X509 *braid_proxy_sign(const struct braid_cred *signer, EVP_PKEY *key, bool limited,
		       time_t not_after);
