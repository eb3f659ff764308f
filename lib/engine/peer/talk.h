/* Inside braid/1's ends: the messages, and the roles that trade them. */
#pragma once
#include "engine/peer/peer.h"
#include "util.h"

/* Types below these are the steps of findings. */
enum message {
	MESSAGE_HELLO = 16,
	MESSAGE_WELCOME,
	MESSAGE_REFUSAL,
	MESSAGE_CALL,
	MESSAGE_ENTRY,
	MESSAGE_REPLY,
	MESSAGE_ORDER,
	MESSAGE_SELECT,
	MESSAGE_ENCLOSE,
	MESSAGE_WANT,
	MESSAGE_ASK,
	MESSAGE_ANSWER,
	MESSAGE_CLOSE,
	MESSAGE_READING,
	MESSAGE_OUTCOME,
	MESSAGE_NEWS,
	MESSAGE_RESULT,
	MESSAGE_LOSSES,
	MESSAGE_PROBE,
	MESSAGE_PORT,
	MESSAGE_PROBED,
};

static constexpr size_t ASK_WINDOW_MAX = 32 * BRAID_MIB;

enum { TICK_MS = 100 };

/* Whether a file may travel inside its finding. */
static inline bool is_small(mode_t mode, uint64_t size, uint64_t holes)
{
	return S_ISREG(mode) && size <= SMALL_MAX && holes == 0;
}

/* What the sender encloses until it is told otherwise. */
static inline enum enclosure first_enclosure(const struct order *order)
{
	if (order->checksum || (order->dry_run && !order->sync))
		return ENCLOSE_SUM;
	return order->sync ? ENCLOSE_NOTHING : ENCLOSE_CONTENT;
}

/* The receiver's request about one file that it was offered. */
struct ask {
	enum { ASK_FACTS, ASK_SUM, ASK_DATA } kind;
	uint32_t number; /* also that of its channel */
	unsigned root;
	const char *path;
	uint64_t ticket, stamp;
	enum change change;
	struct braid_ranges held;
	size_t window; /* if the bytes are wanted in order */
};

struct answer {
	struct braid_error err;
	uint64_t bytes, sum;
	struct braid_entry entry; /* for ASK_FACTS */
};

void hello_code(struct braid_codec *codec, struct hello *hello);
void reading_code(struct braid_codec *codec, struct braid_reading *reading);
/* At the client, notes the controls that the server sends with. */
void peer_take_controls(struct peer *peer, const struct braid_controls *servers);
void welcome_code(struct braid_codec *codec, struct welcome *welcome);
void ask_code(struct braid_codec *codec, struct ask *ask, size_t root_count);
void answer_code(struct braid_codec *codec, struct answer *answer);
/* err is where one that is read goes. */
void outcome_code(struct braid_codec *codec, struct outcome *outcome, struct braid_error *err);
/* What the server has sent with so far. */
struct braid_controls peer_controls(struct peer *peer);
/* The server's counts, strain and congestion controls. */
void news_code(struct braid_codec *codec, struct peer *peer);

/* Ends the link, since the peer has sent what it may not. */
int peer_violation(struct peer *peer, struct braid_error *err);
/* Sends a message of TALK, and disposes of it. */
int peer_say(struct peer *peer, struct braid_codec *message, struct braid_error *err);
/* The same for one that is only a number, on any pipe. */
int peer_say_number(struct peer *peer, enum braid_pipe_id pipe, unsigned type, uint64_t number,
		    struct braid_error *err);
/* Returns the type of the next message of TALK that needs a role. Meanwhile it looks after the
 * link, and gives or takes the server's news. seconds is a limit, unless it is 0. */
int peer_hear(struct peer *peer, struct braid_codec *message, unsigned seconds,
	      struct braid_error *err);
/* Reads another pipe. Before it waits, which it does for a tick at most, it sends what has been
 * held back on SMALL. */
int peer_next(struct peer *peer, enum braid_pipe_id pipe, struct braid_codec *message,
	      struct braid_error *err);
/* Gives the user readings of the streams, if they are due or last is set. */
void peer_survey(struct peer *peer, bool last);

/* calls.c */
int peer_serve_call(struct peer *peer, struct endpoint *local, struct braid_codec *message,
		    struct braid_error *err);

/* probe.c: from PROBE until PROBED. */
int peer_serve_probe(struct peer *peer, struct braid_codec *message, struct braid_error *err);

/* The two roles. At the server they return when the client has left. */
int peer_send(struct peer *peer, struct endpoint *source, names_fn *names, void *names_arg,
	      struct braid_error *err);
int peer_receive(struct peer *peer, struct endpoint *target, struct braid_error *err);
