#include "engine/transport.h"

#include <openssl/err.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/worker.h"

/* Returns room for len more bytes, at the end. */
static uint8_t *reserve(struct braid_bytes *buffer, size_t len)
{
	if (buffer->end + len > buffer->capacity) {
		size_t capacity = MAX(buffer->end + len, 2 * buffer->capacity);
		uint8_t *bytes = realloc(buffer->bytes, capacity);

		if (!bytes)
			return nullptr;
		buffer->bytes = bytes;
		buffer->capacity = capacity;
	}
	return buffer->bytes + buffer->end;
}

static int keep(struct braid_bytes *buffer, const void *data, size_t len)
{
	uint8_t *room = reserve(buffer, len);

	if (!room)
		return -ENOMEM;
	memcpy(room, data, len);
	buffer->end += len;
	return 0;
}

int braid_transport_prime(struct braid_transport *transport, struct braid_blob early, bool greeted)
{
	if (greeted && !(transport->greeting = calloc(1, sizeof(*transport->greeting))))
		return -ENOMEM;
	return early.len ? keep(&transport->in, early.bytes, early.len) : 0;
}

int braid_transport_preface(struct braid_transport *transport, const char *text)
{
	return keep(&transport->out, text, strlen(text));
}

const char *braid_transport_refusal(const struct braid_transport *transport)
{
	return transport->greeting && transport->greeting->refused ? transport->greeting->line
								   : nullptr;
}

static ssize_t read_socket(struct braid_transport *transport, void *data, size_t len)
{
	if (transport->greeting)
		transport->greeting->heeds_refusals = transport->protection != BRAID_PROTECT_NONE;
	ssize_t got =
		transport->greeting ? braid_greeting_await(transport->greeting, transport->fd) : 1;

	if (got <= 0)
		return got;
	free(transport->greeting);
	transport->greeting = nullptr;
	got = read(transport->fd, data, len);
	return got < 0 ? braid_errno() : got;
}

int braid_transport_flush(struct braid_transport *transport)
{
	while (braid_transport_is_blocked(transport)) {
		ssize_t sent = send(transport->fd, transport->out.bytes + transport->out.start,
				    transport->out.end - transport->out.start, MSG_NOSIGNAL);

		if (sent < 0)
			return braid_errno();
		transport->out.start += (size_t)sent;
	}
	transport->out.start = transport->out.end = 0;
	return 0;
}

/* OpenSSL writes each record into the transport, and the socket gets many at once. */
static BIO_METHOD *keeper;

static int keeper_write(BIO *bio, const char *data, int len)
{
	struct braid_transport *transport = BIO_get_data(bio);

	return keep(&transport->out, data, (size_t)len) < 0 ? -1 : len;
}

static int keeper_read(BIO *bio, char *data, int len)
{
	struct braid_transport *transport = BIO_get_data(bio);
	struct braid_bytes *early = &transport->in;
	ssize_t got = (ssize_t)MIN((size_t)len, early->end - early->start);

	if (got > 0) {
		memcpy(data, early->bytes + early->start, (size_t)got);
		early->start += (size_t)got;
	} else {
		got = read_socket(transport, data, (size_t)len);
	}
	BIO_clear_retry_flags(bio);
	if (got == -EAGAIN)
		BIO_set_retry_read(bio);
	transport->at_end = got == 0;
	errno = got < 0 ? (int)-got : 0;
	return (int)MAX(got, -1);
}

static long keeper_control(BIO *bio, int command, long number, void *pointer)
{
	const struct braid_transport *transport = BIO_get_data(bio);

	return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && transport->at_end);
}

static void define_keeper(void)
{
	keeper = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "braid");
	if (keeper) {
		BIO_meth_set_write(keeper, keeper_write);
		BIO_meth_set_read(keeper, keeper_read);
		BIO_meth_set_ctrl(keeper, keeper_control);
	}
}

static int attach_tls(struct braid_transport *transport)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, define_keeper);
	BIO *bio = keeper ? BIO_new(keeper) : nullptr;

	if (!bio)
		return -ENOMEM;
	BIO_set_data(bio, transport);
	SSL_set_bio(transport->tls.ssl, bio, bio);
	return 0;
}

int braid_transport_secure(struct braid_transport *transport, enum braid_protection protection,
			   const struct braid_security *security, bool connected,
			   struct braid_error *err)
{
	transport->protection = protection;
	if (protection == BRAID_PROTECT_NONE)
		return 0;
	int rc = braid_tls_init(&transport->tls, security, connected, err);

	return rc == 0 && attach_tls(transport) < 0 ? braid_no_memory(err) : rc;
}

static void free_records(struct braid_transport *transport)
{
	braid_records_free(transport->sealer);
	braid_records_free(transport->opener);
	transport->sealer = transport->opener = nullptr;
}

/* Nothing was read ahead during the handshake, so whoever takes over misses no byte. */
static void take_over(struct braid_transport *transport)
{
	SSL *ssl = transport->tls.ssl;

	if (transport->protection == BRAID_PROTECT_PRIVATE) {
		transport->sealer = braid_records_new(&transport->tls, true, BRAID_RECORDS_PER_KEY);
		transport->opener =
			braid_records_new(&transport->tls, false, BRAID_RECORDS_PER_KEY);
	}
	if (transport->protection == BRAID_PROTECT_IDENTITY ||
	    (transport->sealer && transport->opener)) {
		braid_tls_dispose(&transport->tls);
		return;
	}
	free_records(transport);
	SSL_set_read_ahead(ssl, 1);
	SSL_set_default_read_buffer_len(ssl, BRAID_CHUNK);
	SSL_free_buffers(ssl); /* so that the next is of that size */
}

int braid_transport_adopt(struct braid_transport *transport, struct braid_tls *tls)
{
	transport->protection = BRAID_PROTECT_PRIVATE;
	braid_tls_move(&transport->tls, tls);
	int rc = attach_tls(transport);

	if (rc == 0)
		take_over(transport);
	return rc;
}

/* PROT C ends its handshake with single bytes inside TLS: under TLS 1.3 a NUL from the acceptor,
 * and then always a '0' from the side that connected; or under braid/1 a 'P', to stay private.
 * Returns as SSL_read does. */
static int trade_flags(struct braid_transport *transport, bool just_finished)
{
	SSL *ssl = transport->tls.ssl;
	bool has_nul = SSL_version(ssl) == TLS1_3_VERSION;
	char flag;
	int result = 1;

	if (SSL_is_server(ssl)) {
		if (just_finished && has_nul)
			result = SSL_write(ssl, "", 1);
		if (result > 0)
			result = SSL_read(ssl, &flag, 1);
		transport->stays_private = result > 0 && flag == 'P' && transport->tls.security.key;
		return result > 0 && flag != '0' && !transport->stays_private ? 0 : result;
	}
	if (has_nul)
		result = SSL_read(ssl, &flag, 1);
	return result > 0 ? SSL_write(ssl, transport->stays_private ? "P" : "0", 1) : result;
}

int braid_transport_handshake(struct braid_transport *transport, struct braid_error *err)
{
	SSL *ssl = transport->tls.ssl;

	if (!ssl)
		return 0;
	ERR_clear_error();
	bool was_finished = transport->finished;
	int result = was_finished ? 1 : SSL_do_handshake(ssl);

	transport->finished = result > 0;
	if (result > 0 && transport->protection == BRAID_PROTECT_IDENTITY)
		result = trade_flags(transport, !was_finished);
	if (result <= 0 && SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ)
		return braid_tls_error(&transport->tls, err);
	int rc = braid_transport_flush(transport);

	if (rc < 0 && rc != -EAGAIN)
		return braid_net_error(err, rc, "secure a data connection");
	if (result <= 0)
		return -EAGAIN;
	if (transport->stays_private)
		transport->protection = BRAID_PROTECT_PRIVATE;
	take_over(transport);
	return 0;
}

void braid_transport_dispose(struct braid_transport *transport)
{
	braid_tls_dispose(&transport->tls);
	free_records(transport);
	free(transport->greeting);
	free(transport->out.bytes);
	free(transport->in.bytes);
	close(transport->fd);
}

static int encrypt_into_out(struct braid_transport *transport, const void *data, size_t len)
{
	if (!transport->sealer)
		return SSL_write(transport->tls.ssl, data, (int)len) > 0 ? 0 : -EPROTO;
	uint8_t *room = reserve(&transport->out, braid_records_sealed_size(len));
	ssize_t sealed = room ? braid_records_seal(transport->sealer, data, len, room) : -ENOMEM;

	if (sealed < 0)
		return (int)sealed;
	transport->out.end += (size_t)sealed;
	return 0;
}

int braid_transport_write(struct braid_transport *transport, const void *data, size_t len,
			  bool more)
{
	if (!braid_transport_is_clear(transport)) {
		int rc = encrypt_into_out(transport, data, len);

		if (rc == 0)
			rc = braid_transport_flush(transport);
		return rc == -EAGAIN ? 0 : rc;
	}
	ssize_t sent = send(transport->fd, data, len, MSG_NOSIGNAL | (more ? MSG_MORE : 0));

	if (sent < 0 && errno != EAGAIN)
		return braid_errno();
	size_t taken = sent < 0 ? 0 : (size_t)sent;

	return taken < len ? keep(&transport->out, (const uint8_t *)data + taken, len - taken) : 0;
}

static ssize_t read_with_openssl(SSL *ssl, uint8_t *data, size_t len)
{
	size_t total = 0, got;

	errno = 0;
	while (total < len && SSL_read_ex(ssl, data + total, len - total, &got))
		total += got;
	if (total == len)
		return (ssize_t)total;
	int why = SSL_get_error(ssl, 0);

	if (why == SSL_ERROR_WANT_READ)
		return total ? (ssize_t)total : -EAGAIN;
	if (why == SSL_ERROR_ZERO_RETURN)
		return (ssize_t)total;
	int rc = why == SSL_ERROR_SYSCALL ? braid_errno() : -EBADMSG;

	ERR_clear_error();
	return rc;
}

/* Returns the size of the next record once all of it is in; otherwise as a read does. */
static ssize_t await_record(struct braid_transport *transport)
{
	struct braid_bytes *in = &transport->in;

	for (;;) {
		size_t held = in->end - in->start;
		ssize_t size = held < BRAID_RECORD_HEADER
				       ? BRAID_RECORD_MAX
				       : braid_records_measure(in->bytes + in->start);

		if (size < 0 || held >= (size_t)size)
			return size;
		if (in->start > 0)
			memmove(in->bytes, in->bytes + in->start, held);
		in->start = 0;
		in->end = held;
		size_t wanted = BRAID_CHUNK + BRAID_RECORD_MAX - held;
		uint8_t *room = reserve(in, wanted);
		ssize_t got = room ? read_socket(transport, room, wanted) : -ENOMEM;

		if (got <= 0) /* an end within a record is no orderly one */
			return got < 0 ? got : held ? -ECONNRESET : 0;
		in->end += (size_t)got;
	}
}

/* A record that fits is decrypted straight into data; another waits in place as text. */
static ssize_t read_records(struct braid_transport *transport, uint8_t *data, size_t len)
{
	size_t total = 0;

	while (total < len) {
		size_t copied = MIN(len - total, transport->text_len);

		if (copied > 0) {
			memcpy(data + total, transport->text, copied);
			transport->text += copied;
			transport->text_len -= copied;
			total += copied;
			continue;
		}
		ssize_t size = transport->closed ? 0 : await_record(transport);

		if (size <= 0)
			return total > 0 && (size == 0 || size == -EAGAIN) ? (ssize_t)total : size;
		uint8_t *record = transport->in.bytes + transport->in.start;
		bool fits = (size_t)size <= len - total;
		ssize_t got =
			braid_records_open(transport->opener, record,
					   fits ? data + total : record + BRAID_RECORD_HEADER);

		transport->in.start += (size_t)size;
		transport->closed = got == -ESHUTDOWN;
		if (got < 0 && !transport->closed)
			return got;
		transport->text = record + BRAID_RECORD_HEADER;
		*(fits ? &total : &transport->text_len) += (size_t)MAX(got, 0);
	}
	return (ssize_t)total;
}

ssize_t braid_transport_read(struct braid_transport *transport, void *data, size_t len)
{
	if (transport->opener)
		return read_records(transport, data, len);
	if (transport->tls.ssl)
		return read_with_openssl(transport->tls.ssl, data, len);
	return read_socket(transport, data, len);
}
