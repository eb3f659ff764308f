#include "gsi/records.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <string.h>

#include "gsi/gcm.h"
#include "util.h"

/* 23 | 3 3 | length (2) | encrypted: content, its real type (1), zeros | tag (16) */
enum { ALERT = 21, HANDSHAKE = 22, APPLICATION_DATA = 23 };
enum { CLOSE_NOTIFY = 0, NEW_SESSION_TICKET = 4, KEY_UPDATE = 24, MESSAGE_HEADER = 4 };
enum { OVERHEAD = BRAID_RECORD_HEADER + 1 + BRAID_GCM_TAG };

struct braid_records {
	struct braid_gcm *gcm;
	uint8_t secret[BRAID_TLS_SECRET], iv[BRAID_GCM_NONCE];
	uint64_t sequence, records_per_key;
	size_t ticket_left; /* of a ticket that goes on in the next record */
};

/* HKDF-Expand-Label of section 7.1. */
static bool expand(const uint8_t *secret, const char *label, uint8_t *out, size_t len)
{
	EVP_KDF *kdf = EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_TLS1_3_KDF, nullptr);
	EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
	int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret,
						  BRAID_TLS_SECRET),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, "tls13 ",
						  strlen("tls13 ")),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, (void *)label,
						  strlen(label)),
		OSSL_PARAM_construct_end(),
	};
	bool ok = context && EVP_KDF_derive(context, out, len, parameters) > 0;

	EVP_KDF_CTX_free(context);
	EVP_KDF_free(kdf);
	return ok;
}

static bool derive_key(struct braid_records *records)
{
	uint8_t key[BRAID_GCM_KEY];
	bool ok = expand(records->secret, "key", key, sizeof(key)) &&
		  expand(records->secret, "iv", records->iv, sizeof(records->iv));

	if (ok)
		braid_gcm_set_key(records->gcm, key);
	OPENSSL_cleanse(key, sizeof(key));
	records->sequence = 0;
	return ok;
}

static bool update_key(struct braid_records *records)
{
	return expand(records->secret, "traffic upd", records->secret, sizeof(records->secret)) &&
	       derive_key(records);
}

struct braid_records *braid_records_new(const struct braid_tls *tls, bool sending,
					uint64_t records_per_key)
{
	const SSL_CIPHER *cipher = SSL_get_current_cipher(tls->ssl);
	bool from_server = sending == (SSL_is_server(tls->ssl) != 0);

	if (!cipher || SSL_CIPHER_get_id(cipher) != TLS1_3_CK_AES_128_GCM_SHA256 ||
	    !tls->traffic[from_server].known)
		return nullptr;
	struct braid_records *records = calloc(1, sizeof(*records));

	if (!records)
		return nullptr;
	records->gcm = braid_gcm_new();
	records->records_per_key = records_per_key;
	memcpy(records->secret, tls->traffic[from_server].secret, sizeof(records->secret));
	if (records->gcm && derive_key(records)) {
		records->sequence = tls->traffic[from_server].records;
		return records;
	}
	braid_records_free(records);
	return nullptr;
}

void braid_records_free(struct braid_records *records)
{
	if (!records)
		return;
	braid_gcm_free(records->gcm);
	explicit_bzero(records, sizeof(*records));
	free(records);
}

static void next_nonce(struct braid_records *records, uint8_t nonce[BRAID_GCM_NONCE])
{
	uint64_t sequence = htobe64(records->sequence++);

	memset(nonce, 0, BRAID_GCM_NONCE);
	memcpy(nonce + BRAID_GCM_NONCE - sizeof(sequence), &sequence, sizeof(sequence));
	for (size_t i = 0; i < BRAID_GCM_NONCE; i++)
		nonce[i] ^= records->iv[i];
}

static size_t seal_one(struct braid_records *records, uint8_t type, const uint8_t *data, size_t len,
		       uint8_t *out)
{
	size_t body = len + 1 + BRAID_GCM_TAG;
	const uint8_t header[] = { APPLICATION_DATA, 3, 3, (uint8_t)(body >> 8), (uint8_t)body };
	uint8_t nonce[BRAID_GCM_NONCE];

	next_nonce(records, nonce);
	memcpy(out, header, sizeof(header));
	braid_gcm_seal(records->gcm, nonce, header, sizeof(header), data, len, type,
		       out + sizeof(header));
	return len + OVERHEAD;
}

/* Each record may be followed by a KeyUpdate. */
size_t braid_records_sealed_size(size_t len)
{
	return len + howmany(len, BRAID_RECORD_TEXT) * (2 * OVERHEAD + MESSAGE_HEADER + 1);
}

ssize_t braid_records_seal(struct braid_records *records, const uint8_t *data, size_t len,
			   uint8_t *out)
{
	static const uint8_t update[] = { KEY_UPDATE, 0, 0, 1, 0 /* no answer wanted */ };
	size_t used = 0;

	for (size_t done = 0, step; done < len; done += step) {
		step = MIN(len - done, BRAID_RECORD_TEXT);
		used += seal_one(records, APPLICATION_DATA, data + done, step, out + used);
		if (records->sequence < records->records_per_key)
			continue;
		used += seal_one(records, HANDSHAKE, update, sizeof(update), out + used);
		if (!update_key(records))
			return -EPROTO;
	}
	return (ssize_t)used;
}

ssize_t braid_records_measure(const uint8_t header[BRAID_RECORD_HEADER])
{
	ssize_t size = BRAID_RECORD_HEADER + (header[3] << 8 | header[4]);

	if (header[0] != APPLICATION_DATA || size < OVERHEAD || size > BRAID_RECORD_MAX)
		return -EBADMSG;
	return size;
}

/* Tickets are skipped. A KeyUpdate that asks for one in return needs none: that is only due before
 * the next data, and data goes both ways only between braid's ends, which never ask. */
static ssize_t take_messages(struct braid_records *records, const uint8_t *text, size_t len)
{
	while (len > 0) {
		size_t skipped = MIN(len, records->ticket_left);

		text += skipped;
		len -= skipped;
		records->ticket_left -= skipped;
		if (len == 0)
			break;
		if (len < MESSAGE_HEADER)
			return -EBADMSG;
		size_t size = MESSAGE_HEADER + (size_t)(text[1] << 16 | text[2] << 8 | text[3]);

		if (text[0] == KEY_UPDATE && size == MESSAGE_HEADER + 1 && len == size)
			return update_key(records) ? 0 : -EBADMSG;
		if (text[0] != NEW_SESSION_TICKET)
			return -EBADMSG;
		records->ticket_left = size;
	}
	return 0;
}

ssize_t braid_records_open(struct braid_records *records, const uint8_t *record, uint8_t *out)
{
	size_t len = (size_t)braid_records_measure(record) - BRAID_RECORD_HEADER - BRAID_GCM_TAG;
	uint8_t nonce[BRAID_GCM_NONCE];

	next_nonce(records, nonce);
	if (!braid_gcm_open(records->gcm, nonce, record, BRAID_RECORD_HEADER,
			    record + BRAID_RECORD_HEADER, len, out))
		return -EBADMSG;
	while (len > 1 && out[len - 1] == 0)
		len--;
	uint8_t type = out[--len];

	if (type == HANDSHAKE)
		return take_messages(records, out, len);
	if (type == ALERT && len == 2 && out[1] == CLOSE_NOTIFY)
		return -ESHUTDOWN;
	return type == APPLICATION_DATA && !records->ticket_left ? (ssize_t)len : -EBADMSG;
}
