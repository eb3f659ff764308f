#include "gsi/trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

#include "gsi/paths.h"
#include "gsi/proxy.h"
#include "gsi/signing.h"

int braid_trust_init(struct braid_trust *trust, struct braid_error *err)
{
	static const char remedy[] = "set X509_CERT_DIR to the directory of trusted CAs";

	trust->store = NULL;
	if (!braid_path_trust(trust->dir))
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOENT,
					       "found no trust directory"),
				    remedy);
	if (access(trust->dir, X_OK) < 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOENT,
					       "cannot use the trust directory %s: %m", trust->dir),
				    remedy);
	/* The server changes directory after login, and reads these files later too. */
	char *absolute = realpath(trust->dir, NULL);

	if (absolute)
		stpcpy(trust->dir, absolute);
	free(absolute);
	trust->store = X509_STORE_new();
	if (trust->store && X509_STORE_load_path(trust->store, trust->dir))
		return 0;
	braid_trust_dispose(trust);
	return braid_no_memory(err);
}

void braid_trust_dispose(struct braid_trust *trust)
{
	X509_STORE_free(trust->store);
	trust->store = NULL;
}

static int refuse(struct braid_error *err, const X509 *cert, const char *cause)
{
	char dn[BRAID_DN_SIZE];

	return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES, "the certificate %s is refused: %s",
			  braid_dn_subject(cert, dn), cause);
}

/* A CA need not have a CRL. But OpenSSL passes over one that it cannot read, which would let
 * revoked certificates in. */
static int allow_missing_crl(int ok, X509_STORE_CTX *context)
{
	const struct braid_trust *trust = X509_STORE_CTX_get_app_data(context);
	char path[PATH_MAX + 16];

	if (ok || X509_STORE_CTX_get_error(context) != X509_V_ERR_UNABLE_TO_GET_CRL)
		return ok;
	snprintf(path, sizeof(path), "%s/%08lx.r0", trust->dir,
		 X509_issuer_name_hash(X509_STORE_CTX_get_current_cert(context)));
	return access(path, F_OK) < 0 && errno == ENOENT;
}

static const char *describe(int error)
{
	switch (error) {
	case X509_V_ERR_UNABLE_TO_GET_CRL:
		return "its CA's CRL file is unreadable or damaged";
	case X509_V_ERR_CA_MD_TOO_WEAK:
		return "it has a weak signature (SHA-1 or MD5)";
	case X509_V_ERR_EE_KEY_TOO_SMALL:
	case X509_V_ERR_CA_KEY_TOO_SMALL:
		return "it has a weak key";
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
	case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
	case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
		return "its CA is not in the trust directory";
	default:
		return X509_verify_cert_error_string(error);
	}
}

/* What GSI asks of a chain beyond RFC 3820. */
static int check_grid_rules(const struct braid_trust *trust, STACK_OF(X509) * chain,
			    struct braid_error *err)
{
	bool limited = false;

	for (int i = sk_X509_num(chain) - 2; i >= 0; i--) {
		X509 *cert = sk_X509_value(chain, i);
		enum braid_proxy_kind kind = braid_proxy_kind(cert);

		if (kind == BRAID_NOT_PROXY && braid_signing_check(trust->dir, cert, err) < 0)
			return -EACCES;
		if (kind == BRAID_PROXY_RESTRICTED)
			return refuse(err, cert, "it is a proxy under an unknown policy");
		if (kind == BRAID_PROXY_FULL && limited)
			return refuse(err, cert, "it is a full proxy signed by a limited one");
		limited |= kind == BRAID_PROXY_LIMITED;
	}
	return 0;
}

int braid_trust_verify(const struct braid_trust *trust, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain, struct braid_error *err)
{
	X509_STORE_CTX *context = X509_STORE_CTX_new();
	int rc;

	if (!context || !X509_STORE_CTX_init(context, trust->store, leaf, sent)) {
		X509_STORE_CTX_free(context);
		return braid_no_memory(err);
	}
	X509_STORE_CTX_set_flags(context, X509_V_FLAG_ALLOW_PROXY_CERTS | X509_V_FLAG_CRL_CHECK |
						  X509_V_FLAG_CRL_CHECK_ALL);
	X509_STORE_CTX_set_depth(context, BRAID_CHAIN_MAX - 2);
	X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(context), 2);
	X509_STORE_CTX_set_app_data(context, (void *)trust);
	X509_STORE_CTX_set_verify_cb(context, allow_missing_crl);
	ERR_set_mark();
	if (X509_verify_cert(context) > 0) {
		rc = check_grid_rules(trust, X509_STORE_CTX_get0_chain(context), err);
	} else {
		X509 *culprit = X509_STORE_CTX_get_current_cert(context);

		rc = refuse(err, culprit ? culprit : leaf,
			    describe(X509_STORE_CTX_get_error(context)));
	}
	ERR_pop_to_mark();
	if (rc == 0 && !(*chain = X509_STORE_CTX_get1_chain(context)))
		rc = braid_no_memory(err);
	X509_STORE_CTX_free(context);
	return rc;
}
