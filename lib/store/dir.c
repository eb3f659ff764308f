#include "store/dir.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "error.h"

enum { DIR_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };

int braid_dir_adopt(struct braid_dir **dir, int fd)
{
	if (fd < 0)
		return fd;
	*dir = malloc(sizeof(**dir));
	if (!*dir) {
		close(fd);
		return -ENOMEM;
	}
	**dir = (struct braid_dir){ .fd = fd, .references = 1 };
	return 0;
}

static int adopt(struct braid_dir **dir, int result)
{
	return braid_dir_adopt(dir, result < 0 ? braid_errno() : result);
}

int braid_dir_open(struct braid_dir **dir, const char *path)
{
	return adopt(dir, open(path, DIR_FLAGS));
}

int braid_dir_open_beneath(struct braid_dir **dir, const struct braid_dir *root, const char *path)
{
	struct open_how how = { .flags = DIR_FLAGS,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return adopt(dir, (int)syscall(SYS_openat2, root->fd, path, &how, sizeof(how)));
}

struct braid_dir *braid_dir_hold(struct braid_dir *dir)
{
	dir->references++;
	return dir;
}

void braid_dir_release(struct braid_dir *dir)
{
	if (dir && --dir->references == 0) {
		close(dir->fd);
		free(dir);
	}
}
