#include "ranges.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void braid_ranges_dispose(struct braid_ranges *set)
{
	free(set->items);
	*set = (struct braid_ranges){ 0 };
}

/* The index of the first range that ends at offset or later. */
static size_t first_reaching(const struct braid_ranges *set, uint64_t offset)
{
	size_t low = 0, high = set->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (set->items[middle].end < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int make_room(struct braid_ranges *set)
{
	if (set->count < set->capacity)
		return 0;
	if (set->count >= BRAID_RANGES_MAX)
		return -E2BIG;
	size_t capacity = set->capacity ? set->capacity * 2 : 8;
	struct braid_range *items = realloc(set->items, capacity * sizeof(*items));

	if (!items)
		return -ENOMEM;
	set->items = items;
	set->capacity = capacity;
	return 0;
}

int braid_ranges_add(struct braid_ranges *set, uint64_t start, uint64_t end)
{
	if (start >= end)
		return 0;
	size_t first = first_reaching(set, start), past = first;

	for (; past < set->count && set->items[past].start <= end; past++) {
		start = MIN(start, set->items[past].start);
		end = MAX(end, set->items[past].end);
	}
	int rc = past == first ? make_room(set) : 0;

	if (rc < 0)
		return rc;
	memmove(set->items + first + 1, set->items + past,
		(set->count - past) * sizeof(*set->items));
	set->items[first] = (struct braid_range){ start, end };
	set->count = set->count + 1 - (past - first);
	return 0;
}

int braid_ranges_merge(struct braid_ranges *set, const struct braid_ranges *other)
{
	int rc = 0;

	for (size_t i = 0; i < other->count && rc == 0; i++)
		rc = braid_ranges_add(set, other->items[i].start, other->items[i].end);
	return rc;
}

int braid_ranges_add_missing(struct braid_ranges *set, const struct braid_ranges *held,
			     uint64_t start, uint64_t end)
{
	int rc = 0;

	while (start < end && rc == 0) {
		struct braid_range gap = braid_ranges_gap(held, start, end);

		rc = braid_ranges_add(set, gap.start, gap.end);
		start = gap.end;
	}
	return rc;
}

void braid_ranges_shift(struct braid_ranges *set, int64_t distance)
{
	for (size_t i = 0; i < set->count; i++) {
		set->items[i].start += (uint64_t)distance;
		set->items[i].end += (uint64_t)distance;
	}
}

struct braid_range braid_ranges_gap(const struct braid_ranges *set, uint64_t start, uint64_t end)
{
	size_t i = first_reaching(set, start);

	if (i < set->count && set->items[i].start <= start)
		start = set->items[i++].end;
	if (start >= end)
		return (struct braid_range){ end, end };
	return (struct braid_range){ start, i < set->count ? MIN(end, set->items[i].start) : end };
}

bool braid_ranges_has(const struct braid_ranges *set, uint64_t start, uint64_t end)
{
	return braid_ranges_gap(set, start, end).start == end;
}

bool braid_ranges_covers(const struct braid_ranges *set, const struct braid_ranges *other)
{
	for (size_t i = 0; i < other->count; i++)
		if (!braid_ranges_has(set, other->items[i].start, other->items[i].end))
			return false;
	return true;
}

uint64_t braid_ranges_end(const struct braid_ranges *set)
{
	return set->count ? set->items[set->count - 1].end : 0;
}

uint64_t braid_ranges_bytes(const struct braid_ranges *set)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < set->count; i++)
		bytes += set->items[i].end - set->items[i].start;
	return bytes;
}

struct braid_range braid_ranges_take(struct braid_ranges *set, uint64_t max_len)
{
	assert(set->count > 0);
	struct braid_range *first = set->items;
	struct braid_range taken = { first->start,
				     first->start + MIN(max_len, first->end - first->start) };

	first->start = taken.end;
	if (first->start == first->end)
		memmove(first, first + 1, --set->count * sizeof(*first));
	return taken;
}
