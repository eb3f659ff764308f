/* Subject names and host names. A subject is always in OpenSSL's one-line form: /O=Grid/CN=Bar. */
#pragma once
#include <openssl/x509.h>

#include "error.h"

enum { BRAID_DN_SIZE = 1024 };

/* Returns out, which is empty if the name does not fit: a cut name could match another's. */
char *braid_dn_text(const X509_NAME *name, char out[BRAID_DN_SIZE]);
static inline char *braid_dn_subject(const X509 *cert, char out[BRAID_DN_SIZE])
{
	return braid_dn_text(X509_get_subject_name(cert), out);
}

/* The form in which subjects are compared: lower case, \xHH for bytes outside printable ASCII, and
 * one spelling for the e-mail and user id attributes. Returns false if it is empty or too long. */
bool braid_dn_canonical(const char *dn, char out[BRAID_DN_SIZE]);
bool braid_dn_equal(const char *a, const char *b);

/* Whether a certificate is for host, a name or an address. -EACCES shows both names. */
int braid_check_host(X509 *cert, const char *host, struct braid_error *err);
