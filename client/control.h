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
	bool traces;	  /* commands and replies are shown on standard error */
	unsigned owed;	  /* final replies still to come */
	struct braid_lines wire, plain;
	bool holds; /* commands wait in unsent, to share a write */
	size_t unsent_len;
	char unsent[16384];

	/* The last reply. Its lines end in '\n'. */
	int code;
	size_t len;
	char text[CONTROL_REPLY_MAX];
};

enum delegation { DELEGATE_NEVER, DELEGATE_TO_UNKNOWN_SERVERS, DELEGATE_ALWAYS };

struct control_wishes {
	const struct braid_security *security; /* null for plain FTP */
	enum delegation delegation;
	bool offer_braid, multipath;
};

/* Connects and reads the greeting. With security, also authenticates. */
int control_open(struct control *control, const struct braid_url *url, struct control_wishes wishes,
		 struct braid_error *err);
/* The same over ssh, whose socket it takes. The greeting tells whether braid/1 was chosen. */
int control_adopt(struct control *control, int fd, struct braid_error *err);
void control_close(struct control *control);

/* -EILSEQ if the name holds a line end, which would start a command of its own. */
int control_check_name(const char *name, struct braid_error *err);
/* Sends nothing if the command fails that check. */
[[gnu::format(printf, 3, 4)]] int control_send(struct control *control, struct braid_error *err,
					       const char *format, ...);
/* From now on commands may wait, until the second is called. */
void control_hold(struct control *control);
int control_release(struct control *control, int rc, struct braid_error *err);
/* Whether a reply has begun to arrive, or the connection has closed. */
bool control_has_input(struct control *control);
/* Waits for that, of those that owe a reply. Returns which, or -1. count is at most 2. */
int control_await(struct control *const *controls, size_t count, int timeout_ms);
/* Reads one reply, perhaps a 1xx, and returns its code. */
int control_read(struct control *control, int timeout_ms, struct braid_error *err);
/* Reads the next final reply. Returns 0 for 2xx and 3xx, and an error for a refusal. */
int control_finish(struct control *control, int timeout_ms, struct braid_error *err);
/* Reads all the final replies that are owed. The first error, in rc or from them, is returned. */
int control_finish_all(struct control *control, int rc, struct braid_error *err);

/* Sends a command, and reads all the replies that are owed. */
#define control_run(control, err, ...)                                                             \
	control_finish_all(control, control_send(control, err, __VA_ARGS__), err)
/* The last reply's first line, after its code and without its end. */
const char *control_answer(struct control *control);

/* Judges the final reply to a transfer command. began says that a 125 or 150 has come. */
int control_conclude(const struct control *control, bool began, struct braid_error *err);
/* Globus reports a broken data connection like any other failure. This gives it its class. */
int control_note_broken_data(bool moved, int rc, struct braid_error *err);
/* Turns the last reply into an error. -ENOTSUP is for a command that the server lacks. */
int control_refusal(const struct control *control, struct braid_error *err);
