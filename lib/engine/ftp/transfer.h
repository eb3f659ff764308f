/* A server's end of one GridFTP transfer, for braid-server and for the DSI. The calls block, and
 * leave an error in transfer->err. */
#pragma once
#include <limits.h>
#include <sys/stat.h>

#include "engine/link.h"
#include "store/checksum.h"
#include "store/fence.h"
#include "store/flush.h"

/* A login's data address, and the streams that are kept there between transfers. */
struct data_port {
	struct braid_engine *engine; /* made at the first transfer */
	struct braid_link *link;
	int listener;		     /* after PASV or SPAS, else -1 */
	struct braid_striping peers; /* the addresses that it listens at, or is to dial */
};

/* Listens at address, or at those of the offers that are of its family, which then share one port
 * and are stripes. */
int data_port_listen(struct data_port *port, const union braid_address *address,
		     const union braid_address *offers, size_t offer_count,
		     struct braid_port_range range, bool multipath);
/* Closes the streams, so that the next transfer makes new ones at the same address. */
void data_port_close_streams(struct data_port *port);
/* Forgets the address too. */
void data_port_disconnect(struct data_port *port);

enum { TRANSFER_MARKER_SECONDS = 5 };

struct transfer;

/* What a transfer needs of the server that it runs in. */
struct transfer_host {
	/* Whether the client has sent ABOR or has hung up. */
	bool (*abandoned)(struct transfer *transfer);
	/* The file is open, and streams are awaited. May be null. */
	void (*opened)(struct transfer *transfer);
	/* It is time for the 150, or if the last transfer's streams serve, the 125. May be null. */
	void (*began)(struct transfer *transfer, bool reused);
	/* More of a MODE E upload is stable. The offsets are the wire's. */
	void (*stored)(struct transfer *transfer, const struct braid_ranges *news);
	/* After began, as channel.moved grows. May be null. */
	void (*moved)(struct transfer *transfer);
};

struct file_digest {
	bool valid;
	struct stat file;
	uint64_t crc64;
};

struct transfer {
	/* The caller sets these in a zeroed transfer. */
	const struct transfer_host *host;
	struct data_port *port;
	struct braid_link_config config; /* all but what the port has */
	const struct braid_fence *fence; /* or null */
	char path[PATH_MAX];
	bool ascii, wants_digest;
	struct braid_ranges restart;  /* from REST: what the receiver has, in the wire's offsets */
	struct braid_channel channel; /* only for transfer_run */

	bool began;
	int reply_code; /* for err, where its class does not give the right one */
	struct braid_error err;
	struct file_digest digest; /* of the whole file, if that was wanted */
	unsigned streams;
	union braid_address peer;
	/* Called every so often while data moves; may be null. */
	int (*checkpoint)(struct transfer *transfer, void *arg);
	unsigned checkpoint_seconds;
};

static inline bool transfer_is_extended(const struct transfer *transfer)
{
	return transfer->config.framing == &braid_framing_eblock;
}

/* Fails unless data could move with these settings. */
int transfer_check(struct transfer *transfer);
/* Fails with that reply code. */
int transfer_refuse(struct transfer *transfer, int reply_code, const char *cause);
/* -ECANCELED if the transfer was abandoned. */
int transfer_check_wanted(struct transfer *transfer);
/* Moves transfer->channel. */
int transfer_run(struct transfer *transfer);
/* Keeps the channel's digest, for the file as fd now shows it. */
void transfer_keep_digest(struct transfer *transfer, int fd);
/* After any of them: lets go of the streams unless the next transfer can use them. */
void transfer_settle(struct transfer *transfer, int rc);
void transfer_dispose(struct transfer *transfer);

/* RETR and ERET. len may be INT64_MAX. */
int transfer_send(struct transfer *transfer, uint64_t start, uint64_t len);

struct upload_terms {
	enum upload_aim { UPLOAD_REPLACE, UPLOAD_AT_OFFSET, UPLOAD_APPEND } aim;
	uint64_t offset;
	uint64_t announced_size; /* from ALLO, or 0 */
	mode_t file_mode;	 /* of a new file */
	bool ordered;
	bool staged; /* the file stays private, and its flush is left in pending */
	struct braid_flush *pending;
	const struct timespec *mtime; /* or null */
	/* From SCKS; the sum is empty if there was none. */
	enum braid_algorithm algorithm;
	char sum[BRAID_SUM_TEXT];
};

/* STOR, ESTO and APPE. */
int transfer_store(struct transfer *transfer, const struct upload_terms *terms);
/* After an upload that failed before it began: takes in its blocks and drops them, so that the
 * next upload's can follow. Returns whether they can. The error is kept. */
bool transfer_skip(struct transfer *transfer);

enum { REFUSAL_TEXT = 1400 };

/* SITE CONGESTION: takes a name, if there is one, and tells which controls have been in effect.
 * Returns the reply's code. */
int transfer_choose_congestion(const char *name, struct braid_congestion *choice,
			       struct braid_controls *controls, char text[REFUSAL_TEXT]);

/* The reply to an error. Returns its code; text has no codes, and '\n' between its lines. With
 * reply_code 0, the error's class chooses. */
int refusal_for(const struct braid_error *err, int reply_code, char text[REFUSAL_TEXT]);
