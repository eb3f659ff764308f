/* One transfer command of a session: its settings, its 150, its markers and its last reply. */
#pragma once
#include "session.h"

struct exchange {
	struct transfer transfer;
	struct session *session;
	const char *verb;
	struct upload_terms terms;
	unsigned need, stripes;
	uint64_t started_us;
};

/* Takes over the session's REST, ALLO and SCKS, and checks that data could move. need is what the
 * fence must allow of the path. exchange_end must follow, even if this fails. */
int exchange_begin(struct exchange *exchange, struct session *session, const char *verb,
		   const char *arg, unsigned need);
/* Logs, replies, and disposes of the exchange. */
void exchange_end(struct exchange *exchange, int rc);
