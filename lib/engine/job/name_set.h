/* The names in one directory, by their hashes. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Zeroed is empty. */
struct name_set {
	uint64_t *hashes;
	size_t count, capacity;
	bool sorted;
};

enum { NAME_SET_MAX = 1 << 22 };

uint64_t name_hash(const char *name);
uint64_t name_hash_bytes(const void *name, size_t len);
/* Returns 0, -ENOMEM or -E2BIG. */
int name_set_add(struct name_set *set, uint64_t hash);
void name_set_sort(struct name_set *set);
/* Sorts the set, and returns how many of its hashes are less than this. */
size_t name_set_rank(struct name_set *set, uint64_t hash);
size_t name_set_count(struct name_set *set, uint64_t hash);
bool name_set_has(struct name_set *set, const char *name);
/* For qsort and bsearch, over hashes or structs that start with one. */
int name_hash_order(const void *a, const void *b);
