/* What has a name on a server. Asking for each would cost a round trip, so once two names of one
 * directory have been asked about, its listing answers for the rest. */
#include <stdlib.h>
#include <string.h>

#include "engine/job/name_set.h"
#include "gridftp.h"
#include "store/dir.h"

enum { KNOWN_MAX = 1 << 20 };

struct known {
	uint64_t hash, size;
	time_t mtime;
	mode_t mode; /* 0 if it must be asked about by itself */
	bool has_permissions, has_mtime;
};

static int remember(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		    struct braid_error *err)
{
	struct directory_memory *memory = arg;

	if (entry && memory->count == memory->capacity && memory->count < KNOWN_MAX) {
		size_t capacity = memory->capacity ? 2 * memory->capacity : 256;
		struct known *known = reallocarray(memory->known, capacity, sizeof(*known));

		memory->known = known ? known : memory->known;
		memory->capacity = known ? capacity : memory->capacity;
	}
	if (!entry || memory->count == memory->capacity) {
		memory->whole = false;
		return 0;
	}
	memory->known[memory->count++] = (struct known){
		name_hash(entry->name), entry->size,
		entry->mtime.tv_sec,	braid_entry_is_link(entry) ? 0 : entry->mode,
		entry->has_permissions, entry->has_mtime
	};
	return 0;
}

/* Returns whether the place's directory is in memory. */
static bool recall_directory(struct gridftp *remote, struct place place)
{
	struct directory_memory *memory = &remote->memory;
	struct endpoint *self = &remote->endpoint;
	size_t len = braid_path_dir_length(place.path);
	struct braid_error ignored;

	if (strlen(memory->path) != len || strncmp(memory->path, place.path, len) != 0) {
		snprintf(memory->path, sizeof(memory->path), "%.*s", (int)len, place.path);
		memory->listed = false;
		return false;
	}
	if (!memory->listed) {
		memory->count = 0;
		memory->listed = memory->whole = true;
		if (self->ops->list(self, place_of(memory->path), remember, memory, &ignored) < 0)
			memory->whole = false;
		if (memory->count > 0)
			qsort(memory->known, memory->count, sizeof(struct known), name_hash_order);
	}
	return true;
}

int gridftp_look(struct endpoint *self, struct place place, struct braid_entry *entry,
		 struct braid_error *err)
{
	struct gridftp *remote = (struct gridftp *)self;
	const struct directory_memory *memory = &remote->memory;
	const char *name = basename(place.path);
	uint64_t hash = name_hash(name);

	if (self->side != BRAID_SIDE_TARGET || place_is_named(place) ||
	    self->context->order.selects || !recall_directory(remote, place))
		return self->ops->stat(self, place.path, entry, err);
	const struct known *known = memory->count ? bsearch(&hash, memory->known, memory->count,
							    sizeof(*known), name_hash_order)
						  : nullptr;

	if (!known && memory->whole)
		return braid_file_error(err, -ENOENT, "examine it");
	if (!known || !known->mode)
		return self->ops->stat(self, place.path, entry, err);
	*entry = (struct braid_entry){ .name = name,
				       .mode = known->mode,
				       .has_permissions = known->has_permissions,
				       .has_mtime = known->has_mtime,
				       .size = known->size,
				       .mtime.tv_sec = known->mtime };
	return 0;
}
