#include "store/xattrs.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "store/reach.h"

/* The least name after last, or null. */
static const char *next_name(const char *names, size_t len, const char *last)
{
	const char *next = nullptr;

	for (const char *name = names; name < names + len; name += strlen(name) + 1)
		if (strcmp(name, last) > 0 && (!next || strcmp(name, next) < 0))
			next = name;
	return next;
}

/* From the descriptor, unless that is -1. */
static int read_all(int fd, const char *path, struct braid_codec *memory, struct braid_blob *blob)
{
	char names[XATTR_LIST_MAX];
	uint8_t value[XATTR_SIZE_MAX];
	ssize_t len = fd < 0 ? llistxattr(path, names, sizeof(names))
			     : flistxattr(fd, names, sizeof(names));

	if (len <= 0)
		return len == 0 || errno == ENOTSUP ? 0 : braid_errno();
	braid_codec_begin(memory, 0);
	size_t start = memory->len;

	for (const char *name = ""; (name = next_name(names, (size_t)len, name));) {
		ssize_t size = fd < 0 ? lgetxattr(path, name, value, sizeof(value))
				      : fgetxattr(fd, name, value, sizeof(value));

		if (size < 0)
			return braid_errno();
		braid_code_text(memory, &name, XATTR_NAME_MAX + 1);
		braid_code_blob(memory, &(struct braid_blob){ value, (size_t)size }, sizeof(value));
	}
	if (memory->failed || memory->len > BRAID_XATTRS_MAX)
		return -E2BIG;
	*blob = (struct braid_blob){ memory->bytes + start, memory->len - start };
	return 0;
}

/* Opening a file may recall it from tape, so that is done only where a path will not do. */
int braid_xattrs_read(const struct braid_fence *fence, const char *path, struct braid_codec *memory,
		      struct braid_blob *blob)
{
	*blob = (struct braid_blob){};
	if (!braid_fence_judges_links(fence))
		return braid_fence_check(fence, path, BRAID_MAY_READ) < 0
			       ? -EACCES
			       : read_all(-1, path, memory, blob);
	int fd = braid_reach_open(fence, path, BRAID_MAY_READ, O_RDONLY | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return fd;
	int rc = read_all(fd, path, memory, blob);

	close(fd);
	return rc;
}

int braid_xattrs_write(int fd, struct braid_blob blob, bool with_privileges)
{
	struct braid_codec codec = braid_codec_over(blob);
	int rc = 0;

	while (codec.at < codec.len) {
		struct braid_blob value;
		const char *name;

		braid_code_text(&codec, &name, XATTR_NAME_MAX + 1);
		braid_code_blob(&codec, &value, XATTR_SIZE_MAX);
		if (codec.failed)
			return -EPROTO;
		if (!with_privileges && strcmp(name, "security.capability") == 0)
			rc = rc ? rc : -EPERM;
		else if (fsetxattr(fd, name, value.bytes, value.len, 0) < 0)
			rc = rc ? rc : braid_errno();
	}
	return rc;
}
