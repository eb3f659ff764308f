/* GSS tokens, TLS records, and credentials in files and in DCSC. Random bytes would not get past
 * OpenSSL, so these start from a real login or a real credential, and the input damages it. */
#include <openssl/err.h>

#include "../fuzz.h"
#include "gsi/gss.h"
#include "gsi/proxy.h"
#include "gsi/records.c" /* NOLINT(bugprone-suspicious-include): to seal what braid would not */

static struct braid_cred cred;
static struct braid_trust no_trust;
static struct braid_security security = { .cred = &cred, .trust = &no_trust, .vouches = true };

/* Both ends have the same credential: a limited proxy, of a certificate that signs itself. */
static void prepare(void)
{
	struct braid_error err;

	if (security.context)
		return;
	CHECK(braid_tls_context_new(&security.context, &err) == 0);
	CHECK(braid_cred_improvise(&cred, &err) == 0);
	sk_X509_unshift(cred.chain, braid_proxy_sign(&cred, cred.key, true, INT32_MAX));
}

/* Each three bytes of the input are a place, and bits to flip there. */
static void damage(struct input input, uint8_t *bytes, size_t len)
{
	while (input.len >= 3 && len > 0) {
		uint16_t place;

		take_bytes(&input, &place, sizeof(place));
		bytes[place % len] ^= take_byte(&input);
	}
}

static void use_cred(struct braid_cred *loaded)
{
	char subject[BRAID_DN_SIZE], *text = braid_cred_encode(loaded);
	struct braid_cred again;
	struct braid_error err;

	braid_cred_check(loaded, &err);
	braid_cred_expiry(loaded);
	braid_proxy_subject(loaded->chain, subject);
	braid_check_host(braid_cred_cert(loaded), "host", &err);
	CHECK(braid_cred_decode(&again, text, &err) == 0);
	CHECK(EVP_PKEY_eq(loaded->key, again.key) == 1);
	braid_cred_dispose(&again);
	braid_cred_dispose(loaded);
	free(text);
}

static void try_damaged_proxy(struct input input)
{
	struct braid_cred loaded;
	struct braid_error err;
	struct capture pem;
	uint8_t *der = nullptr;

	prepare();
	int len = i2d_X509(braid_cred_cert(&cred), &der);

	damage(input, der, (size_t)len);
	PEM_write(capture_begin(&pem), PEM_STRING_X509, "", der, len);
	PEM_write_PrivateKey(pem.out, cred.key, nullptr, nullptr, 0, nullptr, nullptr);
	PEM_write_X509(pem.out, sk_X509_value(cred.chain, 1));
	capture_end(&pem);
	if (braid_cred_load(&loaded, write_file("proxy", pem.text, pem.len), "proxy", nullptr,
			    &err) == 0)
		use_cred(&loaded);
	OPENSSL_free(der);
	free(pem.text);
}

static void try_cred_bytes(struct input input)
{
	const char *path = write_file(input.len % 2 ? "a.pem" : "a.p12", input.bytes, input.len);
	struct braid_cred loaded;
	struct braid_error err;

	if (braid_cred_load(&loaded, path, path, nullptr, &err) == 0)
		use_cred(&loaded);
	if (braid_cred_decode(&loaded, input.text, &err) == 0)
		use_cred(&loaded);
}

struct login {
	struct braid_gss ends[2]; /* the initiator first */
	struct input input;
	int messages; /* that are still to pass unharmed */
	bool replaces;
};

static struct login *meddling;

/* What GSS sends inside TLS passes through here, since this definition comes before OpenSSL's. A
 * peer that has passed the handshake can send what it likes. */
int SSL_write(SSL *ssl, const void *buf, int num)
{
	uint8_t *copy = OPENSSL_memdup(buf, (size_t)num);
	bool harmed = meddling && meddling->messages-- == 0;
	size_t wrote;

	if (harmed)
		damage(meddling->input, copy, (size_t)num);
	int ok = harmed && meddling->replaces
			 ? SSL_write_ex(ssl, meddling->input.bytes, meddling->input.len, &wrote)
			 : SSL_write_ex(ssl, copy, (size_t)num, &wrote);

	OPENSSL_free(copy);
	return ok ? num : -1;
}

enum { OFFERS_BRAID = 1, OLD_TLS = 2, DELEGATES = 4, REPLACES = 8, STEPS = 8 };

/* If the step is below STEPS, its token is harmed. Returns whether both ends have finished. */
static bool log_in(struct login *login, uint8_t choices, unsigned harmed_step)
{
	char *token = strdup(""), *answer;
	struct braid_error err;

	prepare();
	for (int end = 0; end < 2; end++)
		CHECK(braid_gss_init(&login->ends[end], &security, end == 0, &err) == 0);
	login->ends[0].delegate = choices & DELEGATES;
	if (choices & OFFERS_BRAID)
		braid_tls_offer_braid(&login->ends[0].tls);
	if (choices & OLD_TLS)
		SSL_set_max_proto_version(login->ends[0].tls.ssl, TLS1_2_VERSION);
	for (unsigned step = 0; token && step < STEPS; step++, token = answer) {
		if (step == harmed_step && login->replaces) {
			free(token);
			token = strndup((const char *)login->input.bytes, login->input.len);
		} else if (step == harmed_step) {
			damage(login->input, (uint8_t *)token, strlen(token));
		}
		braid_gss_step(&login->ends[step % 2], token, &answer, &err);
		free(token);
	}
	free(token);
	return login->ends[0].state == BRAID_GSS_ESTABLISHED &&
	       login->ends[1].state == BRAID_GSS_ESTABLISHED;
}

static void log_out(struct login *login)
{
	braid_gss_dispose(&login->ends[0]);
	braid_gss_dispose(&login->ends[1]);
	ERR_clear_error();
}

/* A damaged command is refused, or arrives as it was sent. */
static void check_wrapping(struct login *login)
{
	char text[16], *token = braid_gss_wrap(&login->ends[0], "NOOP", 4);

	if (!token)
		return;
	damage(login->input, (uint8_t *)token, strlen(token));
	ssize_t len = braid_gss_unwrap(&login->ends[1], token, text, sizeof(text));

	CHECK(len <= 0 || (len == 4 && memcmp(text, "NOOP", 4) == 0));
	free(token);
}

static void try_login(struct input input)
{
	uint8_t choices = take_byte(&input), place = take_byte(&input) % (2 * STEPS);
	struct login login = { .input = input,
			       .messages = place - STEPS,
			       .replaces = choices & REPLACES };
	const struct braid_gss *acceptor = &login.ends[1];

	meddling = &login;
	bool done = log_in(&login, choices, place);

	meddling = nullptr;
	CHECK(done || login.messages < 0);
	if (done) {
		CHECK(X509_cmp(sk_X509_value(acceptor->tls.peer_chain, 0),
			       braid_cred_cert(&cred)) == 0);
		CHECK(memchr(acceptor->account, '\0', sizeof(acceptor->account)) != nullptr);
		check_wrapping(&login);
	}
	log_out(&login);
}

/* Seals as a peer with the key does: any content, under any type. */
static uint8_t *seal_freely(struct braid_records *records, const uint8_t *text, size_t len)
{
	uint8_t *record = malloc(len + OVERHEAD);

	seal_one(records, len ? text[len - 1] : 0, text, len - (len > 0), record);
	return record;
}

/* Each record follows a byte that has its length, and whether it is then damaged. */
static void try_records(struct input input)
{
	struct braid_records sender = { .gcm = braid_gcm_new() },
			     receiver = { .gcm = braid_gcm_new() };
	ssize_t got = sender.gcm && derive_key(&sender) && derive_key(&receiver) ? 0 : -1;

	while (got >= 0 && input.len > 0) {
		uint8_t choice = take_byte(&input), text[INT8_MAX];
		size_t len = choice & INT8_MAX;

		take_bytes(&input, text, len);
		uint8_t *record = seal_freely(&sender, text, len);
		size_t size = (size_t)braid_records_measure(record);
		bool damaged = choice > INT8_MAX;

		record[size - 1 - take_byte(&input) % (size - BRAID_RECORD_HEADER)] ^= damaged;
		got = braid_records_open(&receiver, record, record + BRAID_RECORD_HEADER);
		CHECK(got < 0 || (!damaged && (size_t)got < len &&
				  memcmp(record + BRAID_RECORD_HEADER, text, (size_t)got) == 0));
		if (receiver.sequence == 0)
			update_key(&sender);
		free(record);
	}
	braid_gcm_free(sender.gcm);
	braid_gcm_free(receiver.gcm);
}

const struct seed seeds[] = {
	SEED(try_damaged_proxy, ""),
	SEED(try_damaged_proxy, "\x90\0\1"),
	SEED(try_cred_bytes, "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n"),
	SEED(try_login, "\4\17\3\0\1"),
	SEED(try_login, "\6\12\x30\0\1"),
	SEED(try_login, "\x09\x08"
			"me\0"),
	SEED(try_login, "\x0c\1"
			"FgMDAAA="),
	SEED(try_records,
	     "\4abc\x17\0\6\4\0\0\2x\x16\0\4y\x16\0\0\0\6\x18\0\0\1\0\x16\0\3\1\0\x15\0"),
	{},
};
