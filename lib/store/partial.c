#include "store/partial.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "store/checksum.h"
#include "store/reach.h"
#include "util.h"
#include "wire/text.h"

#define PREFIX ".braid-"
#define DATA_SUFFIX ".part"
#define JOURNAL_SUFFIX ".ranges"

enum {
	HASH_BYTES = 16,
	STEM_LEN = sizeof(PREFIX) - 1 + 2 * (size_t)HASH_BYTES,
	STALE_SECONDS = 14 * 24 * 3600,
	OPEN_FLAGS = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
};

void braid_hidden_name(char out[BRAID_HIDDEN_SIZE], const char *key, const char *suffix)
{
	uint8_t hash[BRAID_SHA256_SIZE];
	char hex[2 * HASH_BYTES + 1];

	braid_sha256(key, strlen(key), hash);
	braid_format_hex(hex, hash, HASH_BYTES);
	stpcpy(stpcpy(stpcpy(out, PREFIX), hex), suffix);
}

bool braid_name_is_hidden(const char *name)
{
	return strncmp(name, PREFIX, strlen(PREFIX)) == 0 &&
	       strspn(name + strlen(PREFIX), "0123456789abcdef") == 2 * (size_t)HASH_BYTES;
}

static bool has_suffix(const char *name, const char *suffix)
{
	return braid_name_is_hidden(name) && strcmp(name + STEM_LEN, suffix) == 0;
}

bool braid_partial_is_name(const char *name)
{
	return has_suffix(name, DATA_SUFFIX) || has_suffix(name, JOURNAL_SUFFIX);
}

static char *journal_name(char out[BRAID_HIDDEN_SIZE], const char *hidden)
{
	snprintf(out, BRAID_HIDDEN_SIZE, "%.*s" JOURNAL_SUFFIX, STEM_LEN, hidden);
	return out;
}

static void remove_journal(int dir_fd, const char *hidden)
{
	char name[BRAID_HIDDEN_SIZE];

	unlinkat(dir_fd, journal_name(name, hidden), 0);
}

static int remove_both(int dir_fd, const char *hidden)
{
	remove_journal(dir_fd, hidden);
	return unlinkat(dir_fd, hidden, 0) < 0 ? braid_errno() : 0;
}

/* A file gets its source's mtime before its last flush, which can be long. */
static bool is_stale(const struct stat *st)
{
	return time(nullptr) - MAX(st->st_mtime, st->st_atime) > STALE_SECONDS;
}

/* Opens and locks the file that now has the hidden name. Returns its descriptor, or -EBUSY. */
static int lock(int dir_fd, const char *hidden, int flags, struct stat *st)
{
	int fd = openat(dir_fd, hidden, flags | OPEN_FLAGS, 0600);
	struct stat named = {};

	if (fd < 0)
		return braid_errno();
	/* Some cluster file systems have no locks. The name is looked at again because it may have
	 * been published or replaced between the open and the lock. */
	int rc = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK ? -EBUSY : 0;

	if (rc == 0 &&
	    (fstat(fd, st) < 0 || fstatat(dir_fd, hidden, &named, AT_SYMLINK_NOFOLLOW) < 0))
		rc = errno == ENOENT || errno == ESTALE ? -EBUSY : braid_errno();
	if (rc == 0 && named.st_ino == st->st_ino)
		return fd;
	close(fd);
	return rc < 0 ? rc : -EBUSY;
}

/* Whether lock failed for a passing reason, and not for what the file is. */
static bool is_mishap(int rc)
{
	return rc == -EBUSY || rc == -EMFILE || rc == -ENFILE || rc == -ENOMEM || rc == -EIO;
}

static int remove_unused(int dir_fd, const char *hidden)
{
	struct stat st;
	int fd = lock(dir_fd, hidden, O_RDWR, &st);

	if (fd == -ENOENT || is_mishap(fd))
		return fd;
	int rc = remove_both(dir_fd, hidden);

	if (fd >= 0)
		close(fd);
	return rc;
}

static int set_names(struct braid_partial *partial, const char *name)
{
	*partial = (struct braid_partial){ .fd = -1 };
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (!braid_name_is_plain(name))
		return -EISDIR;
	if (braid_partial_is_name(name))
		return -EPERM;
	stpcpy(partial->name, name);
	braid_hidden_name(partial->hidden, name, DATA_SUFFIX);
	return 0;
}

static int opened(struct braid_partial *partial, struct braid_dir *dir, int fd,
		  const struct stat *st, struct braid_error *err)
{
	if (fd == -EBUSY || fd == -EEXIST)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EBUSY,
					       "another transfer is writing this file"),
				    "wait for it to end");
	if (fd < 0)
		return braid_file_error(err, fd, "create the file");
	partial->fd = fd;
	partial->device = st->st_dev;
	partial->inode = st->st_ino;
	partial->dir = braid_dir_hold(dir);
	return 0;
}

int braid_partial_create_unjournalled(struct braid_partial *partial, struct braid_dir *dir,
				      const char *name, struct braid_error *err)
{
	const int flags = O_RDWR | O_CREAT | O_EXCL;
	struct stat st = {};
	int fd = set_names(partial, name);

	if (fd == 0)
		fd = lock(dir->fd, partial->hidden, flags, &st);
	if (fd == -EEXIST) {
		fd = remove_unused(dir->fd, partial->hidden);
		if (fd == 0 || fd == -ENOENT)
			fd = lock(dir->fd, partial->hidden, flags, &st);
	}
	return opened(partial, dir, fd, &st, err);
}

/* A journal outlives its file only if someone has removed that by hand. */
int braid_partial_create(struct braid_partial *partial, struct braid_dir *dir, const char *name,
			 struct braid_error *err)
{
	int rc = braid_partial_create_unjournalled(partial, dir, name, err);

	if (rc == 0)
		remove_journal(dir->fd, partial->hidden);
	return rc;
}

int braid_partial_resume(struct braid_partial *partial, struct braid_dir *dir, const char *name,
			 struct braid_journal *journal, struct braid_error *err)
{
	char journal_file[BRAID_HIDDEN_SIZE];
	struct stat st = {};
	int fd = set_names(partial, name);

	*journal = (struct braid_journal){};
	if (fd == 0)
		fd = lock(dir->fd, partial->hidden, O_RDWR, &st);
	if (fd == -ENOENT || is_mishap(fd))
		return opened(partial, dir, fd, &st, err);
	if (fd < 0 || !S_ISREG(st.st_mode) || st.st_uid != geteuid() || st.st_nlink != 1 ||
	    is_stale(&st)) {
		if (fd >= 0)
			close(fd);
		return braid_partial_create(partial, dir, name, err);
	}
	braid_journal_read(dir->fd, journal_name(journal_file, partial->hidden), journal);
	if (braid_ranges_end(&journal->held) > (uint64_t)st.st_size)
		braid_ranges_dispose(&journal->held);
	partial->journalled = true;
	return opened(partial, dir, fd, &st, err);
}

int braid_partial_checkpoint(struct braid_partial *partial, const struct braid_journal *journal)
{
	char name[BRAID_HIDDEN_SIZE];

	if (fdatasync(partial->fd) < 0)
		return braid_errno();
	partial->journalled = true;
	return braid_journal_write(partial->dir->fd, journal_name(name, partial->hidden), journal);
}

int braid_partial_publish(struct braid_partial *partial, mode_t mode)
{
	int dir_fd = partial->dir->fd, twin = fcntl(partial->fd, F_DUPFD_CLOEXEC, 0);

	/* A network file system may report a failed write only at a close; closing a duplicate asks
	 * for that report and keeps the lock. File systems without modes refuse the chmod. */
	if (twin < 0 || close(twin) < 0 ||
	    (fchmod(partial->fd, mode) < 0 && errno != EPERM && errno != ENOTSUP))
		return braid_errno();
	if (partial->journalled)
		remove_journal(dir_fd, partial->hidden);
	if (renameat(dir_fd, partial->hidden, dir_fd, partial->name) < 0)
		return braid_errno();
	partial->hidden[0] = '\0';
	return 0;
}

void braid_partial_discard(struct braid_partial *partial)
{
	if (partial->dir && partial->hidden[0])
		remove_both(partial->dir->fd, partial->hidden);
	braid_partial_close(partial);
}

int braid_partial_close(struct braid_partial *partial)
{
	if (!partial->dir)
		return 0;
	int rc = braid_checked(close(partial->fd));

	braid_dir_release(partial->dir);
	partial->dir = nullptr;
	return rc;
}

int braid_partial_held(const struct braid_fence *fence, const char *path, struct braid_ranges *held,
		       struct braid_error *err)
{
	struct braid_partial partial = {};
	struct braid_journal journal = {};
	struct braid_spot spot;
	int rc = braid_file_error(
		err, braid_reach_spot(fence, path, BRAID_MAY_WRITE | BRAID_THROUGH, &spot),
		"open its directory");

	if (rc == 0)
		rc = braid_partial_resume(&partial, spot.dir, spot.name, &journal, err);
	braid_partial_close(&partial);
	braid_dir_release(spot.dir);
	*held = journal.held;
	return rc;
}

bool braid_partial_remove(const struct braid_fence *fence, const char *path)
{
	char hidden[BRAID_HIDDEN_SIZE];
	struct braid_spot spot;

	if (braid_reach_spot(fence, path, BRAID_MAY_WRITE, &spot) < 0)
		return false;
	braid_hidden_name(hidden, spot.name, DATA_SUFFIX);
	bool removed = remove_unused(spot.dir->fd, hidden) == 0;

	braid_dir_release(spot.dir);
	return removed;
}

bool braid_partial_expire(int dir_fd, const char *hidden, bool only_stale)
{
	struct stat st;
	bool upload = has_suffix(hidden, BRAID_UPLOAD_SUFFIX);

	if ((!upload && !has_suffix(hidden, DATA_SUFFIX)) ||
	    fstatat(dir_fd, hidden, &st, AT_SYMLINK_NOFOLLOW) < 0 || st.st_uid != geteuid())
		return false;
	/* No lock tells whether a client still means to rename its upload. */
	if (upload)
		return is_stale(&st) && unlinkat(dir_fd, hidden, 0) == 0;
	return (!only_stale || is_stale(&st)) && remove_unused(dir_fd, hidden) == 0;
}
