#include "gsi/gss.h"

#include <openssl/err.h>
#include <string.h>

#include "gsi/proxy.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_CREDENTIALS, EPROTO, __VA_ARGS__)

enum { MESSAGE_MAX = 32768 }; /* a certificate, or a request for one */

int braid_gss_init(struct braid_gss *gss, const struct braid_security *security, bool initiator,
		   struct braid_error *err)
{
	*gss = (struct braid_gss){};
	int rc = braid_tls_init(&gss->tls, security, initiator, err);

	if (rc < 0)
		return rc;
	SSL_set_bio(gss->tls.ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	if (SSL_get_rbio(gss->tls.ssl) && SSL_get_wbio(gss->tls.ssl))
		return 0;
	braid_gss_dispose(gss);
	return braid_no_memory(err);
}

void braid_gss_dispose(struct braid_gss *gss)
{
	braid_tls_dispose(&gss->tls);
	braid_cred_dispose(&gss->delegated);
	gss->state = BRAID_GSS_HANDSHAKE;
}

static bool feed(SSL *ssl, const char *token)
{
	size_t len = strlen(token);
	uint8_t *bytes = malloc(len + 1);
	int count = bytes ? EVP_DecodeBlock(bytes, (const uint8_t *)token, (int)len) : -1;

	/* The decoder counts padding as data. */
	for (int pad = 0; pad < 2 && count > 0 && token[len - 1] == '='; pad++, len--)
		count--;
	bool ok = count == 0 || (count > 0 && BIO_write(SSL_get_rbio(ssl), bytes, count) == count);

	free(bytes);
	ERR_clear_error();
	return ok;
}

static char *take_token(SSL *ssl)
{
	char *bytes;
	long count = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);
	uint8_t *token = malloc((size_t)(count + 2) / 3 * 4 + 1);

	if (token)
		EVP_EncodeBlock(token, (uint8_t *)bytes, (int)count);
	(void)BIO_reset(SSL_get_wbio(ssl));
	return (char *)token;
}

/* Reads all the text that has been fed. */
static ssize_t read_all(SSL *ssl, void *text, size_t size)
{
	size_t total = 0, got;

	while (total < size && SSL_read_ex(ssl, (char *)text + total, size - total, &got))
		total += got;
	if (total == size)
		return -EMSGSIZE;
	return SSL_get_error(ssl, 0) == SSL_ERROR_WANT_READ ? (ssize_t)total : -EBADMSG;
}

/* Sends and frees what an i2d function made. */
static bool send_der(SSL *ssl, uint8_t *der, int len)
{
	bool sent = len > 0 && SSL_write(ssl, der, len) == len;

	OPENSSL_free(der);
	return sent;
}

/* Making an RSA key takes a fifth of a second; Globus peers accept a P-256 one, which is free. */
static int request_proxy(struct braid_gss *gss, struct braid_error *err)
{
	EVP_PKEY *key = gss->delegated.key = EVP_EC_gen("P-256");
	X509_REQ *request = X509_REQ_new();
	uint8_t *der = nullptr;
	int len = 0;

	if (key && request &&
	    X509_NAME_add_entry_by_NID(X509_REQ_get_subject_name(request), NID_commonName,
				       MBSTRING_ASC, (const uint8_t *)"proxy", -1, -1, 0) &&
	    X509_REQ_set_pubkey(request, key) && X509_REQ_sign(request, key, EVP_sha256()))
		len = i2d_X509_REQ(request, &der);
	X509_REQ_free(request);
	if (!send_der(gss->tls.ssl, der, len))
		return refuse(err, "cannot ask for a delegated proxy: %s", braid_openssl_reason());
	gss->state = BRAID_GSS_DELEGATION;
	return 0;
}

static int sign_proxy(struct braid_gss *gss, const uint8_t *message, long len,
		      struct braid_error *err)
{
	const struct braid_cred *own = gss->tls.security.cred;
	X509_REQ *request = d2i_X509_REQ(nullptr, &message, len);
	EVP_PKEY *key = request ? X509_REQ_get0_pubkey(request) : nullptr;
	X509 *proxy = key ? braid_proxy_sign(own, key, true, braid_cred_expiry(own)) : nullptr;
	uint8_t *der = nullptr;
	int der_len = proxy ? i2d_X509(proxy, &der) : 0;

	X509_free(proxy);
	X509_REQ_free(request);
	if (!send_der(gss->tls.ssl, der, der_len))
		return refuse(err, "cannot sign the server's request for a proxy: %s",
			      braid_openssl_reason());
	gss->state = BRAID_GSS_ESTABLISHED;
	return 0;
}

static int accept_proxy(struct braid_gss *gss, const uint8_t *message, long len,
			struct braid_error *err)
{
	X509 *proxy = d2i_X509(nullptr, &message, len);
	STACK_OF(X509) *chain = X509_chain_up_ref(gss->tls.peer_chain);

	if (!proxy || !X509_check_private_key(proxy, gss->delegated.key) ||
	    !sk_X509_unshift(chain, proxy)) {
		X509_free(proxy);
		sk_X509_pop_free(chain, X509_free);
		return refuse(err, "the delegated proxy is not for the key that we sent");
	}
	X509_free(sk_X509_pop(chain)); /* every peer that trusts the root has it */
	gss->delegated.chain = chain;
	gss->state = BRAID_GSS_ESTABLISHED;
	return 0;
}

/* The name goes as one record, with its NUL. */
static int trade_account(struct braid_gss *gss, struct braid_error *err)
{
	SSL *ssl = gss->tls.ssl;
	int len = SSL_is_server(ssl) ? SSL_read(ssl, gss->account, sizeof(gss->account))
				     : SSL_write(ssl, gss->account, (int)strlen(gss->account) + 1);

	if (len <= 0 || gss->account[len - 1] || SSL_pending(ssl) || BIO_pending(SSL_get_rbio(ssl)))
		return refuse(err, "the handshake does not end with the name of an account");
	gss->tls.traffic[0].records = 1;
	gss->state = BRAID_GSS_ESTABLISHED;
	return 0;
}

static int handshake(struct braid_gss *gss, struct braid_error *err)
{
	SSL *ssl = gss->tls.ssl;
	int result = SSL_do_handshake(ssl);

	if (result <= 0)
		return SSL_get_error(ssl, result) == SSL_ERROR_WANT_READ
			       ? 0
			       : braid_tls_error(&gss->tls, err);
	gss->state = BRAID_GSS_FLAG;
	if (SSL_is_server(ssl)) {
		SSL_certs_clear(ssl);
		gss->tls.security.cred = nullptr;
	}
	if (braid_tls_chose_braid(&gss->tls))
		return trade_account(gss, err);
	/* Globus cannot take an empty token, so TLS 1.3 ends with a NUL. */
	if (SSL_is_server(ssl) && BIO_pending(SSL_get_wbio(ssl)) == 0 && SSL_write(ssl, "", 1) != 1)
		return braid_tls_error(&gss->tls, err);
	return 0;
}

static int exchange(struct braid_gss *gss, struct braid_error *err)
{
	SSL *ssl = gss->tls.ssl;
	bool acceptor = SSL_is_server(ssl);
	uint8_t message[MESSAGE_MAX];
	ssize_t len = read_all(ssl, message, sizeof(message));

	if (len < 0)
		return braid_tls_error(&gss->tls, err);
	if (gss->state == BRAID_GSS_DELEGATION)
		return (acceptor ? accept_proxy : sign_proxy)(gss, message, len, err);
	if (!acceptor) {
		gss->state = gss->delegate ? BRAID_GSS_DELEGATION : BRAID_GSS_ESTABLISHED;
		if (SSL_write(ssl, gss->delegate ? "D" : "0", 1) != 1)
			return braid_tls_error(&gss->tls, err);
		return 0;
	}
	if (len == 1 && message[0] == 'D')
		return request_proxy(gss, err);
	if (len != 1 || message[0] != '0')
		return refuse(err, "the delegation flag is neither 'D' nor '0'");
	gss->state = BRAID_GSS_ESTABLISHED;
	return 0;
}

int braid_gss_step(struct braid_gss *gss, const char *token, char **answer, struct braid_error *err)
{
	SSL *ssl = gss->tls.ssl;
	int rc;

	*answer = nullptr;
	if (gss->state == BRAID_GSS_ESTABLISHED || !feed(ssl, token))
		return refuse(err, "the security token is out of turn or not base64");
	if (gss->state != BRAID_GSS_HANDSHAKE) {
		rc = exchange(gss, err);
	} else {
		rc = handshake(gss, err);
		/* Under TLS 1.2 the initiator finishes last, and goes straight on to its flag. */
		if (rc == 0 && gss->state == BRAID_GSS_FLAG && BIO_pending(SSL_get_wbio(ssl)) == 0)
			rc = exchange(gss, err);
	}
	if (rc == 0 && !(*answer = take_token(ssl)))
		return braid_no_memory(err);
	return rc;
}

char *braid_gss_wrap(struct braid_gss *gss, const char *text, size_t len)
{
	size_t wrote;

	return SSL_write_ex(gss->tls.ssl, text, len, &wrote) ? take_token(gss->tls.ssl) : nullptr;
}

ssize_t braid_gss_unwrap(struct braid_gss *gss, const char *token, char *text, size_t size)
{
	return feed(gss->tls.ssl, token) ? read_all(gss->tls.ssl, text, size) : -EBADMSG;
}
