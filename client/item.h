/* One file, link or directory of a job. */
#pragma once
#include <sys/queue.h>

#include "error.h"
#include "wire/facts.h"

/* A path whose first bytes the user gave, and may cross links. The rest came from a listing, and
 * must stay beneath them. */
struct place {
	const char *path;
	size_t trusted;
};

struct place place_of(const char *path);

static inline bool place_is_named(struct place place)
{
	return !place.path[place.trusted];
}

/* Flat, so that it can be written to a file and read back. */
struct item {
	size_t bytes; /* of the whole item */
	mode_t mode;
	bool has_permissions, has_mtime;
	bool in_place;	 /* the target is a device, a pipe or standard output */
	unsigned rounds; /* that a link has waited for what it leads to */
	uint64_t size;
	struct timespec mtime;

	STAILQ_ENTRY(item) entry;
	void *staged;	/* the target endpoint's, between stage and commit */
	uint64_t moved; /* counted as progress so far */

	size_t source_trusted, target_trusted, target_at, link_at;
	char text[]; /* source, target, link */
};

STAILQ_HEAD(items, item);

/* name, if not NULL, is added to both places. */
int item_new(struct item **out, struct place source, struct place target, const char *name,
	     const char *link, struct braid_error *err);
void item_describe(struct item *item, const struct braid_entry *entry);

static inline struct place item_source(const struct item *item)
{
	return (struct place){ item->text, item->source_trusted };
}

static inline struct place item_target(const struct item *item)
{
	return (struct place){ item->text + item->target_at, item->target_trusted };
}

static inline const char *item_link(const struct item *item)
{
	return item->text + item->link_at;
}

/* What it is expected to add to a job's bytes. */
static inline uint64_t item_size(const struct item *item)
{
	return item->size == BRAID_SIZE_UNKNOWN ? 0 : item->size;
}

/* Items in a temporary file, so that memory does not grow with a tree. Zeroed is empty. */
struct spool {
	int fd; /* 0 until the first item */
	uint64_t size;
};

/* -EFBIG past 4 GiB, which is about ten million items. */
int spool_append(struct spool *spool, const struct item *item, struct braid_error *err);
/* Read the item after or before *position, and move past it. Return 1 with an item for the caller
 * to free, 0 at the end, or an error. */
int spool_next(struct spool *spool, uint64_t *position, struct item **item,
	       struct braid_error *err);
int spool_previous(struct spool *spool, uint64_t *position, struct item **item,
		   struct braid_error *err);
void spool_dispose(struct spool *spool);
