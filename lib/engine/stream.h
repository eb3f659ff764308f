/* Inside the engine: a link, and its streams. A stream is touched only by its worker. */
#pragma once
#include "engine/link.h"
#include "engine/worker.h"

struct braid_link {
	struct braid_engine *engine;
	struct braid_link_config config;
	int event_fd; /* wakes the owner */

	/* The owner's: */
	uint64_t seen_moved, progress_ms;
	int seen_state;

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t quiet; /* busy or streams came to nothing */
	LIST_HEAD(, braid_stream) streams;
	unsigned stream_count; /* without the listener */
	bool connected, closing, reset;
	struct braid_error error;   /* the first; its fault is 0 until then */
	struct braid_error refusal; /* why the last unproved stream was dropped */

	struct braid_channel *channel; /* or NULL */
	unsigned round;		       /* counts channels, from 1 */
	unsigned busy;		       /* workers that are using the channel */
	struct braid_stripe stripe;
	/* Streams in this round: */
	struct braid_tally {
		unsigned joined; /* sending: that wrote their end; receiving: that sent anything */
		unsigned ended;	 /* whose end has gone, or has come */
		unsigned expected; /* how many will end; 0 while unknown */
	} tally;
};

enum braid_phase { BRAID_LISTENING, BRAID_DIALLING, BRAID_SHAKING, BRAID_OPEN };

struct braid_stream {
	struct braid_task task;
	struct braid_link *link;
	LIST_ENTRY(braid_stream) entry;
	enum braid_phase phase;
	bool proved; /* known to be the peer's: losing it fails the link */
	bool heard;  /* it has delivered a byte */
	struct braid_transport transport;

	uv_poll_t poll;
	uv_timer_t timer;
	int handles, events;

	unsigned round;
	struct braid_turn {
		bool joined, ended;
		struct braid_frame frame; /* its offset and len move on with the payload */
		uint8_t header[BRAID_FRAME_HEADER_MAX];
		size_t header_len; /* read so far, or waiting to be written */
		uint64_t allowance;
	} turn;
	bool throttled;
};

/* What a stream waits for next. */
enum braid_want {
	BRAID_WANT_WAKE,
	BRAID_WANT_READ,
	BRAID_WANT_WRITE,
	BRAID_WANT_TICK,  /* a millisecond */
	BRAID_WANT_AGAIN, /* it can go on, after the worker's other streams */
	BRAID_WANT_CLOSE,
};

/* Adds a stream, which owns fd even if this fails. */
int braid_stream_add(struct braid_link *link, int fd, enum braid_phase phase);

/* One step on an open stream. Each returns a want, or an error. */
int braid_stream_send(struct braid_stream *stream, struct braid_channel *channel,
		      struct braid_error *err);
int braid_stream_receive(struct braid_stream *stream, struct braid_channel *channel,
			 struct braid_error *err);
/* The errors for a connection that could not be made, and for one that failed, with rc. */
int braid_stream_dial_error(const struct braid_link *link, int rc, struct braid_error *err);
int braid_stream_lost(struct braid_error *err, int rc);

void braid_link_notify(struct braid_link *link);
/* These need the link's lock. */
void braid_link_fail(struct braid_link *link, const struct braid_error *err);
void braid_link_wake_all(struct braid_link *link);
