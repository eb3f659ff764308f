#include "engine/job/removal.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "store/dir.h"
#include "wire/text.h"

static void keep_parent(struct removal *removal, const char *path)
{
	size_t len = braid_path_dir_length(path);
	char *parent = strndup(path, len - (len > 0));
	char **kept = parent ? tsearch(parent, &removal->kept, braid_text_order) : nullptr;

	if (!kept || *kept != parent)
		free(parent);
}

int removal_add(struct removal *removal, struct place place, unsigned root,
		const struct braid_entry *entry, struct braid_error *err)
{
	const struct order *order = &removal->endpoint->context->order;
	struct braid_entry bare = { .mode = braid_entry_is_link(entry) ? S_IFLNK : entry->mode,
				    .has_permissions = entry->has_permissions };
	struct item *item = nullptr;

	if (order->rule_count &&
	    order_excludes(order, root, place_below(place), S_ISDIR(bare.mode))) {
		keep_parent(removal, place.path);
		return 0;
	}
	place.root = root;
	int rc = item_new(&item, place, place, &bare, err);

	if (rc == 0) {
		item->change = CHANGE_DELETE;
		rc = item_spool(&removal->spool, item, err);
	}
	item_free(item);
	return rc;
}

static int visit(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		 struct braid_error *err)
{
	struct removal *removal = arg;
	const struct item *directory = removal->directory;
	char path[PATH_MAX];
	struct place place;

	if (!entry) {
		removal->tell(removal->arg, directory, problem);
		return 0;
	}
	int rc = place_join(&place, path, item_target(directory), entry->name, err);

	return rc < 0 ? rc : removal_add(removal, place, directory->root, entry, err);
}

static void spool_contents(struct removal *removal, const struct item *directory)
{
	struct endpoint *endpoint = removal->endpoint;
	const struct order *order = &endpoint->context->order;
	struct braid_error err;

	/* A copy may have made it read-only. */
	if (order->sync && !order->dry_run && ~directory->mode & S_IRWXU)
		endpoint->ops->begin_dir(endpoint, directory, &err);
	removal->directory = directory;
	if (endpoint->ops->list(endpoint, item_target(directory), visit, removal, &err) < 0)
		removal->tell(removal->arg, directory, &err);
}

static void remove_one(struct removal *removal, const struct item *item)
{
	struct endpoint *endpoint = removal->endpoint;
	struct place place = item_target(item);
	struct braid_error err;
	bool kept = S_ISDIR(item->mode) && tfind(place.path, &removal->kept, braid_text_order);
	int rc = kept || endpoint->context->order.dry_run
			 ? 0
			 : endpoint->ops->remove(endpoint, place, S_ISDIR(item->mode), &err);

	if (kept)
		keep_parent(removal, place.path);
	else if (rc != -ENOENT)
		removal->tell(removal->arg, item, rc < 0 ? &err : nullptr);
}

int removal_run(struct removal *removal, struct braid_error *err)
{
	const struct endpoint *endpoint = removal->endpoint;
	uint64_t position = 0;
	struct item *item;
	int rc = 0;

	for (int forward = 1; forward >= 0 && rc == 0; forward--) {
		while (!endpoint->unreachable && !endpoint->context->cancelled &&
		       (rc = item_unspool(&removal->spool, &position, forward, &item, err)) > 0) {
			if (!forward)
				remove_one(removal, item);
			else if (S_ISDIR(item->mode))
				spool_contents(removal, item);
			item_free(item);
		}
	}
	removal_dispose(removal);
	return rc < 0 ? rc : 0;
}

void removal_dispose(struct removal *removal)
{
	braid_spool_dispose(&removal->spool);
	tdestroy(removal->kept, free);
	removal->kept = nullptr;
}
