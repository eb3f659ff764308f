/* The end that has the source: the small files that the receiver wants. Slow storage is asked for
 * many at once, by a crew of threads that take turns to read the next WANT. */
#include "engine/peer/sender.h"
#include "engine/worker.h"
#include "store/file.h"

enum { HANDS = 15 };

struct crew {
	pthread_mutex_t reading; /* over the pipe, and ended */
	bool ended;
	struct hand {
		struct crew *crew;
		struct courier *courier;
		pthread_t thread;
	} hands[HANDS];
	size_t hired;
};

static int send_wanted(struct courier *courier, struct braid_codec *message,
		       struct braid_error *err)
{
	struct sender *sender = courier->sender;
	struct braid_error problem;
	struct ask ask = {};
	char path[PATH_MAX];
	struct place place;

	ask_code(message, &ask, sender->peer->context->order.root_count);
	braid_ranges_dispose(&ask.held);
	if (message->failed || !*ask.path || !sender_locate(sender, &ask, &place, path))
		return peer_violation(sender->peer, err);
	struct finding finding = { .step = STEP_NAME,
				   .root = ask.root,
				   .path = ask.path,
				   .change = ask.change,
				   .problem = &problem };
	int rc = courier->source->ops->look(courier->source, place, &finding.entry, &problem);

	if (rc < 0 || (!S_ISREG(finding.entry.mode) && braid_file_changed(&problem) < 0))
		finding.step = STEP_PROBLEM;
	return courier_dispatch(courier, &finding, ENCLOSE_CONTENT);
}

/* Returns whether more may come. */
static bool serve_one(struct crew *crew, struct courier *courier, struct braid_codec *message)
{
	struct peer *peer = courier->sender->peer;
	struct braid_error err;

	/* The thread that waits for a WANT has flushed only what was sent before. */
	if (pthread_mutex_trylock(&crew->reading) != 0) {
		braid_pipe_flush(peer->link, BRAID_PIPE_SMALL);
		pthread_mutex_lock(&crew->reading);
	}
	int type = crew->ended ? STEP_END : peer_next(peer, BRAID_PIPE_SMALL, message, &err);

	if (type >= 0 && type != MESSAGE_WANT && type != STEP_END)
		peer_violation(peer, &err);
	crew->ended = type != MESSAGE_WANT && type != -EAGAIN;
	pthread_mutex_unlock(&crew->reading);
	return type == MESSAGE_WANT ? send_wanted(courier, message, &err) == 0 : type == -EAGAIN;
}

static void *lend_hand(void *arg)
{
	struct hand *hand = arg;
	struct braid_codec message = {};

	while (serve_one(hand->crew, hand->courier, &message))
		continue;
	braid_codec_dispose(&message);
	return nullptr;
}

/* Without it, the others do the work. */
static void hire(struct crew *crew, struct sender *sender)
{
	struct hand *hand = &crew->hands[crew->hired];

	*hand = (struct hand){ .crew = crew, .courier = courier_new(sender, BRAID_PIPE_SMALL) };
	if (hand->courier && braid_thread_start(&hand->thread, lend_hand, hand) == 0)
		crew->hired++;
	else
		courier_free(hand->courier);
}

void *courier_serve_wants(void *arg)
{
	struct crew crew = { .reading = PTHREAD_MUTEX_INITIALIZER };
	struct courier *courier = arg;
	struct braid_codec message = {};

	for (size_t tried = 0; serve_one(&crew, courier, &message);)
		for (; courier->sender->is_slow && tried < HANDS; tried++)
			hire(&crew, courier->sender);
	for (struct hand *hand = crew.hands; hand < crew.hands + crew.hired; hand++) {
		pthread_join(hand->thread, nullptr);
		courier_free(hand->courier);
	}
	/* Unless the receiver's END has come, the link has ended, and this goes nowhere. */
	courier_dispatch(courier, &(struct finding){ .step = STEP_END }, ENCLOSE_NOTHING);
	braid_codec_dispose(&message);
	return nullptr;
}
