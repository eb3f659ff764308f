#include "gsi/issue.h"

#include <inttypes.h>
#include <openssl/conf.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

enum { CLOCK_SKEW_SECONDS = 300 };

static bool set_names(X509 *cert, const struct braid_issue *what, const X509 *signer)
{
	uint64_t serial;
	char digits[24];

	if (RAND_bytes((uint8_t *)&serial, sizeof(serial)) != 1)
		return false;
	serial = serial >> 1 | 1;
	snprintf(digits, sizeof(digits), "%" PRIu64, serial);
	return ASN1_INTEGER_set_uint64(X509_get_serialNumber(cert), serial) &&
	       X509_set_subject_name(cert, what->subject) &&
	       (!what->serial_in_subject ||
		X509_NAME_add_entry_by_NID(X509_get_subject_name(cert), NID_commonName,
					   MBSTRING_ASC, (uint8_t *)digits, -1, -1, 0)) &&
	       X509_set_issuer_name(cert, X509_get_subject_name(signer));
}

static bool add_extensions(X509 *cert, const struct braid_issue *what, X509 *signer)
{
	CONF *empty = NCONF_new(nullptr); /* proxyCertInfo is only parsed if there is one */
	X509V3_CTX context;
	bool ok = empty;

	X509V3_set_ctx(&context, signer, cert, nullptr, nullptr, 0);
	X509V3_set_nconf(&context, empty);
	for (size_t i = 0; ok && i < what->extension_count; i++) {
		const struct braid_extension *wanted = &what->extensions[i];

		if (!wanted->value)
			continue;
		X509_EXTENSION *made =
			X509V3_EXT_nconf_nid(empty, &context, wanted->nid, wanted->value);

		ok = made && X509_add_ext(cert, made, -1);
		X509_EXTENSION_free(made);
	}
	NCONF_free(empty);
	return ok;
}

X509 *braid_issue(const struct braid_issue *what, const struct braid_cred *issuer)
{
	X509 *cert = X509_new(), *signer = issuer ? braid_cred_cert(issuer) : cert;

	if (cert && X509_set_version(cert, X509_VERSION_3) && set_names(cert, what, signer) &&
	    X509_gmtime_adj(X509_getm_notBefore(cert), -CLOCK_SKEW_SECONDS) &&
	    ASN1_TIME_set(X509_getm_notAfter(cert), what->not_after) &&
	    X509_set_pubkey(cert, what->key) && add_extensions(cert, what, signer) &&
	    X509_sign(cert, issuer ? issuer->key : what->key, EVP_sha256()))
		return cert;
	X509_free(cert);
	return nullptr;
}
