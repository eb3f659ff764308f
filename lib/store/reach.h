/* Using a path within a fence. A link can be swapped between judging a path and using it, so these
 * use the path that was judged, which has no links, and have the kernel refuse any that has
 * appeared. With no fence, or one that trusts links, they do as the system calls do. need is as for
 * braid_fence_check, and what the fence denies is -EACCES. */
#pragma once
#include <sys/stat.h>

#include "store/dir.h"
#include "store/fence.h"

/* As open, giving a new file mode 0666. Without BRAID_THROUGH it adds O_NOFOLLOW. */
int braid_reach_open(const struct braid_fence *fence, const char *path, unsigned need, int flags);
/* The same for what braid_fence_locate gave, or a directory above that. */
int braid_reach_open_located(const struct braid_fence *fence, const char *real, int flags);
/* As braid_file_open, through any links. */
int braid_reach_file(const struct braid_fence *fence, const char *path, unsigned need,
		     struct stat *st);
int braid_reach_stat(const struct braid_fence *fence, const char *path, unsigned need,
		     struct stat *st);

/* A name in an open directory. Links at the path's end are behind it already if need has
 * BRAID_THROUGH, so no call may follow one there. */
struct braid_spot {
	struct braid_dir *dir; /* the caller releases it; null after an error */
	const char *name;
	char real[PATH_MAX];
};

int braid_reach_spot(const struct braid_fence *fence, const char *path, unsigned need,
		     struct braid_spot *spot);

int braid_reach_chmod(const struct braid_fence *fence, const char *path, mode_t mode);
/* With spare_special, -EEXIST if a device, a pipe or a socket has the new name. */
int braid_reach_rename(const struct braid_fence *fence, const char *from, const char *to,
		       bool spare_special);
