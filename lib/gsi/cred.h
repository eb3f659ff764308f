/* A credential: a private key, its certificate, and the certificates above that. */
#pragma once
#include <openssl/pem.h>

#include "error.h"

/* Zeroed is empty. */
struct braid_cred {
	EVP_PKEY *key;
	STACK_OF(X509) * chain; /* the key's own certificate first */
};

static inline X509 *braid_cred_cert(const struct braid_cred *cred)
{
	return sk_X509_value(cred->chain, 0);
}

void braid_cred_dispose(struct braid_cred *cred);

/* Reads PEM files, or one PKCS#12 file (*.p12). With key_path null only certificates are read. The
 * key's file must be the caller's and closed to others. ask supplies a pass phrase; if it is null,
 * an encrypted key gives -ENOKEY. */
int braid_cred_load(struct braid_cred *cred, const char *cert_path, const char *key_path,
		    pem_password_cb *ask, struct braid_error *err);
/* A key and its certificates as PEM in memory, the key's own certificate first. */
int braid_cred_parse(struct braid_cred *cred, const void *pem, size_t len, struct braid_error *err);
/* The same in base64, as DCSC carries it. The caller wipes and frees the text, which is null
 * without memory. */
int braid_cred_decode(struct braid_cred *cred, const char *text, struct braid_error *err);
char *braid_cred_encode(const struct braid_cred *cred);
/* Makes a key with a certificate that signs itself, for two ends that will both be given it. */
int braid_cred_improvise(struct braid_cred *cred, struct braid_error *err);
/* Loads the caller's credential from where Globus programs look, and checks it. */
int braid_cred_find(struct braid_cred *cred, struct braid_error *err);
/* Refuses a chain that any peer would: expired, not yet valid, or weak. */
int braid_cred_check(const struct braid_cred *cred, struct braid_error *err);

/* When the first of its certificates expires. */
time_t braid_cred_expiry(const struct braid_cred *cred);

/* OpenSSL's reason for its last failure on this thread. Empties its error queue. */
const char *braid_openssl_reason(void);
