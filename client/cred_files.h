/* Writes credentials and the small files around them. */
#pragma once
#include "gsi/cred.h"

/* Replaces path with what the memory BIO holds, in one step, and frees the BIO. */
int cred_save(const char *path, BIO *text, mode_t mode, struct braid_error *err);

enum { CRED_CERT = 1, CRED_KEY = 2, CRED_CHAIN = 4 };

/* Writes those parts, in that order, as PEM. A file with a key is closed to others. */
int cred_save_parts(const char *path, const struct braid_cred *cred, unsigned parts,
		    struct braid_error *err);

/* A credential of key and cert, which it takes, below the chain of issuer, which may be null.
 * Either of the first two may be null after a failure of OpenSSL, which becomes the error. */
int cred_assemble(struct braid_cred *cred, EVP_PKEY *key, X509 *cert,
		  const struct braid_cred *issuer, struct braid_error *err);
