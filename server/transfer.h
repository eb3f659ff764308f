/* What downloads, uploads and listings share: the streams, the 150, the wait and the last reply. */
#pragma once
#include "commands.h"

struct transfer {
	struct session *session;
	const char *verb;
	bool sending;
	char path[PATH_MAX];
	struct braid_ranges restart; /* from REST: what the receiver has, in the wire's offsets */
	uint64_t announced_size;     /* from ALLO, or 0 */

	struct braid_channel channel;
	/* Called every TREV RESTART period while data moves; may be NULL. */
	int (*checkpoint)(struct transfer *transfer);

	bool began;	/* the 150 has gone */
	int reply_code; /* for err, where its class does not give the right one */
	struct braid_error err;
	uint64_t started_us;
};

/* Takes over the session's REST and ALLO, and checks that data could move. If it returns false the
 * client has had its reply; otherwise transfer_end must follow. */
bool transfer_begin(struct transfer *transfer, struct session *session, const char *verb,
		    bool sending, const char *arg);
/* Moves transfer->channel. Like the next, it leaves an error in transfer->err. */
int transfer_run(struct transfer *transfer);
/* -ECANCELED if the client has sent ABOR or has hung up. */
int transfer_check_wanted(struct transfer *transfer);
/* Whether the client can have written any data, even if only into a socket's buffer. */
bool transfer_was_open(const struct transfer *transfer);
/* Fails with that reply code. */
int transfer_refuse(struct transfer *transfer, int reply_code, const char *cause);
/* Keeps the channel's digest, for a CKSM of the file as fd now shows it. */
void transfer_keep_digest(struct transfer *transfer, int fd);
/* Replies, logs, and disposes of the transfer. */
void transfer_end(struct transfer *transfer, int rc);
