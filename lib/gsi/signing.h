/* Signing policies: which subjects each CA may sign. */
#pragma once
#include "gsi/trustdir.h"

/* Checks cert against <issuer hash>.signing_policy in the trust directory, which must exist.
 * Returns 0 or -EACCES. */
int braid_signing_check(const struct braid_trust *trust, X509 *cert, struct braid_error *err);
