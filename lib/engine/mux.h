/* A link under braid/1's framing: many channels at once, both ways, on streams that come and go.
 * What a lost or slow stream has not confirmed is sent again on another. docs/protocol.md has the
 * wire format. Any thread may call these. */
#pragma once
#include "engine/link.h"
#include "wire/codec.h"

/* A pipe carries messages in order, in each direction, and only on encrypted streams. Its reader
 * can fall behind without holding up the others. */
enum braid_pipe_id {
	BRAID_PIPE_TALK, /* goes ahead of all else */
	BRAID_PIPE_TREE,
	BRAID_PIPE_SMALL,
	BRAID_PIPES, /* and the first number for a file's channel */
};

/* The connection that a login was made on. */
struct braid_first_stream {
	int fd;
	struct braid_tls *tls;	 /* after its handshake; null if fd is private, as ssh's is */
	struct braid_blob early; /* read from fd already */
	bool greeted;		 /* a reply line comes before the first frame */
	bool vital;		 /* it carries only what no other stream can; losing it ends all */
};

/* Takes the descriptor and the TLS state, even if it fails. first may be null. braid_link_free ends
 * the link. */
int braid_mux_new(struct braid_link **out, struct braid_engine *engine,
		  const struct braid_link_config *config, const struct braid_first_stream *first,
		  struct braid_error *err);
/* Takes the link's settings anew, once, before anything is sent. With a listener, streams may join
 * from now on. */
int braid_mux_configure(struct braid_link *link, const struct braid_link_config *config,
			struct braid_error *err);
/* Takes a connection that the caller has made, and shakes hands on it. */
int braid_mux_add_stream(struct braid_link *link, int fd, bool dialled);
/* Adds a path to dial on, unless there are BRAID_PATHS_MAX. It may have the first stream. */
void braid_mux_add_path(struct braid_link *link, const struct braid_path *path, bool has_first);
/* Dials what streams are lacking: config.streams in all, or on each path as many as pay. Call it
 * every 100 ms or so. */
void braid_mux_tend(struct braid_link *link);
/* A job of fewer bytes needs no further streams. */
enum { BRAID_BULK = 1 << 20 };
/* Says that the job has at least so many bytes, before that shows. */
void braid_mux_expect(struct braid_link *link, uint64_t bytes);
/* Ends every wait, with that error. */
void braid_mux_abort(struct braid_link *link, const struct braid_error *err);

struct braid_mux_state {
	unsigned streams, joined;   /* open now; ever opened besides the first */
	uint32_t rtt_us;	    /* the least seen, or 0 */
	bool multipath;		    /* some stream has used MPTCP */
	struct braid_error refusal; /* why the last join failed, if one did */
};

void braid_mux_describe(struct braid_link *link, struct braid_mux_state *state);
/* Why no stream has ever joined on the path that was added as that one, or 0. */
int braid_mux_path_error(struct braid_link *link, unsigned index, struct braid_error *err);

/* Waits for room. more says that another message is coming, which may share its write. */
int braid_pipe_send(struct braid_link *link, enum braid_pipe_id id,
		    const struct braid_codec *message, bool more, struct braid_error *err);
/* Lets go of what was held back for more, unless another thread is sending on the pipe. */
void braid_pipe_flush(struct braid_link *link, enum braid_pipe_id id);
/* From now on the pipe takes turns with the files, as one of weight 1. It must be unused so far. */
void braid_pipe_demote(struct braid_link *link, enum braid_pipe_id id);
/* Waits until the peer has all that was sent on the pipe, or the link ends, or the time is up. */
void braid_pipe_linger(struct braid_link *link, enum braid_pipe_id id, int timeout_ms);
/* One thread at a time for each pipe. Returns the message's type, -EAGAIN if none began in time,
 * or the link's error once all that came has been read. */
int braid_pipe_receive(struct braid_link *link, enum braid_pipe_id id, struct braid_codec *message,
		       int timeout_ms, struct braid_error *err);

/* Starts to send or receive a channel under its number. Its bell rings when moved reaches goal,
 * when it fails, and when an ordered one may be able to go on. It must be closed even if this
 * fails. */
int braid_mux_open(struct braid_link *link, struct braid_channel *channel, bool sending,
		   struct braid_error *err);
/* The open channel of that number that has not failed, or null. The caller must see to it that none
 * is closed meanwhile. */
struct braid_channel *braid_mux_look_up(struct braid_link *link, uint32_t number, bool sending);
/* The channel's error or the link's, or 0. */
int braid_mux_check(struct braid_link *link, struct braid_channel *channel,
		    struct braid_error *err);
void braid_mux_set_weight(struct braid_link *link, struct braid_channel *channel, uint32_t weight);
/* Stops a channel, which need not be open yet, with that error. */
void braid_mux_fail(struct braid_link *link, struct braid_channel *channel,
		    const struct braid_error *err);
/* The channel is the caller's again, and its blocks that still come are dropped. */
void braid_mux_close(struct braid_link *link, struct braid_channel *channel);

/* Ordered channels. One thread at a time may call these for each. */

/* Adds to a buffered channel, waiting for room. With more, the bytes may wait for a flush. */
int braid_mux_write(struct braid_link *link, struct braid_channel *channel, const void *data,
		    size_t len, bool more, struct braid_error *err);
void braid_mux_flush(struct braid_link *link, struct braid_channel *channel);
/* Copies out up to size bytes that are due, without waiting. */
size_t braid_mux_read(struct braid_link *link, struct braid_channel *channel, void *data,
		      size_t size);
/* Gives what is due to the channel's drain or file instead. Returns as braid_channel_pump does. */
int braid_mux_pump(struct braid_link *link, struct braid_channel *channel, struct braid_error *err);

struct braid_mux_counts {
	uint64_t moved;	  /* written, or arrived */
	uint64_t waiting; /* of those: given to no stream yet, or held behind a gap */
};

/* Any thread may call this one. */
struct braid_mux_counts braid_mux_count(struct braid_link *link, struct braid_channel *channel);

/* Rings a bell unless it is ringing; waits for one. */
void braid_bell_ring(sem_t *bell);
void braid_bell_await(sem_t *bell, int timeout_ms);
