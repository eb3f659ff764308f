#include "store/flush.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "error.h"

static void note_error(struct braid_flush *flush)
{
	if (!flush->error)
		flush->error = braid_errno();
}

/* A network file system may report a failed write only here. */
static void release(struct braid_flush *flush, int fd)
{
	if (close(fd) < 0)
		note_error(flush);
}

/* Makes one slot stand for the whole device, and frees the others that are on it. */
static bool widen(struct braid_flush *flush, dev_t device)
{
	size_t kept = 0;
	bool found = false;

	for (size_t i = 0; i < flush->count; i++) {
		struct braid_flush_slot slot = flush->slots[i];

		if (slot.device == device && found) {
			release(flush, slot.fd);
			continue;
		}
		if (slot.device == device)
			found = slot.whole_device = true;
		flush->slots[kept++] = slot;
	}
	flush->count = kept;
	return found;
}

void braid_flush_add(struct braid_flush *flush, int fd)
{
	struct stat st;

	if (fstat(fd, &st) < 0)
		note_error(flush);
	else
		braid_flush_add_known(flush, fd, st.st_dev, st.st_ino);
}

void braid_flush_add_known(struct braid_flush *flush, int fd, dev_t device, ino_t inode)
{
	for (size_t i = 0; i < flush->count; i++) {
		const struct braid_flush_slot *slot = &flush->slots[i];

		if (slot->device == device && (slot->whole_device || slot->inode == inode))
			return;
	}
	if (flush->count == BRAID_FLUSH_SLOTS) {
		if (widen(flush, device))
			return;
		flush->error = braid_flush_run(flush);
	}
	int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (own < 0)
		note_error(flush);
	else
		flush->slots[flush->count++] =
			(struct braid_flush_slot){ own, device, inode, false };
}

void braid_flush_add_dir(struct braid_flush *flush, int dir_fd, const char *path)
{
	int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0) {
		braid_flush_add(flush, fd);
		close(fd);
	} else if (errno == EACCES) {
		sync(); /* the only way to flush a directory that we may not read */
	} else {
		note_error(flush);
	}
}

int braid_flush_run(struct braid_flush *flush)
{
	for (size_t i = 0; i < flush->count; i++) {
		const struct braid_flush_slot *slot = &flush->slots[i];

		/* EINVAL: there is nothing to flush in this kind of file. */
		if ((slot->whole_device ? syncfs(slot->fd) : fsync(slot->fd)) < 0 &&
		    errno != EINVAL)
			note_error(flush);
		release(flush, slot->fd);
	}
	int rc = flush->error;

	flush->count = 0;
	flush->error = 0;
	return rc;
}
