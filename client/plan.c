#include "plan.h"

#include <fnmatch.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "store/dir.h"
#include "walk.h"

struct plan {
	struct job job;
	struct walk walk;
	bool alone; /* there is one source */
	bool has_pipe;

	/* The target, examined once a source is known to exist: */
	enum { UNSEEN, ABSENT, DIRECTORY, REGULAR, SPECIAL, UNUSABLE } kind;
	bool made;
	mode_t old_mode;
	char resolved[PATH_MAX]; /* where a file is written, past any link */
};

/* The name that a source keeps inside a directory, or NULL if it stands for its contents. */
static const char *own_name(const struct braid_url *source)
{
	const char *name = basename(source->path);
	bool home = braid_url_is_remote(source) && name == source->path && *name == '~';

	return braid_name_is_plain(name) && !home ? name : NULL;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void keep_name(void *name)
{
}

static const char *objection(const struct braid_url *source, const struct braid_url *target,
			     bool alone, void **names)
{
	const char *name = own_name(source);

	if (braid_url_is_remote(source) && braid_url_is_remote(target))
		return "cannot copy from a server to a server; copy through a local path or a pipe";
	if (source->scheme == BRAID_SCHEME_STDIO && !alone)
		return "'-' must be the only source";
	if (!name || target->scheme == BRAID_SCHEME_STDIO)
		return NULL;
	const char **first = tsearch(name, names, compare_names);

	return first && *first != name ? "another source has the same name; copy them one by one"
				       : NULL;
}

bool plan_check(const struct braid_url *urls, size_t count)
{
	const char *refused = NULL;
	void *names = NULL;

	for (size_t i = 0; i + 1 < count && !refused; i++)
		if ((refused = objection(&urls[i], &urls[count - 1], count == 2, &names)))
			report_usage("%s%s: %s", urls[i].origin, urls[i].path, refused);
	tdestroy(names, keep_name);
	return !refused;
}

/* These lead to whatever the shell opened, which must be written to and not replaced. */
static bool names_descriptor(const char *path)
{
	return fnmatch("/@(dev/std@(out|err)|@(dev|proc/+([0-9a-z]))/fd/+([0-9]))", path,
		       FNM_EXTMATCH) == 0;
}

static int examine_target(struct plan *plan, struct braid_error *err)
{
	struct endpoint *target = plan->job.lanes[0].target;
	const char *path = target->url->path;
	struct braid_entry entry = { 0 };
	int rc = target->ops->stat(target, path, &entry, err);

	if (rc == -ENOENT && !target->unreachable) {
		plan->kind = ABSENT;
		snprintf(plan->resolved, PATH_MAX, "%s", path);
		return 0;
	}
	if (rc == 0 && S_ISLNK(entry.mode))
		rc = braid_fail(err, BRAID_FAULT_FILES, ENOENT, "it is a link that leads nowhere");
	if (rc < 0)
		return rc;
	plan->kind = S_ISDIR(entry.mode) ? DIRECTORY : S_ISREG(entry.mode) ? REGULAR : SPECIAL;
	if (plan->kind == REGULAR && !braid_url_is_remote(target->url) && names_descriptor(path))
		plan->kind = SPECIAL;
	plan->old_mode = entry.has_permissions ? entry.mode : 0;
	snprintf(plan->resolved, PATH_MAX, "%s",
		 plan->kind == REGULAR && entry.resolved ? entry.resolved : path);
	return 0;
}

static int make_target_directory(struct plan *plan, struct braid_error *err)
{
	struct endpoint *target = plan->job.lanes[0].target;
	int rc = target->ops->make_dir(target, place_of(target->url->path), err);

	plan->kind = rc < 0 && rc != -EEXIST ? UNUSABLE : DIRECTORY;
	plan->made = true;
	return plan->kind == UNUSABLE ? rc : 0;
}

/* Settles what the target is to be for a source. A lone source's contents make it themselves. */
static int prepare_target(struct plan *plan, bool directory, bool contents, struct braid_error *err)
{
	const char *path = plan->job.target->path;
	bool stdout_target = plan->job.target->scheme == BRAID_SCHEME_STDIO;
	bool needs_directory = directory || (!plan->alone && !stdout_target) || !*basename(path);
	int rc = plan->kind == UNSEEN ? examine_target(plan, err) : 0;

	if (rc < 0)
		plan->kind = UNUSABLE;
	if (rc < 0 || !needs_directory || plan->kind == DIRECTORY)
		return rc;
	if (plan->kind == ABSENT)
		return contents && plan->alone ? 0 : make_target_directory(plan, err);
	plan->kind = UNUSABLE;
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_FILES, ENOTDIR, "it is not a directory"),
			    "name a directory as the target of a tree or of several files");
}

/* Such a copy would never end. */
static bool copies_into_itself(const struct braid_url *source, const struct braid_url *target)
{
	char from[PATH_MAX], to[PATH_MAX], parent[PATH_MAX];

	if (braid_url_is_remote(source) || braid_url_is_remote(target) ||
	    !realpath(source->path, from))
		return false;
	snprintf(parent, sizeof(parent), "%s", target->path);
	if (!realpath(parent, to) && !realpath(braid_path_parent(parent), to))
		return false;
	size_t len = strlen(from);

	return strncmp(from, to, len) == 0 && (len == 1 || !to[len] || to[len] == '/');
}

static int examine_source(struct plan *plan, const struct braid_url *url, struct braid_entry *entry,
			  struct braid_error *err)
{
	struct endpoint *source = plan->job.lanes[0].source;
	int rc = source->ops->stat(source, url->path, entry, err);

	if (rc < 0)
		return rc;
	if (S_ISLNK(entry->mode))
		return braid_fail(err, BRAID_FAULT_FILES, ENOENT,
				  "it is a link that leads nowhere");
	if (S_ISDIR(entry->mode) && !plan->job.context->options->recursive)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EISDIR, "it is a directory"),
				    "give -r to copy it");
	if (S_ISDIR(entry->mode) && copies_into_itself(url, plan->job.target))
		return braid_advise(
			err,
			braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "the target lies inside it"),
			"choose a target outside the tree");
	return 0;
}

static bool is_special(struct plan *plan, const char *path)
{
	struct endpoint *target = plan->job.lanes[0].target;
	struct braid_error ignored;
	struct braid_entry entry;

	return target->ops->stat(target, path, &entry, &ignored) == 0 &&
	       !braid_entry_is_link(&entry) &&
	       (S_ISCHR(entry.mode) || S_ISBLK(entry.mode) || S_ISFIFO(entry.mode));
}

static int make_item(struct plan *plan, const struct braid_url *url,
		     const struct braid_entry *entry, struct item **out, struct braid_error *err)
{
	const char *name = plan->kind == DIRECTORY ? own_name(url) : NULL;
	struct place target = place_of(plan->resolved);
	char joined[PATH_MAX + NAME_MAX + 2];

	if (plan->kind == DIRECTORY && !S_ISDIR(entry->mode) &&
	    (!name || url->scheme == BRAID_SCHEME_STDIO))
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EISDIR, "it is a directory"),
				    "add a file name to the target");
	if (name) {
		snprintf(joined, sizeof(joined), "%s%s%s", target.path,
			 *basename(target.path) ? "/" : "", name);
		target.path = joined;
	}
	int rc = item_new(out, place_of(url->path), target, NULL, "", err);

	if (rc < 0)
		return rc;
	struct item *item = *out;

	item_describe(item, entry);
	item->in_place = plan->kind == SPECIAL || (name && plan->alone && is_special(plan, joined));
	/* A directory that was there keeps its own mode and time when contents are put into it. */
	if (S_ISDIR(item->mode) && plan->kind == DIRECTORY && !name)
		item->has_permissions = item->has_mtime = false;
	if (!S_ISDIR(item->mode) && !S_ISREG(item->mode)) {
		mode_t old = plan->kind == REGULAR ? plan->old_mode : 0;

		item->mode = S_IFIFO | (old ? old & ACCESSPERMS : plan->job.context->file_mode);
		item->has_permissions = true;
		item->has_mtime = false;
		plan->has_pipe = true;
	}
	return 0;
}

static void report_at(struct endpoint *endpoint, const struct braid_url *url,
		      struct braid_error *err)
{
	endpoint_blame(endpoint, -1, err);
	report_error(url->origin, url->path, err);
}

static void add_source(struct plan *plan, const struct braid_url *url)
{
	struct job *job = &plan->job;
	struct braid_entry entry = { 0 };
	struct braid_error err;
	struct item *item = NULL;

	if (examine_source(plan, url, &entry, &err) < 0) {
		report_at(job->lanes[0].source, url, &err);
		job->stopped |= job->lanes[0].source->unreachable;
	} else if (prepare_target(plan, S_ISDIR(entry.mode), !own_name(url), &err) < 0 ||
		   make_item(plan, url, &entry, &item, &err) < 0) {
		report_at(job->lanes[0].target, job->target, &err);
	} else {
		walk_add(&plan->walk, item, &entry);
	}
}

/* Copies the sources at the front that share a site. Returns how many those are. */
static size_t run_job(struct plan *plan, struct context *context, const struct braid_url *urls,
		      const struct braid_url *target)
{
	struct job *job = &plan->job;
	struct braid_error err;
	size_t count = 1;

	while (urls + count < target && braid_url_same_site(urls, urls + count))
		count++;
	plan->walk = (struct walk){ .job = job };
	if (job_init(job, context, urls, target, &err) < 0) {
		report_error("", NULL, &err);
		job_dispose(job);
		return count;
	}
	for (size_t i = 0; i < count && plan->kind != UNUSABLE; i++) {
		job->cut_short |= job_is_over(job);
		if (!job_is_over(job))
			add_source(plan, &urls[i]);
	}
	context->progress->total_known = urls + count == target && !plan->has_pipe;
	walk_finish(&plan->walk);
	if (plan->made && !job_is_over(job))
		lane_commit(&job->lanes[0]);
	braid_error_set(&err, BRAID_FAULT_NETWORK, ECANCELED, "not all of it was copied");
	err.remedy = "run the command again";
	for (size_t i = 0; i < count && job->cut_short && !context->cancelled; i++)
		report_error(urls[i].origin, urls[i].path, &err);
	job_dispose(job);
	return count;
}

void plan_run(struct context *context, const struct braid_url *urls, size_t count)
{
	const struct braid_url *target = &urls[count - 1];
	struct plan plan = { .alone = count == 2 };

	context->many_files = !plan.alone;
	while (urls < target && plan.kind != UNUSABLE && !context->cancelled)
		urls += run_job(&plan, context, urls, target);
}
