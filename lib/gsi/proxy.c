#include "gsi/proxy.h"

#include <openssl/x509v3.h>
#include <string.h>

#include "gsi/issue.h"
#include "util.h"

#define LIMITED_OID "1.3.6.1.4.1.3536.1.1.1.9"

enum braid_proxy_kind braid_proxy_kind(X509 *cert)
{
	if (!(X509_get_extension_flags(cert) & EXFLAG_PROXY))
		return BRAID_NOT_PROXY;
	PROXY_CERT_INFO_EXTENSION *info =
		X509_get_ext_d2i(cert, NID_proxyCertInfo, nullptr, nullptr);
	enum braid_proxy_kind kind = BRAID_PROXY_RESTRICTED;

	if (info && !info->proxyPolicy->policy) {
		const ASN1_OBJECT *language = info->proxyPolicy->policyLanguage;
		char oid[64] = "";

		OBJ_obj2txt(oid, sizeof(oid), language, 1);
		if (OBJ_obj2nid(language) == NID_id_ppl_inheritAll)
			kind = BRAID_PROXY_FULL;
		else if (OBJ_obj2nid(language) == NID_Independent)
			kind = BRAID_PROXY_INDEPENDENT;
		else if (strcmp(oid, LIMITED_OID) == 0)
			kind = BRAID_PROXY_LIMITED;
	}
	PROXY_CERT_INFO_EXTENSION_free(info);
	return kind;
}

X509 *braid_proxy_identity(const STACK_OF(X509) * chain)
{
	for (int i = 0; i < sk_X509_num(chain); i++) {
		enum braid_proxy_kind kind = braid_proxy_kind(sk_X509_value(chain, i));

		if (kind != BRAID_PROXY_FULL && kind != BRAID_PROXY_LIMITED)
			return sk_X509_value(chain, i);
	}
	return nullptr;
}

char *braid_proxy_subject(const STACK_OF(X509) * chain, char out[BRAID_DN_SIZE])
{
	const X509 *identity = braid_proxy_identity(chain);

	*out = '\0';
	return identity ? braid_dn_subject(identity, out) : out;
}

X509 *braid_proxy_sign(const struct braid_cred *signer, EVP_PKEY *key, bool limited,
		       time_t not_after)
{
	X509 *parent = braid_cred_cert(signer);
	const struct braid_extension extensions[] = {
		{ NID_proxyCertInfo, limited || braid_proxy_kind(parent) == BRAID_PROXY_LIMITED
					     ? "critical,language:" LIMITED_OID
					     : "critical,language:id-ppl-inheritAll" },
		{ NID_key_usage, X509_get_key_usage(parent) & KU_KEY_ENCIPHERMENT
					 ? "critical,digitalSignature,keyEncipherment"
					 : "critical,digitalSignature" },
	};
	const struct braid_issue what = {
		.subject = X509_get_subject_name(parent),
		.serial_in_subject = true,
		.key = key,
		.not_after = MIN(not_after, braid_cred_expiry(signer)),
		.extensions = extensions,
		.extension_count = BRAID_COUNT(extensions),
	};

	return braid_issue(&what, signer);
}
