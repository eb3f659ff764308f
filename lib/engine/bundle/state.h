/* Inside a bundle: a braid/1 link, and a thread that reads the peer's notices about channels. */
#pragma once
#include "engine/bundle/bundle.h"
#include "engine/mux.h"

/* On TALK. Each is about the channel of that number, which its sender chose. */
struct notice {
	enum {
		NOTICE_OPEN = 48, /* from the sender: with its label and its window */
		NOTICE_END,	  /* from the sender: with its checksum and its size */
		NOTICE_ABANDON,	  /* from the sender */
		NOTICE_CLOSE,	  /* from the receiver: with an errno, or 0 if it has read all */
	} type;
	uint32_t number;
	uint64_t value, size;
};

/* What a sender and a receiver both are. */
struct end {
	struct braid_bundle *bundle;
	struct braid_channel channel;
	sem_t bell;
	bool ended; /* a sender has told the peer its size */
	bool told;  /* the peer needs no further notice */

	/* Under the bundle's lock: */
	TAILQ_ENTRY(end) entry;
	STAILQ_ENTRY(end) arrival;
	bool concluded; /* by the peer's END, or its CLOSE with no error */
	uint64_t label, sum, size;
};

struct braid_sender {
	struct end end;
};

struct braid_receiver {
	struct end end;
};

struct braid_bundle {
	struct braid_engine *engine;
	struct braid_link *link;
	SSL_CTX *tls;
	uint8_t key[BRAID_BUNDLE_KEY_SIZE];
	size_t window, memory;
	pthread_t thread;
	bool started;

	pthread_mutex_t opening; /* so that channels are announced in the order of their numbers */
	uint32_t last_sent;

	pthread_mutex_t lock; /* over the rest; taken before the link's */
	pthread_cond_t changed;
	TAILQ_HEAD(, end) ends;
	STAILQ_HEAD(, end) arrivals; /* receivers that have not been accepted */
	uint32_t last_received;
	size_t memory_used;
	int error; /* set once every notice has been read */
};

int bundle_tell(struct braid_bundle *bundle, struct notice notice);

/* These need the bundle's lock. The first opens the end's channel as well. */
int end_new(struct end **out, struct braid_bundle *bundle, struct braid_channel channel,
	    bool sending);
void end_free(struct end *end);
