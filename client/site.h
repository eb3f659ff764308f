/* The way to one URL's files, by whichever protocol its server speaks. */
#pragma once
#include "client.h"
#include "engine/peer/peer.h"
#include "ssh.h"

struct site {
	struct peer peer; /* its link is null unless braid/1 is spoken */
	const struct braid_url *url;
	struct endpoint *endpoint; /* under braid/1, it cannot copy: the peer does */

	struct endpoint *login; /* the GridFTP endpoint that chose braid/1 */
	struct ssh ssh;
	SSL_CTX *tls;
	struct braid_join join;
	struct braid_link_config config;
};

/* A braid/1 login is not waited for, so a refusal shows in the first thing asked of it. The site
 * must not move, and is closed even if this fails. */
int site_open(struct site *site, struct client *client, const struct braid_url *url,
	      enum braid_side side, struct braid_error *err);
/* The same for a command that copies nothing, but it waits for the server to accept the login. */
int site_log_in(struct site *site, struct client *client, const struct braid_url *url,
		struct braid_error *err);
/* The two ends of a copy. Two servers are spoken to in GridFTP, which has them connect. */
int site_open_both(struct site *source, struct site *target, struct client *client,
		   const struct braid_url *from, const struct braid_url *to,
		   struct braid_error *err);
void site_close(struct site *site);

/* Whether the server has accepted the login, or was lost between braid/1's handshake and its
 * answer. err is what ended the work, or null. */
bool site_was_reached(const struct site *site, const struct braid_error *err);
/* Passes rc through, with a better account of an ssh that never reached braid. */
int site_explain(struct site *site, int rc, struct braid_error *err);
