/* Inside the scheduler: a pairing heap. It allocates nothing; inserting takes constant time, and
 * removing logarithmic time, amortised. Zeroed is empty. */
#pragma once
#include <stdint.h>

/* The higher rank comes first, and within a rank the earlier key. Keys may wrap around. */
struct braid_node {
	uint32_t rank;
	uint64_t key;
	struct braid_heap *heap; /* that holds it, or null */
	struct braid_node *child, *next;
	struct braid_node *back; /* the sibling before, or else the parent */
};

struct braid_heap {
	struct braid_node *first;
};

int braid_node_precedes(const struct braid_node *a, const struct braid_node *b);
void braid_heap_insert(struct braid_heap *heap, struct braid_node *node);
/* Takes the node out of whichever heap holds it, if any does. */
void braid_heap_remove(struct braid_node *node);
