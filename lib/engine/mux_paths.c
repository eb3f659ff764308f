/* The paths of a braid/1 link, at the end that dials: how many streams each has, and trying again
 * on one that has failed. */
#include <string.h>

#include "engine/mux_state.h"

/* A shorter job ends within slow start. There, more than one stream on each further path costs more
 * in handshakes than it can bring. */
static constexpr size_t LONG_JOB = 4 * BRAID_MIB;

enum {
	JOIN_PAUSE_MS = 200, /* doubles with each failure in a row */
	DOUBLINGS = 8,
	DOUBLINGS_IF_KNOWN = 3, /* for a path that has worked, and so may well return */
	GUESSED_RTT_US = 50000,
	STRAYS_MAX = 64, /* in a row, before the pauses begin */
};

void braid_mux_add_path(struct braid_link *link, const struct braid_path *path, bool has_first)
{
	struct braid_mux *mux = link->mux;
	struct braid_stream *first;

	pthread_mutex_lock(&link->lock);
	if (mux->route_count < BRAID_PATHS_MAX) {
		struct braid_route *route = &mux->routes[mux->route_count];

		route->path = *path;
		route->joined = has_first;
		route->rtt_us = has_first ? mux->rtt_us : 0;
		if (has_first)
			mux->main_route = mux->route_count;
		if (has_first && (first = LIST_FIRST(&link->streams)))
			first->duplex.route = route;
		mux->route_count++;
	}
	pthread_mutex_unlock(&link->lock);
}

/* A load balancer gave the last stream to a node that does not have the login. The next may well
 * reach the right one. */
static bool has_strayed(const struct braid_route *route)
{
	return route->refusal.code == EACCES && strstr(route->refusal.text, ": 550 ") &&
	       route->failed_joins < STRAYS_MAX;
}

void braid_route_refuse(struct braid_route *route, const struct braid_error *err)
{
	unsigned doublings =
		MIN(route->failed_joins, route->joined ? DOUBLINGS_IF_KNOWN : DOUBLINGS);

	route->refusal = *err;
	if (braid_now_ms() < route->next_dial_ms)
		return;
	if (!has_strayed(route))
		route->next_dial_ms = braid_now_ms() + ((uint64_t)JOIN_PAUSE_MS << doublings);
	route->failed_joins++;
}

bool braid_route_has_rival(const struct braid_stream *stream, uint64_t now_ms)
{
	const struct braid_mux *mux = stream->link->mux;
	const struct braid_route *own = stream->duplex.route;

	for (unsigned i = 0; own && i < mux->route_count; i++)
		if (&mux->routes[i] != own && mux->routes[i].heard_ms + BRAID_HEARTBEAT_MS > now_ms)
			return true;
	return false;
}

int braid_mux_path_error(struct braid_link *link, unsigned index, struct braid_error *err)
{
	const struct braid_route *route = &link->mux->routes[index];

	pthread_mutex_lock(&link->lock);
	*err = route->joined ? (struct braid_error){} : route->refusal;
	pthread_mutex_unlock(&link->lock);
	return -err->code;
}

/* Streams to dial on a path. */
struct lack {
	unsigned streams;
	bool for_messages; /* one more, since they would be cut off if the others' path died */
	bool guessed;
};

/* Over ssh it is 0 until a stream connects. */
static uint32_t rtt_of(const struct braid_link *link, const struct braid_route *route)
{
	return route->rtt_us ? route->rtt_us : link->mux->rtt_us;
}

/* A fixed number is spread over the paths that work. */
static unsigned share_of_fixed(const struct braid_link *link, const struct braid_route *route)
{
	const struct braid_mux *mux = link->mux;
	unsigned paths = 1, before = 0;

	for (const struct braid_route *one = mux->routes; one < mux->routes + mux->route_count;
	     one++) {
		paths += one != route && !one->failed_joins;
		before += one < route && !one->failed_joins;
	}
	return MAX(link->config.streams / paths + (before < link->config.streams % paths), 1);
}

static unsigned streams_for(struct braid_link *link, struct braid_route *route)
{
	struct braid_mux *mux = link->mux;

	if (link->config.streams)
		return share_of_fixed(link, route);
	if (mux->expected < BRAID_BULK)
		return 0;
	if (mux->expected < LONG_JOB && route != &mux->routes[mux->main_route])
		return 1;
	struct braid_outlook outlook = { braid_engine_cores(link->engine), rtt_of(link, route),
					 link->config.protection == BRAID_PROTECT_PRIVATE };
	unsigned most = BRAID_STREAMS_MAX / mux->route_count;

	/* Those too many are dropped once it is known. */
	if (!outlook.rtt_us) {
		outlook.rtt_us = GUESSED_RTT_US;
		return MIN(braid_growth_start(outlook), most);
	}
	if (mux->route_count == 1)
		braid_share_guide(link->config.share, &route->growth, braid_now_us());
	unsigned grown = braid_growth_step(&route->growth, outlook, braid_now_us(), route->moved);

	return MIN(grown, most);
}

static struct lack lack_of(struct braid_link *link, struct braid_route *route)
{
	unsigned wanted = streams_for(link, route), open = 0, all = 0, spare = 0;
	const struct braid_stream *stream;

	LIST_FOREACH (stream, &link->streams, entry) {
		if (stream->duplex.route != route)
			continue;
		spare += stream->duplex.reserve;
		all += !stream->duplex.reserve;
		open += !stream->duplex.reserve && stream->open;
	}
	/* Until one has joined, one is enough to find out whether any can. */
	if (route->failed_joins && !has_strayed(route))
		wanted = braid_now_ms() < route->next_dial_ms ? 0 : MIN(wanted, open + 1);
	return (struct lack){ wanted - MIN(wanted, all),
			      link->config.protection == BRAID_PROTECT_IDENTITY &&
				      link->mux->route_count > 1 && wanted > 0 && spare == 0,
			      !rtt_of(link, route) };
}

bool braid_mux_keeps(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;
	struct braid_route *route = stream->duplex.route;
	const struct braid_stream *other;
	unsigned ahead = 0;

	if (!stream->duplex.guessed)
		return true;
	pthread_mutex_lock(&link->lock);
	if (!route->rtt_us)
		route->rtt_us = braid_net_rtt_us(stream->transport.fd);
	LIST_FOREACH (other, &link->streams, entry)
		ahead += other->duplex.route == route && !other->duplex.reserve &&
			 !other->duplex.guessed;
	bool kept = stream->duplex.reserve || ahead < streams_for(link, route);

	stream->duplex.guessed = !kept;
	stream->duplex.awaited &= kept;
	pthread_mutex_unlock(&link->lock);
	return kept;
}

static void dial(struct braid_link *link, struct braid_route *route, bool for_messages,
		 bool guessed)
{
	struct braid_error err;
	int rc;
	struct braid_stream *stream = braid_link_dial(link, &route->path, &rc);

	if (stream) {
		stream->duplex.route = route;
		stream->duplex.guessed = guessed;
		stream->duplex.reserve = stream->transport.stays_private = for_messages;
	}
	if ((rc = braid_stream_start(stream, rc)) == 0)
		return;
	braid_stream_dial_error(&route->path.remote, rc, &err);
	pthread_mutex_lock(&link->lock);
	link->refusal = err;
	braid_route_refuse(route, &err);
	pthread_mutex_unlock(&link->lock);
}

static uint64_t moved_by(const struct braid_link *link)
{
	const struct braid_stream *stream;
	uint64_t moved = 0;

	LIST_FOREACH (stream, &link->streams, entry)
		moved += stream->sent + stream->received;
	return moved;
}

void braid_mux_tend(struct braid_link *link)
{
	struct braid_mux *mux = link->mux;

	pthread_mutex_lock(&mux->dialler);
	for (struct braid_route *route = mux->routes; route < mux->routes + mux->route_count;
	     route++) {
		pthread_mutex_lock(&link->lock);
		mux->expected = MAX(mux->expected, moved_by(link));
		struct lack lack = link->error.fault ? (struct lack){} : lack_of(link, route);

		pthread_mutex_unlock(&link->lock);
		for (unsigned i = 0; i < lack.streams + lack.for_messages; i++)
			dial(link, route, i == lack.streams, lack.guessed);
	}
	pthread_mutex_unlock(&mux->dialler);
}

void braid_mux_expect(struct braid_link *link, uint64_t bytes)
{
	if (bytes < BRAID_BULK)
		return;
	pthread_mutex_lock(&link->lock);
	bool news = link->mux->expected < MIN(bytes, LONG_JOB);

	link->mux->expected = MAX(link->mux->expected, bytes);
	pthread_mutex_unlock(&link->lock);
	if (news)
		braid_mux_tend(link);
}
