/* Inside the endpoint for gsiftp:// and ftp:// servers. */
#pragma once
#include "control.h"
#include "endpoint.h"
#include "engine/link.h"

/* From FEAT. */
struct features {
	bool dcau, parallel, mlst;
	bool braid; /* stages uploads, sums in flight, and keeps the text of links */
	enum braid_algorithm check; /* the best checksum in common, or BRAID_ALGORITHMS */
};

struct gridftp {
	struct endpoint endpoint;
	struct control control;
	struct features features;

	SSL_CTX *tls;
	struct braid_cred cred;
	struct braid_trust trust;
	char identity[BRAID_DN_SIZE];
	time_t renewal_checked;

	bool extended; /* the server is in MODE E */
	struct braid_link *link;
	struct braid_link_config config; /* of link */

	/* Uploads that only SITE SYNC will make stable: on this login, and on one that was lost. */
	bool unflushed, unflushed_lost;
};

/* gridftp_login.c: logs in, unless the last login is still good. Every operation starts with it. */
int gridftp_connect(struct endpoint *self, struct braid_error *err);
void gridftp_disconnect(struct gridftp *remote);
/* Has braid-server flush what this login has changed. Other servers cannot be asked. */
int gridftp_flush(struct gridftp *remote, struct braid_error *err);

/* gridftp_data.c */
struct exchange {
	const char *verb, *path;
	bool sending;
	uint64_t size;	   /* or BRAID_SIZE_UNKNOWN */
	struct item *item; /* whose progress this is, or NULL for a listing */
	struct braid_channel channel;
};

/* Runs one transfer command to its final reply. The caller disposes of the channel. */
int gridftp_exchange(struct gridftp *remote, struct exchange *exchange, struct braid_error *err);
void gridftp_close_streams(struct gridftp *remote);

/* gridftp_file.c */
int gridftp_fetch(struct endpoint *self, struct item *item, const struct local_file *to,
		  struct braid_error *err);
/* Uploads the item's source to path, and checks it. */
int gridftp_put(struct gridftp *remote, struct item *item, struct endpoint *source,
		const char *path, struct braid_error *err);
/* Reads the reply to a CKSM. */
int gridftp_read_sum(struct gridftp *remote, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err);

/* gridftp_target.c */
int gridftp_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int gridftp_finish_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int gridftp_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		  struct braid_error *err);
int gridftp_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		   struct braid_error *err);
