#include "store/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <unistd.h>

int braid_file_open(int dir_fd, const char *name, int flags, struct stat *st)
{
	int fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);

	if (fd < 0)
		return braid_errno();
	int rc = fstat(fd, st) < 0 || fcntl(fd, F_SETFL, 0) < 0 ? braid_errno() : 0;

	if (rc == 0 && !S_ISDIR(st->st_mode))
		return fd;
	close(fd);
	return rc < 0 ? rc : -EISDIR;
}

bool braid_file_is_special(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(st.st_mode) &&
	       !S_ISDIR(st.st_mode) && !S_ISLNK(st.st_mode);
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool braid_file_same(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       same_time(a->st_mtim, b->st_mtim) && same_time(a->st_ctim, b->st_ctim);
}

int braid_file_check_unchanged(int fd, const struct stat *st, struct braid_error *err)
{
	struct stat now;
	char beyond;

	if (fstat(fd, &now) < 0)
		return braid_file_error(err, braid_errno(), "examine the file");
	if (!braid_file_same(st, &now))
		return braid_fail(err, BRAID_FAULT_INTEGRITY, ESTALE,
				  "the file changed while it was read");
	/* Files in /proc claim to be empty, and a network file system's sizes can lag. */
	if (S_ISREG(st->st_mode) && pread(fd, &beyond, 1, st->st_size) > 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
					       "the file holds more than its size says"),
				    "pipe it in, as in 'braid cp - TARGET < FILE'");
	return 0;
}

int braid_file_write(int fd, const void *data, size_t len, int64_t offset)
{
	for (size_t done = 0; done < len;) {
		const char *rest = (const char *)data + done;
		ssize_t wrote = offset < 0 ? write(fd, rest, len - done)
					   : pwrite(fd, rest, len - done, offset + (int64_t)done);

		if (wrote > 0)
			done += (size_t)wrote;
		else if (wrote == 0)
			return -ENOSPC;
		else if (errno == EAGAIN) /* an inherited pipe may be non-blocking */
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return braid_errno();
	}
	return 0;
}

int braid_file_check_space(int fd, uint64_t bytes)
{
	struct statvfs fs;

	/* Gateways to other storage often report no size at all. */
	if (fstatvfs(fd, &fs) < 0 || fs.f_blocks == 0 || fs.f_frsize == 0)
		return 0;
	return bytes / fs.f_frsize > (geteuid() == 0 ? fs.f_bfree : fs.f_bavail) ? -ENOSPC : 0;
}
