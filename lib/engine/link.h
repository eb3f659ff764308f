/* The streams to one peer, in one direction. The engine's workers move the data; the thread that
 * owns the link starts channels on it and waits for them. After any error a link is dead. */
#pragma once
#include <poll.h>

#include "engine/channel.h"
#include "engine/congestion.h"
#include "engine/engine.h"
#include "engine/net.h"
#include "engine/pace.h"
#include "engine/sample.h"
#include "engine/share.h"
#include "engine/transport.h"
#include "wire/framing.h"

enum {
	BRAID_STREAMS_MAX = 64,	  /* that one link dials */
	BRAID_ACCEPTED_MAX = 128, /* that one link holds from a listener */
	BRAID_PATHS_MAX = 16,
	BRAID_STRIPES_MAX = 32,
	BRAID_DIAL_SECONDS = 10,    /* to connect */
	BRAID_CONNECT_SECONDS = 60, /* for the peer's first stream, and for a handshake */
	BRAID_STALL_SECONDS = 600,  /* without a byte of payload */
};

enum braid_layout {
	BRAID_LAYOUT_FREE,	  /* stripes are paths: the policy sends any block on any */
	BRAID_LAYOUT_PARTITIONED, /* each takes one stretch of the file */
	BRAID_LAYOUT_BLOCKED,	  /* they take its blocks in turn */
};

/* A MODE E receiver that has several addresses. Each gets its own count of connections. */
struct braid_striping {
	unsigned count; /* 0 and 1 both mean no striping, and then the rest is unused */
	/* For a sender: */
	union braid_address remotes[BRAID_STRIPES_MAX];
	enum braid_layout layout;
	uint64_t block;
};

struct braid_link_config {
	const struct braid_framing *framing;
	bool sending;
	enum braid_policy policy;
	struct braid_congestion congestion; /* for what this end sends; it has been checked */
	struct braid_controls *controls;    /* is told which took effect; or null */
	enum braid_protection protection;
	struct braid_security security;
	struct braid_striping striping;
	unsigned stall_seconds;	   /* 0 for BRAID_STALL_SECONDS */
	struct braid_pace *pace;   /* or null */
	struct braid_pace *intake; /* for what a braid/1 link receives; or null */
	struct braid_share *share; /* is told of the streams that can send; or null */
	bool spares_first;	   /* braid/1's first stream carries only what no other can */
	atomic_bool *ended;	   /* set when a braid/1 link ends; or null */

	/* Streams come from a listening socket, which the link duplicates, */
	int listener;
	union braid_address only_from; /* zeroed for any host */
	bool handed_over;	       /* by braid_door_hand_over, to that socket */
	/* or, if that is -1, they are dialled. A braid/1 link is given its paths one by one. */
	struct braid_path path;
	unsigned streams; /* to each stripe */
	char preface[64]; /* a command that each sends first, if it dials an FTP server */
};

struct braid_link;

int braid_link_new(struct braid_link **out, struct braid_engine *engine,
		   const struct braid_link_config *config, struct braid_error *err);
/* Closes the streams, with a reset if a channel is unfinished or failed. The channel is the
 * caller's again afterwards. Takes null. */
void braid_link_free(struct braid_link *link);

/* Whether another channel can follow on these streams, under that configuration. */
bool braid_link_reusable(struct braid_link *link, const struct braid_link_config *config);

/* The error that has ended the link, or 0. */
int braid_link_error(struct braid_link *link, struct braid_error *err);

/* Why the last stream that had not proved itself was dropped, or 0. */
int braid_link_refusal(struct braid_link *link, struct braid_error *err);

/* How many streams it has, and the far end of one of them. */
unsigned braid_link_streams(struct braid_link *link, union braid_address *remote);
/* Starts a channel, after the last one is done. Its errors come from braid_link_wait. */
void braid_link_start(struct braid_link *link, struct braid_channel *channel);

/* One stream, since the last survey. */
struct braid_reading {
	uint32_t stream;	 /* a number of its own in this process */
	uint32_t share;		 /* of the link's rate, in thousandths */
	uint64_t bytes;		 /* of payload, in all */
	uint64_t rate;		 /* bytes a second */
	uint64_t window, unsent; /* of a stream that sends */
	uint32_t rtt_us;
	union braid_address local, remote;
};

typedef void braid_reading_fn(void *arg, struct braid_reading *reading);

/* Reads each stream, unless that was done within 100 ms and this is not the last time. One thread
 * at a time may call it. */
void braid_link_survey(struct braid_link *link, bool last, braid_reading_fn *take, void *arg);

/* Tells config.controls of the open streams. Each tells by itself as it opens and closes. */
void braid_link_note_controls(struct braid_link *link);

enum braid_link_state {
	BRAID_LINK_CONNECTING,
	BRAID_LINK_RUNNING,
	BRAID_LINK_DONE, /* the channel is the caller's again */
};

/* Serves the channel's fill or drain, and waits up to timeout_ms for news of the link or for
 * *other, which may be null. It may return early. Returns a state, or the link's error. */
int braid_link_wait(struct braid_link *link, struct pollfd *other, int timeout_ms,
		    struct braid_error *err);
