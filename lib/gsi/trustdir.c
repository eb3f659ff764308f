#include "gsi/trustdir.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <unistd.h>

#include "gsi/paths.h"
#include "util.h"

int braid_trust_init(struct braid_trust *trust, struct braid_error *err)
{
	static const char remedy[] = "set X509_CERT_DIR to the directory of trusted CAs";

	*trust = (struct braid_trust){ .lock = PTHREAD_MUTEX_INITIALIZER };
	if (!braid_path_trust(trust->path))
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOENT,
					       "found no trust directory"),
				    remedy);
	trust->fd = open(trust->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (trust->fd < 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOENT,
					       "cannot use the trust directory %s: %m",
					       trust->path),
				    remedy);
	trust->store = X509_STORE_new();
	if (trust->store)
		return 0;
	close(trust->fd);
	return braid_no_memory(err);
}

void braid_trust_dispose(struct braid_trust *trust)
{
	if (!trust->store)
		return;
	close(trust->fd);
	X509_STORE_free(trust->store);
	sk_X509_NAME_pop_free(trust->loaded, X509_NAME_free);
	trust->store = nullptr;
}

FILE *braid_trust_open(const struct braid_trust *trust, const X509_NAME *ca, const char *suffix,
		       char path[PATH_MAX])
{
	char name[32];

	snprintf(name, sizeof(name), "%08lx.%s", X509_NAME_hash_ex(ca, nullptr, nullptr, nullptr),
		 suffix);
	snprintf(path, PATH_MAX, "%s/%s", trust->path, name);
	int fd = openat(trust->fd, name, O_RDONLY | O_CLOEXEC);
	FILE *file = fd < 0 ? nullptr : fdopen(fd, "r");

	if (fd >= 0 && !file) {
		close(fd);
		errno = ENOMEM;
	}
	return file;
}

/* Adds what a file holds to the store, and the issuers of its certificates to wanted. Returns
 * whether it held anything. */
static bool add_contents(struct braid_trust *trust, FILE *file, STACK_OF(X509_NAME) * wanted)
{
	STACK_OF(X509_INFO) *contents = PEM_X509_INFO_read(file, nullptr, nullptr, "");
	bool ok = sk_X509_INFO_num(contents) > 0;

	for (int i = 0; ok && i < sk_X509_INFO_num(contents); i++) {
		const X509_INFO *one = sk_X509_INFO_value(contents, i);

		if (one->crl)
			ok = X509_STORE_add_crl(trust->store, one->crl);
		if (one->x509)
			ok = ok && X509_STORE_add_cert(trust->store, one->x509) &&
			     sk_X509_NAME_push(wanted,
					       X509_NAME_dup(X509_get_issuer_name(one->x509)));
	}
	sk_X509_INFO_pop_free(contents, X509_INFO_free);
	return ok;
}

/* Reads <hash>.<prefix>0, <hash>.<prefix>1 and so on. Returns how many there were. */
static int load_series(struct braid_trust *trust, const X509_NAME *ca, const char *prefix,
		       STACK_OF(X509_NAME) * wanted, struct braid_error *err)
{
	for (int count = 0;; count++) {
		char suffix[16], path[PATH_MAX];

		snprintf(suffix, sizeof(suffix), "%s%d", prefix, count);
		FILE *file = braid_trust_open(trust, ca, suffix, path);

		if (!file && errno == ENOENT)
			return count;
		if (!file)
			return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
					  "cannot read %s: %m", path);
		bool ok = add_contents(trust, file, wanted);

		fclose(file);
		if (!ok)
			return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
					  "the %s in %s is damaged or not PEM",
					  *prefix ? "CRL" : "CA", path);
	}
}

/* Returns how many certificates have that name. */
static int load_ca(struct braid_trust *trust, const X509_NAME *ca, STACK_OF(X509_NAME) * wanted,
		   struct braid_error *err)
{
	int rc = load_series(trust, ca, "r", wanted, err);

	return rc < 0 ? rc : load_series(trust, ca, "", wanted, err);
}

static bool is_loaded(const struct braid_trust *trust, const X509_NAME *ca)
{
	for (int i = 0; i < sk_X509_NAME_num(trust->loaded); i++)
		if (X509_NAME_cmp(sk_X509_NAME_value(trust->loaded, i), ca) == 0)
			return true;
	return false;
}

int braid_trust_load_issuers(struct braid_trust *trust, const X509 *cert, struct braid_error *err)
{
	STACK_OF(X509_NAME) *wanted = sk_X509_NAME_new_null();
	X509_NAME *ca = X509_NAME_dup(X509_get_issuer_name(cert));
	int rc = 0;

	pthread_mutex_lock(&trust->lock);
	if (!trust->loaded)
		trust->loaded = sk_X509_NAME_new_null();
	if (!wanted || !ca || !trust->loaded)
		rc = braid_no_memory(err);
	/* Only names that have files are remembered, so a peer cannot make the list grow. */
	for (; ca && rc >= 0; ca = sk_X509_NAME_pop(wanted)) {
		rc = is_loaded(trust, ca) ? 0 : load_ca(trust, ca, wanted, err);
		if (rc <= 0 || !sk_X509_NAME_push(trust->loaded, ca))
			X509_NAME_free(ca);
	}
	X509_NAME_free(ca);
	if (rc < 0) { /* what was still wanted must be looked for again next time */
		sk_X509_NAME_pop_free(trust->loaded, X509_NAME_free);
		trust->loaded = nullptr;
	}
	pthread_mutex_unlock(&trust->lock);
	sk_X509_NAME_pop_free(wanted, X509_NAME_free);
	return MIN(rc, 0);
}
