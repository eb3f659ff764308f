/* A trust directory: CAs (<hash>.0), their CRLs (<hash>.r0) and signing policies. It is held open,
 * so a server can still read it after giving up root. Files are read when first needed and then
 * kept: open it anew to see changes. One may be used from many threads. */
#pragma once
#include <limits.h>
#include <openssl/x509.h>
#include <pthread.h>

#include "error.h"

struct braid_trust {
	X509_STORE *store; /* null when disposed */
	int fd;
	char path[PATH_MAX]; /* for messages */
	pthread_mutex_t lock;
	STACK_OF(X509_NAME) * loaded;
};

/* Opens the directory where Globus programs look. */
int braid_trust_init(struct braid_trust *trust, struct braid_error *err);
void braid_trust_dispose(struct braid_trust *trust);

/* Opens <hash of ca>.<suffix>, and puts its full path into path. null leaves errno set. */
FILE *braid_trust_open(const struct braid_trust *trust, const X509_NAME *ca, const char *suffix,
		       char path[PATH_MAX]);

/* Brings the CAs above cert, and their CRLs, into the store. A CA that is absent is no error here.
 * A file that cannot be read is one (-EACCES): passing over a CRL would let the revoked in. */
int braid_trust_load_issuers(struct braid_trust *trust, const X509 *cert, struct braid_error *err);
