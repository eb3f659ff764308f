/* The fields of braid/1's messages. Each function both writes and reads. */
#include "engine/load.h"
#include "engine/peer/talk.h"

#include <string.h>

#include "store/dir.h"
#include "util.h"

enum { WHOLE = 1000 };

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

void peer_take_controls(struct peer *peer, const struct braid_controls *servers)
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
void reading_code(struct braid_codec *codec, struct braid_reading *reading)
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
	*err = outcome->err ? *outcome->err : (struct braid_error){};
	braid_code_text(codec, &outcome->source, PATH_MAX);
	braid_code_text(codec, &outcome->target, PATH_MAX);
	braid_code_text(codec, &outcome->name, PATH_MAX);
	BRAID_CODE(codec, outcome->root, ORDER_ROOTS_MAX);
	BRAID_CODE(codec, outcome->type, S_IFMT);
	BRAID_CODE(codec, outcome->change, CHANGE_DELETE);
	BRAID_CODE(codec, outcome->bytes, INT64_MAX);
	outcome->err = braid_code_error(codec, err) < 0 ? err : nullptr;
}

/* Only a server that receives has counts. */
void news_code(struct braid_codec *codec, struct peer *peer)
{
	struct context *context = peer->context;
	bool counts = peer->receives, known = context->total_known;
	unsigned losses = context->losses;
	struct braid_controls controls = {};
	struct strain strain = {};

	if (!codec->reading) {
		strain = strain_since(peer->started_load, peer->started_us, peer_cores(peer));
		controls = peer_controls(peer);
	}
	BRAID_CODE(codec, strain.storage, WHOLE);
	BRAID_CODE(codec, strain.cpu, WHOLE);
	BRAID_CODE(codec, losses, (1U << LOSSES) - 1);
	controls_code(codec, &controls);
	if (codec->reading) {
		peer_take_controls(peer, &controls);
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
