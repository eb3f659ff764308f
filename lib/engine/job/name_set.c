#include "engine/job/name_set.h"

#include <errno.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

uint64_t name_hash_bytes(const void *name, size_t len)
{
	return crc64_ecma_refl(0, name, len);
}

uint64_t name_hash(const char *name)
{
	return name_hash_bytes(name, strlen(name));
}

int name_hash_order(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

int name_set_add(struct name_set *set, uint64_t hash)
{
	if (set->count == NAME_SET_MAX)
		return -E2BIG;
	if (set->count == set->capacity) {
		size_t capacity = set->capacity ? 2 * set->capacity : 256;
		uint64_t *hashes = reallocarray(set->hashes, capacity, sizeof(*hashes));

		if (!hashes)
			return -ENOMEM;
		set->hashes = hashes;
		set->capacity = capacity;
	}
	set->hashes[set->count++] = hash;
	set->sorted = false;
	return 0;
}

void name_set_sort(struct name_set *set)
{
	if (!set->sorted && set->count > 0)
		qsort(set->hashes, set->count, sizeof(*set->hashes), name_hash_order);
	set->sorted = true;
}

size_t name_set_rank(struct name_set *set, uint64_t hash)
{
	size_t low = 0, high = set->count;

	name_set_sort(set);
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (set->hashes[middle] < hash)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

size_t name_set_count(struct name_set *set, uint64_t hash)
{
	size_t end = hash == UINT64_MAX ? set->count : name_set_rank(set, hash + 1);

	return end - name_set_rank(set, hash);
}

bool name_set_has(struct name_set *set, const char *name)
{
	return name_set_count(set, name_hash(name)) > 0;
}
