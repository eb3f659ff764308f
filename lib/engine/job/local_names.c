/* The local endpoint as the target of a copy: directories, links and attributes. */
#include <fcntl.h>
#include <unistd.h>

#include "engine/job/local.h"
#include "store/partial.h"
#include "store/scan.h"
#include "store/xattrs.h"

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

static int take_over_at(const struct local *local, struct place place, mode_t mode)
{
	struct braid_dir *dir = nullptr;
	char real[PATH_MAX];
	int rc = local_open_dir(local, place, BRAID_MAY_WRITE, &dir, real);

	if (rc == 0)
		rc = take_over(dir, mode);
	braid_dir_release(dir);
	return rc;
}

int local_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	mode_t mode = item->has_permissions ? (item->mode & ACCESSPERMS) | S_IRWXU : ACCESSPERMS;
	const char *name;
	int rc = local_locate(local, item_target(item), BRAID_MAY_WRITE, &name);

	if (rc == 0 && mkdirat(local->dir->fd, name, mode) == 0) {
		braid_flush_add_dir(&local->pending, local->dir->fd, ".");
		return 1;
	}
	if (rc < 0 || errno != EEXIST)
		return braid_file_error(err, rc < 0 ? rc : braid_errno(), "make the directory");
	rc = take_over_at(local, item_target(item), mode);
	/* One that its owner may not even search can only be changed from outside. */
	if (rc == -EACCES && item->has_permissions &&
	    fchmodat(local->dir->fd, name, mode, AT_SYMLINK_NOFOLLOW) == 0)
		rc = take_over_at(local, item_target(item), mode);
	return braid_file_error(err, rc == -ELOOP || rc == -ENOTDIR ? -EEXIST : rc,
				"make the directory");
}

/* Some file systems have no such thing, and a directory that was there may be someone else's. */
static int unless_refused(struct endpoint *self, int rc, enum loss loss)
{
	if (rc != -EPERM && rc != -EACCES && rc != -ENOTSUP && rc != -EINVAL)
		return rc;
	context_lose(self->context, loss);
	return 0;
}

static bool has_owners(const struct item *item)
{
	return item->uid != (uid_t)-1 || item->gid != (gid_t)-1;
}

int local_set_attributes(struct endpoint *self, const struct item *item, int fd,
			 struct braid_error *err)
{
	const struct order *order = &self->context->order;
	int owned = has_owners(item) ? braid_checked(fchown(fd, item->uid, item->gid)) : 0;
	int rc = unless_refused(self, owned, LOSS_OWNERS);
	struct timespec times[2];

	/* Anyone may choose among their own groups. */
	if (owned == -EPERM && fchown(fd, (uid_t)-1, item->gid) < 0)
		context_lose(self->context, LOSS_OWNERS);
	if (rc == 0 && order->xattrs)
		rc = unless_refused(self, braid_xattrs_write(fd, item_xattrs(item), order->set_id),
				    LOSS_XATTRS);
	times_of(item, times);
	if (rc == 0 && item->has_mtime)
		rc = unless_refused(self, braid_checked(futimens(fd, times)), LOSS_ATTRIBUTES);
	if (rc < 0)
		return braid_file_error(err, rc, "set its attributes");
	/* A set-id bit must not come to stand for another account than the source's. */
	return owned < 0 ? ALLPERMS & ~(S_ISUID | S_ISGID) : ALLPERMS;
}

static int open_existing(struct local *local, const struct item *item)
{
	const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	struct braid_dir *dir = nullptr;
	const char *name = ".";
	char real[PATH_MAX];
	int rc = S_ISDIR(item->mode)
			 ? local_open_dir(local, item_target(item), BRAID_MAY_WRITE, &dir, real)
			 : local_locate(local, item_target(item), BRAID_MAY_WRITE, &name);
	int fd = rc < 0 ? -1 : openat((dir ? dir : local->dir)->fd, name, flags);

	if (rc == 0)
		rc = fd < 0 ? braid_errno() : fd;
	if (rc == -EACCES && dir)
		braid_flush_add_dir(&local->pending, dir->fd, ".");
	braid_dir_release(dir);
	return rc;
}

int local_adjust(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	int fd = open_existing(local, item);
	struct stat st;

	if (fd == -EACCES && !item->has_permissions && !item->has_mtime)
		return 0;
	if (fd < 0)
		return braid_file_error(err, unless_refused(self, fd, LOSS_ATTRIBUTES), "open it");
	bool changes = S_ISDIR(item->mode) || item->change != CHANGE_NONE;
	int allowed = changes ? local_set_attributes(self, item, fd, err) : 0, rc = allowed;

	if (allowed > 0 && item->has_permissions && fstat(fd, &st) < 0) {
		rc = braid_file_error(err, braid_errno(), "examine it");
	} else if (allowed > 0 && item->has_permissions) {
		/* A set-group-id bit that a directory inherited is the target's own policy. */
		mode_t mode = (endpoint_mode_for(self, item) & (mode_t)allowed) |
			      (S_ISDIR(st.st_mode) ? st.st_mode & S_ISGID : 0);

		rc = braid_file_error(
			err, unless_refused(self, braid_checked(fchmod(fd, mode)), LOSS_ATTRIBUTES),
			"set its mode");
	}
	braid_flush_add(&local->pending, fd);
	close(fd);
	return rc < 0 ? rc : 0;
}

static int make_symbolic(struct local *local, const struct item *item, const char *hidden)
{
	int dir_fd = local->dir->fd;
	struct timespec times[2];

	if (braid_fence_check_link(local->endpoint.context->fence, item_target(item).path) < 0)
		return -EACCES;
	if (symlinkat(item_link(item), dir_fd, hidden) < 0)
		return braid_errno();
	times_of(item, times);
	utimensat(dir_fd, hidden, times, AT_SYMLINK_NOFOLLOW);
	if (has_owners(item) &&
	    fchownat(dir_fd, hidden, item->uid, item->gid, AT_SYMLINK_NOFOLLOW) < 0)
		context_lose(local->endpoint.context, LOSS_OWNERS);
	return 0;
}

static int make_hard(struct local *local, const struct item *item, const char *hidden)
{
	struct braid_dir *dir = braid_dir_hold(local->dir);
	const char *name;
	int rc = local_locate(local, item_original(item), BRAID_MAY_READ | BRAID_MAY_WRITE, &name);

	if (rc == 0)
		rc = braid_checked(linkat(local->dir->fd, name, dir->fd, hidden, 0));
	braid_dir_release(dir);
	int back = local_locate(local, item_target(item), BRAID_MAY_WRITE, &name);

	return back < 0 ? back : rc < 0;
}

/* A link is whole as soon as it exists, so it takes its name at once. */
int local_make_link(struct local *local, const struct item *item, const char *name,
		    struct braid_error *err)
{
	char hidden[BRAID_HIDDEN_SIZE];

	braid_hidden_name(hidden, name, ".link");
	unlinkat(local->dir->fd, hidden, 0);
	int rc = (item->is_alias ? make_hard : make_symbolic)(local, item, hidden);

	if (rc > 0)
		context_lose(local->endpoint.context, LOSS_HARD_LINKS);
	if (rc != 0)
		return braid_file_error(err, rc, "make the link");
	rc = braid_checked(renameat(local->dir->fd, hidden, local->dir->fd, name));
	/* Renaming does nothing if both names are of one file. */
	if (rc < 0 || item->is_alias)
		unlinkat(local->dir->fd, hidden, 0);
	braid_flush_add_dir(&local->pending, local->dir->fd, ".");
	return braid_file_error(err, rc, "make the link");
}
