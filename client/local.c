/* The local endpoint: names, and files as a source. */
#include "local.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"
#include "store/scan.h"
#include "util.h"

#define COPY_SIZE (256 * BRAID_KIB)

int local_open_dir(struct place place, struct braid_dir **dir)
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

int local_locate(struct local *local, struct place place, const char **name)
{
	size_t len = braid_path_dir_length(place.path), trusted = MIN(len, place.trusted);

	*name = place.path[len] ? place.path + len : ".";
	if (local->dir && local->dir_trusted == trusted && strlen(local->dir_path) == len &&
	    memcmp(local->dir_path, place.path, len) == 0)
		return 0;
	braid_dir_release(local->dir);
	local->dir = NULL;
	local->dir_trusted = trusted;
	if (snprintf(local->dir_path, PATH_MAX, "%.*s", (int)len, place.path) >= PATH_MAX)
		return -ENAMETOOLONG;
	return local_open_dir((struct place){ local->dir_path, trusted }, &local->dir);
}

static int connect_local(struct endpoint *self, struct braid_error *err)
{
	return 0;
}

static void close_local(struct endpoint *self)
{
	struct local *local = (struct local *)self;

	braid_flush_run(&local->pending);
	braid_dir_release(local->dir);
	free(local);
}

static int stat_local(struct endpoint *self, const char *path, struct braid_entry *entry,
		      struct braid_error *err)
{
	if (self->url->scheme == BRAID_SCHEME_STDIO) {
		*entry = (struct braid_entry){ .name = path, .mode = S_IFIFO };
		return 0;
	}
	return braid_file_error(
		err, braid_describe_path(&((struct local *)self)->describer, entry, path),
		"examine it");
}

static int visit_scanned(struct local *local, const struct braid_scan *scan, visit_fn *visit,
			 void *arg, struct braid_error *err)
{
	struct braid_error problem;
	struct braid_entry entry;
	int rc = scan->error < 0 ? scan->error
				 : braid_describe(&local->describer, &entry, dirfd(scan->stream),
						  scan->name, &scan->st);

	if (rc == 0)
		return visit(arg, &entry, NULL, err);
	braid_error_set(&problem, BRAID_FAULT_FILES, -rc, "cannot examine %s: %s", scan->name,
			strerror(-rc));
	return visit(arg, NULL, &problem, err);
}

static int list_local(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		      struct braid_error *err)
{
	struct braid_scan scan = { 0 };
	struct braid_dir *dir = NULL;
	int rc = local_open_dir(place, &dir), visited = 0;

	if (rc == 0)
		rc = braid_scan_open(&scan, dir->fd, ".", false);
	while (rc >= 0 && visited == 0 && (rc = braid_scan_next(&scan)) > 0)
		visited = visit_scanned((struct local *)self, &scan, visit, arg, err);
	braid_scan_close(&scan);
	braid_dir_release(dir);
	return visited < 0 ? visited : braid_file_error(err, rc, "read the directory");
}

static int make_dir_local(struct endpoint *self, struct place place, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	const char *name;
	int rc = local_locate(local, place, &name);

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
	int rc = local_locate(local, place, &name);

	if (rc == 0 && directory)
		rc = braid_remove_dir(local->dir->fd, name);
	else if (rc == 0 && unlinkat(local->dir->fd, name, 0) < 0)
		rc = braid_errno();
	return braid_file_error(err, rc, "remove it");
}

static int rename_local(struct endpoint *self, const char *from, const char *to,
			struct braid_error *err)
{
	return braid_file_error(err, rename(from, to) < 0 ? braid_errno() : 0, "rename it");
}

static int sum_local(struct endpoint *self, const char *path, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct local_file file = { 0 };

	file.fd = braid_file_open(AT_FDCWD, path, 0, &file.st);
	if (file.fd < 0)
		return braid_file_error(err, file.fd, "open the file");
	int rc = braid_checksum_file(file.fd, algorithm, 0, INT64_MAX, NULL, text);

	return local_close(self, &file, braid_file_error(err, rc, "read the file"), err);
}

static int open_source(struct local *local, const struct item *item, struct stat *st)
{
	struct place place = item_source(item);
	const char *name;

	if (local->endpoint.url->scheme == BRAID_SCHEME_STDIO) {
		int fd = dup(STDIN_FILENO);

		return fd < 0 ? braid_errno() : fd;
	}
	/* A pipe that the user named is read like standard input, and waits for its writer. */
	if (!S_ISREG(item->mode)) {
		int fd = open(place.path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

		return fd < 0 ? braid_errno() : fd;
	}
	int rc = local_locate(local, place, &name);

	return rc < 0 ? rc
		      : braid_file_open(local->dir->fd, name,
					place_is_named(place) ? 0 : O_NOFOLLOW, st);
}

int local_open(struct endpoint *self, struct item *item, struct local_file *file,
	       struct braid_error *err)
{
	*file = (struct local_file){ .in_order = !S_ISREG(item->mode) };
	file->fd = open_source((struct local *)self, item, &file->st);
	if (file->fd < 0)
		return endpoint_blame(self, braid_file_error(err, file->fd, "open the file"), err);
	if (file->in_order)
		return 0;
	if (!S_ISREG(file->st.st_mode))
		return local_close(
			self, file,
			endpoint_blame(self, braid_file_error(err, -ENODEV, "read it"), err), err);
	self->context->progress->bytes_total += (uint64_t)file->st.st_size - item->size;
	item->size = (uint64_t)file->st.st_size;
	item->mode = file->st.st_mode;
	item->mtime = file->st.st_mtim;
	return 0;
}

int local_close(struct endpoint *self, struct local_file *file, int rc, struct braid_error *err)
{
	/* A change also explains a checksum that differs. */
	if (!file->in_order && (rc == 0 || err->fault == BRAID_FAULT_INTEGRITY)) {
		int changed = braid_file_check_unchanged(file->fd, &file->st, err);

		rc = changed < 0 ? endpoint_blame(self, changed, err) : rc;
	}
	close(file->fd);
	return rc;
}

/* Between two local files there is no stream to schedule, and nothing on the way to check. */
static int copy_bytes(struct endpoint *self, struct item *item, int from, int to, void *buffer,
		      struct braid_error *err)
{
	while (!self->context->cancelled) {
		ssize_t got = read(from, buffer, COPY_SIZE);

		if (got < 0)
			return endpoint_blame(
				self, braid_file_error(err, braid_errno(), "read the file"), err);
		if (got == 0)
			return 0;
		int rc = braid_file_write(to, buffer, (size_t)got, -1);

		if (rc < 0)
			return braid_file_error(err, rc, "write the file");
		context_count(self->context, item, item->moved + (uint64_t)got);
	}
	return braid_file_error(err, -ECANCELED, "go on");
}

int local_fetch(struct endpoint *self, struct item *item, const struct local_file *to,
		struct braid_error *err)
{
	struct local_file from;
	int rc = local_open(self, item, &from, err);

	if (rc < 0)
		return rc;
	void *buffer = malloc(COPY_SIZE);

	rc = buffer ? copy_bytes(self, item, from.fd, to->fd, buffer, err) : braid_no_memory(err);
	free(buffer);
	return local_close(self, &from, rc, err);
}

struct endpoint *local_new(void)
{
	static const struct endpoint_ops ops = {
		.connect = connect_local,
		.close = close_local,
		.stat = stat_local,
		.list = list_local,
		.make_dir = make_dir_local,
		.remove = remove_local,
		.rename = rename_local,
		.sum = sum_local,
		.fetch = local_fetch,
		.begin_dir = local_begin_dir,
		.finish_dir = local_finish_dir,
		.stage = local_stage,
		.commit = local_commit,
	};
	struct local *local = calloc(1, sizeof(*local));

	if (local)
		local->endpoint.ops = &ops;
	return (struct endpoint *)local;
}
