#include "engine/job/inodes.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKET_BITS = 20 };

void inodes_init(struct inodes *inodes)
{
	*inodes = (struct inodes){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

void inodes_dispose(struct inodes *inodes)
{
	free(inodes->newest);
	braid_spool_dispose(&inodes->records);
}

static uint64_t *bucket_of(const struct inodes *inodes, const struct item *item)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);

	return &inodes->newest[(item->inode + item->device * golden) * golden >>
			       (64 - BUCKET_BITS)];
}

struct original *inodes_find(struct inodes *inodes, const struct item *item)
{
	struct original *found = nullptr;
	struct braid_error ignored;
	void *record;

	pthread_mutex_lock(&inodes->lock);
	uint64_t position = inodes->newest && !inodes->broken ? *bucket_of(inodes, item) : 0;

	while (!found && braid_spool_previous(&inodes->records, &position, &record, &ignored) > 0) {
		found = record;
		position = found->older;
		if (found->device != item->device || found->inode != item->inode) {
			free(found);
			found = nullptr;
		}
	}
	pthread_mutex_unlock(&inodes->lock);
	/* Another stamp means that the file has changed, or that its number has been reused. */
	if (found && !found->spoilt && found->stamp == item->stamp)
		return found;
	free(found);
	return nullptr;
}

static void record(struct inodes *inodes, const struct item *item, bool spoilt)
{
	struct place copy = item_target(item);
	size_t len = sizeof(struct original) + strlen(copy.path) + 1;
	struct original *original = calloc(1, len);
	struct braid_error ignored;

	pthread_mutex_lock(&inodes->lock);
	if (!inodes->newest)
		inodes->newest = calloc(1 << BUCKET_BITS, sizeof(*inodes->newest));
	inodes->broken |= !original || !inodes->newest;
	if (original && inodes->newest) {
		*original = (struct original){ .device = item->device,
					       .inode = item->inode,
					       .stamp = item->stamp,
					       .older = *bucket_of(inodes, item),
					       .spoilt = spoilt,
					       .changes = item_needs_content(item),
					       .trusted = copy.trusted };
		stpcpy(original->path, copy.path);
		inodes->broken |= braid_spool_append(&inodes->records, original, len, &ignored) < 0;
		*bucket_of(inodes, item) = inodes->records.size;
	}
	pthread_mutex_unlock(&inodes->lock);
	free(original);
}

void inodes_add(struct inodes *inodes, const struct item *item)
{
	record(inodes, item, false);
}

void inodes_spoil(struct inodes *inodes, const struct item *item)
{
	if (!item->is_alias)
		record(inodes, item, true);
}
