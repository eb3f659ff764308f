/* A record has its length before it, and again after it. */
#include "store/spool.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"
#include "util.h"

#define SPOOL_MAX (UINT64_C(16) << 30)
static constexpr size_t TAIL_MAX = 256 * BRAID_KIB;

static int create(struct braid_spool *spool)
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

static int make_room(struct braid_spool *spool, size_t len)
{
	size_t held = spool->size - spool->written;

	if (held > TAIL_MAX) {
		int rc = spool->size >= SPOOL_MAX ? -EFBIG : spool->fd ? 0 : create(spool);

		if (rc == 0)
			rc = braid_file_write(spool->fd, spool->tail, held,
					      (int64_t)spool->written);
		if (rc < 0)
			return rc;
		spool->written = spool->size;
		held = 0;
	}
	if (held + len <= spool->capacity)
		return 0;
	uint8_t *tail = realloc(spool->tail, 2 * (held + len));

	if (!tail)
		return -ENOMEM;
	spool->tail = tail;
	spool->capacity = 2 * (held + len);
	return 0;
}

int braid_spool_append(struct braid_spool *spool, const void *record, size_t len,
		       struct braid_error *err)
{
	uint32_t mark = (uint32_t)len;
	int rc = make_room(spool, len + 2 * sizeof(mark));

	if (rc == 0) {
		void *at = spool->tail + (spool->size - spool->written);

		memcpy(mempcpy(mempcpy(at, &mark, sizeof(mark)), record, len), &mark, sizeof(mark));
		spool->size += len + 2 * sizeof(mark);
	}
	if (rc == -ENOMEM)
		return braid_no_memory(err);
	return braid_advise(err,
			    braid_file_error(err, rc, "keep the list of names in a temporary file"),
			    "set TMPDIR to a directory with room");
}

static int read_at(struct braid_spool *spool, void *data, size_t len, uint64_t position)
{
	if (position >= spool->written) {
		memcpy(data, spool->tail + (position - spool->written), len);
		return 0;
	}
	ssize_t got = pread(spool->fd, data, len, (off_t)position);

	return got < 0 ? braid_errno() : got == (ssize_t)len ? 0 : -EIO;
}

static int take(struct braid_spool *spool, uint64_t *position, bool forward, void **record,
		struct braid_error *err)
{
	uint32_t len = 0;

	if (*position == (forward ? spool->size : 0))
		return 0;
	int rc = read_at(spool, &len, sizeof(len), *position - (forward ? 0 : sizeof(len)));
	uint64_t whole = len + 2 * sizeof(len), start = forward ? *position : *position - whole;

	*record = rc == 0 ? malloc(len) : nullptr;
	if (rc == 0)
		rc = *record ? read_at(spool, *record, len, start + sizeof(len)) : -ENOMEM;
	if (rc == 0) {
		*position = forward ? start + whole : start;
		return (int)len;
	}
	free(*record);
	return braid_file_error(err, rc, "read back the list of names");
}

int braid_spool_next(struct braid_spool *spool, uint64_t *position, void **record,
		     struct braid_error *err)
{
	return take(spool, position, true, record, err);
}

int braid_spool_previous(struct braid_spool *spool, uint64_t *position, void **record,
			 struct braid_error *err)
{
	return take(spool, position, false, record, err);
}

int braid_spool_pop(struct braid_spool *spool, void **record, struct braid_error *err)
{
	int len = take(spool, &spool->size, false, record, err);

	spool->written = MIN(spool->written, spool->size);
	return len;
}

void braid_spool_dispose(struct braid_spool *spool)
{
	if (spool->fd)
		close(spool->fd);
	free(spool->tail);
	*spool = (struct braid_spool){};
}
