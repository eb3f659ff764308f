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
	union braid_address metrics; /* of -metrics-address, or zeroed */
	size_t waiting_max;	     /* the setting, or what the limit on descriptors leaves */
	mode_t file_mode;	     /* for new files */
	bool started_as_root;
	char *greeting;	     /* the whole reply, as it is sent */
	char *login_message; /* lines, or null */
};

/* setup.c: checks the options, and makes the rest from them. Dispose of it even if this fails. */
int server_prepare(struct server *server, struct braid_error *err);
void server_dispose(struct server *server);
/* Names the settings that have no effect, in the log or else on standard error. */
void server_tell_warnings(struct server *server, bool logged);

/* checks.c, for server_prepare. The credentials come last, once it has changed directory. */
int server_check(const struct server *server, struct braid_error *err);
int server_check_credentials(const struct server *server, struct braid_error *err);

/* reload.c: what the settings are read in, and can change. */
struct surroundings {
	char **variables, *directory;
};

struct invocation {
	int argc;
	char **argv;
	struct surroundings surroundings;
};

/* Dispose of them even if this fails. */
int surroundings_save(struct surroundings *saved, struct braid_error *err);
void surroundings_dispose(struct surroundings *saved);
/* Loads and prepares a second server, and opens its logs. After an error the process is as it was.
 * Dispose of it either way. */
int server_load_again(struct server *fresh, const struct invocation *invocation,
		      struct braid_error *err);

/* background.c: writes the pidfile, and detaches if that is wanted. Whoever started the server
 * finds the file written, and the port open, when its command returns. */
int background_enter(const struct options *options, struct braid_error *err);

/* Accepts connections and forks for each, until SIGTERM or SIGINT, and then waits for transfers to
 * finish. SIGHUP replaces *server. It starts no thread, and reads nothing that a peer sends. */
int listener_run(struct server *server, const struct invocation *invocation,
		 struct braid_error *err);

/* Serves one connection that has been greeted, in its own process. */
[[noreturn]] void session_run(const struct server *server, int fd, const union braid_address *local,
			      const union braid_address *peer, uint64_t accepted_ms);
