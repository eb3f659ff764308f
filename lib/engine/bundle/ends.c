/* The two ends of a bundle's channel. */
#include <stdlib.h>

#include "engine/bundle/state.h"
#include "store/crc64.h"
#include "util.h"

enum { WAIT_MS = 60000 };

int end_new(struct end **out, struct braid_bundle *bundle, struct braid_channel channel,
	    bool sending)
{
	struct end *end = malloc(sizeof(*end));
	struct braid_error err;

	if (!end)
		return -ENOMEM;
	*end = (struct end){ .bundle = bundle, .channel = channel };
	sem_init(&end->bell, 0, 0);
	end->channel.bell = &end->bell;
	end->channel.goal = UINT64_MAX;
	end->channel.buffered = sending;
	end->channel.digest = end->channel.awaits_credit = true;
	TAILQ_INSERT_TAIL(&bundle->ends, end, entry);
	bundle->memory_used += sending ? 0 : channel.window;
	int rc = braid_mux_open(bundle->link, &end->channel, sending, &err);

	if (rc < 0)
		end_free(end);
	else
		*out = end;
	return rc;
}

void end_free(struct end *end)
{
	struct braid_bundle *bundle = end->bundle;

	TAILQ_REMOVE(&bundle->ends, end, entry);
	bundle->memory_used -= end->channel.sending ? 0 : end->channel.window;
	braid_mux_close(bundle->link, &end->channel);
	braid_channel_dispose(&end->channel);
	free(end);
}

static void say_last(struct end *end, struct notice notice)
{
	notice.number = end->channel.number;
	if (!end->told)
		bundle_tell(end->bundle, notice);
	end->told = true;
}

static void close_end(struct end *end, struct notice notice)
{
	struct braid_bundle *bundle = end->bundle;

	say_last(end, notice);
	pthread_mutex_lock(&bundle->lock);
	end_free(end);
	pthread_mutex_unlock(&bundle->lock);
}

/* Returns 1 if the peer has concluded the channel, 0 if it still may, or an error. The peer may
 * leave right after its notice, so a lost link counts only once all notices have been read. */
static int check(struct end *end, bool *can_go_on)
{
	struct braid_bundle *bundle = end->bundle;
	struct braid_error err;

	pthread_mutex_lock(&bundle->lock);
	int failure = braid_mux_check(bundle->link, &end->channel, &err);
	bool awaits_notices = !bundle->error && braid_link_error(bundle->link, &err) < 0;

	*can_go_on = failure == 0 || awaits_notices;
	int rc = end->concluded ? 1 : *can_go_on ? 0 : failure;

	pthread_mutex_unlock(&bundle->lock);
	return rc;
}

static struct braid_progress progress_of(struct end *end)
{
	struct braid_mux_counts counts = braid_mux_count(end->bundle->link, &end->channel);

	return (struct braid_progress){ counts.moved, counts.waiting };
}

static bool is_weight(uint32_t weight)
{
	return weight > 0 && weight <= BRAID_WEIGHT_MAX;
}

int braid_sender_open(struct braid_sender **out, struct braid_bundle *bundle, uint64_t label,
		      uint32_t weight)
{
	struct braid_channel channel = { .window = bundle->window, .flow.weight = weight };
	struct end *end = nullptr;

	if (!is_weight(weight))
		return -EINVAL;
	pthread_mutex_lock(&bundle->opening);
	channel.number = bundle->last_sent < UINT32_MAX ? ++bundle->last_sent : 0;
	pthread_mutex_lock(&bundle->lock);
	int rc = channel.number ? end_new(&end, bundle, channel, true) : -EOVERFLOW;

	pthread_mutex_unlock(&bundle->lock);
	if (rc == 0)
		rc = bundle_tell(bundle, (struct notice){ NOTICE_OPEN, channel.number, label,
							  channel.window });
	pthread_mutex_unlock(&bundle->opening);
	if (rc < 0)
		braid_sender_close((struct braid_sender *)end);
	else
		*out = (struct braid_sender *)end;
	return rc;
}

int braid_sender_set_weight(struct braid_sender *sender, uint32_t weight)
{
	if (!is_weight(weight))
		return -EINVAL;
	braid_mux_set_weight(sender->end.bundle->link, &sender->end.channel, weight);
	return 0;
}

int braid_sender_send(struct braid_sender *sender, const void *data, size_t len)
{
	struct end *end = &sender->end;
	struct braid_error err;

	return end->ended
		       ? -EPIPE
		       : braid_mux_write(end->bundle->link, &end->channel, data, len, false, &err);
}

int braid_sender_finish(struct braid_sender *sender)
{
	struct end *end = &sender->end;
	uint64_t size = end->channel.moved;
	bool can_go_on;
	int rc;

	if (!end->ended)
		bundle_tell(end->bundle,
			    (struct notice){ NOTICE_END, end->channel.number,
					     braid_crc64_finish(end->channel.terms, size), size });
	end->ended = true;
	while ((rc = check(end, &can_go_on)) == 0)
		braid_bell_await(&end->bell, WAIT_MS);
	end->told = rc > 0;
	return MIN(rc, 0);
}

void braid_sender_close(struct braid_sender *sender)
{
	if (sender)
		close_end(&sender->end, (struct notice){ .type = NOTICE_ABANDON });
}

struct braid_progress braid_sender_progress(struct braid_sender *sender)
{
	return progress_of(&sender->end);
}

int braid_receiver_accept(struct braid_receiver **out, struct braid_bundle *bundle, int timeout_ms)
{
	struct timespec deadline = braid_deadline(MAX(timeout_ms, 0));
	struct end *end;
	int late = 0;

	pthread_mutex_lock(&bundle->lock);
	while (!(end = STAILQ_FIRST(&bundle->arrivals)) && !bundle->error && !late)
		late = timeout_ms < 0 ? pthread_cond_wait(&bundle->changed, &bundle->lock)
				      : pthread_cond_clockwait(&bundle->changed, &bundle->lock,
							       CLOCK_MONOTONIC, &deadline);
	int rc = end ? 0 : bundle->error ? bundle->error : -EAGAIN;

	if (end) {
		STAILQ_REMOVE_HEAD(&bundle->arrivals, arrival);
		*out = (struct braid_receiver *)end;
	}
	pthread_mutex_unlock(&bundle->lock);
	return rc;
}

uint64_t braid_receiver_label(const struct braid_receiver *receiver)
{
	return receiver->end.label;
}

static int verify(struct end *end)
{
	bool right = end->channel.ring.head == end->size &&
		     braid_crc64_finish(end->channel.terms, end->size) == end->sum;

	say_last(end, (struct notice){ .type = NOTICE_CLOSE, .value = right ? 0 : EBADMSG });
	return right ? 0 : -EBADMSG;
}

ssize_t braid_receiver_read(struct braid_receiver *receiver, void *data, size_t size)
{
	struct end *end = &receiver->end;

	if (size == 0)
		return -EINVAL;
	for (bool can_go_on;; braid_bell_await(&end->bell, WAIT_MS)) {
		int state = check(end, &can_go_on);
		size_t got = braid_mux_read(end->bundle->link, &end->channel, data, size);

		if (got > 0)
			return (ssize_t)got;
		if (state > 0 && end->channel.ring.head >= end->size)
			return verify(end);
		if (!can_go_on)
			return state < 0 ? state : -ECONNABORTED;
	}
}

void braid_receiver_close(struct braid_receiver *receiver)
{
	if (receiver)
		close_end(&receiver->end, (struct notice){ .type = NOTICE_CLOSE, .value = EPIPE });
}

struct braid_progress braid_receiver_progress(struct braid_receiver *receiver)
{
	return progress_of(&receiver->end);
}
