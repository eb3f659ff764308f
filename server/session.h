/* One control connection. Its loop reads commands and answers those that need no storage. The
 * others run one at a time on a second thread, while the loop queues what follows, notices ABOR and
 * hang-ups, and sends markers. Only the fields marked as shared are used by both at once. */
#pragma once
#include <sys/queue.h>
#include <uv.h>

#include "data.h"
#include "login.h"
#include "server.h"
#include "store/checksum.h"
#include "store/flush.h"
#include "util.h"
#include "wire/facts.h"

struct request {
	STAILQ_ENTRY(request) entry;
	const struct command *command; /* null if the line is no command */
	const char *arg;
	int refusal_code; /* the reply to a line that could not be read */
	char line[];
};

struct session {
	const struct server *server;
	int fd;
	union braid_address local, peer;
	char peer_text[BRAID_ADDRESS_TEXT];
	struct login login;
	bool wraps_replies, quitting;
	unsigned commands_before_login;

	uv_loop_t loop;
	uv_poll_t poll;
	uv_timer_t timer;
	pthread_t thread; /* for commands that may touch storage; 0 until there is one */
	sem_t request_due, request_done;
	uv_async_t wakeup;
	uint64_t deadline_ms;
	struct braid_lines input;
	STAILQ_HEAD(, request) queue;
	size_t queued_bytes;
	struct request *running;

	/* Shared: */
	pthread_mutex_t reply_lock; /* recursive; over the socket, the GSI context and marker */
	struct marker {
		int code; /* 112 or 113; 0 for none */
		const _Atomic uint64_t *bytes;
		uint64_t period_ms, due_ms;
	} marker;
	atomic_bool hung_up;
	atomic_uint queued_uploads;
	atomic_uint aborts; /* ABOR commands in the queue */
	struct braid_watch checksum;

	/* What commands have set up for later ones: */
	struct data data;
	char *cwd; /* null while it is the home directory */
	char *rename_from, *link_text;
	char task[128];
	braid_fact_set facts;
	unsigned checksum_marker_seconds;
	bool staged;		    /* uploads stay private, and are flushed by SITE SYNC */
	bool ordered;		    /* the client wants uploads written at rising offsets */
	struct braid_flush pending; /* what SITE SYNC will flush */
	bool wants_digest;
	struct file_digest digest; /* computed while the last file was moved */
};

/* Runs the rest of a login that has chosen braid/1. The loop must have let go of the socket. */
void session_serve_braid(struct session *session);

/* Whether the client has given up on the running command. */
static inline bool session_abandoned(const struct session *session)
{
	return session->hung_up || session->aborts > 0;
}
