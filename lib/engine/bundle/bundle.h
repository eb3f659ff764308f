/* Weighted, ordered channels over a bundle of connections between two programs. Calls block, and
 * fail with a negated errno. Any thread may use a bundle; a sender or a receiver moves bytes for
 * one thread at a time. docs/library.md has the whole contract. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { BRAID_BUNDLE_KEY_SIZE = 32 };

/* Zeroed fields take their defaults. Both ends must give the same key, or both say clear. */
struct braid_bundle_config {
	const uint8_t *key; /* BRAID_BUNDLE_KEY_SIZE random bytes, for TLS 1.3 */
	bool clear;	    /* no encryption, and no proof of who the peer is */
	const char *policy; /* for what this end sends: "auto" */
	size_t window;	    /* bytes that a sender may be ahead of its reader: 16 MiB */
	size_t memory;	    /* the most that the peer's windows may add up to: 1 GiB */
};

struct braid_bundle;
struct braid_sender;
struct braid_receiver;

int braid_bundle_new(struct braid_bundle **out, const struct braid_bundle_config *config);
/* Takes a connected stream socket, even if it fails. dialled must be true at exactly one end. */
int braid_bundle_add(struct braid_bundle *bundle, int fd, bool dialled);
/* The streams that are ready now, or the error that has ended the bundle. */
int braid_bundle_streams(struct braid_bundle *bundle);
/* Every sender and accepted receiver must have been closed. Takes null. */
void braid_bundle_free(struct braid_bundle *bundle);

/* The label is for the peer, to tell channels apart. A weight is from 1 to 1,000,000. */
int braid_sender_open(struct braid_sender **out, struct braid_bundle *bundle, uint64_t label,
		      uint32_t weight);
/* Any thread may call it. */
int braid_sender_set_weight(struct braid_sender *sender, uint32_t weight);
/* Returns 0 once all of data is in the window. */
int braid_sender_send(struct braid_sender *sender, const void *data, size_t len);
/* Ends the channel. Returns 0 once the peer has read all of it, with the right checksum. */
int braid_sender_finish(struct braid_sender *sender);
/* Unless it was finished, the peer's read fails. Takes null. */
void braid_sender_close(struct braid_sender *sender);

/* Takes the peer's next channel. -EAGAIN if none came in time; a negative timeout has no limit. */
int braid_receiver_accept(struct braid_receiver **out, struct braid_bundle *bundle, int timeout_ms);
uint64_t braid_receiver_label(const struct braid_receiver *receiver);
/* Returns the count of the next bytes, or 0 at the end once the checksum has been found right. */
ssize_t braid_receiver_read(struct braid_receiver *receiver, void *data, size_t size);
/* Before the end, the peer's calls fail. Takes null. */
void braid_receiver_close(struct braid_receiver *receiver);

struct braid_progress {
	uint64_t bytes;	  /* that were taken to be sent, or have arrived */
	uint64_t waiting; /* of those: on no stream yet, or held until earlier ones arrive */
};

/* Any thread may call these. */
struct braid_progress braid_sender_progress(struct braid_sender *sender);
struct braid_progress braid_receiver_progress(struct braid_receiver *receiver);
