/* Inside the endpoint for gsiftp:// and ftp:// servers. */
#pragma once
#include "audit.h"
#include "client.h"
#include "control.h"
#include "engine/job/local.h"
#include "engine/link.h"
#include "ssh.h"

/* From FEAT. */
struct features {
	bool dcau, dcsc, parallel, mlst, eret, spas, getput;
	bool file_dsi; /* Globus's own, for plain files */
	bool dsi;      /* braid's, in a Globus server */
	bool dcache; /* lists only in stream mode, keeps no connection, and sums only whole files */
	bool braid;  /* stages uploads, sums in flight, and keeps the text of links */
};

/* The last directory that names were looked for in. */
struct directory_memory {
	char path[PATH_MAX];
	bool listed, whole;
	struct known *known;
	size_t count, capacity;
};

/* Replies that were asked for before they were needed, in order. */
struct foresight {
	struct foreseen {
		char *command, *reply;
		int code;
	} replies[BATCH_FILES];
	size_t count;
	size_t root; /* the first that has not been asked about */
	TAILQ_HEAD(listings, listing_ahead) listings;
	size_t listing_bytes;
};

/* Directories that the job will enter. They are made together, when the first of them is due. */
struct coming_dirs {
	char *wanted[BATCH_FILES];
	void *made; /* a search tree of paths */
	size_t wanted_count, made_count;
};

enum { AIDES_MAX = 15 };

struct gridftp {
	struct endpoint endpoint;
	const struct braid_url *url;
	struct directory_memory memory;
	struct foresight foresight;
	struct coming_dirs coming;
	struct ssh ssh;
	struct control control;
	struct features features;
	bool logged_in; /* and not logged out since, though the connection may have broken */

	SSL_CTX *tls;
	struct braid_cred cred;
	struct braid_trust trust;
	char identity[BRAID_DN_SIZE];
	time_t renewal_checked;
	enum delegation delegation; /* the first login settles it as never or always */

	struct braid_link *link;
	struct braid_link_config config; /* of link */
	struct gridftp
		*aides[AIDES_MAX]; /* further logins, for other threads that work for this one */

	unsigned joined;   /* without a link: the streams that it keeps to another server */
	bool offers_braid; /* if the server takes that up, connecting stops after the handshake */
	bool striped;	   /* its data connections go to all its nodes */
	bool extended;	   /* the server is in MODE E */
	/* Uploads that only SITE SYNC will make stable: on this login, and on one that was lost. */
	bool unflushed, unflushed_lost;
	bool chose_congestion; /* and so the server is asked what took effect */
};

/* The URL must outlive it. Returns null without memory. */
struct endpoint *gridftp_new(struct client *client, const struct braid_url *url,
			     enum braid_side side);

/* The one at that index, which is made if need be, but not logged in. null if there are too many.
 */
struct gridftp *gridftp_aide(struct gridftp *remote, unsigned index);

static inline struct gridftp *gridftp_of(struct endpoint *endpoint)
{
	return (struct gridftp *)endpoint;
}

#define SUM_VERB "CKSM %s 0 -1"

/* gridftp_ahead.c: has the reply to "VERB PATH" as the control's last, if it was foreseen. */
bool gridftp_recall(struct gridftp *remote, const char *verb, const char *path);
/* If path is that of one of the order's roots, asks about those that follow it. */
void gridftp_foresee_roots(struct gridftp *remote, const char *path);
void gridftp_foresee_sums(struct endpoint *self, struct item *const *items, size_t count,
			  enum braid_algorithm algorithm);
/* Drops what was foreseen of a path, or with null, every reply. */
void gridftp_forget(struct gridftp *remote, const char *path);

/* gridftp_list.c */
int gridftp_list(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		 struct braid_error *err);
void gridftp_forget_listings(struct gridftp *remote);
/* Visits the names in the whole text of an MLSD. */
int gridftp_parse_listing(const char *text, size_t len, visit_fn *visit, void *arg,
			  struct braid_error *err);

/* gridftp_look.c */
int gridftp_look(struct endpoint *self, struct place place, struct braid_entry *entry,
		 struct braid_error *err);

/* gridftp_login.c: logs in, unless the last login is still good. Every operation starts with it. */
int gridftp_connect(struct endpoint *self, struct braid_error *err);
/* The first logins at two servers that are to connect to each other. Either may be null, for want
 * of memory. */
int gridftp_connect_both(struct endpoint *source, struct endpoint *target, struct braid_error *err);
void gridftp_disconnect(struct gridftp *remote);
/* Adds what a reply to FEAT lists, cutting the text up. */
void gridftp_parse_features(struct gridftp *remote, char *text);
/* Has braid-server flush what this login has changed. Other servers cannot be asked. */
int gridftp_flush(struct gridftp *remote, struct braid_error *err);

/* gridftp_terms.c: what follows each login. */
int gridftp_agree(struct gridftp *remote, struct braid_error *err);
/* Whether data connections are to show the client's data_cred, and not the user's proxy. */
bool gridftp_shares_cred(const struct gridftp *remote);
/* Lowers or raises how data connections are protected. */
int gridftp_protect(struct gridftp *remote, enum braid_protection protection,
		    struct braid_error *err);

/* gridftp_ports.c: whether a file of that size is worth striping. A listing must not be. */
bool gridftp_stripes(const struct gridftp *remote, uint64_t size);
/* These two only send. */
int gridftp_set_mode(struct gridftp *remote, bool extended, bool striped, struct braid_error *err);
/* Tells the server where to connect, with so many streams in MODE E. */
int gridftp_give_ports(struct gridftp *remote, const struct braid_striping *ports, unsigned streams,
		       struct braid_error *err);
/* Has it listen. The addresses are as it names them. */
int gridftp_ask_for_ports(struct gridftp *remote, struct braid_striping *ports,
			  struct braid_error *err);
/* The same from a 127, after GET or PUT. */
int gridftp_read_ports(struct gridftp *remote, struct braid_striping *ports,
		       struct braid_error *err);
/* Replaces those that must not be dialled with the server's own address. */
void gridftp_screen_ports(const struct gridftp *remote, struct braid_striping *ports,
			  bool other_hosts);
/* Listens for the server, at config.listener, and tells it so. */
int gridftp_offer_port(struct gridftp *remote, struct braid_error *err);

/* gridftp_data.c */
enum { VERB_SIZE = 64 };

struct exchange {
	const char *verb, *path;
	bool sending;
	uint64_t size;			 /* or BRAID_SIZE_UNKNOWN */
	struct item *item;		 /* whose progress this is, or null for a listing */
	struct sink *sink;		 /* of a download, or null */
	const struct braid_ranges *held; /* what the receiver has already, or null */
	struct audit *audit;		 /* or null */
	bool can_split; /* if the server cannot connect to us, give -EAGAIN, and do not fall back */
	struct braid_channel channel;
};

/* Runs one transfer command to its final reply. The caller disposes of the channel. */
int gridftp_exchange(struct gridftp *remote, struct exchange *exchange, struct braid_error *err);
/* Reads one reply while a transfer command is owed its last. Sets *began at a 125 or 150, and gives
 * range markers to the audit, if there is one. */
int gridftp_take_reply(struct gridftp *remote, bool *began, struct audit *audit,
		       struct braid_error *err);
/* How many suit a file of that size, in MODE E. 0 for stream mode. */
unsigned gridftp_streams_for(struct gridftp *remote, uint64_t size, bool sending);
/* Makes sure of a link in MODE E. */
int gridftp_open_streams(struct gridftp *remote, bool sending, struct braid_error *err);
void gridftp_close_streams(struct gridftp *remote);
/* Returns 1 if the server will leave out what is held, or 0 if it will not. */
int gridftp_restart(struct gridftp *remote, const struct braid_ranges *held,
		    struct braid_error *err);
int gridftp_announce_size(struct gridftp *remote, uint64_t size, struct braid_error *err);
/* Whether the transfer is to go by GET or PUT, with the address following as a 127. */
bool gridftp_redirects(const struct gridftp *remote, const char *verb, const char *path);
/* After a failure: stops what the server is doing, and reads the replies that are owed or else
 * closes the connection. One that tells more than a broken data connection replaces the error. */
int gridftp_wind_up(struct gridftp *remote, bool waits_in_vain, int rc, struct braid_error *err);

/* gridftp_file.c */
int gridftp_fetch(struct endpoint *self, struct item *item, struct sink *to,
		  struct braid_error *err);
/* Brings the item's source, which is local or a server, to path, and checks it. */
int gridftp_put(struct gridftp *remote, struct item *item, struct endpoint *source,
		const char *path, struct braid_error *err);
/* The command for the item, or for the order's part of it. */
const char *gridftp_verb(const struct gridftp *remote, const struct item *item, bool sending,
			 char verb[VERB_SIZE]);

/* gridftp_ranges.c: a download in stream mode, by several logins at once. */
bool gridftp_can_split(struct gridftp *remote, const struct item *item, const struct sink *to);
int gridftp_fetch_ranges(struct gridftp *remote, struct item *item, struct sink *to,
			 struct braid_error *err);

/* gridftp_third.c: has one server send to the other. */
int gridftp_pass(struct gridftp *source, struct gridftp *target, struct exchange *exchange,
		 struct braid_error *err);
/* Makes sure of data connections between them, in MODE E. */
int gridftp_join(struct gridftp *source, struct gridftp *target, struct braid_error *err);

/* gridftp_batch.c */
size_t gridftp_gather(struct endpoint *self, struct item *const *items, size_t count);
size_t gridftp_stage_many(struct endpoint *self, struct item *const *items, size_t count,
			  struct endpoint *source);

/* gridftp_resume.c */
enum { RESUMABLE_SIZE = 8 << 20 };

/* Whether an upload that is cut off is worth keeping under its hidden name. */
bool gridftp_can_resume(const struct gridftp *remote, const struct item *item);
/* Adds what need not be sent again to *held. */
void gridftp_find_held(const struct comparison *comparison, struct item *item,
		       struct braid_ranges *held);

/* gridftp_dirs.c */
void gridftp_foresee_dir(struct endpoint *self, struct place place);
void gridftp_forget_dirs(struct gridftp *remote);
int gridftp_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int gridftp_adjust(struct endpoint *self, const struct item *item, struct braid_error *err);
bool gridftp_adjust_many(struct endpoint *self, struct item *const *items, size_t count);
/* Gives a path the item's mode and time. The third is the other two. */
int gridftp_send_attributes(struct gridftp *remote, const struct item *item, const char *path,
			    struct braid_error *err);
int gridftp_finish_attributes(struct gridftp *remote, int rc, struct braid_error *err);
int gridftp_set_attributes(struct gridftp *remote, const struct item *item, const char *path,
			   struct braid_error *err);

/* gridftp_target.c */
struct staged_upload {
	size_t box_len; /* if not 0, the file lies in a private directory: this much of path */
	char path[];
};

/* Returns null without memory. */
struct staged_upload *gridftp_name_staged(const struct gridftp *remote, const struct item *item);
/* These only send. */
int gridftp_send_box(struct gridftp *remote, const struct staged_upload *staged,
		     struct braid_error *err);
void gridftp_send_discard(struct gridftp *remote, const struct staged_upload *staged);
int gridftp_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		  struct braid_error *err);
int gridftp_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		   struct braid_error *err);
