#include "engine/peer/talk.h"

#include <string.h>

#include "store/dir.h"
#include "util.h"

enum {
	QUIET_MS = 2000,
	WHOLE = 1000,
	WELCOME_SECONDS = 600
}; /* ssh may be asking for a password */

struct strain strain_since(struct braid_load load, uint64_t started_us, unsigned cores)
{
	struct braid_load now = braid_load_now();
	uint64_t elapsed_us = braid_now_us() - started_us + 1;

	return (struct strain){ (unsigned)MIN(WHOLE, (now.storage_us - load.storage_us) * WHOLE /
							     elapsed_us),
				(unsigned)MIN(WHOLE, (now.cpu_us - load.cpu_us) * WHOLE /
							     elapsed_us / MAX(cores, 1)) };
}

void hello_code(struct braid_codec *codec, struct hello *hello)
{
	const char *congestion = hello->congestion.name;

	BRAID_CODE_FLAG(codec, hello->clear);
	BRAID_CODE(codec, hello->policy, BRAID_POLICIES);
	BRAID_CODE(codec, hello->rate, BRAID_RATE_MAX);
	BRAID_CODE(codec, hello->weight, BRAID_SHARE_WEIGHT_MAX);
	braid_code_blob(codec, &hello->key, BRAID_TLS_SECRET);
	BRAID_CODE(codec, hello->ports.high, UINT16_MAX);
	BRAID_CODE(codec, hello->ports.low, hello->ports.high);
	BRAID_CODE_FLAG(codec, hello->other_paths);
	BRAID_CODE_FLAG(codec, hello->multipath);
	braid_code_text(codec, &congestion, sizeof(hello->congestion.name));
	if (codec->reading && *congestion &&
	    !braid_congestion_parse(congestion, &hello->congestion))
		codec->failed = true;
}

static void controls_code(struct braid_codec *codec, struct braid_controls *controls)
{
	const char *names = controls->text;

	braid_code_text(codec, &names, sizeof(controls->text));
	if (codec->reading)
		braid_controls_add(controls, names);
}

struct braid_controls peer_controls(struct peer *peer)
{
	braid_link_note_controls(peer->link);
	return braid_controls_read(&peer->context->controls);
}

static void take_controls(struct peer *peer, const struct braid_controls *servers)
{
	if (peer->downloads)
		braid_controls_add(&peer->context->controls, servers->text);
}

static void address_code(struct braid_codec *codec, union braid_address *address)
{
	char buffer[BRAID_ADDRESS_TEXT] = "";
	const char *text = buffer;

	if (address->any.sa_family)
		braid_address_format_eprt(address, buffer);
	braid_code_text(codec, &text, sizeof(buffer));
	if (codec->reading && *text && !braid_address_scan_eprt(&text, address))
		codec->failed = true;
}

void welcome_code(struct braid_codec *codec, struct welcome *welcome)
{
	BRAID_CODE(codec, welcome->now, INT64_MAX);
	BRAID_CODE(codec, welcome->limits.send, INT64_MAX);
	BRAID_CODE(codec, welcome->limits.receive, INT64_MAX);
	address_code(codec, &welcome->listening);
	BRAID_CODE(codec, welcome->offer_count, BRAID_PATHS_MAX);
	for (size_t i = 0; i < welcome->offer_count; i++)
		address_code(codec, &welcome->offers[i]);
	controls_code(codec, &welcome->controls);
}

/* The client's address comes first, whichever end writes it. */
static void reading_code(struct braid_codec *codec, struct braid_reading *reading)
{
	BRAID_CODE(codec, reading->stream, UINT32_MAX);
	address_code(codec, codec->reading ? &reading->local : &reading->remote);
	address_code(codec, codec->reading ? &reading->remote : &reading->local);
	BRAID_CODE(codec, reading->bytes, UINT64_MAX);
	BRAID_CODE(codec, reading->rate, UINT64_MAX);
	BRAID_CODE(codec, reading->share, WHOLE);
	BRAID_CODE(codec, reading->window, UINT64_MAX);
	BRAID_CODE(codec, reading->unsent, UINT64_MAX);
	BRAID_CODE(codec, reading->rtt_us, UINT32_MAX);
}

void ask_code(struct braid_codec *codec, struct ask *ask, size_t root_count)
{
	BRAID_CODE(codec, ask->number, UINT32_MAX);
	BRAID_CODE(codec, ask->kind, ASK_DATA);
	BRAID_CODE(codec, ask->root, root_count - 1);
	braid_code_text(codec, &ask->path, PATH_MAX);
	BRAID_CODE(codec, ask->ticket, UINT64_MAX);
	BRAID_CODE(codec, ask->stamp, UINT64_MAX);
	BRAID_CODE(codec, ask->change, CHANGE_CONTENT);
	braid_code_ranges(codec, &ask->held);
	BRAID_CODE(codec, ask->window, ASK_WINDOW_MAX);
}

void answer_code(struct braid_codec *codec, struct answer *answer)
{
	if (braid_code_error(codec, &answer->err) < 0)
		return;
	BRAID_CODE(codec, answer->bytes, INT64_MAX);
	BRAID_CODE(codec, answer->sum, UINT64_MAX);
	entry_code(codec, &answer->entry);
}

void outcome_code(struct braid_codec *codec, struct outcome *outcome, struct braid_error *err)
{
	*err = outcome->err ? *outcome->err : (struct braid_error){ 0 };
	braid_code_text(codec, &outcome->source, PATH_MAX);
	braid_code_text(codec, &outcome->target, PATH_MAX);
	braid_code_text(codec, &outcome->name, PATH_MAX);
	BRAID_CODE(codec, outcome->root, ORDER_ROOTS_MAX);
	BRAID_CODE(codec, outcome->type, S_IFMT);
	BRAID_CODE(codec, outcome->change, CHANGE_DELETE);
	BRAID_CODE(codec, outcome->bytes, INT64_MAX);
	outcome->err = braid_code_error(codec, err) < 0 ? err : NULL;
}

/* Only a server that receives has counts. */
void news_code(struct braid_codec *codec, struct peer *peer)
{
	struct context *context = peer->context;
	bool counts = peer->receives, known = context->total_known;
	unsigned losses = context->losses;
	struct braid_controls controls = { 0 };
	struct strain strain = { 0 };

	if (!codec->reading) {
		strain = strain_since(peer->started_load, peer->started_us, peer_cores(peer));
		controls = peer_controls(peer);
	}
	BRAID_CODE(codec, strain.storage, WHOLE);
	BRAID_CODE(codec, strain.cpu, WHOLE);
	BRAID_CODE(codec, losses, (1U << LOSSES) - 1);
	controls_code(codec, &controls);
	if (codec->reading) {
		take_controls(peer, &controls);
		peer->strain = strain;
		context->losses |= losses;
	}
	if (!BRAID_CODE_FLAG(codec, counts))
		return;
	BRAID_CODE_FLAG(codec, known);
	if (codec->reading)
		context->total_known = known;
	for (enum count i = 0; i < COUNTS; i++) {
		uint64_t count = braid_code_number(codec, context->counts[i], UINT64_MAX);

		if (codec->reading)
			context->counts[i] = peer->earlier[i] + count;
	}
}

unsigned peer_cores(struct peer *peer)
{
	struct braid_mux_state state;

	braid_mux_describe(peer->link, &state);
	return MIN(braid_engine_cores(peer->context->engine), state.joined + 1);
}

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
	struct braid_codec message = { 0 };

	braid_codec_begin(&message, type);
	braid_code_number(&message, number, UINT64_MAX);
	int rc = braid_pipe_send(peer->link, pipe, &message, false, err);

	braid_codec_dispose(&message);
	return rc;
}

static void send_reading(void *arg, struct braid_reading *reading)
{
	struct braid_codec message = { 0 };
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
	struct braid_codec message = { 0 };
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
	struct braid_reading reading = { 0 };
	struct outcome outcome = { 0 };
	int rc = 1;

	if (type == MESSAGE_WELCOME && !peer->welcomed) {
		welcome_code(message, &peer->welcome);
		take_controls(peer, &peer->welcome.controls);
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
	struct braid_codec message = { 0 };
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
