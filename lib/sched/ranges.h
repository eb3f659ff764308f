/* A set of bytes, held as sorted half-open ranges that never touch. Zeroed is empty. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A peer chooses the order of blocks, so it could otherwise grow a set without end. */
enum { BRAID_RANGES_MAX = 65536 };

struct braid_range {
	uint64_t start, end;
};

struct braid_ranges {
	struct braid_range *items;
	size_t count, capacity;
};

void braid_ranges_dispose(struct braid_ranges *set);

/* These return 0, -ENOMEM, or -E2BIG past BRAID_RANGES_MAX ranges. */
int braid_ranges_add(struct braid_ranges *set, uint64_t start, uint64_t end);
int braid_ranges_merge(struct braid_ranges *set, const struct braid_ranges *other);
/* Adds to set the part of [start, end) that held lacks. */
int braid_ranges_add_missing(struct braid_ranges *set, const struct braid_ranges *held,
			     uint64_t start, uint64_t end);
int braid_ranges_remove(struct braid_ranges *set, uint64_t start, uint64_t end);

/* Moves every range. None may pass 0 or the largest offset. */
void braid_ranges_shift(struct braid_ranges *set, int64_t distance);

/* The first stretch of [start, end) that is not in the set; {end, end} if there is none. */
struct braid_range braid_ranges_gap(const struct braid_ranges *set, uint64_t start, uint64_t end);
/* How many bytes of [start, end) are not in the set. */
uint64_t braid_ranges_lacking(const struct braid_ranges *set, uint64_t start, uint64_t end);
bool braid_ranges_has(const struct braid_ranges *set, uint64_t start, uint64_t end);
bool braid_ranges_covers(const struct braid_ranges *set, const struct braid_ranges *other);
/* One past the last byte; 0 for the empty set. */
uint64_t braid_ranges_end(const struct braid_ranges *set);
uint64_t braid_ranges_bytes(const struct braid_ranges *set);

/* Removes and returns the lowest bytes, at most max_len of them. The set must not be empty. */
struct braid_range braid_ranges_take(struct braid_ranges *set, uint64_t max_len);
/* The same, but leaves the lowest skip bytes, if there are more than that and room for a gap. */
struct braid_range braid_ranges_take_after(struct braid_ranges *set, uint64_t skip,
					   uint64_t max_len);
