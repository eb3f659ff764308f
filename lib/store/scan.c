#include "store/scan.h"

#include <fcntl.h>
#include <unistd.h>

#include "store/partial.h"

int braid_scan_open(struct braid_scan *scan, int dir_fd, const char *path, bool expire)
{
	*scan = (struct braid_scan){ .expire = expire };
	int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return braid_errno();
	scan->stream = fdopendir(fd);
	if (scan->stream)
		return 0;
	close(fd);
	return -ENOMEM;
}

int braid_scan_next(struct braid_scan *scan)
{
	int fd = dirfd(scan->stream);

	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(scan->stream);

		if (!entry)
			return -errno;
		scan->name = entry->d_name;
		if (scan->expire && braid_partial_expire(fd, scan->name, true))
			continue;
		if (!braid_partial_is_name(scan->name) && braid_name_is_plain(scan->name)) {
			bool seen = fstatat(fd, scan->name, &scan->st, AT_SYMLINK_NOFOLLOW) == 0;

			scan->error = seen ? 0 : braid_errno();
			return 1;
		}
	}
}

void braid_scan_expire(struct braid_scan *scan, bool only_stale)
{
	rewinddir(scan->stream);
	for (const struct dirent *entry; (entry = readdir(scan->stream));)
		braid_partial_expire(dirfd(scan->stream), entry->d_name, only_stale);
}

void braid_scan_close(struct braid_scan *scan)
{
	if (scan->stream)
		closedir(scan->stream);
	scan->stream = nullptr;
}

int braid_remove_dir(int dir_fd, const char *path)
{
	struct braid_scan scan;

	if (unlinkat(dir_fd, path, AT_REMOVEDIR) == 0)
		return 0;
	if (errno != ENOTEMPTY)
		return braid_errno();
	if (braid_scan_open(&scan, dir_fd, path, false) == 0 && braid_scan_next(&scan) == 0)
		braid_scan_expire(&scan, false);
	braid_scan_close(&scan);
	return unlinkat(dir_fd, path, AT_REMOVEDIR) < 0 ? braid_errno() : 0;
}
