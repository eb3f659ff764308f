/* Speaking on TALK, and listening to it while doing what falls due. */
#include "engine/peer/talk.h"

#include "util.h"

enum {
	QUIET_MS = 2000,
	WELCOME_SECONDS = 600, /* ssh may be asking for a password */
};

int peer_violation(struct peer *peer, struct braid_error *err)
{
	braid_error_set(err, BRAID_FAULT_NETWORK, EPROTO,
			"the peer sent a message that braid/1 does not allow");
	err->remedy = "check that both ends run an intact braid";
	braid_mux_abort(peer->link, err);
	return -EPROTO;
}

int peer_say(struct peer *peer, struct braid_codec *message, struct braid_error *err)
{
	int rc = braid_pipe_send(peer->link, BRAID_PIPE_TALK, message, false, err);

	braid_codec_dispose(message);
	return rc;
}

int peer_say_number(struct peer *peer, enum braid_pipe_id pipe, unsigned type, uint64_t number,
		    struct braid_error *err)
{
	struct braid_codec message = {};

	braid_codec_begin(&message, type);
	braid_code_number(&message, number, UINT64_MAX);
	int rc = braid_pipe_send(peer->link, pipe, &message, false, err);

	braid_codec_dispose(&message);
	return rc;
}

static void send_reading(void *arg, struct braid_reading *reading)
{
	struct braid_codec message = {};
	struct braid_error ignored;

	braid_codec_begin(&message, MESSAGE_READING);
	reading_code(&message, reading);
	peer_say(arg, &message, &ignored);
}

void peer_survey(struct peer *peer, bool last)
{
	if (peer->surveys && peer->host)
		braid_link_survey(peer->link, last, send_reading, peer);
	else if (peer->surveys)
		braid_link_survey(peer->link, last, peer->context->trace, peer->context);
}

void peer_tell_progress(const struct peer *peer)
{
	const struct context *context = peer->context;

	if (peer->host->moved)
		peer->host->moved(peer->host->arg, peer->receives ? context->counts[COUNT_BYTES]
								  : context->pace.own.spent);
}

/* A login that waits for a pipe should not keep both ends awake. */
static bool has_news(struct peer *peer)
{
	uint64_t sum = peer->context->total_known + peer->context->losses;

	for (enum count i = 0; i < COUNTS; i++)
		sum += peer->context->counts[i];
	if (peer->receives && sum == peer->told_sum && peer->ticked_ms - peer->told_ms < QUIET_MS)
		return false;
	peer->told_sum = sum;
	peer->told_ms = peer->ticked_ms;
	return true;
}

static void tick(struct peer *peer)
{
	struct braid_codec message = {};
	struct braid_error err;

	peer->ticked_ms = braid_now_ms();
	if (context_check(peer->context, &err) < 0)
		braid_mux_abort(peer->link, &err);
	braid_mux_tend(peer->link);
	peer_survey(peer, false);
	if (peer->host && peer->started_us && has_news(peer)) {
		peer_tell_progress(peer);
		braid_codec_begin(&message, MESSAGE_NEWS);
		news_code(&message, peer);
		peer_say(peer, &message, &err);
	}
}

/* Returns 1 if the message was one that the client takes at any time, else 0, or an error. */
static int take_notice(struct peer *peer, int type, struct braid_codec *message,
		       struct braid_error *err)
{
	struct braid_reading reading = {};
	struct outcome outcome = {};
	int rc = 1;

	if (type == MESSAGE_WELCOME && !peer->welcomed) {
		welcome_code(message, &peer->welcome);
		peer_take_controls(peer, &peer->welcome.controls);
		peer->welcomed = !message->failed;
		if (peer->welcomed && peer->on_welcome)
			peer->on_welcome(peer);
	} else if (type == MESSAGE_NEWS) {
		news_code(message, peer);
	} else if (type == MESSAGE_OUTCOME && peer->context->order.root_count) {
		outcome_code(message, &outcome, err);
		if (!message->failed)
			peer->context->tell(peer->context, &outcome);
	} else if (type == MESSAGE_READING && peer->context->order.traces) {
		reading_code(message, &reading);
		if (!message->failed)
			peer->context->trace(peer->context, &reading);
	} else if (type == MESSAGE_REFUSAL && (rc = braid_code_error(message, err)) < 0) {
		braid_mux_abort(peer->link, err);
	} else {
		return 0;
	}
	return message->failed ? peer_violation(peer, err) : rc;
}

static int hear(struct peer *peer, struct braid_codec *message, unsigned seconds, bool welcome_ends,
		struct braid_error *err)
{
	uint64_t started_ms = braid_now_ms();

	while (!welcome_ends || !peer->welcomed) {
		if (braid_now_ms() - peer->ticked_ms >= TICK_MS)
			tick(peer);
		if (seconds && braid_now_ms() - started_ms > seconds * UINT64_C(1000))
			return braid_fail(err, BRAID_FAULT_NETWORK, ETIMEDOUT,
					  "the peer said nothing for %u seconds", seconds);
		int type = braid_pipe_receive(peer->link, BRAID_PIPE_TALK, message, TICK_MS, err);
		int taken = type >= 0 && !peer->host ? take_notice(peer, type, message, err) : 0;

		if (taken < 0 || (taken == 0 && type != -EAGAIN))
			return taken < 0 ? taken : type;
	}
	return MESSAGE_WELCOME;
}

int peer_hear(struct peer *peer, struct braid_codec *message, unsigned seconds,
	      struct braid_error *err)
{
	return hear(peer, message, seconds, false, err);
}

int peer_await_welcome(struct peer *peer, struct braid_error *err)
{
	struct braid_codec message = {};
	int type = hear(peer, &message, WELCOME_SECONDS, true, err);

	braid_codec_dispose(&message);
	return type < 0 ? type : peer->welcomed ? 0 : peer_violation(peer, err);
}

int peer_next(struct peer *peer, enum braid_pipe_id pipe, struct braid_codec *message,
	      struct braid_error *err)
{
	int type = braid_pipe_receive(peer->link, pipe, message, 0, err);

	if (type != -EAGAIN)
		return type;
	braid_pipe_flush(peer->link, BRAID_PIPE_SMALL);
	return braid_pipe_receive(peer->link, pipe, message, TICK_MS, err);
}
