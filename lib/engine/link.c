/* A link as its owner sees it. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "engine/stream.h"

enum { STUCK_SECONDS = 5 };

void braid_link_notify(struct braid_link *link)
{
	eventfd_write(link->event_fd, 1);
}

void braid_link_wake_all(struct braid_link *link)
{
	for (struct braid_stream *stream = LIST_FIRST(&link->streams); stream;
	     stream = LIST_NEXT(stream, entry))
		braid_task_wake(&stream->task);
}

void braid_link_fail(struct braid_link *link, const struct braid_error *err)
{
	if (!link->error.fault)
		link->error = *err;
	braid_link_notify(link);
}

int braid_link_listen(struct braid_link *link, struct braid_error *err)
{
	int fd = fcntl(link->config.listener, F_DUPFD_CLOEXEC, 0);
	int rc = fd < 0 ? braid_errno()
			: braid_stream_start(braid_stream_new(link, fd, BRAID_LISTENING), 0);

	return braid_net_error(err, rc, "listen for data connections");
}

struct braid_stream *braid_link_dial(struct braid_link *link, const struct braid_path *path,
				     int *rc)
{
	int fd = braid_net_dial(path);
	struct braid_stream *stream = fd < 0 ? nullptr : braid_stream_new(link, fd, BRAID_DIALLING);

	*rc = MIN(fd, 0);
	if (!stream)
		return nullptr;
	stream->remote = path->remote;
	if (*link->config.preface &&
	    (*rc = braid_transport_prime(&stream->transport, (struct braid_blob){}, true)) == 0)
		*rc = braid_transport_preface(&stream->transport, link->config.preface);
	return stream;
}

static int dial(struct braid_link *link, unsigned stripe, struct braid_error *err)
{
	struct braid_path path = link->config.path;
	int rc;

	if (braid_stripe_count(link) > 1)
		path.remote = link->config.striping.remotes[stripe];
	struct braid_stream *stream = braid_link_dial(link, &path, &rc);

	if (stream)
		stream->stripe = stripe;
	rc = braid_stream_start(stream, rc);
	return rc < 0 ? braid_stream_dial_error(&path.remote, rc, err) : 0;
}

struct braid_link *braid_link_alloc(struct braid_engine *engine,
				    const struct braid_link_config *config)
{
	struct braid_link *link = malloc(sizeof(*link));

	if (link)
		*link = (struct braid_link){ .engine = engine,
					     .config = *config,
					     .sched.policy = config->policy,
					     .surveyed_us = braid_now_us(),
					     .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
					     .lock = PTHREAD_MUTEX_INITIALIZER,
					     .quiet = PTHREAD_COND_INITIALIZER };
	return link;
}

int braid_link_new(struct braid_link **out, struct braid_engine *engine,
		   const struct braid_link_config *config, struct braid_error *err)
{
	struct braid_link *link = braid_link_alloc(engine, config);

	if (!link)
		return braid_no_memory(err);
	if (!config->framing->header_len)
		link->config.streams = link->config.striping.count = 1;
	unsigned stripes = braid_stripe_count(link);

	link->config.streams = MIN(link->config.streams, BRAID_STREAMS_MAX / stripes);
	for (unsigned i = 0; i < stripes; i++)
		link->stripes[i].sched.policy = config->policy;
	int rc = link->event_fd < 0 ? braid_net_error(err, braid_errno(), "start a transfer") : 0;

	if (rc == 0 && config->listener >= 0)
		rc = braid_link_listen(link, err);
	for (unsigned i = 0; rc == 0 && config->listener < 0 && i < stripes * link->config.streams;
	     i++)
		rc = dial(link, i % stripes, err);
	if (rc < 0)
		braid_link_free(link);
	else
		*out = link;
	return rc;
}

/* Takes the channel back from the workers. Needs the lock. */
static void detach(struct braid_link *link)
{
	struct braid_channel *channel = link->channel;

	link->channel = nullptr;
	while (link->busy > 0)
		pthread_cond_wait(&link->quiet, &link->lock);
	if (channel)
		braid_stripes_stop(link, channel);
}

void braid_link_free(struct braid_link *link)
{
	if (!link)
		return;
	pthread_mutex_lock(&link->lock);
	link->closing = true;
	link->reset = link->channel || link->error.fault;
	detach(link);
	braid_link_wake_all(link);
	while (!LIST_EMPTY(&link->streams))
		pthread_cond_wait(&link->quiet, &link->lock);
	pthread_mutex_unlock(&link->lock);
	if (link->mux)
		link->hooks->release(link);
	close(link->event_fd);
	free(link);
}

bool braid_link_reusable(struct braid_link *link, const struct braid_link_config *config)
{
	pthread_mutex_lock(&link->lock);
	bool alive = link->stream_count > 0 && !link->error.fault;

	pthread_mutex_unlock(&link->lock);
	return alive && config->framing->header_len && link->config.framing == config->framing &&
	       link->config.sending == config->sending &&
	       link->config.protection == config->protection;
}

int braid_link_error(struct braid_link *link, struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	*err = link->error;
	pthread_mutex_unlock(&link->lock);
	return -err->code;
}

int braid_link_refusal(struct braid_link *link, struct braid_error *err)
{
	pthread_mutex_lock(&link->lock);
	*err = link->refusal;
	pthread_mutex_unlock(&link->lock);
	return -err->code;
}

unsigned braid_link_streams(struct braid_link *link, union braid_address *remote)
{
	const struct braid_stream *stream;

	pthread_mutex_lock(&link->lock);
	unsigned count = MAX(link->stream_count, link->tally.joined);

	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->open)
			*remote = stream->remote;
	pthread_mutex_unlock(&link->lock);
	return count;
}

void braid_link_start(struct braid_link *link, struct braid_channel *channel)
{
	const struct braid_link_config *config = &link->config;
	int rc = braid_channel_prepare(channel, !config->sending);
	/* Waking a worker, and being woken by it, takes longer than sending a small file. */
	bool small = config->sending && !channel->fill &&
		     braid_ranges_bytes(&channel->ranges) <= BRAID_CHUNK;
	struct braid_error err;

	link->seen_moved = 0;
	link->seen_state = BRAID_LINK_CONNECTING;
	link->progress_ms = braid_now_ms();
	pthread_mutex_lock(&link->lock);
	link->channel = channel;
	if (rc == 0 && config->sending)
		rc = braid_stripes_start(link);
	link->round++;
	link->tally = (struct braid_tally){ .expected = !config->framing->header_len ? 1
							: config->sending
								? config->streams *
									  braid_stripe_count(link)
								: 0 };
	if (braid_file_error(&err, rc, "start a transfer") < 0)
		braid_link_fail(link, &err);
	for (struct braid_stream *stream = LIST_FIRST(&link->streams); stream;
	     stream = LIST_NEXT(stream, entry)) {
		if (small && !link->error.fault)
			braid_stream_hasten(stream);
		else
			braid_task_wake(&stream->task);
	}
	pthread_mutex_unlock(&link->lock);
}

/* Returns 1 if the caller's function was called, else 0, or its error. */
static int pump(struct braid_link *link, struct braid_error *err)
{
	struct braid_channel *channel = link->channel;
	uint64_t before = channel->fill ? braid_channel_size(channel) : 0;
	bool at_end;
	int rc = braid_channel_pump(channel, &at_end, err);

	if (rc <= 0)
		return rc;
	pthread_mutex_lock(&link->lock);
	if (channel->fill && braid_sched_offer(&link->sched, &channel->flow, before,
					       braid_channel_size(channel)) < 0)
		rc = braid_no_memory(err);
	channel->offered_all |= at_end;
	braid_link_wake_all(link);
	pthread_mutex_unlock(&link->lock);
	link->progress_ms = braid_now_ms();
	return rc;
}

/* Whether every stream's next byte lies past the window, so that what is due cannot come. */
static bool is_stuck(struct braid_link *link)
{
	const struct braid_stream *stream;
	unsigned waiting = 0;

	LIST_FOREACH (stream, &link->streams, entry)
		waiting += stream->waits_for_room;
	return waiting > 0 && waiting + link->tally.ended == link->tally.joined &&
	       link->tally.joined >= link->stream_count;
}

/* The state as the streams have left it. */
static int look(struct braid_link *link, struct braid_error *err)
{
	const struct braid_tally *tally = &link->tally;
	int state = link->connected ? BRAID_LINK_RUNNING : BRAID_LINK_CONNECTING;

	if (link->error.fault) {
		*err = link->error;
		return -err->code;
	}
	if (tally->expected && tally->ended >= tally->expected && tally->ended == tally->joined)
		return BRAID_LINK_DONE;
	if (link->channel->moved != link->seen_moved) {
		link->seen_moved = link->channel->moved;
		link->progress_ms = braid_now_ms();
	}
	unsigned stall =
		link->config.stall_seconds ? link->config.stall_seconds : BRAID_STALL_SECONDS;
	unsigned limit = link->connected ? stall : BRAID_CONNECT_SECONDS;
	uint64_t quiet_seconds = (braid_now_ms() - link->progress_ms) / 1000;

	if (quiet_seconds >= STUCK_SECONDS && is_stuck(link))
		return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				  "the blocks came more than %zu MiB out of order, and must be "
				  "written in order",
				  link->channel->window / BRAID_MIB);
	if (quiet_seconds < limit)
		return state;
	return braid_fail(err, BRAID_FAULT_NETWORK, ETIMEDOUT, "no data %s for %u seconds%s%s",
			  link->connected ? "moved" : "connection came", limit,
			  link->refusal.fault ? ", and one connection was refused: " : "",
			  link->refusal.text);
}

static int finish(struct braid_link *link, struct braid_error *err)
{
	struct braid_channel *channel = link->channel;

	pthread_mutex_lock(&link->lock);
	detach(link);
	pthread_mutex_unlock(&link->lock);
	int rc = channel->window ? braid_channel_check_whole(channel, 0, err) : 0;

	return rc < 0 ? rc : BRAID_LINK_DONE;
}

/* Returns the state; *idle says whether there is nothing to do but wait. */
static int advance(struct braid_link *link, bool *idle, struct braid_error *err)
{
	/* Looking comes before pumping, so that a drain has had everything by the time of DONE. */
	pthread_mutex_lock(&link->lock);
	int state = look(link, err);

	pthread_mutex_unlock(&link->lock);
	int pumped = state > BRAID_LINK_CONNECTING ? pump(link, err) : 0;

	*idle = pumped == 0 && state == link->seen_state;
	link->seen_state = state;
	if (pumped != 0)
		return pumped < 0 ? pumped : BRAID_LINK_RUNNING;
	return state == BRAID_LINK_DONE ? finish(link, err) : state;
}

int braid_link_wait(struct braid_link *link, struct pollfd *other, int timeout_ms,
		    struct braid_error *err)
{
	struct pollfd fds[] = { { .fd = link->event_fd, .events = POLLIN },
				other ? *other : (struct pollfd){ .fd = -1 } };
	bool idle;
	int state = advance(link, &idle, err);
	eventfd_t ignored;

	if (other)
		other->revents = 0;
	if (state < 0 || state == BRAID_LINK_DONE)
		return state;
	if (!link->config.sending)
		braid_channel_write_back(link->channel);
	if (poll(fds, 2, idle ? timeout_ms : 0) > 0 && other)
		other->revents = fds[1].revents;
	if (fds[0].revents)
		eventfd_read(link->event_fd, &ignored);
	return state;
}
