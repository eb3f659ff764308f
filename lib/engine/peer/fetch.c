/* The end that has the target: the sender, as the source endpoint of the job's lanes. */
#include <stdlib.h>

#include "engine/peer/receiver.h"
#include "sched/growth.h"
#include "store/crc64.h"
#include "util.h"

/* Enough files are in flight to cover a round trip between one and the next, but not so many large
 * ones that the disks must seek among them. */
static constexpr size_t BYTES_IN_FLIGHT = 256 * BRAID_MIB;
enum { FILES_IN_FLIGHT = 4, NEAR_LANES = 8, LANE_US = 1000 };

/* The room that files which come in order have: each, and together. */
static constexpr size_t NEAR_WINDOW = 8 * BRAID_MIB;
static constexpr size_t LEAST_WINDOW = 2 * BRAID_MIB;
static constexpr size_t WINDOWS = 48 * BRAID_MIB;
static constexpr size_t WINDOWS_WITH_WEIGHTS = 64 * BRAID_MIB;

struct source {
	struct endpoint endpoint;
	struct receiver *receiver;
};

struct question {
	struct source *source;
	LIST_ENTRY(question) entry;
	uint32_t number;
	sem_t bell;
	/* Under the receiver's lock. A failure may follow a first answer. */
	bool answered;
	struct answer answer;
	uint32_t weight; /* 0 until its file is in flight */
	uint64_t bytes;
	size_t window;
};

void receiver_take_answer(struct receiver *receiver, struct braid_codec *message)
{
	uint64_t number = braid_code_number(message, 0, UINT32_MAX);
	struct answer answer = {};
	struct braid_error err;

	answer_code(message, &answer);
	if (message->failed) {
		peer_violation(receiver->peer, &err);
		return;
	}
	answer.err.side = BRAID_SIDE_SOURCE;
	answer.entry.owner = answer.entry.group = answer.entry.link = answer.entry.resolved =
		nullptr;
	answer.entry.xattrs = (struct braid_blob){};
	pthread_mutex_lock(&receiver->lock);
	for (struct question *question = LIST_FIRST(&receiver->questions); question;
	     question = LIST_NEXT(question, entry)) {
		if (question->number == number) {
			question->answer = answer;
			question->answered = true;
			sem_post(&question->bell);
		}
	}
	pthread_mutex_unlock(&receiver->lock);
}

static void begin(struct question *question, struct endpoint *self)
{
	struct receiver *receiver = ((struct source *)self)->receiver;

	*question = (struct question){ .source = (struct source *)self };
	sem_init(&question->bell, 0, 0);
	pthread_mutex_lock(&receiver->lock);
	receiver->last_number = MAX(receiver->last_number + 1, BRAID_PIPES);
	question->number = receiver->last_number;
	LIST_INSERT_HEAD(&receiver->questions, question, entry);
	pthread_mutex_unlock(&receiver->lock);
}

static int ask(struct question *question, struct ask what, struct place place,
	       struct braid_error *err)
{
	struct peer *peer = question->source->receiver->peer;
	struct braid_codec message = {};

	what.number = question->number;
	what.root = place.root;
	what.path = place_below(place);
	what.ticket = place.ticket;
	braid_codec_begin(&message, MESSAGE_ASK);
	ask_code(&message, &what, peer->context->order.root_count);
	return peer_say(peer, &message, err);
}

/* Returns 1 with the answer, 0 if there is none yet, or the sender's error. */
static int look_for_answer(struct question *question, struct answer *answer,
			   struct braid_error *err)
{
	struct receiver *receiver = question->source->receiver;

	pthread_mutex_lock(&receiver->lock);
	bool answered = question->answered;

	*answer = question->answer;
	pthread_mutex_unlock(&receiver->lock);
	if (!answer->err.fault)
		return answered;
	*err = answer->err;
	return -err->code;
}

static int await_answer(struct question *question, struct answer *answer, struct braid_error *err)
{
	int rc;

	while ((rc = look_for_answer(question, answer, err)) == 0 &&
	       (rc = braid_link_error(question->source->receiver->peer->link, err)) == 0)
		braid_bell_await(&question->bell, TICK_MS);
	return MIN(rc, 0);
}

static void close_question(struct question *question)
{
	struct braid_error ignored;

	peer_say_number(question->source->receiver->peer, BRAID_PIPE_TALK, MESSAGE_CLOSE,
			question->number, &ignored);
}

/* Passes rc through. */
static int end(struct question *question, int rc, struct braid_error *err)
{
	struct receiver *receiver = question->source->receiver;
	struct braid_error cause;

	pthread_mutex_lock(&receiver->lock);
	LIST_REMOVE(question, entry);
	pthread_cond_broadcast(&receiver->landed);
	pthread_mutex_unlock(&receiver->lock);
	if (rc < 0 && braid_link_error(receiver->peer->link, &cause) < 0) {
		question->source->endpoint.unreachable = true;
		*err = cause;
		rc = -cause.code;
	}
	return rc;
}

static int inquire(struct endpoint *self, struct ask what, struct place place,
		   struct answer *answer, struct braid_error *err)
{
	struct question question;

	begin(&question, self);
	int rc = ask(&question, what, place, err);

	return end(&question, rc < 0 ? rc : await_answer(&question, answer, err), err);
}

static int look_there(struct endpoint *self, struct place place, struct braid_entry *entry,
		      struct braid_error *err)
{
	struct answer answer = {};
	int rc = inquire(self, (struct ask){ .kind = ASK_FACTS }, place, &answer, err);

	*entry = answer.entry;
	return rc;
}

static int sum_there(struct endpoint *self, struct place place, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct answer answer = {};
	int rc = inquire(self, (struct ask){ .kind = ASK_SUM }, place, &answer, err);

	braid_checksum_format_crc64(answer.sum, text);
	return rc;
}

static int compare(const struct endpoint *self, const struct answer *answer, bool whole,
		   uint64_t sum, struct braid_error *err)
{
	if (!whole)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
				  "what arrived is not as long as what was sent");
	if (!self->context->order.no_verify && sum != answer->sum)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
				  "the CRC64 checksums differ");
	return 0;
}

static int drain(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct sink *to = arg;

	return to->put(to, data, len, err);
}

static void note_progress(struct context *context, struct braid_channel *channel, struct item *item,
			  struct sink *to)
{
	item_count(context, item, channel->moved);
	braid_channel_write_back(channel);
	if (!to->put)
		braid_channel_stored(channel, &to->held);
}

/* Until all the sender's blocks are in and written, and what was held before has been summed. */
static int follow(struct question *question, struct braid_channel *channel, struct item *item,
		  struct sink *to, struct answer *answer, struct braid_error *err)
{
	struct peer *peer = question->source->receiver->peer;
	struct braid_ranges kept = {};
	int rc = braid_file_error(err, channel->digest ? braid_ranges_merge(&kept, &to->held) : 0,
				  "go on");

	while (rc == 0 && (rc = look_for_answer(question, answer, err)) >= 0) {
		if (rc > 0)
			channel->goal = answer->bytes;
		bool all_in = channel->moved >= channel->goal;
		int pumped = channel->window ? braid_mux_pump(peer->link, channel, err) : 0;

		rc = MIN(pumped, 0);
		if (pumped < 0 || (all_in && !pumped && kept.count == 0))
			break;
		if (!pumped && kept.count > 0)
			rc = braid_channel_recall(channel, &kept, err);
		else if (!pumped)
			braid_bell_await(&question->bell, TICK_MS);
		note_progress(peer->context, channel, item, to);
		if (rc == 0)
			rc = braid_mux_check(peer->link, channel, err);
		if (rc == 0 && channel->moved < channel->goal)
			rc = to->tick(to, err);
	}
	braid_ranges_dispose(&kept);
	return rc;
}

static int fetch_blocks(struct question *question, struct item *item, struct sink *to,
			struct braid_error *err)
{
	struct peer *peer = question->source->receiver->peer;
	struct braid_channel channel = { .fd = to->fd,
					 .drain = to->put ? drain : nullptr,
					 .arg = to,
					 .limit = MAX(item->size, 1),
					 .digest = !peer->context->order.no_verify,
					 .window = question->window,
					 .number = question->number,
					 .bell = &question->bell,
					 .goal = UINT64_MAX };
	struct ask what = {
		.kind = ASK_DATA, .stamp = item->stamp, .held = to->held, .window = channel.window
	};
	struct answer answer = {};
	int copied = braid_ranges_merge(&channel.ranges, &to->held);
	int rc = braid_mux_open(peer->link, &channel, false, err);

	if (rc == 0)
		rc = braid_file_error(err, copied, "go on");
	if (rc == 0)
		rc = ask(question, what, item_source(item), err);
	if (rc == 0)
		rc = follow(question, &channel, item, to, &answer, err);
	braid_mux_close(peer->link, &channel);
	close_question(question);
	note_progress(peer->context, &channel, item, to);
	uint64_t size = item->size == BRAID_SIZE_UNKNOWN ? answer.bytes : item->size;
	bool whole =
		channel.moved == answer.bytes && braid_channel_size(&channel) <= size &&
		((item->holes && !channel.window) || braid_ranges_has(&channel.ranges, 0, size));

	if (rc == 0)
		rc = compare(&question->source->endpoint, &answer, whole,
			     braid_crc64_finish(channel.terms, size), err);
	if (item->holes && channel.window && !to->put)
		context_lose(peer->context, LOSS_HOLES);
	braid_channel_dispose(&channel);
	return rc;
}

/* A file waits only for those that weigh as much. Needs the lock. */
static bool must_wait(struct receiver *receiver, uint32_t weight, size_t *window)
{
	uint64_t files = 0, bytes = 0, windows = 0, all_windows = 0;
	const struct question *other;

	LIST_FOREACH (other, &receiver->questions, entry) {
		all_windows += other->window;
		if (other->weight >= weight) {
			files++;
			bytes += other->bytes;
			windows += other->window;
		}
	}
	if ((files >= FILES_IN_FLIGHT && bytes >= BYTES_IN_FLIGHT) || windows + *window > WINDOWS ||
	    (windows > 0 && all_windows >= WINDOWS_WITH_WEIGHTS))
		return true;
	if (all_windows + *window > WINDOWS)
		*window = MIN(*window, LEAST_WINDOW);
	return false;
}

static size_t window_for(struct peer *peer, const struct item *item, const struct sink *to)
{
	struct braid_mux_state state;

	if (!to->put && !peer->context->order.ordered)
		return 0;
	braid_mux_describe(peer->link, &state);
	/* Files of a tree take turns to be asked for, so two must fit. */
	size_t far = peer->context->order.recursive ? WINDOWS / 2 : ASK_WINDOW_MAX;

	return MIN(MAX(item->size, 1),
		   state.rtt_us && state.rtt_us < BRAID_NEAR_US ? NEAR_WINDOW : far);
}

static int take_off(struct question *question, const struct item *item, struct sink *to,
		    struct braid_error *err)
{
	struct receiver *receiver = question->source->receiver;
	size_t window = window_for(receiver->peer, item, to);
	int rc = 0;

	pthread_mutex_lock(&receiver->lock);
	while (rc == 0 && must_wait(receiver, item->weight, &window)) {
		struct timespec deadline = braid_deadline(TICK_MS);

		pthread_cond_clockwait(&receiver->landed, &receiver->lock, CLOCK_MONOTONIC,
				       &deadline);
		pthread_mutex_unlock(&receiver->lock);
		rc = to->tick(to, err);
		pthread_mutex_lock(&receiver->lock);
	}
	question->weight = item->weight;
	question->bytes = MIN(item_size(item), BYTES_IN_FLIGHT);
	question->window = window;
	pthread_mutex_unlock(&receiver->lock);
	return rc;
}

static int fetch_there(struct endpoint *self, struct item *item, struct sink *to,
		       struct braid_error *err)
{
	struct question question;

	begin(&question, self);
	int rc = take_off(&question, item, to, err);

	return end(&question, rc < 0 ? rc : fetch_blocks(&question, item, to, err), err);
}

static bool foresee(struct endpoint *self, const struct item *item)
{
	return receiver_foresee(((struct source *)self)->receiver, item);
}

static struct endpoint *clone_source(const struct endpoint *self)
{
	return receiver_source(((const struct source *)self)->receiver);
}

static void close_source(struct endpoint *self)
{
	free(self);
}

struct endpoint *receiver_source(struct receiver *receiver)
{
	static const struct endpoint_ops ops = { .clone = clone_source,
						 .close = close_source,
						 .look = look_there,
						 .sum = sum_there,
						 .fetch = fetch_there,
						 .foresee = foresee };
	struct source *source = malloc(sizeof(*source));
	struct braid_mux_state state;

	if (!source)
		return nullptr;
	braid_mux_describe(receiver->peer->link, &state);
	/* Over ssh the round trip is not known, and may be long. */
	*source = (struct source){ { .ops = &ops,
				     .context = receiver->peer->context,
				     .side = BRAID_SIDE_SOURCE,
				     .sums = 1U << BRAID_CRC64,
				     .lanes = state.rtt_us ? NEAR_LANES + state.rtt_us / LANE_US
							   : LANES_MAX / 2 },
				   receiver };
	return &source->endpoint;
}
