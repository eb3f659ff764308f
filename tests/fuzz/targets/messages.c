/* braid/1's messages. What was read must be written, and read and written again, to the same bytes.
 */
#include "../fuzz.h"
#include "engine/peer/talk.h"
#include "samples.h"

enum { ROOTS = 3 };

/* Reads a message, and if it is good, checks it and writes it to out. */
typedef void relay_fn(struct braid_codec *in, struct braid_codec *out);

static bool relay(relay_fn *fn, struct braid_blob from, struct braid_codec *to)
{
	struct braid_codec in = braid_codec_over(from);

	fn(&in, to);
	CHECK(in.at <= in.len && !to->failed);
	return !in.failed;
}

static void check_relay(relay_fn *fn, struct input input)
{
	struct braid_codec first = {}, second = {};

	if (relay(fn, (struct braid_blob){ input.bytes, input.len }, &first)) {
		CHECK(relay(fn, (struct braid_blob){ first.bytes, first.len }, &second));
		CHECK(first.len == second.len && memcmp(first.bytes, second.bytes, first.len) == 0);
	}
	braid_codec_dispose(&first);
	braid_codec_dispose(&second);
}

static void check_stays_below(const char *path)
{
	char framed[PATH_MAX + 2];

	snprintf(framed, sizeof(framed), "/%s/", path);
	CHECK(*path != '/' && !strstr(framed, "/../"));
}

static void relay_finding(struct braid_codec *in, struct braid_codec *out)
{
	struct braid_error problem;
	struct finding finding = { .problem = &problem, .path = "" };

	BRAID_CODE(in, finding.step, STEP_END);
	finding_code(in, &finding, ROOTS);
	if (in->failed)
		return;
	CHECK(finding.root < ROOTS);
	if (finding.step != STEP_PROBLEM)
		check_stays_below(finding.path);
	BRAID_CODE(out, finding.step, STEP_END);
	finding_code(out, &finding, ROOTS);
}

static void relay_order(struct braid_codec *in, struct braid_codec *out)
{
	struct order order = {};

	order_code(in, &order);
	for (unsigned root = 0; !in->failed && root < order.root_count; root++) {
		check_stays_below(order.roots[root].name);
		order_excludes(&order, root, order.target, root % 2);
		CHECK(order_weight(&order, root, order.target) > 0);
	}
	if (!in->failed)
		order_code(out, &order);
	free(order.rules);
	free(order.roots);
}

static void relay_hello(struct braid_codec *in, struct braid_codec *out)
{
	struct hello hello = {};

	hello_code(in, &hello);
	if (!in->failed)
		hello_code(out, &hello);
}

static void relay_welcome(struct braid_codec *in, struct braid_codec *out)
{
	struct welcome welcome = {};

	welcome_code(in, &welcome);
	if (!in->failed)
		welcome_code(out, &welcome);
}

static void relay_ask(struct braid_codec *in, struct braid_codec *out)
{
	struct ask ask = {};

	ask_code(in, &ask, ROOTS);
	CHECK(ask.root < ROOTS && braid_ranges_end(&ask.held) <= INT64_MAX);
	if (!in->failed)
		ask_code(out, &ask, ROOTS);
	braid_ranges_dispose(&ask.held);
}

static void relay_answer(struct braid_codec *in, struct braid_codec *out)
{
	struct answer answer = {};

	answer_code(in, &answer);
	if (!in->failed)
		answer_code(out, &answer);
}

static void relay_outcome(struct braid_codec *in, struct braid_codec *out)
{
	struct outcome outcome = {};
	struct braid_error read, written;

	outcome_code(in, &outcome, &read);
	if (!in->failed)
		outcome_code(out, &outcome, &written);
}

static void try_message(struct input input)
{
	static relay_fn *const relays[] = { relay_finding, relay_order, relay_hello,
					    relay_welcome, relay_ask,	relay_answer,
					    relay_outcome };
	relay_fn *fn = relays[take_byte(&input) % BRAID_COUNT(relays)];

	check_relay(fn, input);
}

static void try_news(struct input input)
{
	struct braid_codec in = braid_codec_over((struct braid_blob){ input.bytes, input.len });
	struct context context = {};
	struct peer peer = { .context = &context, .downloads = true };

	news_code(&in, &peer);
	CHECK(!strpbrk(context.controls.text, "\n\x1b\"\\"));
}

const struct seed seeds[] = {
	SEED(try_message, "\0\2\0"
			  "\5file\0" FILE_ENTRY("\3") "\1\0\0\2\7\3abc\0"),
	SEED(try_message, "\0\4\0\2a\0" AN_ERROR),
	SEED(try_message,
	     "\1" ORDER_FLAGS "\0\0\1\2*\0\2\1\0\6**/a/\0\1\2s\0\2n\0\1\0\4a/b\0\3\1\7\0"),
	SEED(try_message, "\2\1\0\0\2ky\x7f\1\0\0\4bbr\0"),
	SEED(try_message, "\3\1\2\3\x0b|2|::1|21|\0\1\x0e|1|1.2.3.4|0|\0\x08rcp,bbr\0"),
	SEED(try_message, "\4\3\2\0\2a\0\1\1\0\2\0\5\5\5\0"),
	SEED(try_message, "\5\0\3\7" FILE_ENTRY("\3")),
	SEED(try_message, "\6\2s\0\2t\0\2n\0\1\0\1\3" AN_ERROR),
	SEED(try_news, "\1\1\0\4bbr\0\1\1\1\2\3\4\5\6\7"),
	{},
};
