/* Inside the engine: what a braid/1 link has beyond the others. The link's lock is over all of it,
 * except the rings, which have locks of their own. The two are never held together. */
#pragma once
#include "engine/mux.h"
#include "engine/stream.h"
#include "sched/growth.h"

struct braid_pipe {
	struct braid_flow flow; /* first, so that a scheduled flow leads here */
	enum braid_pipe_id id;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool dead;
	/* Outgoing bytes stay until the peer has read them, so that any can be sent again. */
	struct braid_reorder ring;
	uint64_t credited; /* incoming: the head when a credit last fell due */

	pthread_mutex_t writer; /* held for a whole message */
	uint64_t offered, unoffered_since_us;
};

/* In the order in which streams serve them. */
enum braid_rank { BRAID_RANK_TALK, BRAID_RANK_PIPES, BRAID_RANK_FILES, BRAID_RANKS };

struct braid_mux {
	struct braid_pipe in[BRAID_PIPES], out[BRAID_PIPES];
	struct braid_stripe stripes[BRAID_RANKS];
	LIST_HEAD(, braid_channel) channels;
	atomic_uint credits_due; /* a bit for each pipe */
	_Atomic uint64_t moved;	 /* both ways */

	unsigned open, open_own, open_own_secure; /* "own" leaves out a last resort */
	unsigned joined, failed_joins, dialling;
	bool has_last_resort, bulk;
	uint32_t rtt_us;
	uint64_t next_dial_ms;
	struct braid_growth growth;
};

static inline enum braid_rank braid_rank_of(uint32_t channel)
{
	return channel == BRAID_PIPE_TALK ? BRAID_RANK_TALK
	       : channel < BRAID_PIPES	  ? BRAID_RANK_PIPES
					  : BRAID_RANK_FILES;
}

/* These need the link's lock. */
struct braid_channel *braid_mux_find(struct braid_mux *mux, uint32_t number, bool sending);
bool braid_mux_carries(const struct braid_stream *stream, enum braid_rank rank);
/* Makes bytes ready to send, unless their channel is gone. */
int braid_mux_offer(struct braid_link *link, uint32_t number, uint64_t start, uint64_t end);
/* Wakes a stream that has nothing to do and could send something. */
void braid_mux_wake_idle(struct braid_link *link);

/* Gives back a channel whose busy count was raised. err, if not NULL, fails it. */
void braid_mux_release(struct braid_link *link, struct braid_channel *channel,
		       const struct braid_error *err);

/* One step in each direction. Each returns wants, or an error. */
int braid_mux_send(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err);
int braid_mux_receive(struct braid_stream *stream, uint64_t now_ms, struct braid_error *err);

int braid_pipe_init(struct braid_pipe *pipe, enum braid_pipe_id id);
void braid_pipe_kill(struct braid_pipe *pipe);
/* Copies out a block, after cutting from its front what the peer has read. */
void braid_pipe_fetch(struct braid_pipe *pipe, struct braid_frame *block, uint8_t *out);
/* These return false for what the peer may not do. */
bool braid_pipe_take_credit(struct braid_pipe *pipe, uint64_t head);
bool braid_pipe_store(struct braid_pipe *pipe, uint64_t offset, const uint8_t *data, size_t len);
uint64_t braid_pipe_head(struct braid_pipe *pipe);
