#include "store/reach.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "store/file.h"

int braid_reach_open_located(const struct braid_fence *fence, const char *real, int flags)
{
	bool strict = braid_fence_judges_links(fence);
	struct open_how how = { .flags = (unsigned)(flags | O_CLOEXEC),
				.mode = flags & O_CREAT ? DEFFILEMODE : 0,
				.resolve = strict ? RESOLVE_NO_SYMLINKS : 0 };
	int fd = (int)syscall(SYS_openat2, AT_FDCWD, real, &how, sizeof(how));

	return fd >= 0 ? fd : strict && errno == ELOOP ? -EACCES : braid_errno();
}

int braid_reach_open(const struct braid_fence *fence, const char *path, unsigned need, int flags)
{
	char real[PATH_MAX];
	int rc = braid_fence_locate(fence, path, need, real);

	return rc < 0 ? rc
		      : braid_reach_open_located(fence, real,
						 flags | (need & BRAID_THROUGH ? 0 : O_NOFOLLOW));
}

int braid_reach_file(const struct braid_fence *fence, const char *path, unsigned need,
		     struct stat *st)
{
	return braid_file_adopt(braid_reach_open(fence, path, need | BRAID_THROUGH,
						 O_RDONLY | O_NONBLOCK | O_NOCTTY),
				st);
}

int braid_reach_stat(const struct braid_fence *fence, const char *path, unsigned need,
		     struct stat *st)
{
	int fd = braid_reach_open(fence, path, need, O_PATH);

	if (fd < 0)
		return fd;
	int rc = braid_checked(fstat(fd, st));

	close(fd);
	return rc;
}

static int follow(char real[PATH_MAX])
{
	char *end = braid_path_follow(real);

	if (!end)
		return braid_errno();
	int len = snprintf(real, PATH_MAX, "%s", end);

	free(end);
	return len < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int braid_reach_spot(const struct braid_fence *fence, const char *path, unsigned need,
		     struct braid_spot *spot)
{
	char parent[PATH_MAX];
	int rc = braid_fence_locate(fence, path, need, spot->real);

	spot->dir = nullptr;
	if (rc == 0 && need & BRAID_THROUGH && !braid_fence_judges_links(fence))
		rc = follow(spot->real);
	if (rc < 0)
		return rc;
	size_t len = braid_path_dir_length(spot->real);

	spot->name = spot->real[len] ? spot->real + len : ".";
	snprintf(parent, sizeof(parent), "%.*s", (int)len, spot->real);
	return braid_dir_adopt(&spot->dir, braid_reach_open_located(fence, len ? parent : ".",
								    O_PATH | O_DIRECTORY));
}

/* Not following a link takes /proc, or else the right to read the file. */
static int chmod_in_place(const struct braid_spot *spot, mode_t mode)
{
	int rc = braid_checked(fchmodat(spot->dir->fd, spot->name, mode, AT_SYMLINK_NOFOLLOW));

	if (rc != -ENOTSUP)
		return rc;
	int fd = openat(spot->dir->fd, spot->name,
			O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return braid_errno();
	rc = braid_checked(fchmod(fd, mode));
	close(fd);
	return rc;
}

int braid_reach_chmod(const struct braid_fence *fence, const char *path, mode_t mode)
{
	struct braid_spot spot;
	int rc = braid_reach_spot(fence, path, BRAID_MAY_WRITE | BRAID_THROUGH, &spot);

	if (rc == 0)
		rc = braid_fence_judges_links(fence)
			     ? chmod_in_place(&spot, mode)
			     : braid_checked(fchmodat(spot.dir->fd, spot.name, mode, 0));
	braid_dir_release(spot.dir);
	return rc;
}

int braid_reach_rename(const struct braid_fence *fence, const char *from, const char *to,
		       bool spare_special)
{
	struct braid_spot old, new = {};
	struct stat st;
	int rc = braid_reach_spot(fence, from, BRAID_MAY_WRITE, &old);

	if (rc == 0)
		rc = braid_reach_spot(fence, to, BRAID_MAY_WRITE, &new);
	if (rc == 0)
		rc = braid_checked(fstatat(old.dir->fd, old.name, &st, AT_SYMLINK_NOFOLLOW));
	if (rc == 0)
		rc = braid_fence_check_rename(fence, old.real, new.real, st.st_mode);
	if (rc == 0 && spare_special && braid_file_is_special(new.dir->fd, new.name))
		rc = -EEXIST;
	if (rc == 0)
		rc = braid_checked(renameat(old.dir->fd, old.name, new.dir->fd, new.name));
	braid_dir_release(old.dir);
	braid_dir_release(new.dir);
	return rc;
}
