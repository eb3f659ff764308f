/* The channels of a braid/1 link, from opening to closing. */
#include "engine/mux_state.h"

void braid_bell_ring(sem_t *bell)
{
	int rings = 0;

	sem_getvalue(bell, &rings);
	if (rings <= 0)
		sem_post(bell);
}

void braid_bell_await(sem_t *bell, int timeout_ms)
{
	struct timespec deadline = braid_deadline(timeout_ms);

	sem_clockwait(bell, CLOCK_MONOTONIC, &deadline);
}

struct braid_channel *braid_mux_find(struct braid_mux *mux, uint32_t number, bool sending)
{
	struct braid_channel *channel = LIST_FIRST(&mux->channels[number % BRAID_BUCKETS]);

	while (channel && (channel->number != number || channel->sending != sending))
		channel = LIST_NEXT(channel, entry);
	return channel && !channel->failure ? channel : nullptr;
}

struct braid_channel *braid_mux_look_up(struct braid_link *link, uint32_t number, bool sending)
{
	pthread_mutex_lock(&link->lock);
	struct braid_channel *channel = braid_mux_find(link->mux, number, sending);

	pthread_mutex_unlock(&link->lock);
	return channel;
}

void braid_mux_fail_locked(struct braid_link *link, struct braid_channel *channel,
			   const struct braid_error *err)
{
	if (!channel->failure)
		channel->error = *err;
	channel->failure = true;
	braid_sched_withdraw(&link->sched, &channel->flow);
	braid_bell_ring(channel->bell);
}

void braid_mux_fail(struct braid_link *link, struct braid_channel *channel,
		    const struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	braid_mux_fail_locked(link, channel, err);
	pthread_mutex_unlock(&link->lock);
}

void braid_mux_offer(struct braid_link *link, struct braid_channel *channel)
{
	const struct braid_ranges *ready = &channel->ranges;
	uint64_t until = channel->failure ? 0 : MIN(channel->edge, braid_ranges_end(ready));
	struct braid_error err;
	int rc = 0;

	while (channel->offered < until && rc == 0) {
		struct braid_range gap = braid_ranges_gap(ready, channel->offered, until);

		rc = braid_sched_offer(&link->sched, &channel->flow, channel->offered, gap.start);
		channel->offered = gap.end;
	}
	if (braid_file_error(&err, rc, "keep track of the blocks") < 0)
		braid_mux_fail_locked(link, channel, &err);
	braid_mux_wake_idle(link);
}

/* An ordered channel's window starts at the first byte that the receiver lacks. */
static uint64_t first_edge(const struct braid_channel *channel)
{
	if (!channel->window || channel->awaits_credit)
		return channel->window ? 0 : UINT64_MAX;
	return (channel->ranges.count ? channel->ranges.items[0].start : 0) + channel->window;
}

int braid_mux_open(struct braid_link *link, struct braid_channel *channel, bool sending,
		   struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	int rc =
		braid_file_error(err, braid_channel_prepare(channel, !sending), "start a transfer");

	channel->sending = sending;
	channel->flow.ordered = channel->window > 0;
	channel->edge = first_edge(channel);
	channel->credited = channel->ring.head;
	LIST_INSERT_HEAD(&link->mux->channels[channel->number % BRAID_BUCKETS], channel, entry);
	if (rc < 0)
		braid_mux_fail_locked(link, channel, err);
	else if (sending)
		braid_mux_offer(link, channel);
	else if (channel->awaits_credit)
		braid_mux_owe_credit(link, channel);
	pthread_mutex_unlock(&link->lock);
	return rc;
}

void braid_mux_set_weight(struct braid_link *link, struct braid_channel *channel, uint32_t weight)
{
	pthread_mutex_lock(&link->lock);
	braid_sched_set_weight(&link->sched, &channel->flow, weight);
	braid_mux_wake_idle(link);
	pthread_mutex_unlock(&link->lock);
}

void braid_mux_release(struct braid_link *link, struct braid_channel *channel,
		       const struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	if (err)
		braid_mux_fail_locked(link, channel, err);
	if (channel->moved >= channel->goal || (channel->window && !channel->sending))
		braid_bell_ring(channel->bell);
	if (--channel->busy == 0)
		pthread_cond_broadcast(&link->quiet);
	pthread_mutex_unlock(&link->lock);
}

int braid_mux_check(struct braid_link *link, struct braid_channel *channel, struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	const struct braid_error *cause = channel->failure ? &channel->error : &link->error;
	int rc = -cause->code;

	if (rc < 0)
		*err = *cause;
	pthread_mutex_unlock(&link->lock);
	return rc;
}

void braid_mux_close(struct braid_link *link, struct braid_channel *channel)
{
	pthread_mutex_lock(&link->lock);
	LIST_REMOVE(channel, entry);
	if (channel->credit_due)
		LIST_REMOVE(channel, credit_entry);
	braid_sched_withdraw(&link->sched, &channel->flow);
	braid_mux_wake_idle(link); /* its stream may have been the only one with room */
	while (channel->busy > 0)
		pthread_cond_wait(&link->quiet, &link->lock);
	pthread_mutex_unlock(&link->lock);
}
