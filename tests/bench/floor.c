/* The least that a loopback copy can cost: no login, framing, scheduling, flush or rename.
 *
 *   floor clear|tls STREAMS SOURCE TARGET [CREDENTIAL]
 *
 * Each stream is a sending and a receiving process, with its own share of the file. "clear" uses
 * sendfile and splice. "tls" uses OpenSSL's AES-128-GCM, with CRC-64 at both ends. */
#include <err.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHUNK = 256 << 10, PIPE_BYTES = 1 << 20 };

struct share {
	int socket, file;
	off_t at, end;
	const char *credential;
};

static uint8_t chunk[CHUNK];

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static long some(long count, const char *what)
{
	if (count <= 0)
		errx(1, "%s failed", what);
	return count;
}

static void send_clear(struct share *share)
{
	while (share->at < share->end)
		some(sendfile(share->socket, share->file, &share->at,
			      (size_t)MIN(share->end - share->at, PIPE_BYTES)),
		     "sendfile");
}

static void receive_clear(struct share *share)
{
	int ends[2];

	must(pipe(ends), "pipe");
	fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
	while (share->at < share->end)
		for (long held =
			     some(splice(share->socket, nullptr, ends[1], nullptr, PIPE_BYTES, 0),
				  "splice");
		     held > 0;)
			held -= some(
				splice(ends[0], nullptr, share->file, &share->at, (size_t)held, 0),
				"splice");
}

static SSL *secure(const struct share *share, bool sender)
{
	SSL *ssl = SSL_new(SSL_CTX_new(TLS_method()));
	BIO *batch = BIO_new(BIO_f_buffer());

	SSL_set_ciphersuites(ssl, "TLS_AES_128_GCM_SHA256");
	SSL_use_certificate_file(ssl, share->credential, SSL_FILETYPE_PEM);
	SSL_use_PrivateKey_file(ssl, share->credential, SSL_FILETYPE_PEM);
	SSL_set_read_ahead(ssl, 1);
	SSL_set_default_read_buffer_len(ssl, CHUNK);
	BIO_set_write_buffer_size(batch, 2L * CHUNK);
	SSL_set_bio(ssl, BIO_new_socket(share->socket, 0),
		    BIO_push(batch, BIO_new_socket(share->socket, 0)));
	some(sender ? SSL_accept(ssl) : SSL_connect(ssl), "the handshake");
	return ssl;
}

static void send_tls(struct share *share)
{
	SSL *ssl = secure(share, true);

	for (long got; share->at < share->end; share->at += got) {
		got = some(pread(share->file, chunk, (size_t)MIN(share->end - share->at, CHUNK),
				 share->at),
			   "pread");
		crc64_ecma_refl(0, chunk, (uint64_t)got);
		some(SSL_write(ssl, chunk, (int)got), "SSL_write");
		some(BIO_flush(SSL_get_wbio(ssl)), "BIO_flush");
	}
}

static void receive_tls(struct share *share)
{
	SSL *ssl = secure(share, false);

	while (share->at < share->end) {
		long wanted = MIN(share->end - share->at, CHUNK);

		for (long got = 0; got < wanted;)
			got += some(SSL_read(ssl, chunk + got, (int)(wanted - got)), "SSL_read");
		crc64_ecma_refl(0, chunk, (uint64_t)wanted);
		share->at += some(pwrite(share->file, chunk, (size_t)wanted, share->at), "pwrite");
	}
}

static void spawn(void (*work)(struct share *share), struct share share, long socket, long file)
{
	share.socket = (int)socket;
	share.file = (int)file;
	if (must(fork(), "fork") == 0) {
		work(&share);
		_exit(0);
	}
	close(share.socket);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	struct sockaddr *any = (struct sockaddr *)&address;
	socklen_t len = sizeof(address);
	struct stat st;
	int status, failed = 0;

	if (argc < 5)
		errx(2, "usage: floor clear|tls STREAMS SOURCE TARGET [CREDENTIAL]");
	bool tls = strcmp(argv[1], "tls") == 0;
	long streams = some(strtol(argv[2], nullptr, 10), "reading STREAMS");
	int source = (int)must(open(argv[3], O_RDONLY), argv[3]);
	int target = (int)must(open(argv[4], O_WRONLY | O_CREAT | O_EXCL, 0600), argv[4]);
	int listener = (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");

	must(fstat(source, &st), "fstat");
	must(bind(listener, any, len), "bind");
	must(listen(listener, 1), "listen");
	must(getsockname(listener, any, &len), "getsockname");
	for (long i = 0; i < streams; i++) {
		struct share share = { .at = st.st_size * i / streams,
				       .end = st.st_size * (i + 1) / streams,
				       .credential = argv[5] };
		int near = (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");

		must(connect(near, any, len), "connect");
		spawn(tls ? receive_tls : receive_clear, share, near, target);
		spawn(tls ? send_tls : send_clear, share,
		      must(accept(listener, nullptr, nullptr), "accept"), source);
	}
	while (wait(&status) > 0)
		failed |= status != 0;
	return failed;
}
