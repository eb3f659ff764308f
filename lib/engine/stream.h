/* Inside the engine: a link, and its streams. A stream is touched only by whoever holds its
 * worker's running lock, which is the worker but for braid_stream_hasten. */
#pragma once
#include "engine/link.h"
#include "engine/worker.h"

static constexpr size_t BRAID_BLOCK_MAX = BRAID_MIB;

struct braid_link;
struct braid_stream;

/* What a link with many channels at once does about its streams. */
struct braid_mux_hooks {
	void (*starting)(struct braid_stream *stream); /* under the link's lock */
	bool (*keeps)(struct braid_stream *stream);    /* one that has just connected */
	void (*opened)(struct braid_stream *stream);
	int (*step)(struct braid_stream *stream, struct braid_error *err);
	void (*failed)(struct braid_stream *stream, const struct braid_error *err);
	void (*release)(struct braid_link *link); /* once it has no stream left */
};

struct braid_link {
	struct braid_engine *engine;
	struct braid_link_config config;
	int event_fd;			     /* wakes the owner */
	struct braid_mux *mux;		     /* null under GridFTP's framings */
	const struct braid_mux_hooks *hooks; /* with a mux */

	/* The owner's: */
	uint64_t seen_moved, progress_ms;
	int seen_state;
	uint64_t surveyed_us;

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t quiet; /* busy or streams came to nothing */
	LIST_HEAD(, braid_stream) streams;
	unsigned stream_count; /* without the listener */
	struct braid_sched sched;
	bool connected, closing, reset;
	struct braid_error error;   /* the first; its fault is 0 until then */
	struct braid_error refusal; /* why the last unproved stream was dropped */

	struct braid_channel *channel; /* or null */
	unsigned round;		       /* counts channels, from 1 */
	unsigned busy;		       /* workers that are using the channel */
	/* Streams in this round: */
	struct braid_tally {
		unsigned joined; /* sending: that wrote their end; receiving: that sent anything */
		unsigned ended;	 /* whose end has gone, or has come */
		unsigned expected;	  /* how many will end; 0 while unknown */
		unsigned counts, counted; /* receiving: stripes that have told theirs; the sum */
	} tally;
	struct braid_stripe {
		unsigned joined;
		/* Under a layout. The first stripe uses the link's scheduler. */
		struct braid_sched sched;
		struct braid_flow flow;
		uint64_t next_block;
	} stripes[BRAID_STRIPES_MAX];
};

enum braid_phase { BRAID_LISTENING, BRAID_DIALLING, BRAID_SHAKING, BRAID_OPEN };

/* A frame on its way in or out. */
struct braid_cursor {
	struct braid_frame frame; /* its offset and len move on with the payload */
	uint8_t header[BRAID_FRAME_HEADER_MAX];
	size_t header_len; /* read so far, or waiting to be written */
};

/* What a stream has under braid/1. Counts are of data frames. */
struct braid_duplex {
	/* Under the link's lock: */
	bool secure;  /* it may carry messages */
	bool reserve; /* it carries only what no other stream can */
	bool vital;   /* losing it ends the link */
	bool idle;    /* it could send, and must be woken for that */
	bool awaited; /* it is joining, and began to before the link was left without a way */
	bool guessed; /* it was dialled before the round trip was known, and may not be needed */
	struct braid_route *_Atomic route; /* that it was dialled on, or null */

	uint64_t received, reported, unreported_bytes, unreported_ms;
	_Atomic uint64_t heard_ms;
	uint64_t signalled_ms, watched_ms;
	bool full; /* it waits for the socket to take more */
};

struct braid_stream {
	struct braid_task task;
	struct braid_link *link;
	LIST_ENTRY(braid_stream) entry;
	enum braid_phase phase;
	bool proved; /* known to be the peer's: losing it fails the link */
	bool heard;  /* it has delivered a byte */
	bool dialled, multipath;
	struct braid_transport transport;

	/* Under the link's lock: */
	bool open;	  /* the scheduler has its strand */
	bool is_ordinary; /* among combined streams */
	struct braid_strand strand;
	struct braid_share_member member;
	uint32_t number;
	union braid_address local, remote;
	uint64_t surveyed;		       /* bytes */
	struct braid_congestion hosts_control; /* that it came with, once a choice was applied */

	_Atomic uint64_t sent, received; /* payload */
	atomic_bool waits_for_room;

	uv_poll_t poll;
	uv_timer_t timer;
	int handles, events;
	int ready;	  /* the events that have come, and have not been used up */
	unsigned wake_ms; /* if not 0, how soon it must run again, come what may */

	unsigned stripe, round;
	struct braid_turn {
		bool joined, ended;
		struct braid_cursor in, out;
	} turn;
	bool throttled;
	uint64_t in_refused_us, out_refused_us; /* by a pace */
	struct braid_duplex duplex;
};

/* Whether a file's blocks go by sendfile. Such a frame is written in parts, and cannot be finished
 * once its file is closed, which would cost a vital stream the whole link. */
static inline bool braid_stream_sends_directly(const struct braid_stream *stream,
					       const struct braid_channel *channel)
{
	return !channel->copies && braid_transport_is_clear(&stream->transport) &&
	       !stream->duplex.vital;
}

/* What a stream waits for next. One that goes both ways may want several. */
enum braid_want {
	BRAID_WANT_WAKE = 0,
	BRAID_WANT_READ = 1 << 0,
	BRAID_WANT_WRITE = 1 << 1,
	BRAID_WANT_TICK = 1 << 2,  /* a millisecond */
	BRAID_WANT_AGAIN = 1 << 3, /* it can go on, after the worker's other streams */
	BRAID_WANT_CLOSE = 1 << 4,
};

/* The stream owns fd, which is closed if there is no memory for it. */
struct braid_stream *braid_stream_new(struct braid_link *link, int fd, enum braid_phase phase);
/* Hands a new stream to a worker, or frees it if rc is negative or that fails. Takes null. */
int braid_stream_start(struct braid_stream *stream, int rc);
/* Makes a stream that is connected and proved known to the scheduler. Needs the link's lock. */
void braid_stream_enrol(struct braid_stream *stream);

/* Sends on the caller's thread if the worker is idle, and wakes that for whatever is left. Needs
 * the link's lock, and lets go of it meanwhile. */
void braid_stream_hasten(struct braid_stream *stream);

/* What all framings do alike. Unless said otherwise, these return a want or an error. */
int braid_stream_flush(struct braid_stream *stream, struct braid_error *err);
/* Shows the scheduler the socket. Needs the link's lock, and lets go of it meanwhile. */
void braid_stream_observe(struct braid_stream *stream);
/* What a stream that was given no block waits for. */
int braid_stream_await(struct braid_stream *stream, enum braid_verdict verdict);
void braid_stream_begin_frame(struct braid_stream *stream, struct braid_frame frame);
/* Writes the frame's header, if it is waiting, and len bytes of the worker's chunk. */
int braid_stream_write(struct braid_stream *stream, size_t len, bool more, struct braid_error *err);
int braid_stream_send_payload(struct braid_stream *stream, struct braid_channel *channel,
			      struct braid_error *err);
/* These return as a read does. header_len is back at 0 once the header is whole. */
ssize_t braid_stream_read_header(struct braid_stream *stream, size_t size);
/* Reads up to len bytes of the frame into the channel, whose error goes to *stored and *err. With
 * no channel they stay in the worker's chunk. */
ssize_t braid_stream_read_payload(struct braid_stream *stream, struct braid_channel *channel,
				  uint64_t len, int *stored, struct braid_error *err);

/* One step on an open stream. Each returns a want, or an error. */
int braid_stream_send(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err);
int braid_stream_receive(struct braid_stream *stream, struct braid_channel *channel,
			 struct braid_error *err);
/* The errors for a connection that could not be made, and for one that failed, with rc. */
int braid_stream_dial_error(const union braid_address *to, int rc, struct braid_error *err);
int braid_stream_lost(const struct braid_stream *stream, int rc, struct braid_error *err);

/* congestion.c, under the link's lock. The first applies the link's choice to new streams, and
 * keeps one ordinary stream on each path among combined ones. */
void braid_link_assign_controls(struct braid_link *link);
void braid_stream_note_control(const struct braid_stream *stream);

/* stripes.c. All but the first two need the link's lock. */
unsigned braid_stripe_count(const struct braid_link *link);
struct braid_sched *braid_stream_sched(const struct braid_stream *stream);
/* Makes the link's channel ready to send, and takes it back. */
int braid_stripes_start(struct braid_link *link);
void braid_stripes_stop(struct braid_link *link, struct braid_channel *channel);
/* Before a stream asks for a block. */
int braid_stripe_refill(struct braid_stream *stream, const struct braid_channel *channel);

/* Returns null without memory. */
struct braid_link *braid_link_alloc(struct braid_engine *engine,
				    const struct braid_link_config *config);
int braid_link_listen(struct braid_link *link, struct braid_error *err);
/* Returns a stream that is still to be started, with *rc. */
struct braid_stream *braid_link_dial(struct braid_link *link, const struct braid_path *path,
				     int *rc);

void braid_link_notify(struct braid_link *link);
/* These need the link's lock. */
void braid_link_fail(struct braid_link *link, const struct braid_error *err);
void braid_link_wake_all(struct braid_link *link);
