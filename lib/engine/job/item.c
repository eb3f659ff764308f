#include "engine/job/item.h"

#include <stdlib.h>
#include <string.h>

#include "store/file.h"

struct place place_of(const char *path)
{
	return (struct place){ .path = path, .trusted = strlen(path) };
}

const char *place_below(struct place place)
{
	return place.path + place.trusted + (place.path[place.trusted] == '/');
}

int place_join(struct place *joined, char buffer[PATH_MAX], struct place top, const char *below,
	       struct braid_error *err)
{
	if (strlen(top.path) + strlen(below) + 2 > PATH_MAX)
		return braid_file_error(err, -ENAMETOOLONG, "use the path");
	char *end = stpcpy(buffer, top.path);

	if (*below && end > buffer && end[-1] != '/')
		*end++ = '/';
	stpcpy(end, below);
	*joined = top;
	joined->path = buffer;
	return 0;
}

int item_new(struct item **out, struct place source, struct place target,
	     const struct braid_entry *entry, struct braid_error *err)
{
	const char *link = entry->link ? entry->link : "";
	size_t target_at = strlen(source.path) + 1, link_at = target_at + strlen(target.path) + 1;
	size_t xattrs_at = link_at + strlen(link) + 1;
	size_t bytes = sizeof(struct item) + xattrs_at + entry->xattrs.len;
	struct item *item = *out = calloc(1, bytes);

	if (!item)
		return braid_no_memory(err);
	item->bytes = bytes;
	item->weight = 1;
	item->root = source.root;
	item->ticket = source.ticket;
	item->source_trusted = source.trusted;
	item->target_trusted = target.trusted;
	item->target_at = target_at;
	item->link_at = link_at;
	item->xattrs_at = xattrs_at;
	stpcpy(stpcpy(stpcpy(item->text, source.path) + 1, target.path) + 1, link);
	if (entry->xattrs.len)
		memcpy(item->text + xattrs_at, entry->xattrs.bytes, entry->xattrs.len);
	if (S_ISREG(entry->mode) && entry->links > 1) {
		item->device = entry->device;
		item->inode = entry->inode;
	}
	item_describe(item, entry);
	return 0;
}

void item_describe(struct item *item, const struct braid_entry *entry)
{
	bool regular = S_ISREG(entry->mode);

	item->mode = entry->mode;
	item->has_permissions = entry->has_permissions && (regular || S_ISDIR(entry->mode));
	item->has_mtime = entry->has_mtime;
	item->size = regular ? entry->size : BRAID_SIZE_UNKNOWN;
	item->holes = regular ? entry->holes : 0;
	item->mtime = entry->mtime;
	item->stamp = entry->stamp;
	/* An FTP server shows no more of a file's identity than this. */
	if (!entry->stamp && entry->has_mtime && item->size != BRAID_SIZE_UNKNOWN)
		item->stamp = braid_file_stamp(
			&(struct stat){ .st_size = (off_t)entry->size, .st_mtim = entry->mtime });
}

void item_drop_content(struct item *item)
{
	free(item->own_content);
	item->content = item->own_content = nullptr;
	item->enclosure = ENCLOSE_NOTHING;
}

void item_free(struct item *item)
{
	if (item)
		free(item->own_content);
	free(item);
}

void item_count(struct context *context, struct item *item, uint64_t moved)
{
	context->counts[COUNT_BYTES] += moved - item->moved;
	item->moved = moved;
}

void item_expect(struct context *context, struct item *item, uint64_t expected)
{
	context->counts[COUNT_BYTES_TOTAL] += expected - item->expected;
	item->expected = expected;
}

struct outcome item_outcome(const struct item *item)
{
	const char *name = place_below(item_source(item));

	return (struct outcome){ .source = item_source(item).path,
				 .target = item_target(item).path,
				 .name = *name ? name : ".",
				 .root = item->root + 1,
				 .type = item->mode & S_IFMT,
				 .change = item->change,
				 .bytes = item->moved,
				 .started_us = item->started_us };
}

int item_spool(struct braid_spool *spool, const struct item *item, struct braid_error *err)
{
	return braid_spool_append(spool, item, item->bytes, err);
}

int item_unspool(struct braid_spool *spool, uint64_t *position, bool forward, struct item **item,
		 struct braid_error *err)
{
	void *record = nullptr;
	int rc = (forward ? braid_spool_next : braid_spool_previous)(spool, position, &record, err);

	if (rc <= 0)
		return rc;
	*item = record;
	(*item)->own_content = nullptr;
	item_drop_content(*item);
	return 1;
}
