#include "cred_files.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"

/* The temporary name is random, since a proxy lives in /tmp among other users' files. */
static int replace(const char *path, const char *data, size_t len, mode_t mode)
{
	char temporary[PATH_MAX];
	struct stat st;

	if (stat(path, &st) == 0 && !S_ISREG(st.st_mode))
		return S_ISDIR(st.st_mode) ? -EISDIR : -ENOTSUP;
	if (snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	int fd = mkostemp(temporary, O_CLOEXEC);

	if (fd < 0)
		return braid_errno();
	int rc = braid_file_write(fd, data, len, -1);

	if (rc == 0 && (fchmod(fd, mode) < 0 || fsync(fd) < 0 || rename(temporary, path) < 0))
		rc = braid_errno();
	if (rc < 0)
		unlink(temporary);
	close(fd);
	return rc;
}

int cred_save(const char *path, BIO *text, mode_t mode, struct braid_error *err)
{
	char *data = nullptr;
	long len = text ? BIO_get_mem_data(text, &data) : 0;
	int rc = len > 0 ? replace(path, data, (size_t)len, mode) : -ENOMEM;

	BIO_free(text);
	if (rc < 0)
		return braid_fail(err, BRAID_FAULT_FILES, -rc, "cannot write %s: %s", path,
				  strerror(-rc));
	return 0;
}

int cred_save_parts(const char *path, const struct braid_cred *cred, unsigned parts,
		    struct braid_error *err)
{
	BIO *text = BIO_new(BIO_s_secmem());
	bool ok = text;

	if (ok && parts & CRED_CERT)
		ok = PEM_write_bio_X509(text, braid_cred_cert(cred));
	/* Some grid libraries read only the traditional form of a key. */
	if (ok && parts & CRED_KEY)
		ok = PEM_write_bio_PrivateKey_traditional(text, cred->key, nullptr, nullptr, 0,
							  nullptr, nullptr);
	for (int i = 1; ok && parts & CRED_CHAIN && i < sk_X509_num(cred->chain); i++)
		ok = PEM_write_bio_X509(text, sk_X509_value(cred->chain, i));
	if (!ok)
		(void)BIO_reset(text);
	return cred_save(path, text, parts & CRED_KEY ? 0600 : 0644, err);
}

int cred_assemble(struct braid_cred *cred, EVP_PKEY *key, X509 *cert,
		  const struct braid_cred *issuer, struct braid_error *err)
{
	*cred = (struct braid_cred){ key, issuer ? X509_chain_up_ref(issuer->chain)
						 : sk_X509_new_null() };
	if (key && cert && sk_X509_unshift(cred->chain, cert) > 0)
		return 0;
	X509_free(cert);
	braid_cred_dispose(cred);
	return braid_fail(err, BRAID_FAULT_CREDENTIALS, EINVAL, "cannot make a certificate: %s",
			  braid_openssl_reason());
}
