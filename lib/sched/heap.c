#include "heap.h"

#include <stddef.h>

int braid_node_precedes(const struct braid_node *a, const struct braid_node *b)
{
	return a->rank != b->rank ? a->rank > b->rank : (int64_t)(a->key - b->key) < 0;
}

/* Takes null. On a tie, a stays on top. */
static struct braid_node *meld(struct braid_node *a, struct braid_node *b)
{
	if (!a || !b)
		return a ? a : b;
	struct braid_node *top = braid_node_precedes(b, a) ? b : a, *under = top == a ? b : a;

	under->next = top->child;
	under->back = top;
	if (top->child)
		top->child->back = under;
	top->child = under;
	return top;
}

/* Melds neighbours from left to right, and then the results from right to left. */
static struct braid_node *meld_siblings(struct braid_node *node)
{
	struct braid_node *pairs = nullptr, *top = nullptr;

	while (node) {
		struct braid_node *second = node->next, *rest = second ? second->next : nullptr;
		struct braid_node *pair = meld(node, second);

		pair->next = pairs;
		pairs = pair;
		node = rest;
	}
	while (pairs) {
		struct braid_node *rest = pairs->next;

		top = meld(top, pairs);
		pairs = rest;
	}
	return top;
}

void braid_heap_insert(struct braid_heap *heap, struct braid_node *node)
{
	node->heap = heap;
	node->child = nullptr;
	heap->first = meld(heap->first, node);
}

void braid_heap_remove(struct braid_node *node)
{
	struct braid_heap *heap = node->heap;

	if (!heap)
		return;
	if (heap->first == node) {
		heap->first = nullptr;
	} else {
		*(node->back->child == node ? &node->back->child : &node->back->next) = node->next;
		if (node->next)
			node->next->back = node->back;
	}
	heap->first = meld(heap->first, meld_siblings(node->child));
	node->heap = nullptr;
}
