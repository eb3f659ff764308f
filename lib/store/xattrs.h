/* A file's extended attributes as one blob: each name and its value, as fields of a message, in
 * the order of the names. Equal attributes thus give equal blobs. */
#pragma once
#include "store/fence.h"
#include "wire/codec.h"

enum { BRAID_XATTRS_MAX = 256 << 10 };

/* Does not follow a link. The blob lies in *memory. A file system without attributes has none. */
int braid_xattrs_read(const struct braid_fence *fence, const char *path, struct braid_codec *memory,
		      struct braid_blob *blob);

/* Sets all that it can, and returns the first error. File capabilities need with_privileges. */
int braid_xattrs_write(int fd, struct braid_blob blob, bool with_privileges);
