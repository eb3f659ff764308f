#include "gsi/tls.h"

#include <openssl/err.h>
#include <string.h>

#include "gsi/proxy.h"
#include "wire/text.h"

#define PROTOCOL "braid/1"

static const uint8_t protocols[] = "\7" PROTOCOL;

static int check_peer(struct braid_tls *tls, X509 *leaf, STACK_OF(X509) * sent)
{
	const struct braid_security *security = &tls->security;
	char dn[BRAID_DN_SIZE];

	if (security->key)
		return braid_fail(&tls->refusal, BRAID_FAULT_CREDENTIALS, EACCES,
				  "the peer does not know the login's key");
	sk_X509_pop_free(tls->peer_chain, X509_free);
	tls->peer_chain = nullptr;
	int rc = security->vouches && braid_trust_vouch(security->cred->chain, leaf, sent,
							&tls->peer_chain)
			 ? 0
		 : !security->trust->store
			 ? braid_fail(&tls->refusal, BRAID_FAULT_CREDENTIALS, EACCES,
				      "the peer lacks the credential that was shared with it")
			 : braid_trust_verify(security->trust, leaf, sent, &tls->peer_chain,
					      &tls->refusal);

	if (rc < 0)
		return braid_advise(&tls->refusal, rc,
				    "check that certificate, and its CA's files in X509_CERT_DIR");
	X509 *identity = braid_proxy_identity(tls->peer_chain);

	if (security->subject && !braid_dn_equal(braid_dn_subject(identity, dn), security->subject))
		return braid_fail(&tls->refusal, BRAID_FAULT_CREDENTIALS, EACCES,
				  "the peer is %s, not %s", dn, security->subject);
	if (!security->host)
		return 0;
	/* Whoever holds a certificate can put any name into a proxy of it. */
	if (braid_proxy_kind(identity) != BRAID_NOT_PROXY)
		return braid_fail(&tls->refusal, BRAID_FAULT_CREDENTIALS, EACCES,
				  "the independent proxy %s cannot stand for a host",
				  braid_dn_subject(identity, dn));
	return braid_check_host(identity, security->host, &tls->refusal);
}

static int verify(X509_STORE_CTX *offered, void *unused)
{
	SSL *ssl = X509_STORE_CTX_get_ex_data(offered, SSL_get_ex_data_X509_STORE_CTX_idx());

	if (check_peer(SSL_get_app_data(ssl), X509_STORE_CTX_get0_cert(offered),
		       X509_STORE_CTX_get0_untrusted(offered)) == 0)
		return 1;
	X509_STORE_CTX_set_error(offered, X509_V_ERR_CERT_REJECTED);
	return 0;
}

/* OpenSSL's key log is its one way to hand over a connection's secrets: "LABEL RANDOM SECRET". */
static void keep_secret(const SSL *ssl, const char *line)
{
	static const char *const labels[] = { "CLIENT_TRAFFIC_SECRET_0 ",
					      "SERVER_TRAFFIC_SECRET_0 " };
	struct braid_tls *tls = SSL_get_app_data(ssl);
	const char *hex = strrchr(line, ' ') + 1;

	for (int side = 0; side < 2; side++) {
		struct braid_traffic *traffic = &tls->traffic[side];

		if (strncmp(line, labels[side], strlen(labels[side])) == 0 &&
		    strlen(hex) == 2 * sizeof(traffic->secret))
			traffic->known = OPENSSL_hexstr2buf_ex(
				traffic->secret, sizeof(traffic->secret), nullptr, hex, '\0');
	}
}

static int choose_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *len, const uint8_t *offered,
			   unsigned offered_len, void *unused)
{
	bool common =
		SSL_version(ssl) == TLS1_3_VERSION &&
		SSL_select_next_proto((uint8_t **)chosen, len, protocols, sizeof(protocols) - 1,
				      offered, offered_len) == OPENSSL_NPN_NEGOTIATED;

	return common ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* Globus also knows versions below 1.2; naming one leaves the bound as it is. */
static int version_from_env(const char *variable, int otherwise)
{
	const char *value = getenv(variable);

	if (value && strcmp(value, "TLS1_2_VERSION") == 0)
		return TLS1_2_VERSION;
	return value && strcmp(value, "TLS1_3_VERSION") == 0 ? TLS1_3_VERSION : otherwise;
}

int braid_tls_context_new(SSL_CTX **context, struct braid_error *err)
{
	SSL_CTX *made = SSL_CTX_new(TLS_method());

	/* AES-128 leads because it is the fastest. A ticket would be taken for file data by a
	 * Globus peer under PROT C, and such peers close without a close_notify. */
	if (!made ||
	    !SSL_CTX_set_min_proto_version(
		    made, version_from_env("GLOBUS_GSSAPI_MIN_TLS_PROTOCOL", TLS1_2_VERSION)) ||
	    !SSL_CTX_set_max_proto_version(
		    made, version_from_env("GLOBUS_GSSAPI_MAX_TLS_PROTOCOL", TLS1_3_VERSION)) ||
	    !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
					    "TLS_CHACHA20_POLY1305_SHA256") ||
	    !SSL_CTX_set_cipher_list(made, "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20") ||
	    !SSL_CTX_set_num_tickets(made, 0)) {
		SSL_CTX_free(made);
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOTSUP, "cannot set up TLS: %s",
				  braid_openssl_reason());
	}
	SSL_CTX_set_options(made, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
					  SSL_OP_CIPHER_SERVER_PREFERENCE |
					  SSL_OP_IGNORE_UNEXPECTED_EOF);
	SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(made, SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_verify(made, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
	SSL_CTX_set_cert_verify_callback(made, verify, nullptr);
	SSL_CTX_set_keylog_callback(made, keep_secret);
	SSL_CTX_set_alpn_select_cb(made, choose_protocol, nullptr);
	*context = made;
	return 0;
}

static bool use_cred(SSL *ssl, const struct braid_cred *cred)
{
	STACK_OF(X509) *above = sk_X509_dup(cred->chain);
	X509 *own = sk_X509_shift(above);
	bool ok = own && SSL_use_cert_and_key(ssl, own, cred->key, above, 1);

	sk_X509_free(above);
	return ok;
}

static unsigned give_key(SSL *ssl, const char *identity, uint8_t *key, unsigned size)
{
	const struct braid_tls *tls = SSL_get_app_data(ssl);

	if (size < BRAID_TLS_SECRET)
		return 0;
	memcpy(key, tls->security.key, BRAID_TLS_SECRET);
	return BRAID_TLS_SECRET;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_size,
			  uint8_t *key, unsigned size)
{
	snprintf(identity, identity_size, PROTOCOL);
	return give_key(ssl, identity, key, size);
}

/* With no certificate to fall back on, the handshake fails unless both have the key. */
static bool use_key(SSL *ssl, bool initiator)
{
	SSL_set_psk_client_callback(ssl, offer_key);
	SSL_set_psk_server_callback(ssl, give_key);
	return (initiator || SSL_set_session_id_context(ssl, protocols, sizeof(protocols))) &&
	       SSL_set_max_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_set_min_proto_version(ssl, TLS1_3_VERSION);
}

int braid_tls_init(struct braid_tls *tls, const struct braid_security *security, bool initiator,
		   struct braid_error *err)
{
	*tls = (struct braid_tls){ .ssl = SSL_new(security->context), .security = *security };
	if (!tls->ssl ||
	    !(security->key ? use_key(tls->ssl, initiator) : use_cred(tls->ssl, security->cred))) {
		braid_tls_dispose(tls);
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EKEYREJECTED,
				  "cannot use our certificate: %s", braid_openssl_reason());
	}
	SSL_set_app_data(tls->ssl, tls);
	if (initiator)
		SSL_set_connect_state(tls->ssl);
	else
		SSL_set_accept_state(tls->ssl);
	return 0;
}

void braid_tls_dispose(struct braid_tls *tls)
{
	SSL_free(tls->ssl);
	sk_X509_pop_free(tls->peer_chain, X509_free);
	OPENSSL_cleanse(tls->traffic, sizeof(tls->traffic));
	tls->ssl = nullptr;
	tls->peer_chain = nullptr;
}

void braid_tls_move(struct braid_tls *to, struct braid_tls *from)
{
	*to = *from;
	SSL_set_app_data(to->ssl, to);
	OPENSSL_cleanse(from, sizeof(*from));
}

void braid_tls_decline_braid(SSL_CTX *context)
{
	SSL_CTX_set_alpn_select_cb(context, nullptr, nullptr);
}

void braid_tls_offer_braid(struct braid_tls *tls)
{
	SSL_set_alpn_protos(tls->ssl, protocols, sizeof(protocols) - 1);
}

bool braid_tls_chose_braid(const struct braid_tls *tls)
{
	const uint8_t *name;
	unsigned len = 0;

	if (tls->ssl)
		SSL_get0_alpn_selected(tls->ssl, &name, &len);
	return len == strlen(PROTOCOL) && memcmp(name, PROTOCOL, len) == 0;
}

bool braid_tls_export_join(const struct braid_tls *tls, struct braid_join *join)
{
	static const char label[] = "EXPERIMENTAL " PROTOCOL " join";
	uint8_t material[sizeof(join->key) + sizeof(join->id) / 2];
	bool ok = SSL_export_keying_material(tls->ssl, material, sizeof(material), label,
					     strlen(label), nullptr, 0, 0) == 1;

	memcpy(join->key, material, sizeof(join->key));
	braid_format_hex(join->id, material + sizeof(join->key), sizeof(join->id) / 2);
	OPENSSL_cleanse(material, sizeof(material));
	return ok;
}

int braid_tls_error(struct braid_tls *tls, struct braid_error *err)
{
	const char *reason = ERR_peek_last_error() ? braid_openssl_reason() : nullptr;

	if (tls->refusal.fault) {
		*err = tls->refusal;
		return -EACCES;
	}
	if (!reason)
		return braid_fail(err, BRAID_FAULT_NETWORK, ECONNRESET,
				  "TLS failed: the peer hung up");
	if (strstr(reason, "certificate") || strstr(reason, "unknown ca"))
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES, "TLS failed: %s", reason);
	return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO, "TLS failed: %s", reason);
}
