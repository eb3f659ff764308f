#include "store/xattrs.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

/* The least name after last, or NULL. */
static const char *next_name(const char *names, size_t len, const char *last)
{
	const char *next = NULL;

	for (const char *name = names; name < names + len; name += strlen(name) + 1)
		if (strcmp(name, last) > 0 && (!next || strcmp(name, next) < 0))
			next = name;
	return next;
}

int braid_xattrs_read(const char *path, struct braid_codec *memory, struct braid_blob *blob)
{
	char names[XATTR_LIST_MAX];
	uint8_t value[XATTR_SIZE_MAX];
	ssize_t len = llistxattr(path, names, sizeof(names));

	*blob = (struct braid_blob){ 0 };
	if (len <= 0)
		return len == 0 || errno == ENOTSUP ? 0 : braid_errno();
	braid_codec_begin(memory, 0);
	size_t start = memory->len;

	for (const char *name = ""; (name = next_name(names, (size_t)len, name));) {
		ssize_t size = lgetxattr(path, name, value, sizeof(value));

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
