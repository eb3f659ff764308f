/* The local endpoint as the target of a copy. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "local.h"
#include "store/file.h"
#include "store/partial.h"
#include "store/scan.h"

static void times_of(const struct item *item, struct timespec times[2])
{
	times[0] = (struct timespec){ .tv_nsec = UTIME_OMIT };
	times[1] = item->has_mtime ? item->mtime : times[0];
}

/* A directory that is there may be read-only, or more open than mode, and may hold partial files
 * from an earlier run. */
static int take_over(struct braid_dir *dir, mode_t mode)
{
	struct braid_scan scan;
	struct stat st;

	if (fstat(dir->fd, &st) < 0)
		return braid_errno();
	mode = ((st.st_mode & (mode | ~(mode_t)ACCESSPERMS)) | S_IRWXU) & ALLPERMS;
	if (mode != (st.st_mode & ALLPERMS) && fchmodat(dir->fd, ".", mode, 0) < 0 &&
	    errno != EPERM && errno != ENOTSUP)
		return braid_errno();
	if (braid_scan_open(&scan, dir->fd, ".", true) == 0)
		braid_scan_expire(&scan, true);
	braid_scan_close(&scan);
	return 0;
}

int local_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	mode_t mode = item->has_permissions ? (item->mode & ACCESSPERMS) | S_IRWXU : ACCESSPERMS;
	struct braid_dir *dir = NULL;
	const char *name;
	int rc = local_locate(local, item_target(item), &name);

	if (rc == 0 && mkdirat(local->dir->fd, name, mode) == 0) {
		braid_flush_add_dir(&local->pending, local->dir->fd, ".");
		return 0;
	}
	if (rc == 0)
		rc = errno == EEXIST ? local_open_dir(item_target(item), &dir) : braid_errno();
	if (rc == 0)
		rc = take_over(dir, mode);
	braid_dir_release(dir);
	if (rc == -ELOOP || rc == -ENOTDIR)
		return braid_fail(err, BRAID_FAULT_FILES, EEXIST,
				  "a file or a link has the directory's name");
	return braid_file_error(err, rc, "make the directory");
}

/* Some file systems have no modes, and a directory that was there may be someone else's. */
static int unless_unsupported(struct endpoint *self, int result)
{
	if (result == 0)
		return 0;
	if (errno != EPERM && errno != ENOTSUP)
		return braid_errno();
	context_warn_attributes(self->context);
	return 0;
}

int local_finish_dir(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	struct braid_dir *dir = NULL;
	struct timespec times[2];
	struct stat st;
	int rc = local_open_dir(item_target(item), &dir);

	times_of(item, times);
	if (rc == 0) {
		braid_flush_add_dir(&((struct local *)self)->pending, dir->fd, ".");
		rc = unless_unsupported(self, utimensat(dir->fd, ".", times, 0));
	}
	/* An inherited set-group-id bit is the target's own policy. */
	if (rc == 0 && item->has_permissions && fstat(dir->fd, &st) == 0)
		rc = unless_unsupported(self, fchmodat(dir->fd, ".",
						       (item->mode & (ACCESSPERMS | S_ISVTX)) |
							       (st.st_mode & S_ISGID),
						       0));
	braid_dir_release(dir);
	return braid_file_error(err, rc, "set the directory's mode and time");
}

static int write_in_place(struct endpoint *self, struct item *item, struct endpoint *source,
			  struct braid_error *err)
{
	struct local_file file = { .in_order = true };

	file.fd = self->url->scheme == BRAID_SCHEME_STDIO
			  ? dup(STDOUT_FILENO)
			  : open(item_target(item).path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	if (file.fd < 0)
		return braid_file_error(err, braid_errno(), "open it");
	/* Opening /dev/stdout anew starts at 0, even if the shell was told to append. */
	if (self->url->scheme != BRAID_SCHEME_STDIO && fstat(file.fd, &file.st) == 0 &&
	    S_ISREG(file.st.st_mode))
		lseek(file.fd, 0, SEEK_END);
	int rc = source->ops->fetch(source, item, &file, err);

	if (rc == 0 && fsync(file.fd) < 0 && errno != EINVAL && errno != EROFS)
		rc = braid_file_error(err, braid_errno(), "flush it");
	if (close(file.fd) < 0 && rc == 0)
		rc = braid_file_error(err, braid_errno(), "close it");
	return rc;
}

/* A link is whole as soon as it exists, so it takes its name at once. */
static int make_link(struct local *local, const struct item *item, const char *name)
{
	int dir_fd = local->dir->fd;
	char hidden[BRAID_HIDDEN_SIZE];
	struct timespec times[2];

	braid_hidden_name(hidden, name, ".link");
	times_of(item, times);
	unlinkat(dir_fd, hidden, 0);
	if (symlinkat(item_link(item), dir_fd, hidden) < 0)
		return braid_errno();
	utimensat(dir_fd, hidden, times, AT_SYMLINK_NOFOLLOW);
	int rc = renameat(dir_fd, hidden, dir_fd, name) < 0 ? braid_errno() : 0;

	if (rc < 0)
		unlinkat(dir_fd, hidden, 0);
	braid_flush_add_dir(&local->pending, dir_fd, ".");
	return rc;
}

static int fill_partial(struct local *local, struct item *item, struct endpoint *source,
			struct braid_partial *partial, struct braid_error *err)
{
	struct local_file file = { .fd = partial->fd };
	struct timespec times[2];
	int rc = item->size == BRAID_SIZE_UNKNOWN ? 0 : braid_file_check_space(file.fd, item->size);

	if (rc < 0)
		return braid_file_error(err, rc, "fit the file");
	rc = source->ops->fetch(source, item, &file, err);
	if (rc < 0)
		return rc;
	times_of(item, times);
	braid_flush_add(&local->pending, file.fd);
	return braid_file_error(err, unless_unsupported(&local->endpoint, futimens(file.fd, times)),
				"set the file's time");
}

int local_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		struct braid_error *err)
{
	struct local *local = (struct local *)self;
	const char *name;

	if (item->in_place)
		return write_in_place(self, item, source, err);
	int rc = local_locate(local, item_target(item), &name);

	if (rc < 0)
		return braid_file_error(err, rc, "open its directory");
	if (braid_file_is_special(local->dir->fd, name))
		return braid_fail(err, BRAID_FAULT_FILES, EEXIST,
				  "a device or a pipe has that name");
	if (S_ISLNK(item->mode))
		return braid_file_error(err, make_link(local, item, name), "make the link");
	struct braid_partial *partial = malloc(sizeof(*partial));

	if (!partial)
		return braid_no_memory(err);
	rc = braid_partial_create(partial, local->dir, name, err);
	if (rc == 0)
		rc = fill_partial(local, item, source, partial, err);
	if (rc == 0) {
		item->staged = partial;
		return 0;
	}
	braid_partial_discard(partial);
	free(partial);
	return rc;
}

/* Set-id bits are never copied. A source without a mode must not open up a private file. */
static mode_t final_mode(const struct endpoint *self, const struct item *item,
			 const struct braid_partial *partial)
{
	struct stat old;

	if (item->has_permissions)
		return item->mode & ACCESSPERMS;
	if (fstatat(partial->dir->fd, partial->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISREG(old.st_mode))
		return old.st_mode & ACCESSPERMS;
	return self->context->file_mode;
}

int local_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		 struct braid_error *err)
{
	struct braid_flush *pending = &((struct local *)self)->pending;
	struct items named = STAILQ_HEAD_INITIALIZER(named);
	bool any = !STAILQ_EMPTY(items);
	int flushed = braid_flush_run(pending);
	const struct braid_dir *last_dir = NULL;

	while (!STAILQ_EMPTY(items)) {
		struct item *item = STAILQ_FIRST(items);
		struct braid_partial *partial = item->staged;
		int rc = braid_file_error(err, flushed, "flush the file");

		STAILQ_REMOVE_HEAD(items, entry);
		if (rc == 0 && partial)
			rc = braid_file_error(
				err,
				braid_partial_publish(partial, final_mode(self, item, partial)),
				"give the file its name");
		if (rc == 0 && partial && partial->dir != last_dir) {
			braid_flush_add_dir(pending, partial->dir->fd, ".");
			last_dir = partial->dir;
		}
		if (partial)
			braid_partial_discard(partial);
		free(partial);
		if (endpoint_blame(self, rc, err) < 0)
			settle(arg, item, err);
		else
			STAILQ_INSERT_TAIL(&named, item, entry);
	}
	int rc = braid_file_error(err, any ? braid_flush_run(pending) : flushed,
				  "flush the directory");

	items_settle(&named, settle, arg, endpoint_blame(self, rc, err) < 0 ? err : NULL);
	return any ? 0 : rc;
}
