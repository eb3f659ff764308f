/* Removes names with all that is in them. A login cannot remove while it lists, so the trees are
 * spooled whole and then removed backwards. Set the first three fields, and zero the rest. */
#pragma once
#include "engine/job/endpoint.h"

struct removal {
	struct endpoint *endpoint;
	/* For each name that went, with err null, or could not. Its place is the item's target. */
	void (*tell)(void *arg, const struct item *item, const struct braid_error *err);
	void *arg;

	struct braid_spool spool;
	const struct item *directory; /* that is being listed */
	void *kept;		      /* directories that cannot become empty */
};

/* The order's rules spare names, as they would below that root. */
int removal_add(struct removal *removal, struct place place, unsigned root,
		const struct braid_entry *entry, struct braid_error *err);
/* Leaves the removal empty. The error is that of the spool. */
int removal_run(struct removal *removal, struct braid_error *err);
void removal_dispose(struct removal *removal);
