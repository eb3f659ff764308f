/* One file, link or directory of a job. */
#pragma once
#include <sys/queue.h>

#include "engine/job/finding.h"
#include "store/spool.h"

/* A path whose first bytes the user gave, and may cross links. The rest came from a listing, and
 * must stay beneath them. */
struct place {
	const char *path;
	size_t trusted;
	/* As a braid/1 sender knows it: */
	unsigned root;
	uint64_t ticket;
};

struct place place_of(const char *path);

static inline bool place_is_named(struct place place)
{
	return !place.path[place.trusted];
}

/* The part that came from listings. */
const char *place_below(struct place place);
/* Sets *joined, whose path goes in buffer. below may be empty. */
int place_join(struct place *joined, char buffer[PATH_MAX], struct place top, const char *below,
	       struct braid_error *err);

/* Flat, so that it can be written to a spool and read back, except while it has content. */
struct item {
	size_t bytes; /* of the whole item */
	mode_t mode;
	bool has_permissions, has_mtime;
	uint64_t size, holes, stamp;
	struct timespec mtime;
	uid_t uid;
	gid_t gid;
	uint64_t device, inode; /* both 0 unless the source has other names */
	unsigned root;
	uint64_t ticket;
	uint32_t weight;

	enum change change;
	bool in_doubt;	 /* unless the checksums differ; then its content changes */
	bool in_place;	 /* the target is a device, a pipe or standard output */
	bool is_part;	 /* it is size bytes from the order's offset, and is written in place */
	bool is_alias;	 /* it becomes a hard link to the copy at item_original */
	bool retried;	 /* its connection has been lost time and again */
	unsigned gains;	 /* checkpoints of its partial file */
	unsigned rounds; /* that a link has waited for what it leads to */

	enum enclosure enclosure;
	uint64_t sum;
	const uint8_t *content; /* all of it, until it is staged; or null */
	uint8_t *own_content;	/* the same, if it is the item's to free */

	STAILQ_ENTRY(item) entry;
	void *staged; /* the target endpoint's, between stage and commit */
	uint64_t started_us;
	uint64_t moved, expected; /* what it adds to the job's bytes, and to their total */

	size_t source_trusted, target_trusted, link_trusted;
	size_t target_at, link_at, xattrs_at;
	char text[]; /* source, target, link, extended attributes */
};

STAILQ_HEAD(items, item);

/* Takes its facts from the entry, except the owners. */
int item_new(struct item **out, struct place source, struct place target,
	     const struct braid_entry *entry, struct braid_error *err);
void item_describe(struct item *item, const struct braid_entry *entry);
void item_drop_content(struct item *item);
void item_free(struct item *item); /* takes null */

static inline struct place item_source(const struct item *item)
{
	return (struct place){ item->text, item->source_trusted, item->root, item->ticket };
}

static inline struct place item_target(const struct item *item)
{
	return (struct place){ .path = item->text + item->target_at,
			       .trusted = item->target_trusted };
}

static inline const char *item_link(const struct item *item)
{
	return item->text + item->link_at;
}

static inline struct place item_original(const struct item *item)
{
	return (struct place){ .path = item_link(item), .trusted = item->link_trusted };
}

static inline struct braid_blob item_xattrs(const struct item *item)
{
	return (struct braid_blob){ (const uint8_t *)item->text + item->xattrs_at,
				    item->bytes - sizeof(*item) - item->xattrs_at };
}

/* The bytes that a copy of it must move, as far as they are known. */
static inline uint64_t item_size(const struct item *item)
{
	return item->size == BRAID_SIZE_UNKNOWN ? 0 : item->size - item->holes;
}

static inline bool item_needs_content(const struct item *item)
{
	return item->change == CHANGE_NEW || item->change == CHANGE_CONTENT;
}

/* Set how much of the item counts as progress, and how much will. */
void item_count(struct context *context, struct item *item, uint64_t moved);
void item_expect(struct context *context, struct item *item, uint64_t expected);
struct outcome item_outcome(const struct item *item);

int item_spool(struct braid_spool *spool, const struct item *item, struct braid_error *err);
/* Returns 1 with the next or the previous item, 0 at the end, or an error. */
int item_unspool(struct braid_spool *spool, uint64_t *position, bool forward, struct item **item,
		 struct braid_error *err);
