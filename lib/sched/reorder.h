/* A bounded reorder buffer: bytes go in at any offset within a window, and come out in order.
 * A stream whose next byte lies past the window waits. That cannot deadlock while each stream
 * carries rising offsets, since the byte that is due next is then first on some stream; nor if the
 * sender offers only what lies within the window, since no stream then waits at all. */
#pragma once
#include "ranges.h"

struct braid_reorder {
	uint8_t *ring;
	size_t capacity;
	uint64_t head;		  /* the offset that comes out next */
	struct braid_ranges held; /* all that ever went in */
};

/* Returns 0 or -ENOMEM. */
int braid_reorder_init(struct braid_reorder *buffer, size_t capacity);
void braid_reorder_dispose(struct braid_reorder *buffer);

/* How many bytes, from offset on, fit now. */
uint64_t braid_reorder_room(const struct braid_reorder *buffer, uint64_t offset);
/* Stores bytes that fit and were not put before. Fails as braid_ranges_add does. */
int braid_reorder_put(struct braid_reorder *buffer, uint64_t offset, const void *data, size_t len);
/* How many bytes are ready to come out, and how many wait behind a gap. */
uint64_t braid_reorder_due(const struct braid_reorder *buffer);
uint64_t braid_reorder_early(const struct braid_reorder *buffer);
/* Points *data at some of the bytes that are due, and returns how many. Later puts leave them
 * in place until they are consumed. */
size_t braid_reorder_peek(const struct braid_reorder *buffer, const uint8_t **data);
void braid_reorder_consume(struct braid_reorder *buffer, size_t len);
/* Copies out bytes that went in and have not been consumed. */
void braid_reorder_copy(const struct braid_reorder *buffer, uint64_t offset, void *out, size_t len);
/* Copies out and consumes len bytes, all of which must be due. */
void braid_reorder_read(struct braid_reorder *buffer, void *out, size_t len);
