/* The bytes of one transfer, and where they come from or go to: a file, which streams read and
 * write directly at any offset, or a ring, through which they pass in order. */
#pragma once
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "error.h"
#include "sched/reorder.h"
#include "sched/sched.h"

/* Both run on the thread that waits on the link, and may block. Failing, they fill *err. */
typedef ssize_t braid_fill_fn(void *arg, void *data, size_t size, struct braid_error *err);
typedef int braid_drain_fn(void *arg, const void *data, size_t len, struct braid_error *err);

#define BRAID_WINDOW_DEFAULT ((size_t)16 << 20)

struct braid_channel {
	/* The caller sets these in a zeroed channel. */
	int fd;		     /* the file, unless there is a fill or a drain */
	bool digest;	     /* compute CRC-64 in flight */
	braid_fill_fn *fill; /* returns a count, or 0 at the end */
	braid_drain_fn *drain;
	void *arg;
	uint64_t base;	/* the file offset that is 0 on the wire */
	uint64_t limit; /* a receiver refuses bytes past this offset; 0 for no limit */
	/* If not 0, the receiver takes the bytes in order, and has room for this many. A drain
	 * implies one. Without a drain, the file is written at rising offsets. */
	size_t window;
	/* To send: the file's ranges to send. To receive: those that are there already, which then
	 * grow by what is stored. The channel owns the set. */
	struct braid_ranges ranges;
	/* On a braid/1 link: */
	uint32_t number;
	bool buffered;	    /* it sends what braid_mux_write gives it, and has a window */
	bool awaits_credit; /* the receiver opens it later, and says so */
	sem_t *bell;
	_Atomic uint64_t goal;
	struct braid_flow flow; /* its weight, rank and kind may be set */

	_Atomic uint64_t moved; /* payload bytes so far, each counted once */

	/* The rest is the engine's. */
	pthread_mutex_t lock;	     /* over ranges, claimed and ring */
	struct braid_ranges claimed; /* sent or stored, or in some stream's hands */
	struct braid_reorder ring;
	uint8_t *staging; /* what fill writes into */
	_Atomic uint64_t terms;
	uint64_t written_back;
	bool offered_all;
	atomic_bool copies; /* its bytes must pass through memory: no sendfile, no splice */
	/* Under a braid/1 link's lock: */
	bool sending, failure, credit_due;
	unsigned busy; /* workers that are using it */
	LIST_ENTRY(braid_channel) entry, credit_entry;
	uint64_t offered, edge;	   /* it has been offered up to here, and may be up to there */
	_Atomic uint64_t credited; /* receiving: the head, as last told to the sender */
	struct braid_error error;
};

void braid_channel_dispose(struct braid_channel *channel);

/* Adds what has been stored so far to *set. May be called during the transfer. */
int braid_channel_stored(struct braid_channel *channel, struct braid_ranges *set);
/* Adds some bytes of the file that will not be moved to the digest, and takes them out of *kept.
 * May be called during the transfer. */
int braid_channel_recall(struct braid_channel *channel, struct braid_ranges *kept,
			 struct braid_error *err);
void braid_channel_write_back(struct braid_channel *channel);
/* After the transfer: one past the last byte, and the CRC-64 of all the bytes before that. */
uint64_t braid_channel_size(const struct braid_channel *channel);
uint64_t braid_channel_crc64(const struct braid_channel *channel);
/* After receiving: -EBADMSG unless every byte from start to the last one is there. */
int braid_channel_check_whole(const struct braid_channel *channel, uint64_t start,
			      struct braid_error *err);

/* Inside the engine. Offsets are the file's. */
int braid_channel_prepare(struct braid_channel *channel, bool receiving);
/* Reads exactly len bytes. An ordered channel must be read in the order it was scheduled. */
int braid_channel_read(struct braid_channel *channel, uint64_t offset, void *data, size_t len,
		       struct braid_error *err);
/* Counts bytes as moved. data is null if there is no digest. */
void braid_channel_count(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			 size_t len);
/* Counts bytes as sent, unless they were before. */
int braid_channel_count_sent(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			     size_t len, struct braid_error *err);
/* How many bytes from offset can be stored now. */
uint64_t braid_channel_room(struct braid_channel *channel, uint64_t offset);
/* These drop whatever the channel has already. The second takes len bytes out of a pipe, even if
 * it fails, with the help of a buffer of BRAID_CHUNK bytes. */
int braid_channel_store(struct braid_channel *channel, uint64_t offset, const uint8_t *data,
			size_t len, struct braid_error *err);
int braid_channel_store_pipe(struct braid_channel *channel, uint64_t offset, int pipe, size_t len,
			     uint8_t *buffer, struct braid_error *err);
/* One call of fill or drain, or one write of an ordered file, if the ring allows it. Returns 1 if
 * there was one, else 0. */
int braid_channel_pump(struct braid_channel *channel, bool *at_end, struct braid_error *err);
