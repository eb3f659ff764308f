/* What a target lacks of an item. */
#pragma once
#include "engine/job/endpoint.h"

/* Sets the item's change and in_doubt, given what has its name at the target. coarse says that one
 * end tells times only to the second. */
void compare_item(struct item *item, const struct braid_entry *old, const struct endpoint *target,
		  bool coarse);
