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
	BRAID_PIPE_FLOW,
	BRAID_PIPES, /* and the first number for a file's channel */
};

/* The connection that a login was made on. */
struct braid_first_stream {
	int fd;
	struct braid_tls *tls;	 /* after its handshake; NULL if fd is private, as ssh's is */
	struct braid_blob early; /* read from fd already */
	bool greeted;		 /* a reply line comes before the first frame */
	bool last_resort;	 /* it carries only what no other stream can; losing it ends all */
};

/* Takes the descriptor and the TLS state, even if it fails. braid_link_free ends the link. */
int braid_mux_new(struct braid_link **out, struct braid_engine *engine,
		  const struct braid_link_config *config, const struct braid_first_stream *first,
		  struct braid_error *err);
/* Takes the link's settings anew, once. With a listener, streams may join from now on. */
int braid_mux_configure(struct braid_link *link, const struct braid_link_config *config,
			struct braid_error *err);
/* Dials what streams are lacking: config.streams, or as many as pay. Call it every 100 ms or so. */
void braid_mux_tend(struct braid_link *link);
/* Says that there is work for more than one stream, before that shows. */
void braid_mux_expect_bulk(struct braid_link *link);
/* Ends every wait, with that error. */
void braid_mux_abort(struct braid_link *link, const struct braid_error *err);

struct braid_mux_state {
	unsigned streams, joined;   /* open now; ever opened besides the first */
	uint32_t rtt_us;	    /* the least seen, or 0 */
	struct braid_error refusal; /* why the last join failed, if one did */
};

void braid_mux_describe(struct braid_link *link, struct braid_mux_state *state);

/* Waits for room. more says that another message is coming, which may share its write. */
int braid_pipe_send(struct braid_link *link, enum braid_pipe_id id,
		    const struct braid_codec *message, bool more, struct braid_error *err);
/* Lets go of what was held back for more, unless another thread is sending on the pipe. */
void braid_pipe_flush(struct braid_link *link, enum braid_pipe_id id);
/* One thread at a time for each pipe. Returns the message's type, -EAGAIN if none began in time,
 * or the link's error once all that came has been read. */
int braid_pipe_receive(struct braid_link *link, enum braid_pipe_id id, struct braid_codec *message,
		       int timeout_ms, struct braid_error *err);

/* Starts to send or receive a file's channel under its number. Its bell rings when moved reaches
 * goal, and when it fails. It must be closed even if this fails. */
int braid_mux_open(struct braid_link *link, struct braid_channel *channel, bool sending,
		   struct braid_error *err);
/* The channel's error or the link's, or 0. */
int braid_mux_check(struct braid_link *link, struct braid_channel *channel,
		    struct braid_error *err);
/* The channel is the caller's again, and its blocks that still come are dropped. */
void braid_mux_close(struct braid_link *link, struct braid_channel *channel);
