/* One end of a braid/1 login. The client leads: it says hello, and then makes calls or orders one
 * copy. Whichever end has the source walks it, and the other runs the job, so an upload and a
 * download are the same code. docs/protocol.md has the messages. */
#pragma once
#include "cm/cm.h"
#include "engine/job/walk.h"
#include "engine/load.h"
#include "engine/mux.h"
#include "engine/sysctl.h"

struct hello {
	bool clear;
	enum braid_policy policy;	    /* BRAID_POLICIES leaves it to the server */
	struct braid_congestion congestion; /* for the server to send with */
	uint64_t rate;
	uint32_t weight;  /* of the job on its path; 0 leaves it to the server */
	bool other_paths; /* the user's; the first stream then carries only what they cannot */
	/* Over ssh, for streams to join with: */
	struct braid_blob key;
	struct braid_port_range ports;
	bool multipath;
};

struct welcome {
	time_t now;
	struct braid_buffer_limits limits;
	union braid_address listening;		     /* over ssh; zeroed if streams cannot join */
	union braid_address offers[BRAID_PATHS_MAX]; /* the server's addresses, without ports */
	size_t offer_count;
	struct braid_controls controls;
};

/* Shares of a job's time, in thousandths. */
struct strain {
	unsigned storage, cpu;
};

struct strain strain_since(struct braid_load load, uint64_t started_us, unsigned cores);

struct peer {
	struct braid_link *link;
	struct context *context;
	const struct host *host; /* null at the client */

	/* At the client: */
	bool downloads; /* the server's congestion controls are the ones to report */
	atomic_bool welcomed;
	struct welcome welcome;
	void (*on_welcome)(struct peer *peer); /* may be null */
	struct strain strain;		       /* of the server */
	uint64_t earlier[COUNTS];	       /* what the counts were when this login began */

	/* At the server: */
	bool receives;
	uint64_t started_us; /* of the copy, or 0 */
	struct braid_load started_load;
	uint64_t told_ms, told_sum; /* of the last NEWS */

	bool surveys; /* this end sends, and the user wants a trace */
	uint64_t ticked_ms;
};

/* Where a server answers probes, and whose. An address that is not known is zeroed. */
struct probe_ends {
	union braid_address local, client;
	struct braid_port_range ports;
};

/* What a server's end needs of the program that it runs in. */
struct host {
	void *arg;
	unsigned idle_seconds; /* between requests; 0 for no limit */
	mode_t file_mode;
	enum braid_policy policy;
	struct braid_congestion congestion;
	const struct braid_fence *fence; /* or null */
	struct braid_quota *quotas; /* for what it sends, and then for what it receives; or null */
	uint32_t weight;	    /* unless the client chooses */
	bool ordered;		    /* its storage needs rising offsets */
	const struct probe_ends *probes; /* null if it answers none */
	/* Refuses the client's wishes, or says how streams may join. */
	int (*admit)(void *arg, const struct hello *hello, struct braid_link_config *config,
		     struct welcome *welcome, struct braid_error *err);
	/* Every path that the client names comes through here. */
	int (*expand)(void *arg, const char *text, char path[PATH_MAX], struct braid_error *err);
	/* For each file that is sent or stored; may be null. Any thread calls it. */
	void (*log)(void *arg, bool sent, const struct outcome *outcome);
	/* As a copy begins, with its first path here, and as its bytes move. Both may be null. */
	void (*began)(void *arg, bool receives, const char *path);
	void (*moved)(void *arg, uint64_t bytes);
};

/* At the server, calls the host's moved. */
void peer_tell_progress(const struct peer *peer);

/* How many cores the streams can keep busy. */
unsigned peer_cores(struct peer *peer);

/* Serves a login until the client leaves. An error is one that kept it from starting, or a client
 * that broke the rules. */
int peer_serve(const struct host *host, const struct braid_first_stream *first,
	       struct braid_error *err);

/* The client's first message. It does not wait for the answer. */
int peer_greet(struct peer *peer, struct hello *hello, struct braid_error *err);
int peer_await_welcome(struct peer *peer, struct braid_error *err);

/* An endpoint for the commands that do not copy. Closing it leaves the peer open. */
struct endpoint *peer_endpoint(struct peer *peer);

struct responder {
	uint16_t port;
	uint8_t token[BRAID_CM_TOKEN];
};

/* Has the server answer probes on a UDP port. Until that is closed, nothing else may be asked. */
int peer_open_responder(struct peer *peer, struct responder *responder, struct braid_error *err);
int peer_close_responder(struct peer *peer, struct braid_error *err);

/* Runs the context's order, with local as its source or its target. As with intake_finish, an
 * error is that which stopped the job. The login is used up. */
int peer_copy(struct peer *peer, struct endpoint *local, names_fn *names, void *names_arg,
	      struct braid_error *err);
