#include "endpoint.h"

#include "engine/engine.h"
#include "report.h"

void context_init(struct context *context, const struct options *options)
{
	mode_t mask = umask(0);

	umask(mask);
	*context = (struct context){ .options = options,
				     .engine = braid_engine_new(),
				     .file_mode = DEFFILEMODE & ~mask };
}

void context_dispose(struct context *context)
{
	braid_engine_free(context->engine);
}

bool context_warn_once(struct context *context, enum warning warning)
{
	return !(atomic_fetch_or(&context->warned, 1U << warning) & 1U << warning);
}

void context_warn_attributes(struct context *context)
{
	if (context_warn_once(context, WARN_ATTRIBUTES))
		report_warning("some modes or times could not be set on the target");
}

void context_count(struct context *context, struct item *item, uint64_t moved)
{
	context->progress->bytes += moved - item->moved;
	item->moved = moved;
}

int endpoint_open(struct endpoint **out, struct context *context, const struct braid_url *url,
		  enum braid_side side, struct braid_error *err)
{
	struct endpoint *endpoint = *out = !context->engine	      ? NULL
					   : braid_url_is_remote(url) ? gridftp_new()
								      : local_new();

	if (!endpoint)
		return braid_no_memory(err);
	endpoint->context = context;
	endpoint->url = url;
	endpoint->side = side;
	return 0;
}

void endpoint_close(struct endpoint *endpoint)
{
	if (endpoint)
		endpoint->ops->close(endpoint);
}

void items_settle(struct items *items, settle_fn *settle, void *arg, const struct braid_error *err)
{
	while (!STAILQ_EMPTY(items)) {
		struct item *item = STAILQ_FIRST(items);

		STAILQ_REMOVE_HEAD(items, entry);
		settle(arg, item, err);
	}
}
