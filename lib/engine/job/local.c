/* The local endpoint: names. */
#include "engine/job/local.h"
#include "engine/load.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/channel.h"
#include "store/crc64.h"
#include "store/file.h"
#include "store/reach.h"
#include "store/scan.h"
#include "store/xattrs.h"
#include "util.h"

/* As a target, it leaves the number to the source. */
enum { SOURCE_LANES = 8, LANES = 64 };

static const struct braid_fence *fence_of(const struct local *local)
{
	return local->endpoint.context->fence;
}

static int open_beneath(struct place place, struct braid_dir **dir)
{
	const char *rest = place.path + place.trusted;
	char named[PATH_MAX];
	struct braid_dir *root;

	snprintf(named, sizeof(named), "%.*s", (int)place.trusted, place.path);
	int rc = braid_dir_open(&root, *named ? named : ".");

	if (rc < 0)
		return rc;
	rest += strspn(rest, "/");
	rc = braid_dir_open_beneath(dir, root, *rest ? rest : ".");
	braid_dir_release(root);
	return rc;
}

/* Opens a place that has been located as real. What came from a listing must cross no link either
 * way, so it is opened as it is written even where that descriptor will not be used. */
static int open_located(const struct local *local, struct place place, const char *real,
			struct braid_dir **dir)
{
	int rc = open_beneath(place, dir);

	if (rc < 0 || !braid_fence_judges_links(fence_of(local)))
		return rc;
	braid_dir_release(*dir);
	*dir = nullptr;
	return braid_dir_adopt(
		dir, braid_reach_open_located(fence_of(local), real, O_PATH | O_DIRECTORY));
}

int local_open_dir(const struct local *local, struct place place, unsigned need,
		   struct braid_dir **dir, char real[PATH_MAX])
{
	int rc = braid_fence_locate(fence_of(local), place.path,
				    need | (place_is_named(place) ? BRAID_THROUGH : 0), real);

	return rc < 0 ? rc : open_located(local, place, real, dir);
}

/* Sets kept to the start of a path. Returns whether it was that already. */
static bool keep(char kept[PATH_MAX], const char *path, size_t len)
{
	if (strlen(kept) == len && memcmp(kept, path, len) == 0)
		return true;
	*(char *)mempcpy(kept, path, len) = '\0';
	return false;
}

int local_locate(struct local *local, struct place place, unsigned need, const char **name)
{
	size_t len = braid_path_dir_length(place.path), trusted = MIN(len, place.trusted);
	bool same = local->dir && local->dir_trusted == trusted;
	char real[PATH_MAX];
	int rc = len < PATH_MAX ? 0 : -ENAMETOOLONG;

	*name = place.path[len] ? place.path + len : ".";
	if (rc == 0 && fence_of(local))
		rc = braid_fence_locate(fence_of(local), place.path, need, real);
	if (rc < 0)
		return rc;
	if (braid_fence_judges_links(fence_of(local))) {
		size_t real_len = braid_path_dir_length(real);

		snprintf(local->real_name, sizeof(local->real_name), "%s",
			 real[real_len] ? real + real_len : ".");
		*name = local->real_name;
		same &= keep(local->real_dir, real, real_len);
	}
	if (keep(local->dir_path, place.path, len) && same)
		return 0;
	braid_dir_release(local->dir);
	local->dir = nullptr;
	local->dir_trusted = trusted;
	return open_located(local, (struct place){ .path = local->dir_path, .trusted = trusted },
			    local->real_dir, &local->dir);
}

static bool follows(const struct local *local)
{
	return local->endpoint.side == BRAID_SIDE_SOURCE && local->endpoint.context->order.follows;
}

int local_locate_source(struct local *local, struct place place, const char **name)
{
	bool through = place_is_named(place) || follows(local);
	int rc = local_locate(local, place, BRAID_MAY_READ | (through ? BRAID_THROUGH : 0), name);

	return rc < 0 ? rc : through && !braid_fence_judges_links(fence_of(local)) ? 0 : O_NOFOLLOW;
}

/* Describes a name in a directory, of which st shows the name itself. */
static int describe(struct local *local, struct braid_entry *entry, int dir_fd, const char *name,
		    const struct stat *st, const char *path)
{
	struct stat target;
	bool through =
		follows(local) && S_ISLNK(st->st_mode) &&
		(fence_of(local) ? braid_reach_stat(fence_of(local), path, BRAID_THROUGH, &target)
				 : fstatat(dir_fd, name, &target, 0)) == 0 &&
		S_ISREG(target.st_mode);

	return braid_describe(&local->describer, entry, dir_fd, name, through ? &target : st);
}

static struct endpoint *clone_local(const struct endpoint *self)
{
	return local_new(self->context, self->side, ((const struct local *)self)->standard);
}

static void close_local(struct endpoint *self)
{
	struct local *local = (struct local *)self;

	braid_flush_run(&local->pending);
	braid_dir_release(local->dir);
	braid_codec_dispose(&local->xattrs);
	free(local->buffer);
	free(local);
}

static int add_xattrs(struct local *local, const char *path, struct braid_entry *entry)
{
	if (!local->endpoint.context->order.xattrs ||
	    (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode)))
		return 0;
	int rc = braid_xattrs_read(fence_of(local), path, &local->xattrs, &entry->xattrs);

	/* What we may not read is reported when its content is wanted. */
	if (rc == -EACCES)
		context_lose(local->endpoint.context, LOSS_XATTRS);
	return rc == -EACCES ? 0 : rc;
}

static int stat_local(struct endpoint *self, const char *path, struct braid_entry *entry,
		      struct braid_error *err)
{
	struct local *local = (struct local *)self;

	if (local->standard) {
		*entry = (struct braid_entry){ .name = path, .mode = S_IFIFO };
		return 0;
	}
	int rc = braid_fence_check(fence_of(local), path, BRAID_THROUGH);

	if (rc == 0)
		rc = braid_describe_path(&local->describer, entry, path);
	if (rc == 0)
		rc = add_xattrs(local, entry->resolved ? entry->resolved : path, entry);
	return braid_file_error(err, rc, "examine it");
}

static int look_local(struct endpoint *self, struct place place, struct braid_entry *entry,
		      struct braid_error *err)
{
	struct local *local = (struct local *)self;
	const char *name;
	struct stat st;

	if (self->side == BRAID_SIDE_SOURCE && place_is_named(place))
		return stat_local(self, place.path, entry, err);
	braid_storage_enter();
	int rc = local_locate(local, place, BRAID_MAY_SEE, &name);

	if (rc == 0)
		rc = fstatat(local->dir->fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0
			     ? braid_errno()
			     : describe(local, entry, local->dir->fd, name, &st, place.path);
	if (rc == 0)
		rc = add_xattrs(local, place.path, entry);
	braid_storage_leave();
	return braid_file_error(err, rc, "examine it");
}

/* Returns as braid_scan_next does, or 2 with a problem instead of an entry. */
static int scan_next(struct local *local, struct braid_scan *scan, const char *directory,
		     const char *real, struct braid_entry *entry, struct braid_error *problem)
{
	const struct context *context = local->endpoint.context;
	char path[PATH_MAX + NAME_MAX + 1] = "";
	int more;

	braid_storage_enter();
	while ((more = braid_scan_next(scan)) > 0 && (context->fence || context->order.xattrs)) {
		snprintf(path, sizeof(path), "%s/%s", directory, scan->name);
		if (braid_fence_shows(context->fence, real, scan->name) &&
		    braid_fence_check(context->fence, path, BRAID_MAY_SEE) == 0)
			break;
	}
	int rc = more > 0 ? scan->error : 0;

	if (more > 0 && rc == 0)
		rc = describe(local, entry, dirfd(scan->stream), scan->name, &scan->st, path);
	if (more > 0 && rc == 0)
		rc = add_xattrs(local, path, entry);
	braid_storage_leave();
	if (rc == 0)
		return more;
	braid_error_set(problem, BRAID_FAULT_FILES, -rc, "cannot examine %s: %s", scan->name,
			strerror(-rc));
	return 2;
}

static int list_local(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		      struct braid_error *err)
{
	struct braid_scan scan = {};
	struct braid_dir *dir = nullptr;
	struct braid_error problem = {};
	struct braid_entry entry;
	char real[PATH_MAX];
	int rc = local_open_dir((struct local *)self, place, BRAID_MAY_SEE, &dir, real),
	    visited = 0;

	if (rc == 0)
		rc = braid_scan_open(&scan, dir->fd, ".", false);
	while (rc >= 0 && visited == 0 &&
	       (rc = scan_next((struct local *)self, &scan, place.path, real, &entry, &problem)) >
		       0) {
		/* At a target, a name may be gone because this job has just renamed it. */
		if (rc == 1 || self->side != BRAID_SIDE_TARGET || problem.code != ENOENT)
			visited = visit(arg, rc == 1 ? &entry : nullptr, &problem, err);
	}
	braid_scan_close(&scan);
	braid_dir_release(dir);
	return visited < 0 ? visited : braid_file_error(err, rc, "read the directory");
}

static int make_dir_local(struct endpoint *self, struct place place, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	const char *name;
	int rc = local_locate(local, place, BRAID_MAY_WRITE, &name);

	if (rc == 0 && mkdirat(local->dir->fd, name, ACCESSPERMS) < 0)
		rc = braid_errno();
	if (rc == 0)
		braid_flush_add_dir(&local->pending, local->dir->fd, ".");
	return braid_file_error(err, rc, "make the directory");
}

static int remove_local(struct endpoint *self, struct place place, bool directory,
			struct braid_error *err)
{
	struct local *local = (struct local *)self;
	const char *name;
	int rc = local_locate(local, place, BRAID_MAY_WRITE, &name);

	if (rc == 0 && directory)
		rc = braid_remove_dir(local->dir->fd, name);
	else if (rc == 0 && unlinkat(local->dir->fd, name, 0) < 0)
		rc = braid_errno();
	return braid_file_error(err, rc, "remove it");
}

static int rename_local(struct endpoint *self, const char *from, const char *to,
			struct braid_error *err)
{
	return braid_file_error(err, braid_reach_rename(self->context->fence, from, to, false),
				"rename it");
}

/* CRC-64 can step over holes without reading them. */
static int sum_extents(const struct context *context, const struct local_file *file,
		       char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct braid_channel channel = { .fd = file->fd, .digest = true };
	struct braid_ranges data = {};
	int rc = braid_file_missing(file->fd, &file->st, &channel.ranges, &data, nullptr);

	braid_file_error(err, rc, "find the file's holes");
	while (rc == 0 && data.count > 0 && (rc = context_check(context, err)) == 0)
		rc = braid_channel_recall(&channel, &data, err);
	braid_checksum_format_crc64(braid_crc64_finish(channel.terms, (uint64_t)file->st.st_size),
				    text);
	braid_ranges_dispose(&data);
	return rc;
}

static int sum_local(struct endpoint *self, struct place place, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct local *local = (struct local *)self;
	struct braid_watch watch = { .also_stop = &self->context->cancelled };
	struct local_file file = {};
	const char *name;

	int flags = local_locate_source(local, place, &name);

	file.fd = flags < 0 ? flags : braid_file_open(local->dir->fd, name, flags, &file.st);
	if (file.fd < 0)
		return braid_file_error(err, file.fd, "open the file");
	if (algorithm == BRAID_CRC64 && braid_file_holes(&file.st))
		return local_close(self, &file, sum_extents(self->context, &file, text, err), err);
	braid_storage_enter();
	int rc = braid_checksum_file(file.fd, algorithm, 0, INT64_MAX, &watch, text);

	braid_storage_leave();
	return local_close(self, &file, braid_file_error(err, rc, "read the file"), err);
}

struct endpoint *local_new(struct context *context, enum braid_side side, bool standard)
{
	static const struct endpoint_ops ops = {
		.clone = clone_local,
		.close = close_local,
		.stat = stat_local,
		.look = look_local,
		.list = list_local,
		.make_dir = make_dir_local,
		.remove = remove_local,
		.rename = rename_local,
		.sum = sum_local,
		.fetch = local_fetch,
		.begin_dir = local_begin_dir,
		.adjust = local_adjust,
		.stage = local_stage,
		.commit = local_commit,
	};
	struct local *local = calloc(1, sizeof(*local));

	if (!local)
		return nullptr;
	local->endpoint =
		(struct endpoint){ .ops = &ops,
				   .context = context,
				   .side = side,
				   .sums = BRAID_ALL_ALGORITHMS,
				   .lanes = side == BRAID_SIDE_SOURCE ? SOURCE_LANES : LANES };
	local->standard = standard;
	local->describer.fence = context->fence;
	local->describer.brief = side != BRAID_SIDE_UNKNOWN && !context->order.owners;
	return &local->endpoint;
}
