#include "engine/job/walk.h"

#include <stdlib.h>
#include <string.h>

#include "engine/job/shard.h"
#include "store/dir.h"
#include "util.h"

struct walk {
	struct endpoint *source;
	const struct order *order;
	finding_fn *take;
	void *arg;
	const struct split *split; /* null during a survey */
	int stopped;		   /* what take failed with */

	unsigned root;
	char real_root[PATH_MAX];   /* as the source resolves it */
	struct braid_spool waiting; /* directories, as ENTER messages */
	struct braid_codec message;
	const char *directory; /* that is being listed */
	char chain[PATH_MAX];  /* the directory of the last selected name, which has been entered */
};

/* Returns whether to go into it. */
static bool emit(struct walk *walk, struct finding *finding)
{
	finding->root = walk->root;
	if (walk->split)
		finding->claim = split_claim(walk->split, finding);
	int rc = walk->stopped ? walk->stopped : walk->take(walk->arg, finding);

	walk->stopped = MIN(rc, 0);
	return rc == 0;
}

static void complain(struct walk *walk, const char *path, struct braid_error err)
{
	endpoint_blame(walk->source, -1, &err);
	emit(walk, &(struct finding){ .step = STEP_PROBLEM, .path = path, .problem = &err });
}

static int locate(struct walk *walk, const char *path, struct place *place, char buffer[PATH_MAX],
		  struct braid_error *err)
{
	return place_join(place, buffer, place_of(walk->order->roots[walk->root].path), path, err);
}

/* Globus tells only where a link ends up. One that ends up within the tree is made relative, so
 * that it leads to the copy; any other keeps that absolute path. from is the link's own path. */
static const char *link_text(const struct walk *walk, const struct braid_entry *entry,
			     const char *from, char relative[PATH_MAX])
{
	size_t len = strlen(walk->real_root), used = 0;
	const char *to = entry->resolved;

	if (entry->link || !to)
		return entry->link;
	if (strncmp(to, walk->real_root, len) != 0 || (to[len] && to[len] != '/'))
		return to;
	for (to += len;; from += len + 1, to += len) {
		to += strspn(to, "/");
		len = strcspn(from, "/");
		if (!from[len] || strcspn(to, "/") != len || strncmp(from, to, len) != 0)
			break;
	}
	for (; (from = strchr(from, '/')) && used + 4 < PATH_MAX; from++)
		used = (size_t)(stpcpy(relative + used, "../") - relative);
	if (snprintf(relative + used, PATH_MAX - used, "%s", *to || used ? to : ".") >=
	    (int)(PATH_MAX - used))
		return entry->resolved;
	if (!*to && used)
		relative[used - 1] = '\0';
	return relative;
}

static void postpone(struct walk *walk, struct finding directory)
{
	struct braid_error err;

	directory.step = STEP_ENTER;
	directory.root = walk->root;
	directory.whole = walk->order->recursive;
	braid_codec_begin(&walk->message, STEP_ENTER);
	finding_code(&walk->message, &directory, walk->order->root_count);
	if (braid_file_error(&err, walk->message.failed ? -ENOMEM : 0, "go on") < 0 ||
	    braid_spool_append(&walk->waiting, walk->message.bytes, walk->message.len, &err) < 0)
		complain(walk, directory.path, err);
}

static void found(struct walk *walk, const char *path, const struct braid_entry *entry)
{
	struct finding finding = { .step = STEP_NAME, .path = path, .entry = *entry };
	char relative[PATH_MAX];

	/* An FTP server gives a link the facts of what it leads to. */
	bool followed = walk->order->follows && S_ISREG(entry->mode);

	finding.entry.link = followed ? nullptr : link_text(walk, entry, path, relative);
	finding.entry.resolved = nullptr;
	if (finding.entry.link)
		finding.entry.mode = S_IFLNK;
	else if (S_ISLNK(entry->mode))
		finding.entry.mode = 0;
	if (order_excludes(walk->order, walk->root, path, S_ISDIR(finding.entry.mode)))
		return;
	if (emit(walk, &finding) && S_ISDIR(finding.entry.mode))
		postpone(walk, finding);
}

static int visit(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		 struct braid_error *err)
{
	struct walk *walk = arg;
	struct braid_error trouble;
	char path[PATH_MAX];
	struct place place;

	if (!entry)
		complain(walk, walk->directory, *problem);
	else if (place_join(&place, path, place_of(walk->directory), entry->name, &trouble) < 0)
		complain(walk, walk->directory, trouble);
	else
		found(walk, path, entry);
	return braid_file_error(err, walk->stopped ? -ECANCELED : 0, "go on");
}

static void enter(struct walk *walk, struct finding *directory)
{
	struct braid_error err;
	char buffer[PATH_MAX];
	struct place place;

	if (!emit(walk, directory) || !directory->whole)
		return;
	walk->directory = directory->path;
	if (locate(walk, directory->path, &place, buffer, &err) < 0 ||
	    walk->source->ops->list(walk->source, place, visit, walk, &err) < 0)
		complain(walk, directory->path, err);
	emit(walk, &(struct finding){ .step = STEP_LEAVE });
}

static void enter_waiting(struct walk *walk)
{
	struct braid_error err;
	void *record;
	int len = 0;

	while (!walk->stopped && (len = braid_spool_pop(&walk->waiting, &record, &err)) > 0) {
		struct braid_codec message =
			braid_codec_over((struct braid_blob){ record, (size_t)len });
		struct finding directory = { .step = (enum step)braid_code_number(&message, 0,
										  STEP_END) };

		finding_code(&message, &directory, walk->order->root_count);
		enter(walk, &directory);
		free(record);
	}
	if (len < 0)
		complain(walk, "", err);
}

static int look(struct walk *walk, const char *path, struct braid_entry *entry,
		struct braid_error *err)
{
	char buffer[PATH_MAX];
	struct place place;
	int rc = locate(walk, path, &place, buffer, err);

	return rc < 0 ? rc : walk->source->ops->look(walk->source, place, entry, err);
}

/* Enters the directories above a selected name, except those that the last one was in too. */
static bool enter_parents(struct walk *walk, const char *name)
{
	char parent[PATH_MAX];
	struct braid_error err;

	for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
		struct finding directory = { .step = STEP_ENTER, .path = parent };
		size_t len = (size_t)(slash - name);

		if (strncmp(walk->chain, name, len + 1) == 0)
			continue;
		snprintf(parent, sizeof(parent), "%.*s", (int)len, name);
		int rc = look(walk, parent, &directory.entry, &err);

		if (rc == 0 &&
		    (!S_ISDIR(directory.entry.mode) || braid_entry_is_link(&directory.entry)))
			rc = braid_fail(&err, BRAID_FAULT_FILES, ENOTDIR, "%s is not a directory",
					parent);
		if (rc < 0)
			complain(walk, name, err);
		if (rc < 0 || order_excludes(walk->order, walk->root, parent, true) ||
		    !emit(walk, &directory))
			return false;
		snprintf(walk->chain, PATH_MAX, "%s/", parent);
	}
	return true;
}

/* Blanks at a name's edges are part of it if such a name exists. One with a slash in front comes
 * with a directory that is listed too, and is only checked. */
static void select_name(struct walk *walk, char *name)
{
	struct braid_entry entry;
	struct braid_error err;
	bool covered = name[0] == '/' && name[1];
	size_t len = strlen(name += covered);

	if ((strspn(name, " \t") || strspn(name + len - 1, " \t")) &&
	    look(walk, name, &entry, &err) < 0) {
		while (len > 0 && strchr(" \t", name[len - 1]))
			name[--len] = '\0';
		name += strspn(name, " \t");
		braid_path_tidy(name);
	}
	if (!braid_path_is_beneath(name)) {
		braid_error_set(&err, BRAID_FAULT_USAGE, EINVAL,
				"it is no name beneath the source");
		complain(walk, name, err);
	} else if (covered || enter_parents(walk, name)) {
		if (look(walk, name, &entry, &err) < 0)
			complain(walk, name, err);
		else if (!covered)
			found(walk, name, &entry);
	}
}

static int examine_root(struct walk *walk, struct braid_entry *entry, struct braid_error *err)
{
	const char *path = walk->order->roots[walk->root].path;
	int rc = walk->source->ops->stat(walk->source, path, entry, err);

	if (rc < 0)
		return rc;
	if (S_ISLNK(entry->mode))
		return braid_fail(err, BRAID_FAULT_FILES, ENOENT,
				  "it is a link that leads nowhere");
	size_t len = (size_t)snprintf(walk->real_root, PATH_MAX, "%s",
				      entry->resolved ? entry->resolved
				      : *path == '/'  ? path
						      : entry->name);

	for (len = MIN(len, PATH_MAX - 1); len > 0 && walk->real_root[len - 1] == '/';)
		walk->real_root[--len] = '\0';
	entry->link = entry->resolved = nullptr;
	return 0;
}

/* Unless whole is set, a directory is only entered. Returns whether names in it may follow. */
static bool walk_root(struct walk *walk, bool whole)
{
	struct finding root = { .step = STEP_ROOT, .path = "" };
	struct braid_error err;
	int rc = examine_root(walk, &root.entry, &err);
	bool directory = rc == 0 && S_ISDIR(root.entry.mode);

	if (rc == 0 && !whole && !directory)
		rc = braid_file_error(&err, -ENOTDIR, "take names from it");
	if (rc < 0)
		complain(walk, "", err);
	if (rc < 0 || order_excludes(walk->order, walk->root, "", directory) ||
	    !emit(walk, &root) || !directory)
		return false;
	root.step = STEP_ENTER;
	if (!whole)
		return emit(walk, &root);
	postpone(walk, root);
	enter_waiting(walk);
	return false;
}

static void walk_selection(struct walk *walk, names_fn *names, void *arg)
{
	char name[PATH_MAX];
	struct braid_error err;
	int rc = names(arg, name, &err);

	if (rc > 0 && !walk_root(walk, strcmp(name, ".") == 0))
		return;
	for (; rc > 0 && !walk->stopped; rc = names(arg, name, &err)) {
		select_name(walk, name);
		enter_waiting(walk);
	}
	if (rc < 0)
		complain(walk, "", err);
}

static int walk_all(struct walk *walk, names_fn *names, void *arg)
{
	if (walk->order->selects)
		walk_selection(walk, names, arg);
	for (; !walk->order->selects && walk->root < walk->order->root_count && !walk->stopped;
	     walk->root++)
		walk_root(walk, true);
	braid_spool_dispose(&walk->waiting);
	braid_codec_dispose(&walk->message);
	return walk->stopped;
}

/* A shard walks twice: first to weigh the files, and then to copy its share. */
struct survey {
	struct endpoint *source;
	struct split split;
	/* A list of names can be read only once, so it is kept. */
	struct name_list kept;
};

/* The second walk meets any problem again, and tells of it. */
static int weigh(void *arg, struct finding *finding)
{
	struct survey *survey = arg;

	split_weigh(&survey->split, finding);
	return survey->source->context->cancelled || survey->source->unreachable ? -ECANCELED : 0;
}

int name_list_next(void *arg, char name[PATH_MAX], struct braid_error *err)
{
	struct name_list *list = arg;
	void *record;
	int len = braid_spool_next(&list->names, &list->position, &record, err);

	if (len <= 0)
		return len;
	memcpy(name, record, (size_t)len);
	free(record);
	return 1;
}

static int take_survey(struct survey *survey, names_fn *names, void *arg, struct braid_error *err)
{
	const struct order *order = survey->split.order;
	struct walk walk = {
		.source = survey->source, .order = order, .take = weigh, .arg = survey
	};
	char name[PATH_MAX];
	int rc = 0;

	while (order->selects && rc == 0 && (rc = names(arg, name, err)) > 0)
		rc = braid_spool_append(&survey->kept.names, name, strlen(name) + 1, err);
	if (rc < 0)
		return rc;
	walk_all(&walk, name_list_next, &survey->kept);
	split_settle(&survey->split);
	survey->kept.position = 0;
	return 0;
}

int walk_run(struct endpoint *source, finding_fn *take, void *arg, names_fn *names, void *names_arg)
{
	const struct order *order = &source->context->order;
	struct survey survey = { .source = source };
	struct walk walk = {
		.source = source, .order = order, .take = take, .arg = arg, .split = &survey.split
	};
	struct braid_error err;
	int rc = split_init(&survey.split, order, &err);

	if (rc == 0 && split_needs_survey(order)) {
		rc = take_survey(&survey, names, names_arg, &err);
		names = name_list_next;
		names_arg = &survey.kept;
	}
	if (rc < 0)
		complain(&walk, "", err);
	else
		walk_all(&walk, names, names_arg);
	braid_spool_dispose(&survey.kept.names);
	split_dispose(&survey.split);
	return walk.stopped;
}
