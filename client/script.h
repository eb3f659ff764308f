/* Many commands that are all sent before any reply is read, transfers among them. Little is kept
 * of a failure: whoever needs its cause does that part again by itself. */
#pragma once
#include "gridftp.h"

/* The Globus server queues up to a thousand. */
enum { SCRIPT_MAX = 960 };

struct script {
	struct gridftp *remote;
	size_t heard;
	struct note {
		int code;
		bool began;		   /* a 125 or 150 came before it */
		char text[BRAID_SUM_TEXT]; /* a size or a checksum fits */
	} notes[SCRIPT_MAX];
};

/* No reply may be owed. Returns null without memory; free it with free(). */
struct script *script_new(struct gridftp *remote);

/* The number that the next command will have. */
static inline size_t script_next(const struct script *script)
{
	return script->heard + script->remote->control.owed;
}

/* Whether those commands, up to before end, have all been answered, and none refused. */
bool script_went_well(const struct script *script, size_t start, size_t end);
bool script_moved(const struct script *script, size_t transfer);
/* Reads one reply. */
int script_hear(struct script *script, struct braid_error *err);
/* Moves the channel of that transfer command, over the login's link. Returns 0 if it was a download
 * that the server refused, and 1 once the data has moved. After an error the link is closed. */
int script_move(struct script *script, size_t transfer, struct braid_channel *channel,
		struct braid_error *err);
/* Reads the rest. After a failure it does not wait long, and may close the connection. */
void script_finish(struct script *script, int rc);
