/* In MODE E the sender connects. Where a server cannot, the way to several streams is a login for
 * each, and each fetches its own ranges of the file. */
#include <inttypes.h>

#include "gridftp.h"
#include "util.h"

static constexpr size_t SPLIT_FROM = 32 * BRAID_MIB;
static constexpr size_t PIECE_MIN = 8 * BRAID_MIB;

enum { TICK_MS = 100, PIECES_PER_LOGIN = 2 };

struct split {
	const char *path;
	int fd;
	uint64_t piece;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct braid_ranges missing, held; /* what no hand has taken, and what is stored */
	unsigned working;
	bool stopped;
	struct braid_error err;
};

struct hand {
	struct sink sink;
	struct split *split;
	struct gridftp *remote;
	pthread_t thread;
};

bool gridftp_can_split(struct gridftp *remote, const struct item *item, const struct sink *to)
{
	return remote->features.eret && !to->put && !remote->endpoint.context->order.ordered &&
	       item->size != BRAID_SIZE_UNKNOWN && item->size >= SPLIT_FROM &&
	       remote->endpoint.lanes > 1 && gridftp_streams_for(remote, item->size, false) > 1;
}

static int hand_in(struct sink *sink, struct braid_error *err)
{
	struct split *split = ((struct hand *)sink)->split;

	pthread_mutex_lock(&split->lock);
	int rc = braid_ranges_merge(&split->held, &sink->held);

	rc = split->stopped ? -ECANCELED : rc;
	pthread_mutex_unlock(&split->lock);
	return braid_file_error(err, rc, "go on");
}

static int fetch_piece(struct hand *hand, struct braid_range piece, struct braid_error *err)
{
	char verb[VERB_SIZE];
	struct exchange exchange = {
		.verb = verb,
		.path = hand->split->path,
		.size = piece.end - piece.start,
		.sink = &hand->sink,
		.channel = { .fd = hand->split->fd, .base = piece.start, .limit = piece.end }
	};
	struct braid_error ignored;

	snprintf(verb, sizeof(verb), "ERET P %" PRIu64 " %" PRIu64, piece.start, exchange.size);
	int rc = gridftp_exchange(hand->remote, &exchange, err);

	braid_ranges_merge(&hand->sink.held, &exchange.channel.ranges);
	hand_in(&hand->sink, &ignored);
	if (rc == 0 && !braid_ranges_has(&hand->sink.held, piece.start, piece.end))
		rc = braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
				"the data ended before byte %" PRIu64, piece.end);
	braid_channel_dispose(&exchange.channel);
	braid_ranges_dispose(&hand->sink.held);
	return endpoint_blame(&hand->remote->endpoint, rc, err);
}

/* A hand that cannot log in leaves the work to the others. */
static void *work(void *arg)
{
	struct hand *hand = arg;
	struct split *split = hand->split;
	struct braid_error err;
	int rc = gridftp_connect(&hand->remote->endpoint, &err);

	pthread_mutex_lock(&split->lock);
	while (rc == 0 && !split->stopped && split->missing.count > 0) {
		struct braid_range piece = braid_ranges_take(&split->missing, split->piece);

		pthread_mutex_unlock(&split->lock);
		rc = fetch_piece(hand, piece, &err);
		pthread_mutex_lock(&split->lock);
		if (rc < 0 && !split->stopped)
			split->err = err;
		split->stopped |= rc < 0;
	}
	split->working--;
	pthread_cond_signal(&split->changed);
	pthread_mutex_unlock(&split->lock);
	return nullptr;
}

/* Keeps the sink up to date, which only this thread may. */
static void supervise(struct split *split, struct context *context, struct item *item,
		      struct sink *to)
{
	uint64_t before = braid_ranges_bytes(&to->held);
	struct braid_error err;

	pthread_mutex_lock(&split->lock);
	for (bool more = true; more;) {
		struct timespec deadline = braid_deadline(TICK_MS);

		more = split->working > 0;
		braid_ranges_merge(&to->held, &split->held);
		pthread_mutex_unlock(&split->lock);
		item_count(context, item, braid_ranges_bytes(&to->held) - before);
		int rc = more ? to->tick(to, &err) : 0;

		pthread_mutex_lock(&split->lock);
		if (rc < 0 && !split->stopped)
			split->err = err;
		split->stopped |= rc < 0;
		if (split->working > 0)
			pthread_cond_clockwait(&split->changed, &split->lock, CLOCK_MONOTONIC,
					       &deadline);
	}
	pthread_mutex_unlock(&split->lock);
}

int gridftp_fetch_ranges(struct gridftp *remote, struct item *item, struct sink *to,
			 struct braid_error *err)
{
	struct split split = { .path = item_source(item).path,
			       .fd = to->fd,
			       .lock = PTHREAD_MUTEX_INITIALIZER,
			       .changed = PTHREAD_COND_INITIALIZER };
	unsigned wanted = MIN(gridftp_streams_for(remote, item->size, false), AIDES_MAX + 1),
		 count = 0;
	struct hand hands[AIDES_MAX + 1];
	int rc = braid_ranges_add_missing(&split.missing, &to->held, 0, item->size);
	uint64_t bytes = braid_ranges_bytes(&split.missing);

	if (options_of(&remote->endpoint)->streams == STREAMS_AUTOMATIC)
		wanted = (unsigned)MIN(wanted, MAX(bytes / SPLIT_FROM, 2));
	split.piece = MAX(PIECE_MIN, howmany(bytes, (uint64_t)wanted * PIECES_PER_LOGIN));
	pthread_mutex_lock(&split.lock);
	for (struct hand *hand = hands; rc == 0 && count < wanted; hand++, count++) {
		*hand = (struct hand){ .sink = { .fd = to->fd, .tick = hand_in },
				       .split = &split,
				       .remote = count ? gridftp_aide(remote, count - 1) : remote };
		if (!hand->remote || pthread_create(&hand->thread, nullptr, work, hand) != 0)
			break;
	}
	split.working = count;
	pthread_mutex_unlock(&split.lock);
	supervise(&split, remote->endpoint.context, item, to);
	while (count-- > 0)
		pthread_join(hands[count].thread, nullptr);
	braid_ranges_dispose(&split.missing);
	braid_ranges_dispose(&split.held);
	*err = split.err;
	if (!split.stopped && !braid_ranges_has(&to->held, 0, item->size))
		return braid_net_error(err, -ECONNRESET, "fetch all of the file");
	return -err->code;
}
