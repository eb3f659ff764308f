/* Inside the endpoint for gsiftp:// and ftp:// servers. */
#pragma once
#include "client.h"
#include "control.h"
#include "engine/link.h"

/* From FEAT. */
struct features {
	bool dcau, parallel, mlst;
	bool braid; /* stages uploads, sums in flight, and keeps the text of links */
	enum braid_algorithm check; /* the best checksum in common, or BRAID_ALGORITHMS */
};

/* The last directory that names were looked for in. */
struct directory_memory {
	char path[PATH_MAX];
	bool listed, whole;
	struct known *known;
	size_t count, capacity;
};

struct gridftp {
	struct endpoint endpoint;
	const struct braid_url *url;
	bool offers_braid; /* if the server takes that up, connecting stops after the handshake */
	struct directory_memory memory;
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

/* The URL must outlive it. Returns NULL without memory. */
struct endpoint *gridftp_new(struct client *client, const struct braid_url *url,
			     enum braid_side side);

/* gridftp_look.c */
int gridftp_look(struct endpoint *self, struct place place, struct braid_entry *entry,
		 struct braid_error *err);

/* gridftp_login.c: logs in, unless the last login is still good. Every operation starts with it. */
int gridftp_connect(struct endpoint *self, struct braid_error *err);
void gridftp_disconnect(struct gridftp *remote);
/* Has braid-server flush what this login has changed. Other servers cannot be asked. */
int gridftp_flush(struct gridftp *remote, struct braid_error *err);

/* gridftp_data.c */
struct exchange {
	const char *verb, *path;
	bool sending;
	uint64_t size;			 /* or BRAID_SIZE_UNKNOWN */
	struct item *item;		 /* whose progress this is, or NULL for a listing */
	struct sink *sink;		 /* of a download, or NULL */
	const struct braid_ranges *held; /* what the receiver has already, or NULL */
	struct braid_channel channel;
};

/* Runs one transfer command to its final reply. The caller disposes of the channel. */
int gridftp_exchange(struct gridftp *remote, struct exchange *exchange, struct braid_error *err);
void gridftp_close_streams(struct gridftp *remote);

/* gridftp_file.c */
int gridftp_fetch(struct endpoint *self, struct item *item, struct sink *to,
		  struct braid_error *err);
/* Uploads the item's source to path, and checks it. */
int gridftp_put(struct gridftp *remote, struct item *item, struct endpoint *source,
		const char *path, struct braid_error *err);
int gridftp_ask_size(struct gridftp *remote, const char *path, uint64_t *size,
		     struct braid_error *err);
/* Reads the reply to a CKSM. */
int gridftp_read_sum(struct gridftp *remote, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err);

/* gridftp_resume.c */
enum { RESUMABLE_SIZE = 8 << 20 };

/* Whether an upload that is cut off is worth keeping under its hidden name. */
bool gridftp_can_resume(const struct gridftp *remote, const struct item *item);
/* Adds what need not be sent again, of the item that is open as fd, to *held. */
void gridftp_find_held(struct gridftp *remote, struct item *item, int fd, const char *path,
		       struct braid_ranges *held);

/* gridftp_target.c */
int gridftp_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int gridftp_adjust(struct endpoint *self, const struct item *item, struct braid_error *err);
int gridftp_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		  struct braid_error *err);
int gridftp_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		   struct braid_error *err);
