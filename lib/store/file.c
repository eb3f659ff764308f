#include "store/file.h"
#include "util.h"

#include <fcntl.h>
#include <isa-l/crc64.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { TABLE_SIZE = 8192 };

void braid_file_raise_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	/* Once there are threads, each doubling of the kernel's table takes about 10 ms. */
	int high = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(files.rlim_max, TABLE_SIZE) - 1);

	if (high >= 0)
		close(high);
}

mode_t braid_file_mode(mode_t mode)
{
	mode_t mask = umask(0);

	umask(mask);
	return mode & ~mask;
}

int braid_file_open(int dir_fd, const char *name, int flags, struct stat *st)
{
	int fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);

	return braid_file_adopt(fd < 0 ? braid_errno() : fd, st);
}

int braid_file_adopt(int fd, struct stat *st)
{
	if (fd < 0)
		return fd;
	int rc = fstat(fd, st) < 0 || fcntl(fd, F_SETFL, 0) < 0 ? braid_errno() : 0;

	if (rc == 0 && !S_ISDIR(st->st_mode))
		return fd;
	close(fd);
	return rc < 0 ? rc : -EISDIR;
}

void braid_file_widen_pipe(int fd)
{
	if (fcntl(fd, F_GETPIPE_SZ) < (int)BRAID_MIB)
		fcntl(fd, F_SETPIPE_SZ, BRAID_MIB);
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

uint64_t braid_file_stamp(const struct stat *st)
{
	const int64_t facts[] = { (int64_t)st->st_ino, st->st_size,	   st->st_mtim.tv_sec,
				  st->st_mtim.tv_nsec, st->st_ctim.tv_sec, st->st_ctim.tv_nsec };
	uint64_t stamp = crc64_ecma_refl(0, (const uint8_t *)facts, sizeof(facts));

	return stamp ? stamp : 1;
}

int braid_file_changed(struct braid_error *err)
{
	return braid_fail(err, BRAID_FAULT_INTEGRITY, ESTALE, "the file changed while it was read");
}

int braid_file_check_unchanged(int fd, const struct stat *st, struct braid_error *err)
{
	struct stat now;
	char beyond;

	if (fstat(fd, &now) < 0)
		return braid_file_error(err, braid_errno(), "examine the file");
	if (!braid_file_same(st, &now))
		return braid_file_changed(err);
	/* Files in /proc claim to be empty, and a network file system's sizes can lag. */
	if (S_ISREG(st->st_mode) && pread(fd, &beyond, 1, st->st_size) > 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
					       "the file holds more than its size says"),
				    "pipe it in, as in 'braid cp - TARGET < FILE'");
	return 0;
}

void *braid_file_buffer(size_t size)
{
	return aligned_alloc(4 * BRAID_KIB, size);
}

int braid_file_read(int fd, void *data, size_t len, uint64_t offset, struct braid_error *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = pread(fd, (char *)data + done, len - done, (off_t)(offset + done));

		if (got < 0)
			return braid_file_error(err, braid_errno(), "read the file");
		if (got == 0)
			return braid_file_changed(err);
		done += (size_t)got;
	}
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

void braid_file_write_back(int fd, uint64_t written, uint64_t *started)
{
	if (written - *started < 16 * BRAID_MIB)
		return;
	*started = written;
	sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int braid_file_check_space(int fd, uint64_t bytes)
{
	struct statvfs fs;

	/* Gateways to other storage often report no size at all. */
	if (fstatvfs(fd, &fs) < 0 || fs.f_blocks == 0 || fs.f_frsize == 0)
		return 0;
	return bytes / fs.f_frsize > (geteuid() == 0 ? fs.f_bfree : fs.f_bavail) ? -ENOSPC : 0;
}

/* Half of a set is left for the gaps between blocks that arrive out of order. */
enum { EXTENTS_MAX = BRAID_RANGES_MAX / 2, HOLE_MIN = 4096 };

static int find_extents(int fd, uint64_t size, uint64_t least_hole, struct braid_ranges *set)
{
	int rc = 0;

	for (uint64_t at = 0; at < size && rc == 0;) {
		off_t data = lseek(fd, (off_t)at, SEEK_DATA);

		if (data < 0) /* ENXIO: only a hole is left. Otherwise holes cannot be told. */
			return errno == ENXIO ? 0 : braid_ranges_add(set, at, size);
		off_t hole = lseek(fd, data, SEEK_HOLE);
		uint64_t end = hole > data ? MIN((uint64_t)hole, size) : size;

		rc = braid_ranges_add(set, (uint64_t)data - at < least_hole ? at : (uint64_t)data,
				      end);
		if (set->count > EXTENTS_MAX + 1)
			return -E2BIG;
		at = end;
	}
	return rc;
}

uint64_t braid_file_holes(const struct stat *st)
{
	uint64_t size = (uint64_t)st->st_size, allocated = (uint64_t)st->st_blocks * S_BLKSIZE;

	return S_ISREG(st->st_mode) && allocated + HOLE_MIN <= size ? size - allocated : 0;
}

int braid_file_missing(int fd, const struct stat *st, const struct braid_ranges *held,
		       struct braid_ranges *missing, struct braid_ranges *kept)
{
	uint64_t size = (uint64_t)st->st_size;
	struct braid_ranges data = {};
	int rc = braid_file_holes(st) ? find_extents(fd, size, 0, &data)
				      : braid_ranges_add(&data, 0, size);

	if (rc == -E2BIG) {
		braid_ranges_dispose(&data);
		rc = find_extents(fd, size, size / EXTENTS_MAX + 1, &data);
	}
	for (size_t i = 0; i < data.count && rc == 0; i++)
		rc = braid_ranges_add_missing(missing, held, data.items[i].start,
					      data.items[i].end);
	for (size_t i = 0; kept && i < data.count && rc == 0; i++)
		rc = braid_ranges_add_missing(kept, missing, data.items[i].start,
					      data.items[i].end);
	braid_ranges_dispose(&data);
	return rc;
}
