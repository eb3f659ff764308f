/* Credentials for data connections, which a client hands to servers with DCSC. */
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "gsi/cred.h"
#include "gsi/issue.h"

enum { IMPROVISED_SECONDS = 366 * 24 * 3600 }; /* it is forgotten with the job */

int braid_cred_decode(struct braid_cred *cred, const char *text, struct braid_error *err)
{
	size_t len = strlen(text);
	uint8_t *pem = OPENSSL_malloc(len + 1);
	int count = pem ? EVP_DecodeBlock(pem, (const uint8_t *)text, (int)len) : -1;
	int rc = braid_cred_parse(cred, count > 0 ? (char *)pem : "", count > 0 ? (size_t)count : 0,
				  err);

	OPENSSL_clear_free(pem, len + 1);
	return rc;
}

char *braid_cred_encode(const struct braid_cred *cred)
{
	BIO *bio = BIO_new(BIO_s_secmem());
	bool ok = bio && PEM_write_bio_X509(bio, braid_cred_cert(cred)) &&
		  PEM_write_bio_PrivateKey(bio, cred->key, nullptr, nullptr, 0, nullptr, nullptr);
	char *pem = nullptr;

	/* Globus trusts only what follows the key, so one that signs itself must come again. */
	for (int i = sk_X509_num(cred->chain) > 1; ok && i < sk_X509_num(cred->chain); i++)
		ok = PEM_write_bio_X509(bio, sk_X509_value(cred->chain, i));
	long len = ok ? BIO_get_mem_data(bio, &pem) : 0;
	uint8_t *text = ok ? malloc((size_t)(len + 2) / 3 * 4 + 1) : nullptr;

	if (text)
		EVP_EncodeBlock(text, (uint8_t *)pem, (int)len);
	BIO_free(bio);
	return (char *)text;
}

int braid_cred_improvise(struct braid_cred *cred, struct braid_error *err)
{
	X509_NAME *name = X509_NAME_new();

	*cred = (struct braid_cred){ EVP_EC_gen("P-256"), sk_X509_new_null() };
	const struct braid_issue what = { .subject = name,
					  .key = cred->key,
					  .not_after = time(nullptr) + IMPROVISED_SECONDS };
	bool named = name && X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
							(const uint8_t *)"braid data", -1, -1, 0);
	X509 *cert = named && cred->key ? braid_issue(&what, nullptr) : nullptr;

	X509_NAME_free(name);
	if (cert && sk_X509_push(cred->chain, cert) > 0)
		return 0;
	X509_free(cert);
	braid_cred_dispose(cred);
	return braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOTSUP, "cannot make a certificate: %s",
			  braid_openssl_reason());
}
