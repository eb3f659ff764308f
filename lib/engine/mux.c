/* A braid/1 link, and the coming and going of its streams. */
#include <stdlib.h>
#include <unistd.h>

#include "engine/mux_state.h"

enum {
	SILENCE_MS = 60000,
	PATH_SILENCE_MS = 5000, /* while another path works; redialling beats TCP's long pauses */
	CREDIT_LAG_MS = 200,
};

bool braid_mux_takes_credits(const struct braid_stream *stream)
{
	return stream->duplex.secure &&
	       stream->duplex.heard_ms + CREDIT_LAG_MS >= stream->link->mux->heard_securely_ms;
}

void braid_mux_wake_idle(struct braid_link *link)
{
	struct braid_stream *stream, *chosen = nullptr;

	if (link->sched.waiting == 0 && !link->mux->has_credits)
		return;
	/* The list ends with the oldest, whose window has had the most time to open. */
	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->open && stream->duplex.idle &&
		    ((link->mux->has_credits && braid_mux_takes_credits(stream)) ||
		     braid_sched_peek(&link->sched, &stream->strand)))
			chosen = stream;
	if (chosen) {
		chosen->duplex.idle = false;
		braid_task_wake(&chosen->task);
	}
}

static unsigned kinds_for(const struct braid_stream *stream)
{
	return 1U << BRAID_KIND_FILE | (unsigned)stream->duplex.secure << BRAID_KIND_MESSAGES;
}

void braid_mux_assign_roles(struct braid_link *link)
{
	struct braid_stream *stream;
	unsigned covered = 0;

	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->open && !stream->duplex.reserve && !stream->strand.stalled)
			covered |= kinds_for(stream);
	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->open)
			braid_sched_refuse(&link->sched, &stream->strand,
					   ~kinds_for(stream) |
						   (stream->duplex.reserve ? covered : 0));
}

void braid_mux_abort(struct braid_link *link, const struct braid_error *err)
{
	struct braid_channel *channel;

	pthread_mutex_lock(&link->lock);
	braid_link_fail(link, err);
	if (link->config.ended)
		*link->config.ended = true;
	for (size_t i = 0; i < BRAID_BUCKETS; i++)
		LIST_FOREACH (channel, &link->mux->channels[i], entry)
			braid_bell_ring(channel->bell);
	pthread_mutex_unlock(&link->lock);
}

static void keep_least(uint32_t *least_us, uint32_t rtt_us)
{
	if (rtt_us && (!*least_us || rtt_us < *least_us))
		*least_us = rtt_us;
}

static void welcome(struct braid_stream *stream)
{
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_mux *mux = stream->link->mux;
	uint32_t rtt_us = braid_net_rtt_us(stream->transport.fd);

	braid_stream_enrol(stream);
	mux->heard_ms = duplex->heard_ms = duplex->signalled_ms = braid_now_ms();
	mux->multipath |= stream->multipath;
	stream->ready = UV_READABLE;
	keep_least(&mux->rtt_us, rtt_us);
	if (duplex->route) {
		keep_least(&duplex->route->rtt_us, rtt_us);
		duplex->route->joined = true;
		duplex->route->failed_joins = 0;
	}
	braid_mux_assign_roles(stream->link);
}

static void expect_stream(struct braid_stream *stream)
{
	if (stream->phase == BRAID_OPEN)
		welcome(stream);
	else
		stream->duplex.awaited = !stream->link->mux->severance.fault;
}

static bool has_open_way(const struct braid_link *link)
{
	const struct braid_stream *stream;

	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->open && stream->duplex.secure)
			return true;
	return false;
}

/* Whether messages have a way, or may soon have one. Needs the lock. */
static bool has_way(const struct braid_link *link)
{
	const struct braid_stream *stream;

	LIST_FOREACH (stream, &link->streams, entry)
		if (stream->duplex.awaited)
			return true;
	return has_open_way(link);
}

/* Where files go in clear, the streams that are encrypted are kept for messages. */
static void join_stream(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;
	struct braid_mux *mux = link->mux;

	pthread_mutex_lock(&link->lock);
	stream->duplex.secure = stream->transport.protection != BRAID_PROTECT_IDENTITY;
	stream->duplex.reserve = stream->transport.stays_private;
	stream->duplex.awaited = false;
	welcome(stream);
	mux->joined++;
	if (stream->duplex.secure)
		mux->severance.fault = BRAID_FAULT_NONE;
	bool fatal = mux->severance.fault && !has_way(link);
	struct braid_error cause = mux->severance;

	pthread_mutex_unlock(&link->lock);
	if (fatal)
		braid_mux_abort(link, &cause);
}

/* The two ends do not finish a handshake at the same moment, so the peer may be counting on a
 * stream that has yet to open here. The link therefore outlives its last way for messages until the
 * streams that were joining by then have opened or failed. Later ones cannot draw that out. */
static void lose_stream(struct braid_stream *stream, const struct braid_error *err)
{
	struct braid_duplex *duplex = &stream->duplex;
	struct braid_link *link = stream->link;
	struct braid_mux *mux = link->mux;
	bool fatal = duplex->vital || (duplex->secure && err->code == EPROTO);

	pthread_mutex_lock(&link->lock);
	duplex->awaited = false;
	if (stream->open) {
		braid_stream_note_control(stream);
		stream->open = false;
		fatal |= braid_sched_leave(&link->sched, &stream->strand) < 0;
		if (duplex->secure && !has_open_way(link))
			mux->severance = *err;
		braid_mux_assign_roles(link);
		braid_mux_repeat_credits(link);
		braid_link_wake_all(link);
	} else {
		link->refusal = *err;
		if (duplex->route)
			braid_route_refuse(duplex->route, err);
	}
	struct braid_error cause = mux->severance.fault && !fatal ? mux->severance : *err;

	fatal |= !has_way(link);
	pthread_mutex_unlock(&link->lock);
	if (fatal)
		braid_mux_abort(link, &cause);
}

static bool is_silent(const struct braid_stream *stream, uint64_t now_ms)
{
	const struct braid_duplex *duplex = &stream->duplex;
	uint64_t heard_ms = duplex->vital ? stream->link->mux->heard_ms : duplex->heard_ms;

	/* Until the first byte comes through ssh, its user may be typing a password. */
	if (duplex->vital && !stream->heard)
		return false;
	return heard_ms + SILENCE_MS < now_ms ||
	       (heard_ms + PATH_SILENCE_MS < now_ms && braid_route_has_rival(stream, now_ms));
}

static int step_stream(struct braid_stream *stream, struct braid_error *err)
{
	uint64_t now_ms = braid_now_ms();

	/* This end may have been the one that stood still, so look once more. */
	if (is_silent(stream, now_ms))
		stream->ready |= UV_READABLE;
	int in = stream->ready & UV_READABLE ? braid_mux_receive(stream, now_ms, err)
					     : BRAID_WANT_READ;

	if (in < 0)
		return in;
	if (is_silent(stream, now_ms))
		return braid_stream_lost(stream, -ETIMEDOUT, err);
	int out = braid_mux_send(stream, now_ms, err);

	return out < 0 ? out : in | out | (in == BRAID_WANT_TICK ? 0 : BRAID_WANT_READ);
}

static bool spares_first(const struct braid_link_config *config)
{
	return config->spares_first || config->protection == BRAID_PROTECT_IDENTITY;
}

static int add_first(struct braid_link *link, const struct braid_first_stream *first)
{
	struct braid_stream *stream = braid_stream_new(link, first->fd, BRAID_OPEN);

	if (!stream)
		return -ENOMEM;
	stream->duplex.secure = true;
	stream->duplex.vital = first->vital;
	stream->duplex.reserve = first->vital || spares_first(&link->config);
	int rc = braid_transport_prime(&stream->transport, first->early, first->greeted);

	if (rc == 0 && first->tls)
		rc = braid_transport_adopt(&stream->transport, first->tls);
	return braid_stream_start(stream, rc);
}

int braid_mux_add_stream(struct braid_link *link, int fd, bool dialled)
{
	pthread_mutex_lock(&link->lock);
	int rc = link->stream_count < BRAID_ACCEPTED_MAX ? -link->error.code : -EMFILE;

	pthread_mutex_unlock(&link->lock);
	struct braid_stream *stream = braid_stream_new(link, fd, BRAID_SHAKING);

	if (stream)
		stream->dialled = dialled;
	return braid_stream_start(stream, rc);
}

static void release(struct braid_link *link)
{
	braid_pipes_close(link);
	free(link->mux);
}

int braid_mux_new(struct braid_link **out, struct braid_engine *engine,
		  const struct braid_link_config *config, const struct braid_first_stream *first,
		  struct braid_error *err)
{
	static const struct braid_mux_hooks hooks = { expect_stream, braid_mux_keeps, join_stream,
						      step_stream,   lose_stream,     release };
	struct braid_link *link = braid_link_alloc(engine, config);
	int rc = link && (link->mux = calloc(1, sizeof(*link->mux))) ? 0 : -ENOMEM;

	if (rc == 0) {
		link->hooks = &hooks;
		pthread_mutex_init(&link->mux->dialler, nullptr);
		rc = braid_pipes_open(link, err);
	}
	if (first && rc == 0)
		rc = add_first(link, first);
	else if (first)
		close(first->fd);
	if (first && first->tls)
		braid_tls_dispose(first->tls);
	if (rc < 0)
		braid_link_free(link);
	else
		*out = link;
	return braid_net_error(err, rc, "start a transfer");
}

int braid_mux_configure(struct braid_link *link, const struct braid_link_config *config,
			struct braid_error *err)
{
	struct braid_stream *first;

	pthread_mutex_lock(&link->lock);
	link->config = *config;
	link->sched.policy = config->policy;
	LIST_FOREACH (first, &link->streams, entry)
		first->duplex.reserve |= spares_first(config);
	braid_link_assign_controls(link);
	pthread_mutex_unlock(&link->lock);
	return config->listener < 0 ? 0 : braid_link_listen(link, err);
}

void braid_mux_describe(struct braid_link *link, struct braid_mux_state *state)
{
	const struct braid_mux *mux = link->mux;
	const struct braid_stream *stream;

	pthread_mutex_lock(&link->lock);
	*state = (struct braid_mux_state){ 0, mux->joined, mux->rtt_us, mux->multipath,
					   link->refusal };
	LIST_FOREACH (stream, &link->streams, entry)
		state->streams += stream->open;
	pthread_mutex_unlock(&link->lock);
}
