#include "engine/job/endpoint.h"

mode_t endpoint_mode_for(const struct endpoint *self, const struct item *item)
{
	return item->mode & (self->context->order.set_id ? ALLPERMS
			     : S_ISDIR(item->mode)	 ? ACCESSPERMS | S_ISVTX
							 : ACCESSPERMS);
}

void items_settle(struct items *items, settle_fn *settle, void *arg, const struct braid_error *err)
{
	while (!STAILQ_EMPTY(items)) {
		struct item *item = STAILQ_FIRST(items);

		STAILQ_REMOVE_HEAD(items, entry);
		settle(arg, item, err);
	}
}
