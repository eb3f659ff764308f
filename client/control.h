/* An FTP control connection, with blocking calls. Commands may be sent ahead of their replies. */
#pragma once
#include "gsi/gss.h"
#include "wire/address.h"
#include "wire/lines.h"
#include "wire/url.h"

enum {
	CONTROL_REPLY_MAX = 65536,
	CONTROL_LOGIN_MS = 60000,
	CONTROL_REPLY_MS = 600000,
	CONTROL_FOREVER = -1, /* TCP keep-alives still find a dead peer */
};

struct control {
	int fd; /* -1 when closed, as after any error of the connection itself */
	union braid_address local, peer;
	struct braid_gss gss;
	bool secure;	  /* commands and replies are wrapped */
	bool chose_braid; /* what follows is not FTP, and the last reply is still to come */
	unsigned owed;	  /* final replies still to come */
	struct braid_lines wire, plain;

	/* The last reply. Its lines end in '\n'. */
	int code;
	size_t len;
	char text[CONTROL_REPLY_MAX];
};

struct control_wishes {
	const struct braid_security *security; /* NULL for plain FTP */
	bool delegate, offer_braid, multipath;
};

/* Connects and reads the greeting. With security, also authenticates. */
int control_open(struct control *control, const struct braid_url *url, struct control_wishes wishes,
		 struct braid_error *err);
void control_close(struct control *control);

/* -EILSEQ if the name holds a line end, which would start a command of its own. */
int control_check_name(const char *name, struct braid_error *err);
/* Sends nothing if the command fails that check. */
__attribute__((format(printf, 3, 4))) int
control_send(struct control *control, struct braid_error *err, const char *format, ...);
/* Whether a reply has begun to arrive, or the connection has closed. */
bool control_has_input(struct control *control);
/* Reads one reply, perhaps a 1xx, and returns its code. */
int control_read(struct control *control, int timeout_ms, struct braid_error *err);
/* Reads the next final reply. Returns 0 for 2xx and 3xx, and an error for a refusal. */
int control_finish(struct control *control, int timeout_ms, struct braid_error *err);
/* Reads all the final replies that are owed. The first error, in rc or from them, is returned. */
int control_finish_all(struct control *control, int rc, struct braid_error *err);

/* Turns the last reply into an error. -ENOTSUP is for a command that the server lacks. */
int control_refusal(const struct control *control, struct braid_error *err);
