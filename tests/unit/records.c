/* braid's record layer against OpenSSL's. */
#include <string.h>

#include "gsi/gcm.h"
#include "gsi/records.h"
#include "unit.h"

enum { SIZE = 100000 };

struct pair {
	SSL_CTX *context;
	struct braid_cred cred;
	struct braid_trust trust;
	struct braid_tls client, server;
	BIO *to_server, *to_client;
	struct braid_records *records; /* the client's */
};

static uint8_t data[SIZE], wire[2 * SIZE], text[2 * SIZE];

/* Returns false on a machine where braid leaves the records to OpenSSL. */
static bool connect_pair(struct pair *pair, bool sending, size_t tickets)
{
	struct braid_error err;

	CHECK(braid_tls_context_new(&pair->context, &err) == 0);
	CHECK(braid_cred_find(&pair->cred, &err) == 0 && braid_trust_init(&pair->trust, &err) == 0);
	const struct braid_security security = { .context = pair->context,
						 .cred = &pair->cred,
						 .trust = &pair->trust };

	CHECK(braid_tls_init(&pair->client, &security, true, &err) == 0);
	CHECK(braid_tls_init(&pair->server, &security, false, &err) == 0);
	BIO_up_ref(pair->to_server = BIO_new(BIO_s_mem()));
	BIO_up_ref(pair->to_client = BIO_new(BIO_s_mem()));
	SSL_set_bio(pair->client.ssl, pair->to_client, pair->to_server);
	SSL_set_bio(pair->server.ssl, pair->to_server, pair->to_client);
	SSL_set_num_tickets(pair->server.ssl, tickets);
	SSL_clear_options(pair->server.ssl, SSL_OP_NO_TICKET);
	SSL_set_session_id_context(pair->server.ssl, data, 1);
	SSL_set_max_send_fragment(pair->server.ssl, 600); /* a ticket then spans records */
	SSL_set_block_padding(pair->server.ssl, 64);
	for (int flight = 0; flight < 2; flight++) {
		CHECK((SSL_do_handshake(pair->client.ssl) == 1) == flight);
		CHECK((SSL_do_handshake(pair->server.ssl) == 1) == flight);
	}
	random_fill(data, SIZE);
	pair->records = braid_records_new(&pair->client, sending, 3);
	struct braid_gcm *gcm = braid_gcm_new();
	bool available = gcm;

	braid_gcm_free(gcm);
	CHECK(available == (pair->records != nullptr));
	return available;
}

static void dispose_pair(struct pair *pair)
{
	braid_records_free(pair->records);
	braid_tls_dispose(&pair->client);
	braid_tls_dispose(&pair->server);
	braid_trust_dispose(&pair->trust);
	braid_cred_dispose(&pair->cred);
	SSL_CTX_free(pair->context);
}

/* The key changes every three records. */
void test_records_sent(void)
{
	struct pair pair;
	bool available = connect_pair(&pair, true, 0);

	SSL_set_max_send_fragment(pair.server.ssl, BRAID_RECORD_TEXT);
	for (int round = 0; available && round < 50; round++) {
		size_t len = round < 20 ? (size_t)round + 1 : 1 + random_below(SIZE), got = 0, step;
		ssize_t sealed = braid_records_seal(pair.records, data, len, wire);

		CHECK(sealed > 0 && (size_t)sealed <= braid_records_sealed_size(len));
		BIO_write(pair.to_server, wire, (int)sealed);
		while (SSL_read_ex(pair.server.ssl, text + got, sizeof(text) - got, &step))
			got += step;
		CHECK(got == len && memcmp(data, text, len) == 0);
	}
	dispose_pair(&pair);
}

/* Opens all that the server has written. Returns the length of the text, or the first error. */
static ssize_t open_all(struct pair *pair, bool tamper)
{
	int len = BIO_read(pair->to_client, wire, sizeof(wire));
	ssize_t total = 0;

	wire[len - 1] ^= tamper;
	for (uint8_t *record = wire; record < wire + len; record += braid_records_measure(record)) {
		CHECK(braid_records_measure(record) > 0);
		ssize_t got = braid_records_open(pair->records, record, text + total);

		if (got < 0)
			return got;
		total += got;
	}
	return total;
}

void test_records_received(void)
{
	struct pair pair;
	bool available = connect_pair(&pair, false, 2);

	CHECK(BIO_pending(pair.to_client) > 0);
	for (int round = 0; available && round < 20; round++) {
		int len = 1 + (int)random_below(SIZE);

		if (round % 3 == 1)
			SSL_key_update(pair.server.ssl, round % 2);
		SSL_write(pair.server.ssl, data, len);
		CHECK(open_all(&pair, false) == len && memcmp(data, text, (size_t)len) == 0);
	}
	if (available) {
		SSL_write(pair.server.ssl, data, 10);
		CHECK(open_all(&pair, true) == -EBADMSG);
		SSL_shutdown(pair.server.ssl);
		CHECK(open_all(&pair, false) == -ESHUTDOWN);
	}
	dispose_pair(&pair);
}
