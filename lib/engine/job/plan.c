#include "engine/job/plan.h"
#include "store/dir.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

/* These lead to whatever the shell opened, which must be written to and not replaced. */
static bool names_descriptor(const char *path)
{
	return fnmatch("/@(dev/std@(out|err)|@(dev|proc/+([0-9a-z]))/fd/+([0-9]))", path,
		       FNM_EXTMATCH) == 0;
}

static int make_parents(struct plan *plan, struct endpoint *target, const char *path,
			struct braid_error *err)
{
	const struct order *order = &target->context->order;
	size_t len = braid_path_dir_length(path);

	if (!order->parents || order->dry_run || len == 0 || strncmp(plan->parent, path, len) == 0)
		return 0;
	snprintf(plan->parent, PATH_MAX, "%.*s", (int)len, path);
	int rc = endpoint_make_path(target, plan->parent, err);

	if (rc < 0)
		*plan->parent = '\0';
	return rc;
}

static int examine_target(struct plan *plan, struct endpoint *target, const char *path,
			  struct braid_error *err)
{
	struct braid_entry entry = {};
	int rc = target->ops->stat(target, path, &entry, err);

	if (rc == -ENOENT && !target->unreachable) {
		plan->kind = PLAN_ABSENT;
		snprintf(plan->resolved, PATH_MAX, "%s", path);
		return make_parents(plan, target, path, err);
	}
	if (rc == 0 && S_ISLNK(entry.mode))
		rc = braid_fail(err, BRAID_FAULT_FILES, ENOENT, "it is a link that leads nowhere");
	if (rc < 0)
		return rc;
	plan->kind = S_ISDIR(entry.mode)   ? PLAN_DIRECTORY
		     : S_ISREG(entry.mode) ? PLAN_FILE
					   : PLAN_SPECIAL;
	if (plan->kind == PLAN_FILE && !target->is_ftp && names_descriptor(path))
		plan->kind = PLAN_SPECIAL;
	plan->old_mode = entry.has_permissions ? entry.mode : 0;
	snprintf(plan->resolved, PATH_MAX, "%s",
		 plan->kind == PLAN_FILE && entry.resolved ? entry.resolved : path);
	return 0;
}

/* Settles what the target is to be for a source. A lone source's contents make it themselves. */
static int prepare_target(struct plan *plan, struct endpoint *target, const char *path,
			  bool directory, bool contents, struct braid_error *err)
{
	const struct order *order = &target->context->order;
	bool needs_directory =
		directory || (!order->alone && !order->to_stdout) || !*basename(path);
	int rc = plan->kind == PLAN_UNSEEN ? examine_target(plan, target, path, err) : 0;

	if (rc < 0 || !needs_directory || plan->kind == PLAN_DIRECTORY)
		return rc;
	if (plan->kind != PLAN_ABSENT)
		return braid_advise(
			err, braid_fail(err, BRAID_FAULT_FILES, ENOTDIR, "it is not a directory"),
			"name a directory as the target of a tree or of several files");
	if (contents && order->alone && directory)
		return 0;
	plan->kind = PLAN_DIRECTORY;
	rc = order->dry_run ? 0 : target->ops->make_dir(target, place_of(path), err);
	return rc == -EEXIST ? 0 : rc;
}

static bool is_special(struct endpoint *target, const char *path)
{
	struct braid_error ignored;
	struct braid_entry entry;

	return target->ops->stat(target, path, &entry, &ignored) == 0 &&
	       !braid_entry_is_link(&entry) &&
	       (S_ISCHR(entry.mode) || S_ISBLK(entry.mode) || S_ISFIFO(entry.mode));
}

int plan_place(struct plan *plan, struct endpoint *target, const struct root *root, bool directory,
	       struct placing *placing, struct braid_error *err)
{
	const struct order *order = &target->context->order;
	bool unnamed = !*root->name || order->from_stdin;
	const char *path = order_target(order, root);

	if (root_has_target(root))
		plan->kind = PLAN_UNSEEN;
	int rc = unnamed && !directory && !*basename(path)
			 ? 0
			 : prepare_target(plan, target, path, directory, unnamed, err);
	bool inside = plan->kind == PLAN_DIRECTORY || plan->kind == PLAN_UNSEEN;
	struct place place;

	if (rc < 0) {
		plan->is_hopeless = !root_has_target(root);
		return rc;
	}
	if (inside && !directory && unnamed)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EISDIR, "it is a directory"),
				    "add a file name to the target");
	rc = place_join(&place, placing->path, place_of(plan->resolved), inside ? root->name : "",
			err);
	placing->in_place =
		plan->kind == PLAN_SPECIAL || (rc == 0 && inside && !directory && order->alone &&
					       is_special(target, placing->path));
	placing->borrowed = inside && unnamed;
	placing->mode = plan->kind == PLAN_FILE && plan->old_mode ? plan->old_mode & ACCESSPERMS
								  : target->context->file_mode;
	return rc;
}
