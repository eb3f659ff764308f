#include "gsi/trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "gsi/proxy.h"
#include "gsi/signing.h"

static int refuse(struct braid_error *err, const X509 *cert, const char *cause)
{
	char dn[BRAID_DN_SIZE];

	return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES, "the certificate %s is refused: %s",
			  braid_dn_subject(cert, dn), cause);
}

/* A CA need not have a CRL. */
static int allow_missing_crl(int ok, X509_STORE_CTX *context)
{
	return ok || X509_STORE_CTX_get_error(context) == X509_V_ERR_UNABLE_TO_GET_CRL;
}

static const char *describe(int error)
{
	switch (error) {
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

		if (kind == BRAID_NOT_PROXY && braid_signing_check(trust, cert, err) < 0)
			return -EACCES;
		if (kind == BRAID_PROXY_RESTRICTED)
			return refuse(err, cert, "it is a proxy under an unknown policy");
		if (kind == BRAID_PROXY_FULL && limited)
			return refuse(err, cert, "it is a full proxy signed by a limited one");
		limited |= kind == BRAID_PROXY_LIMITED;
	}
	return 0;
}

static int verify_loaded(const struct braid_trust *trust, X509 *leaf, STACK_OF(X509) * sent,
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
	X509_STORE_CTX_set_verify_cb(context, allow_missing_crl);
	if (X509_verify_cert(context) > 0) {
		rc = check_grid_rules(trust, X509_STORE_CTX_get0_chain(context), err);
	} else {
		X509 *culprit = X509_STORE_CTX_get_current_cert(context);

		rc = refuse(err, culprit ? culprit : leaf,
			    describe(X509_STORE_CTX_get_error(context)));
	}
	if (rc == 0 && !(*chain = X509_STORE_CTX_get1_chain(context)))
		rc = braid_no_memory(err);
	X509_STORE_CTX_free(context);
	return rc;
}

int braid_trust_verify(struct braid_trust *trust, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain, struct braid_error *err)
{
	if (sk_X509_num(sent) > BRAID_CHAIN_MAX)
		return refuse(err, leaf, "its chain is too long");
	if (!trust->store)
		return refuse(err, leaf, "there is no trust directory");
	ERR_set_mark();
	int rc = braid_trust_load_issuers(trust, leaf, err);

	for (int i = 0; rc == 0 && i < sk_X509_num(sent); i++)
		rc = braid_trust_load_issuers(trust, sk_X509_value(sent, i), err);
	if (rc == 0)
		rc = verify_loaded(trust, leaf, sent, chain, err);
	ERR_pop_to_mark();
	return rc;
}

bool braid_trust_vouch(STACK_OF(X509) * known, X509 *leaf, STACK_OF(X509) * sent,
		       STACK_OF(X509) * *chain)
{
	X509_STORE_CTX *context = X509_STORE_CTX_new();
	STACK_OF(X509) *anchors = sk_X509_new_null();

	/* A chain that ended at a proxy would have no identity. */
	for (int i = 0; i < sk_X509_num(known); i++)
		if (braid_proxy_kind(sk_X509_value(known, i)) == BRAID_NOT_PROXY)
			sk_X509_push(anchors, sk_X509_value(known, i));
	ERR_set_mark();
	if (context && X509_STORE_CTX_init(context, nullptr, leaf, sent)) {
		X509_STORE_CTX_set0_trusted_stack(context, anchors);
		X509_STORE_CTX_set_flags(context,
					 X509_V_FLAG_ALLOW_PROXY_CERTS | X509_V_FLAG_PARTIAL_CHAIN);
		X509_STORE_CTX_set_depth(context, BRAID_CHAIN_MAX - 2);
		if (X509_verify_cert(context) > 0)
			*chain = X509_STORE_CTX_get1_chain(context);
	}
	ERR_pop_to_mark();
	X509_STORE_CTX_free(context);
	sk_X509_free(anchors);
	return *chain;
}
