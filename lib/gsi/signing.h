/* Signing policies: which subjects each CA may sign. */
#pragma once
#include <openssl/x509.h>

#include "error.h"

/* Checks cert against <issuer hash>.signing_policy in the trust directory, which must exist.
 * Returns 0 or -EACCES. */
int braid_signing_check(const char *trust_dir, X509 *cert, struct braid_error *err);
