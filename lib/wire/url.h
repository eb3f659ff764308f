/* What a user names as a source or a target. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "error.h"

enum braid_scheme {
	BRAID_SCHEME_FILE,  /* a path, or file:// */
	BRAID_SCHEME_STDIO, /* "-" */
	BRAID_SCHEME_GSIFTP,
	BRAID_SCHEME_FTP,
	BRAID_SCHEME_SSH, /* [user@]host:path, or sshftp://; port is 0 unless given */
};

struct braid_url {
	enum braid_scheme scheme;
	const char *user, *password; /* or null */
	const char *host;	     /* an IPv6 address has no brackets here */
	uint16_t port;
	bool is_sshftp;	    /* the far end may be a GridFTP server */
	const char *path;   /* decoded; "/~/a" has become "~/a" */
	const char *origin; /* "gsiftp://host:port" or "host:" as typed, without any password; "" if
			       local */
	char *storage;
};

/* Returns 0, -EINVAL or -ENOMEM. Dispose of the URL either way. */
int braid_url_parse(struct braid_url *url, const char *text, struct braid_error *err);
void braid_url_dispose(struct braid_url *url);

static inline bool braid_url_is_remote(const struct braid_url *url)
{
	return url->host;
}

/* What goes between an origin and a path to make a URL again: "~/a" has lost its slash. */
static inline const char *braid_url_separator(const char *origin, const char *path)
{
	return strstr(origin, "://") && *path != '/' ? "/" : "";
}

/* Whether one login serves both. */
bool braid_url_same_site(const struct braid_url *a, const struct braid_url *b);
