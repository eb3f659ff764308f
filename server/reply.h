/* Replies on the control connection. Either of a session's threads may send them. */
#pragma once
#include "session.h"

/* One line. Line ends in the text become '?', so that a name cannot forge a reply. */
[[gnu::format(printf, 3, 4)]] void reply_line(struct session *session, int code, const char *format,
					      ...);

/* A reply of many lines is written to out, each line ending in '\n'. */
struct reply {
	FILE *out;
	char *text;
	size_t len;
	bool goes_on; /* it is a part, and the next one sent continues it */
};
FILE *reply_begin(struct reply *reply);
void reply_send(struct session *session, struct reply *reply);

/* The lines of text as one reply. Empty ones are left out. */
void reply_text(struct session *session, int code, const char *text);
/* The same as it would go on the wire in clear, for the caller to free. null without memory. */
char *reply_format(int code, const char *text);
/* A 421 for a connection that has no session. It never waits. */
void reply_turn_away(int fd, const char *text);
void reply_error(struct session *session, const struct braid_error *err);
/* "cannot ACTION" for a negative rc, else "250 OK." */
void reply_errno(struct session *session, int rc, const char *action);
/* 200, or 501 for the argument. */
void reply_understood(struct session *session, bool understood);

/* Has a 112 or 113 marker with the count in *bytes sent every so many seconds, until stopped. */
void reply_markers_start(struct session *session, int code, const _Atomic uint64_t *bytes,
			 unsigned seconds);
void reply_markers_stop(struct session *session);
void reply_marker(struct session *session);
void reply_marker_if_due(struct session *session);
