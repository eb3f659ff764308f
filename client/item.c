#include "item.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"

#define SPOOL_MAX (UINT64_C(4) << 30)

struct place place_of(const char *path)
{
	return (struct place){ path, strlen(path) };
}

/* Returns where the next string goes. */
static char *put_joined(char *out, const char *path, const char *name)
{
	out = stpcpy(out, path);
	if (name && *path && out[-1] != '/')
		*out++ = '/';
	return stpcpy(out, name ? name : "") + 1;
}

int item_new(struct item **out, struct place source, struct place target, const char *name,
	     const char *link, struct braid_error *err)
{
	size_t added = (name ? strlen(name) : 0) + 2;
	size_t source_len = strlen(source.path) + added, target_len = strlen(target.path) + added;

	if (source_len > PATH_MAX || target_len > PATH_MAX || strlen(link) >= PATH_MAX)
		return braid_file_error(err, -ENAMETOOLONG, "use the path");
	size_t bytes = sizeof(struct item) + source_len + target_len + strlen(link) + 1;
	struct item *item = *out = calloc(1, bytes);

	if (!item)
		return braid_no_memory(err);
	item->bytes = bytes;
	item->source_trusted = source.trusted;
	item->target_trusted = target.trusted;
	item->target_at = (size_t)(put_joined(item->text, source.path, name) - item->text);
	item->link_at =
		(size_t)(put_joined(item->text + item->target_at, target.path, name) - item->text);
	stpcpy(item->text + item->link_at, link);
	return 0;
}

void item_describe(struct item *item, const struct braid_entry *entry)
{
	bool regular = S_ISREG(entry->mode);

	item->mode = entry->mode;
	item->has_permissions = entry->has_permissions && (regular || S_ISDIR(entry->mode));
	item->has_mtime = entry->has_mtime;
	item->size = regular ? entry->size : BRAID_SIZE_UNKNOWN;
	item->mtime = entry->mtime;
}

static int create(struct spool *spool)
{
	const char *directory = getenv("TMPDIR");
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/braid-XXXXXX",
		 directory && *directory ? directory : "/tmp");
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return braid_errno();
	unlink(path);
	spool->fd = fd;
	return 0;
}

/* Each item starts with its length, and is followed by it again. */
int spool_append(struct spool *spool, const struct item *item, struct braid_error *err)
{
	int rc = spool->size < SPOOL_MAX ? 0 : -EFBIG;

	if (rc == 0 && !spool->fd)
		rc = create(spool);
	if (rc == 0)
		rc = braid_file_write(spool->fd, item, item->bytes, (int64_t)spool->size);
	if (rc == 0)
		rc = braid_file_write(spool->fd, &item->bytes, sizeof(item->bytes),
				      (int64_t)(spool->size + item->bytes));
	if (rc == 0)
		spool->size += item->bytes + sizeof(item->bytes);
	return braid_advise(err,
			    braid_file_error(err, rc, "keep the list of names in a temporary file"),
			    "set TMPDIR to a directory with room");
}

static bool read_at(struct spool *spool, void *data, size_t len, uint64_t position)
{
	return pread(spool->fd, data, len, (off_t)position) == (ssize_t)len;
}

static int take(struct spool *spool, uint64_t *position, bool forward, struct item **item,
		struct braid_error *err)
{
	size_t bytes;

	if (*position == (forward ? spool->size : 0))
		return 0;
	if (!read_at(spool, &bytes, sizeof(bytes), *position - (forward ? 0 : sizeof(bytes))))
		return braid_file_error(err, -EIO, "read back the list of names");
	uint64_t start = forward ? *position : *position - bytes - sizeof(bytes);

	*position = forward ? start + bytes + sizeof(bytes) : start;
	*item = malloc(bytes);
	if (*item && read_at(spool, *item, bytes, start))
		return 1;
	free(*item);
	return braid_file_error(err, -EIO, "read back the list of names");
}

int spool_next(struct spool *spool, uint64_t *position, struct item **item, struct braid_error *err)
{
	return take(spool, position, true, item, err);
}

int spool_previous(struct spool *spool, uint64_t *position, struct item **item,
		   struct braid_error *err)
{
	return take(spool, position, false, item, err);
}

void spool_dispose(struct spool *spool)
{
	if (spool->fd)
		close(spool->fd);
	*spool = (struct spool){ 0 };
}
