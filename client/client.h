/* What the parts of one command share, beyond the library's context. */
#pragma once
#include "engine/job/endpoint.h"
#include "engine/share.h"
#include "gsi/cred.h"
#include "gsi/names.h"
#include "options.h"
#include "wire/url.h"

struct client {
	struct context context;
	struct braid_share share;
	const struct options *options;
	bool lists, copies;	  /* what logins must be fit for */
	bool tries_streams;	  /* further braid/1 streams are dialled, needed or not */
	atomic_bool many_files;	  /* data connections are worth keeping */
	atomic_bool passive_only; /* the server cannot connect to us */
	atomic_bool called_back;  /* it has */
	atomic_int aides;	  /* logins that only help another */
	pthread_mutex_t data_cred_lock;
	struct braid_cred data_cred; /* what servers are given by DCSC */
	char data_subject[BRAID_DN_SIZE];
	/* Of the job in hand: */
	bool between_servers;
	bool shares_cred; /* its two servers would have no proxy in common */
	atomic_bool warned_of_expiry, warned_of_passive, warned_of_paths, warned_of_mptcp;
	atomic_bool warned_of_congestion, warned_of_weight;
	struct braid_path paths[BRAID_PATHS_MAX]; /* of --path; a port of 0 is the server's own */
};

void client_init(struct client *client, const struct options *options);
void client_dispose(struct client *client);
/* Loads or makes data_cred, if that has not been done. Any thread may call it. */
int client_load_data_cred(struct client *client, struct braid_error *err);

static inline struct client *client_of(const struct endpoint *endpoint)
{
	return (struct client *)endpoint->context;
}

static inline const struct options *options_of(const struct endpoint *endpoint)
{
	return client_of(endpoint)->options;
}
