/* What the listener prepares once, and each connection's process inherits. */
#pragma once
#include <openssl/ssl.h>

#include "engine/link.h"
#include "options.h"

struct server {
	struct options options;
	SSL_CTX *tls;
	union braid_address data_address;	     /* of -data-interface, or zeroed */
	union braid_address dials_from;		     /* the same, unless it is a NAT's */
	union braid_address offers[BRAID_PATHS_MAX]; /* of -paths */
	size_t offer_count;
	mode_t file_mode; /* for new files */
	bool started_as_root;
	char *greeting, *login_message; /* lines; the second may be NULL */
};

/* setup.c: checks the options, and makes the rest from them. Dispose of it even if this fails. */
int server_prepare(struct server *server, struct braid_error *err);
void server_dispose(struct server *server);
/* Returns false, having told the peer, unless the settings let it connect. */
bool server_admits(const struct server *server, int fd, const union braid_address *peer);

/* Accepts connections until SIGTERM or SIGINT, and forks for each. It starts no thread, and parses
 * nothing that a peer sends. Logins that are under way outlive it. */
int listener_run(const struct server *server, struct braid_error *err);

/* Serves one connection, in its own process. */
__attribute__((noreturn)) void session_run(const struct server *server, int fd,
					   const union braid_address *local,
					   const union braid_address *peer);
