/* braid cred proxy and braid cred info. */
#include <string.h>

#include "commands.h"
#include "cred_files.h"
#include "gsi/names.h"
#include "gsi/paths.h"
#include "gsi/proxy.h"
#include "report.h"
#include "util.h"
#include "wire/text.h"

enum { DEFAULT_SECONDS = 12 * 3600, BITS_LEAST = 2048, BITS_MOST = 16384 };

/* Leaves *seconds alone without --valid. Returns false after reporting. */
static bool parse_lifetime(const char *text, time_t *seconds)
{
	uint64_t hours, minutes = 0;

	if (!text)
		return true;
	if (!braid_scan_number(&text, 10, 1000000, &hours) ||
	    (*text && !(braid_scan_word(&text, ":") && braid_parse_number(text, 59, &minutes)))) {
		report_usage("--valid takes hours, or hours and minutes as in 1:30");
		return false;
	}
	*seconds = (time_t)(hours * 3600 + minutes * 60);
	return true;
}

static int ask_terminal(char *phrase, int size, int writing, void *unused)
{
	if (EVP_read_pw_string(phrase, size, "Pass phrase for your key: ", 0) != 0)
		return -1;
	return (int)strlen(phrase);
}

static int ask_stdin(char *phrase, int size, int writing, void *unused)
{
	return fgets(phrase, size, stdin) ? (int)strcspn(phrase, "\r\n") : -1;
}

static void put_field(const char *label, const char *value)
{
	printf("%-9s: ", label);
	braid_put_printable(stdout, value);
	putchar('\n');
}

static const char *kind_name(X509 *cert)
{
	static const char *const names[] = {
		[BRAID_NOT_PROXY] = "end entity credential",
		[BRAID_PROXY_FULL] = "RFC 3820 compliant impersonation proxy",
		[BRAID_PROXY_LIMITED] = "RFC 3820 compliant limited proxy",
		[BRAID_PROXY_INDEPENDENT] = "RFC 3820 compliant independent proxy",
		[BRAID_PROXY_RESTRICTED] = "RFC 3820 compliant restricted proxy",
	};

	return names[braid_proxy_kind(cert)];
}

/* The labels and their order are grid-proxy-info's, which scripts read. */
static void describe(const struct braid_cred *cred, const char *path, long left)
{
	X509 *cert = braid_cred_cert(cred), *owner = braid_proxy_identity(cred->chain);
	char subject[BRAID_DN_SIZE], issuer[BRAID_DN_SIZE], identity[BRAID_DN_SIZE] = "";
	char strength[32], time_left[32];
	int bits = EVP_PKEY_get_bits(X509_get0_pubkey(cert));
	json_t *event = report_event("credential");

	snprintf(strength, sizeof(strength), "%d bits", bits);
	snprintf(time_left, sizeof(time_left), "%ld:%02ld:%02ld", left / 3600, left / 60 % 60,
		 left % 60);
	const char *const fields[][2] = {
		{ "subject", braid_dn_subject(cert, subject) },
		{ "issuer", braid_dn_text(X509_get_issuer_name(cert), issuer) },
		{ "identity", owner ? braid_dn_subject(owner, identity) : "" },
		{ "type", kind_name(cert) },
		{ "strength", strength },
		{ "path", path },
		{ "timeleft", time_left },
	};

	for (size_t i = 0; i < BRAID_COUNT(fields); i++) {
		if (event)
			report_set_text(event, fields[i][0], "", fields[i][1]);
		else
			put_field(fields[i][0], fields[i][1]);
	}
	report_set_number(event, "seconds_left", (uint64_t)left);
	report_emit(event);
}

static long seconds_left(const struct braid_cred *cred)
{
	long left = braid_cred_expiry(cred) - time(nullptr);

	return MAX(left, 0);
}

static int make_proxy(const struct options *options, const struct braid_cred *user, time_t seconds,
		      unsigned bits, struct braid_error *err)
{
	char standard[PATH_MAX];
	const char *path = options->out ? options->out : standard;
	EVP_PKEY *key = EVP_RSA_gen(bits);
	X509 *cert = key ? braid_proxy_sign(user, key, options->limited, time(nullptr) + seconds)
			 : nullptr;
	struct braid_cred proxy;
	int rc = cred_assemble(&proxy, key, cert, user, err);

	braid_path_proxy(standard);
	if (rc == 0)
		rc = cred_save_parts(path, &proxy, CRED_CERT | CRED_KEY | CRED_CHAIN, err);
	if (rc == 0 && seconds_left(user) < seconds)
		report_warning("your certificate expires before then, and the proxy with it");
	if (rc == 0 && !options->quiet)
		describe(&proxy, path, seconds_left(&proxy));
	braid_cred_dispose(&proxy);
	return rc;
}

void command_cred_proxy(const struct options *options)
{
	char standard_cert[PATH_MAX], standard_key[PATH_MAX];
	time_t seconds = DEFAULT_SECONDS;
	uint64_t bits = BITS_LEAST;
	struct braid_error err;
	struct braid_cred user;

	if (!parse_lifetime(options->valid, &seconds))
		return;
	if (options->bits &&
	    (!braid_parse_number(options->bits, BITS_MOST, &bits) || bits < BITS_LEAST)) {
		report_usage("--bits takes a number from %d to %d", BITS_LEAST, BITS_MOST);
		return;
	}
	braid_path_user(standard_cert, standard_key);
	int rc = braid_cred_load(&user, options->cert ? options->cert : standard_cert,
				 options->key ? options->key : standard_key,
				 options->phrase_from_stdin ? ask_stdin : ask_terminal, &err);

	if (rc < 0 && !err.remedy)
		err.remedy = rc == -ENOENT ? "name your certificate and key with --cert and --key; "
					     "if you have none, use ssh (HOST:PATH), or make them "
					     "with 'braid cred init'"
					   : "name your certificate and key with --cert and --key";
	if (rc == 0)
		rc = braid_cred_check(&user, &err);
	if (rc == 0)
		rc = make_proxy(options, &user, seconds, (unsigned)bits, &err);
	if (rc < 0)
		report_error("", nullptr, &err);
	braid_cred_dispose(&user);
}

void command_cred_info(const struct options *options)
{
	char standard[PATH_MAX];
	const char *path = options->count ? options->operands[0] : standard;
	struct braid_error err;
	struct braid_cred cred;
	time_t needed = 1;

	if (!parse_lifetime(options->valid, &needed))
		return;
	braid_path_proxy(standard);
	int rc = braid_cred_load(&cred, path, nullptr, nullptr, &err);

	if (rc == 0 && !options->quiet)
		describe(&cred, path, seconds_left(&cred));
	if (rc == 0)
		rc = braid_cred_check(&cred, &err);
	if (rc == 0 && seconds_left(&cred) < needed)
		rc = braid_fail(&err, BRAID_FAULT_CREDENTIALS, EKEYEXPIRED, "%s expires too soon",
				path);
	if (rc < 0 && !err.remedy)
		err.remedy = "make a proxy with 'braid cred proxy'";
	if (rc < 0)
		report_error("", nullptr, &err);
	braid_cred_dispose(&cred);
}
