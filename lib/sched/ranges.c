#include "ranges.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

void braid_ranges_dispose(struct braid_ranges *set)
{
	free(set->items);
	*set = (struct braid_ranges){};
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

int braid_ranges_remove(struct braid_ranges *set, uint64_t start, uint64_t end)
{
	size_t first = first_reaching(set, start + 1), past = first;

	while (start < end && past < set->count && set->items[past].start < end)
		past++;
	if (past == first)
		return 0;
	struct braid_range before = { set->items[first].start, start };
	struct braid_range after = { end, set->items[past - 1].end };
	size_t left = (size_t)(before.start < before.end) + (after.start < after.end);
	int rc = left > past - first ? make_room(set) : 0;

	if (rc < 0)
		return rc;
	memmove(set->items + first + left, set->items + past,
		(set->count - past) * sizeof(*set->items));
	if (before.start < before.end)
		set->items[first] = before;
	if (after.start < after.end)
		set->items[first + left - 1] = after;
	set->count = set->count + left - (past - first);
	return 0;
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

uint64_t braid_ranges_lacking(const struct braid_ranges *set, uint64_t start, uint64_t end)
{
	uint64_t bytes = 0;

	while (start < end) {
		struct braid_range gap = braid_ranges_gap(set, start, end);

		bytes += gap.end - gap.start;
		start = gap.end;
	}
	return bytes;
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
	struct braid_range taken = set->items[0];

	taken.end = taken.start + MIN(max_len, taken.end - taken.start);
	braid_ranges_remove(set, taken.start, taken.end);
	return taken;
}

struct braid_range braid_ranges_take_after(struct braid_ranges *set, uint64_t skip,
					   uint64_t max_len)
{
	for (size_t i = 0; i < set->count; i++) {
		struct braid_range taken = set->items[i];

		if (skip >= taken.end - taken.start) {
			skip -= taken.end - taken.start;
			continue;
		}
		taken.start += skip;
		taken.end = taken.start + MIN(max_len, taken.end - taken.start);
		if (braid_ranges_remove(set, taken.start, taken.end) == 0)
			return taken;
		break;
	}
	return braid_ranges_take(set, max_len);
}
