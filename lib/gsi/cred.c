#include "gsi/cred.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

#include "gsi/names.h"
#include "gsi/paths.h"
#include "gsi/trust.h"
#include "store/file.h"
#include "util.h"

static constexpr size_t FILE_MAX = BRAID_MIB;
#define refuse(err, code, ...) braid_fail(err, BRAID_FAULT_CREDENTIALS, code, __VA_ARGS__)

enum { SECURITY_BITS = 112 }; /* RSA-2048; the same bar as the trust check's */

const char *braid_openssl_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	ERR_clear_error();
	return reason ? reason : "unknown TLS error";
}

void braid_cred_dispose(struct braid_cred *cred)
{
	EVP_PKEY_free(cred->key);
	sk_X509_pop_free(cred->chain, X509_free);
	*cred = (struct braid_cred){};
}

/* The file is read without stdio, whose buffers would keep a copy of a key. */
static int open_file(BIO **bio, const char *path, bool secret, struct braid_error *err)
{
	struct stat st;
	int fd = braid_file_open(AT_FDCWD, path, 0, &st), rc = 0;

	if (fd < 0)
		return refuse(err, -fd, "cannot read %s: %s", path, strerror(-fd));
	if (!S_ISREG(st.st_mode) || (size_t)st.st_size > FILE_MAX)
		rc = refuse(err, EINVAL, "%s is not a regular file of up to 1 MiB", path);
	else if (secret && (st.st_uid != geteuid() || st.st_mode & (S_IRWXG | S_IRWXO)))
		rc = braid_advise(err,
				  refuse(err, EPERM, "the key in %s is not private to you", path),
				  "make yourself its owner and run chmod 600 on it");
	else if (!(*bio = BIO_new(BIO_s_secmem())))
		rc = braid_no_memory(err);
	for (ssize_t got = 1; rc == 0 && got > 0;) {
		char chunk[4096];

		got = read(fd, chunk, sizeof(chunk));
		if (got > 0)
			BIO_write(*bio, chunk, (int)got);
		if (got < 0) {
			rc = refuse(err, EIO, "cannot read %s: %m", path);
			BIO_free(*bio);
		}
		OPENSSL_cleanse(chunk, sizeof(chunk));
	}
	close(fd);
	return rc;
}

static bool parse_certs(struct braid_cred *cred, BIO *bio)
{
	cred->chain = sk_X509_new_null();
	for (X509 *cert; bio && (cert = PEM_read_bio_X509(bio, nullptr, nullptr, nullptr));)
		if (!sk_X509_push(cred->chain, cert))
			X509_free(cert);
	BIO_free(bio);
	return sk_X509_num(cred->chain) > 0;
}

int braid_cred_parse(struct braid_cred *cred, const void *pem, size_t len, struct braid_error *err)
{
	BIO *bio = BIO_new_mem_buf(pem, (int)len);

	*cred = (struct braid_cred){ .key = PEM_read_bio_PrivateKey(bio, nullptr, nullptr, "") };
	BIO_free(bio);
	bool ok = cred->key && parse_certs(cred, BIO_new_mem_buf(pem, (int)len)) &&
		  sk_X509_num(cred->chain) <= BRAID_CHAIN_MAX &&
		  X509_check_private_key(braid_cred_cert(cred), cred->key);

	ERR_clear_error();
	if (ok)
		return 0;
	braid_cred_dispose(cred);
	return refuse(err, EINVAL, "that is not a certificate with its key");
}

static int read_certs(struct braid_cred *cred, const char *path, struct braid_error *err)
{
	BIO *bio = nullptr;
	int rc = open_file(&bio, path, false, err);

	if (rc < 0)
		return rc;
	if (!parse_certs(cred, bio))
		return refuse(err, EINVAL, "%s holds no PEM certificate", path);
	return 0;
}

struct asking {
	pem_password_cb *ask;
	bool asked;
};

static int ask_once(char *buffer, int size, int writing, void *arg)
{
	struct asking *asking = arg;
	bool again = asking->asked;

	asking->asked = true;
	return asking->ask && !again ? asking->ask(buffer, size, writing, nullptr) : -1;
}

static void parse_bundle(struct braid_cred *cred, BIO *bio, struct asking *asking)
{
	PKCS12 *bundle = d2i_PKCS12_bio(bio, nullptr);
	char phrase[PEM_BUFSIZE + 1] = "";
	X509 *cert = nullptr;

	cred->chain = sk_X509_new_null();
	if (bundle && !PKCS12_verify_mac(bundle, "", 0)) {
		int len = ask_once(phrase, PEM_BUFSIZE, 0, asking);

		phrase[MAX(len, 0)] = '\0';
	}
	if (bundle && PKCS12_parse(bundle, phrase, &cred->key, &cert, &cred->chain) && cert)
		sk_X509_unshift(cred->chain, cert);
	OPENSSL_cleanse(phrase, sizeof(phrase));
	PKCS12_free(bundle);
}

static int read_key(struct braid_cred *cred, const char *path, pem_password_cb *ask,
		    struct braid_error *err)
{
	struct asking asking = { .ask = ask };
	BIO *bio = nullptr;
	int rc = open_file(&bio, path, true, err);

	if (rc < 0)
		return rc;
	if (cred->chain)
		cred->key = PEM_read_bio_PrivateKey(bio, nullptr, ask_once, &asking);
	else
		parse_bundle(cred, bio, &asking);
	BIO_free(bio);
	if (!cred->key && asking.asked && ask)
		return braid_advise(err, refuse(err, EACCES, "wrong pass phrase for %s", path),
				    "try again");
	if (!cred->key && asking.asked)
		return refuse(err, ENOKEY, "the key in %s needs a pass phrase", path);
	if (!cred->key || !braid_cred_cert(cred))
		return refuse(err, EINVAL, "%s holds no private key", path);
	if (!X509_check_private_key(braid_cred_cert(cred), cred->key))
		return refuse(err, EINVAL, "the key in %s is not the certificate's", path);
	return 0;
}

int braid_cred_load(struct braid_cred *cred, const char *cert_path, const char *key_path,
		    pem_password_cb *ask, struct braid_error *err)
{
	const char *extension = strrchr(cert_path, '.');
	bool bundle = key_path && extension && strcmp(extension, ".p12") == 0;

	*cred = (struct braid_cred){};
	int rc = bundle ? 0 : read_certs(cred, cert_path, err);

	if (rc == 0 && key_path)
		rc = read_key(cred, bundle ? cert_path : key_path, ask, err);
	ERR_clear_error();
	if (rc < 0)
		braid_cred_dispose(cred);
	return rc;
}

/* What the environment names comes before the default files. A key that needs a pass phrase is
 * passed over, since its owner works with a proxy made from it. */
static int load_first(struct braid_cred *cred, struct braid_error *err)
{
	char cert[PATH_MAX], key[PATH_MAX], proxy[PATH_MAX];
	bool pair_named = braid_path_from_env(cert, "X509_USER_CERT") &&
			  braid_path_from_env(key, "X509_USER_KEY");
	bool proxy_named = braid_path_from_env(proxy, "X509_USER_PROXY");
	int rc = -ENOKEY;

	if (pair_named || (!proxy_named && braid_path_host(cert, key)))
		rc = braid_cred_load(cred, cert, key, nullptr, err);
	if (rc != -ENOKEY)
		return rc;
	braid_path_proxy(proxy);
	if (proxy_named || access(proxy, F_OK) == 0)
		return braid_cred_load(cred, proxy, proxy, nullptr, err);
	braid_path_user(cert, key);
	if (access(cert, F_OK) == 0)
		return braid_cred_load(cred, cert, key, nullptr, err);
	return braid_advise(err,
			    refuse(err, ENOENT, "found no certificate, and no proxy at %s", proxy),
			    "get one from your site or 'braid cred init', or use ssh as HOST:PATH");
}

int braid_cred_find(struct braid_cred *cred, struct braid_error *err)
{
	*cred = (struct braid_cred){};
	int rc = load_first(cred, err);

	if (rc == 0)
		rc = braid_cred_check(cred, err);
	if (rc < 0)
		braid_cred_dispose(cred);
	return rc < 0 && !err->remedy
		       ? braid_advise(err, rc, "make a proxy with 'braid cred proxy'")
		       : rc;
}

static const char *flaw(X509 *cert)
{
	int digest_bits = 0;

	if (X509_cmp_current_time(X509_get0_notAfter(cert)) <= 0)
		return "has expired";
	if (X509_cmp_current_time(X509_get0_notBefore(cert)) >= 0)
		return "is not yet valid";
	if (EVP_PKEY_get_security_bits(X509_get0_pubkey(cert)) < SECURITY_BITS)
		return "has a weak key";
	X509_get_signature_info(cert, nullptr, nullptr, &digest_bits, nullptr);
	if (digest_bits < SECURITY_BITS && !(X509_get_extension_flags(cert) & EXFLAG_SS))
		return "has a weak signature (SHA-1 or MD5)";
	return nullptr;
}

int braid_cred_check(const struct braid_cred *cred, struct braid_error *err)
{
	/* From the top, since a proxy expires together with the certificate that signed it. */
	for (int i = sk_X509_num(cred->chain) - 1; i >= 0; i--) {
		X509 *cert = sk_X509_value(cred->chain, i);
		const char *cause = flaw(cert);
		char dn[BRAID_DN_SIZE];

		if (cause)
			return braid_advise(err,
					    refuse(err, EKEYREJECTED, "the certificate %s %s",
						   braid_dn_subject(cert, dn), cause),
					    X509_get_extension_flags(cert) & EXFLAG_PROXY
						    ? "make a new proxy with 'braid cred proxy'"
						    : "get a new certificate from your CA");
	}
	return 0;
}

time_t braid_cred_expiry(const struct braid_cred *cred)
{
	time_t first = 0;

	for (int i = 0; i < sk_X509_num(cred->chain); i++) {
		struct tm fields = {};

		ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(cred->chain, i)), &fields);
		time_t expiry = timegm(&fields);

		first = i == 0 ? expiry : MIN(first, expiry);
	}
	return first;
}
