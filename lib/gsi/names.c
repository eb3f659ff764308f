#include "gsi/names.h"

#include <ctype.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <strings.h>

#include "util.h"
#include "wire/text.h"

char *braid_dn_text(const X509_NAME *name, char out[BRAID_DN_SIZE])
{
	char *text = X509_NAME_oneline(name, nullptr, 0);

	stpcpy(out, text && strlen(text) < BRAID_DN_SIZE ? text : "");
	OPENSSL_free(text);
	return out;
}

bool braid_dn_canonical(const char *dn, char out[BRAID_DN_SIZE])
{
	static const char *const aliases[][2] = {
		{ "/e=", "/emailaddress=" },
		{ "/email=", "/emailaddress=" },
		{ "/userid=", "/uid=" },
	};
	size_t used = 0;

	while (*dn && used < BRAID_DN_SIZE) {
		char single[5] = { (char)tolower((unsigned char)*dn) };
		const char *piece = single;

		for (size_t i = 0; i < BRAID_COUNT(aliases) && piece == single; i++)
			if (*dn == '/' && braid_scan_word(&dn, aliases[i][0]))
				piece = aliases[i][1];
		if (piece == single) {
			unsigned char byte = (unsigned char)*dn++;

			if (byte < ' ' || byte > '~')
				snprintf(single, sizeof(single), "\\x%02x", byte);
		}
		used += (size_t)snprintf(out + used, BRAID_DN_SIZE - used, "%s", piece);
	}
	return used > 0 && used < BRAID_DN_SIZE;
}

bool braid_dn_equal(const char *a, const char *b)
{
	char first[BRAID_DN_SIZE], second[BRAID_DN_SIZE];

	return braid_dn_canonical(a, first) && braid_dn_canonical(b, second) &&
	       strcmp(first, second) == 0;
}

/* The names that a certificate has shown so far, for the refusal. */
struct shown {
	char text[400];
	bool any_dns;
};

static void show(struct shown *shown, const char *name)
{
	size_t used = strlen(shown->text);

	snprintf(shown->text + used, sizeof(shown->text) - used, "%s%s", used ? ", " : "", name);
}

/* Without alternative names, the host is the first CN, less any "host/" or "ftp/" in front. */
static bool common_name_is(X509 *cert, const char *host, size_t host_len, struct shown *shown)
{
	char text[256];
	int len = X509_NAME_get_text_by_NID(X509_get_subject_name(cert), NID_commonName, text,
					    sizeof(text));

	if (len <= 0 || (size_t)len != strlen(text))
		return false;
	const char *slash = strchr(text, '/'), *name = slash ? slash + 1 : text;

	show(shown, name);
	return strlen(name) == host_len && strncasecmp(name, host, host_len) == 0;
}

static void show_dns_names(X509 *cert, struct shown *shown)
{
	GENERAL_NAMES *names = X509_get_ext_d2i(cert, NID_subject_alt_name, nullptr, nullptr);

	for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
		const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);

		if (name->type == GEN_DNS) {
			shown->any_dns = true;
			show(shown, (const char *)ASN1_STRING_get0_data(name->d.dNSName));
		}
	}
	GENERAL_NAMES_free(names);
}

int braid_check_host(X509 *cert, const char *host, struct braid_error *err)
{
	size_t len = strlen(host);
	struct shown shown = {};

	len -= len > 1 && host[len - 1] == '.';
	/* Only an address that the user gave counts: one from DNS could be any host's. */
	if (X509_check_host(cert, host, len, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, nullptr) == 1 ||
	    X509_check_ip_asc(cert, host, 0) == 1)
		return 0;
	show_dns_names(cert, &shown);
	if (!shown.any_dns && common_name_is(cert, host, len, &shown))
		return 0;
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
				       "the server's certificate is for %s, not for %s", shown.text,
				       host),
			    "use that name in the URL, or name the certificate with --subject");
}
