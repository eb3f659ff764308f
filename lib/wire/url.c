#include "wire/url.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util.h"
#include "wire/address.h"
#include "wire/text.h"

static const struct scheme {
	const char *prefix;
	enum braid_scheme scheme;
	uint16_t port;
} schemes[] = {
	{ "gsiftp://", BRAID_SCHEME_GSIFTP, 2811 },
	{ "ftp://", BRAID_SCHEME_FTP, 21 },
	{ "sshftp://", BRAID_SCHEME_SSH, 0 },
	{ "file://", BRAID_SCHEME_FILE, 0 },
};

static int refuse(struct braid_error *err, const char *cause)
{
	return braid_advise(
		err, braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "%s", cause),
		"write gsiftp://HOST[:PORT]/PATH, ftp://HOST[:PORT]/PATH, HOST:PATH, or a local "
		"path (with ./ in front if its first name has a colon)");
}

static int parse_host(struct braid_url *url, char *text, struct braid_error *err)
{
	char *host, *digits;
	uint64_t port = url->port;

	if (!braid_address_split(text, &host, &digits))
		return refuse(err, "the URL's IPv6 address lacks its closing bracket");
	if (host == text && strchr(host, ':'))
		return refuse(err, "an IPv6 address needs brackets, and a port only one colon");
	if (digits && (!braid_parse_number(digits, 65535, &port) || port == 0))
		return refuse(err, "the URL's port is not a number from 1 to 65535");
	url->host = host;
	url->port = (uint16_t)port;
	/* ssh would take it for an option. */
	if (*host == '-')
		return refuse(err, "a host's name cannot start with '-'");
	/* A list would escape these, and a host has no escapes. */
	for (const char *at = host; *at; at++)
		if ((unsigned char)*at < ' ' || strchr("\"\\", *at))
			return refuse(
				err, "a host's name cannot hold a control character, '\"' or '\\'");
	return *host ? 0 : refuse(err, "the URL names no host");
}

/* [USER[:PASSWORD]@]HOST[:PORT], cut up in place. origin receives it without the password. */
static int parse_authority(struct braid_url *url, char *authority, char *origin,
			   struct braid_error *err)
{
	char *at = strrchr(authority, '@');

	if (at) {
		char *password = authority;

		*at = '\0';
		url->user = strsep(&password, ":");
		url->password = password;
		origin = stpcpy(stpcpy(origin, authority), "@");
		if (!braid_percent_decode(authority) ||
		    (password && !braid_percent_decode(password)))
			return refuse(err, "the URL holds %00");
		authority = at + 1;
	}
	stpcpy(origin, authority);
	return parse_host(url, authority, err);
}

static int parse_url(struct braid_url *url, const struct scheme *scheme, const char *rest,
		     struct braid_error *err)
{
	size_t len = strcspn(rest, "/"), room = strlen(scheme->prefix) + strlen(rest) + 2;
	char *authority = url->storage = calloc(3, room);

	if (!authority)
		return braid_no_memory(err);
	char *path = authority + room, *origin = path + room;

	memcpy(authority, rest, len);
	stpcpy(path, rest[len] ? rest + len : "/");
	url->scheme = scheme->scheme;
	url->is_sshftp = scheme->scheme == BRAID_SCHEME_SSH;
	url->port = scheme->port;
	url->path = path;
	if (!braid_percent_decode(path))
		return refuse(err, "the URL holds %00");
	if (url->scheme == BRAID_SCHEME_FILE)
		return len == 0 || strcasecmp(authority, "localhost") == 0
			       ? 0
			       : refuse(err, "a file:// URL cannot name a host");
	url->path += strncmp(path, "/~", 2) == 0;
	url->origin = origin;
	return parse_authority(url, authority, stpcpy(origin, scheme->prefix), err);
}

/* [USER@]HOST:PATH, with len bytes before the colon. Nothing in it is an escape. */
static int parse_ssh(struct braid_url *url, const char *text, size_t len, struct braid_error *err)
{
	char *origin = url->storage = calloc(2, len + 2);

	if (!origin)
		return braid_no_memory(err);
	char *authority = memcpy(origin + len + 2, text, len), *at = strrchr(authority, '@');

	url->scheme = BRAID_SCHEME_SSH;
	url->origin = memcpy(origin, text, len + 1);
	url->path = text[len + 1] ? text + len + 1 : ".";
	if (at) {
		*at = '\0';
		url->user = authority;
	}
	return parse_host(url, at ? at + 1 : authority, err);
}

/* Where the colon of that form would be. An IPv6 address has colons of its own. */
static size_t host_length(const char *text)
{
	size_t len = strcspn(text, ":/[");

	if (text[len] == '[' && (len == 0 || text[len - 1] == '@'))
		len += strcspn(text + len, "]/");
	return len + strcspn(text + len, ":/");
}

int braid_url_parse(struct braid_url *url, const char *text, struct braid_error *err)
{
	*url = (struct braid_url){ .path = text, .origin = "" };
	for (size_t i = 0; i < BRAID_COUNT(schemes); i++)
		if (braid_scan_word(&text, schemes[i].prefix))
			return parse_url(url, &schemes[i], text, err);
	if (strcmp(text, "-") == 0)
		url->scheme = BRAID_SCHEME_STDIO;
	if (!*text)
		return refuse(err, "the name is empty");
	size_t len = host_length(text);

	if (strncmp(text + len, "://", 3) == 0 || strncmp(text + len, "::", 2) == 0)
		return refuse(err, "braid does not speak this kind of URL");
	return text[len] == ':' ? parse_ssh(url, text, len, err) : 0;
}

void braid_url_dispose(struct braid_url *url)
{
	free(url->storage);
	url->storage = nullptr;
}

bool braid_url_same_site(const struct braid_url *a, const struct braid_url *b)
{
	if (!a->host || !b->host)
		return a->host == b->host;
	return a->scheme == b->scheme && a->port == b->port && strcasecmp(a->host, b->host) == 0 &&
	       strcmp(a->user ? a->user : "", b->user ? b->user : "") == 0;
}
