/* Inside the engine: what a braid/1 link has beyond the others. The link's lock is over all of it.
 * A channel's own lock may be taken within that, and never the other way round. */
#pragma once
#include "engine/mux.h"
#include "engine/stream.h"
#include "sched/growth.h"

/* As the scheduler has them. Files, and messages that take turns with them, are of rank 0. */
enum { BRAID_KIND_FILE, BRAID_KIND_MESSAGES };
enum { BRAID_RANK_PIPES = 1, BRAID_RANK_TALK };

enum { BRAID_BUCKETS = 256, BRAID_HEARTBEAT_MS = 2000 };

struct braid_pipe {
	struct braid_channel channel;
	sem_t bell;
	pthread_mutex_t writer; /* held for a whole message */
	uint64_t held_bytes, held_since_us;
};

/* A path, and the streams that this end dials on it. */
struct braid_route {
	struct braid_path path;
	struct braid_growth growth;
	uint32_t rtt_us;
	_Atomic uint64_t moved, heard_ms;
	bool joined; /* ever */
	unsigned failed_joins;
	uint64_t next_dial_ms;
	struct braid_error refusal;
};

struct braid_mux {
	struct braid_pipe in[BRAID_PIPES], out[BRAID_PIPES];
	LIST_HEAD(, braid_channel) channels[BRAID_BUCKETS], credits_due;
	atomic_bool has_credits;
	uint64_t credits_repeated_ms;
	_Atomic uint64_t heard_ms, heard_securely_ms; /* on any stream; on one for messages */

	struct braid_error severance; /* what took the last way for messages, until another opens */
	unsigned joined;
	unsigned main_route; /* the login's, or else the first */
	uint64_t expected;   /* bytes that the job is known to have, at least */
	bool multipath;
	uint32_t rtt_us;
	struct braid_route routes[BRAID_PATHS_MAX];
	atomic_uint route_count;
	pthread_mutex_t dialler; /* taken before the link's lock */
};

/* These need the link's lock. */
struct braid_channel *braid_mux_find(struct braid_mux *mux, uint32_t number, bool sending);
/* Wakes a stream that has nothing to do and could send something. */
void braid_mux_wake_idle(struct braid_link *link);
/* Tells the scheduler what each stream may carry now. */
void braid_mux_assign_roles(struct braid_link *link);
/* Has the scheduler take what of a channel is ready and within its credit. An error fails it. */
void braid_mux_offer(struct braid_link *link, struct braid_channel *channel);
void braid_mux_fail_locked(struct braid_link *link, struct braid_channel *channel,
			   const struct braid_error *err);
void braid_mux_owe_credit(struct braid_link *link, struct braid_channel *channel);
/* A credit is lost with its stream, so all are sent again from time to time. */
void braid_mux_repeat_credits(struct braid_link *link);
/* Takes a credit that is due, or returns false. */
bool braid_mux_next_credit(struct braid_mux *mux, struct braid_frame *credit);
/* Returns false for one that the peer may not give. */
bool braid_mux_take_credit(struct braid_link *link, const struct braid_frame *credit);
/* A stream could not be dialled, or failed before it opened. */
void braid_route_refuse(struct braid_route *route, const struct braid_error *err);

/* Whether a stream that has just connected is wanted. */
bool braid_mux_keeps(struct braid_stream *stream);
/* Whether credits should go by this stream: it is for messages, and as alive as any such. */
bool braid_mux_takes_credits(const struct braid_stream *stream);
/* Whether some path other than the stream's has just been heard from. */
bool braid_route_has_rival(const struct braid_stream *stream, uint64_t now_ms);
/* Gives back a channel whose busy count was raised. err, if not null, fails it. */
void braid_mux_release(struct braid_link *link, struct braid_channel *channel,
		       const struct braid_error *err);
/* Copies out a block of a buffered channel, after cutting from its front what the peer has read. */
void braid_mux_fetch(struct braid_channel *channel, struct braid_frame *block, uint8_t *out);

/* One step in each direction. Each returns wants, or an error. */
int braid_mux_send(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err);
int braid_mux_receive(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err);

int braid_pipes_open(struct braid_link *link, struct braid_error *err);
void braid_pipes_close(struct braid_link *link);
