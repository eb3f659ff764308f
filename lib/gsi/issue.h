/* Signs certificates. */
#pragma once
#include "gsi/cred.h"

struct braid_extension {
	int nid;
	const char *value; /* as in openssl.cnf; null leaves the extension out */
};

struct braid_issue {
	const X509_NAME *subject;
	bool serial_in_subject; /* adds CN=<serial> to the subject, as RFC 3820 proxies do */
	EVP_PKEY *key;
	time_t not_after;
	const struct braid_extension *extensions;
	size_t extension_count;
};

/* With issuer null, the certificate signs itself. Returns null if OpenSSL fails. */
X509 *braid_issue(const struct braid_issue *what, const struct braid_cred *issuer);
