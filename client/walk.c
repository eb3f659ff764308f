#include "walk.h"

#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "util.h"

/* How long a chain of links can be, on a server that links only to what exists. */
enum { LINK_ROUNDS = 8 };

static struct lane *walker(struct walk *walk)
{
	return &walk->job->lanes[0];
}

static void report_at_source(struct walk *walk, const struct item *item, struct braid_error err)
{
	endpoint_blame(walker(walk)->source, -1, &err);
	lane_report(walker(walk), item, err);
}

/* Globus tells only where a link ends up. One that ends up within the tree is made relative, so
 * that it leads to the copy; any other keeps that absolute path. */
static const char *link_text(const struct walk *walk, const struct braid_entry *entry,
			     char relative[PATH_MAX])
{
	size_t len = strlen(walk->real_root), used = 0;
	const char *to = entry->resolved;

	if (entry->link || !to)
		return entry->link;
	if (strncmp(to, walk->real_root, len) != 0 || (to[len] && to[len] != '/'))
		return to;
	const char *from = item_source(walk->directory).path + walk->root_len;

	for (to += len;; from += len, to += len) {
		from += strspn(from, "/");
		to += strspn(to, "/");
		len = strcspn(from, "/");
		if (len == 0 || strcspn(to, "/") != len || strncmp(from, to, len) != 0)
			break;
	}
	for (; *from && used + 4 < PATH_MAX; from += strspn(from, "/")) {
		used = (size_t)(stpcpy(relative + used, "../") - relative);
		from += strcspn(from, "/");
	}
	if (snprintf(relative + used, PATH_MAX - used, "%s", *to || used ? to : ".") >=
	    (int)(PATH_MAX - used))
		return entry->resolved;
	if (!*to && used)
		relative[used - 1] = '\0';
	return relative;
}

static int visit(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		 struct braid_error *err)
{
	struct walk *walk = arg;
	struct braid_error trouble;
	struct item *item = NULL;
	char relative[PATH_MAX];

	if (job_is_over(walk->job))
		return braid_file_error(err, -ECANCELED, "go on");
	if (!braid_url_is_remote(walk->job->source))
		queue_pause(&walk->job->queue);
	const char *link = entry ? link_text(walk, entry, relative) : NULL;

	if (!entry || item_new(&item, item_source(walk->directory), item_target(walk->directory),
			       entry->name, link ? link : "", &trouble) < 0) {
		report_at_source(walk, walk->directory, entry ? trouble : *problem);
		return 0;
	}
	item_describe(item, entry);
	if (link) {
		item->mode = S_IFLNK;
		item->size = 0;
		walk->job->context->progress->files_total++;
	}
	if (S_ISREG(item->mode))
		return job_queue(walk->job, item, err);
	int rc = 0;

	if (link || S_ISDIR(item->mode)) {
		rc = spool_append(&walk->spool, item, err);
	} else {
		braid_error_set(&trouble, BRAID_FAULT_FILES, ENOTSUP,
				item->mode & S_IFMT ? "not a regular file, a directory or a link"
						    : "the server cannot tell what it is");
		trouble.remedy = item->mode & S_IFMT ? "move it out of the tree, or name it by "
						       "itself to copy what it gives"
						     : "check the permissions of its directory";
		report_at_source(walk, item, trouble);
	}
	free(item);
	return rc;
}

static void enter(struct walk *walk, const struct item *directory)
{
	struct lane *lane = walker(walk);
	struct braid_error err;

	queue_pause(&walk->job->queue);
	/* A directory that cannot be made must not be finished either. */
	int rc = lane->target->ops->begin_dir(lane->target, directory, &err);

	if (rc == 0)
		rc = spool_append(&walk->entered, directory, &err);
	if (rc < 0) {
		lane_report(lane, directory, err);
		return;
	}
	walk->directory = directory;
	rc = lane->source->ops->list(lane->source, item_source(directory), visit, walk, &err);
	if (rc == -ECANCELED)
		walk->job->cut_short = true;
	else if (rc < 0)
		report_at_source(walk, directory, err);
}

/* Returns the next item, or NULL at the end of the spool or of the job. */
static struct item *unspool(struct walk *walk, struct spool *spool, uint64_t *position,
			    bool forward)
{
	struct braid_error err;
	struct item *item = NULL;
	int rc = (forward ? spool_next : spool_previous)(spool, position, &item, &err);

	if (rc < 0)
		report_error("", NULL, &err);
	if (rc > 0 && job_is_over(walk->job)) {
		walk->job->cut_short = true;
		free(item);
		return NULL;
	}
	return rc > 0 ? item : NULL;
}

void walk_add(struct walk *walk, struct item *item, const struct braid_entry *entry)
{
	const struct braid_url *source = walk->job->source;
	struct braid_error err;

	if (!S_ISDIR(item->mode)) {
		if (job_queue(walk->job, item, &err) < 0)
			report_error(source->origin, source->path, &err);
		return;
	}
	const char *root = item_source(item).path;
	size_t len = (size_t)snprintf(walk->real_root, PATH_MAX, "%s",
				      entry->resolved ? entry->resolved
				      : *root == '/'  ? root
						      : entry->name);

	for (len = MIN(len, PATH_MAX - 1); len > 0 && walk->real_root[len - 1] == '/';)
		walk->real_root[--len] = '\0';
	walk->root_len = strlen(root);
	walk->job->context->many_files = true;
	do {
		if (S_ISDIR(item->mode))
			enter(walk, item);
		free(item);
	} while ((item = unspool(walk, &walk->spool, &walk->listed, true)));
}

static void make_links(struct walk *walk)
{
	struct lane *lane = walker(walk);
	uint64_t position = 0;
	unsigned round = 0;

	for (struct item *item; (item = unspool(walk, &walk->spool, &position, true));) {
		struct braid_error err;

		if (item->rounds > round) {
			round = item->rounds;
			lane_commit(lane);
		}
		int rc = S_ISLNK(item->mode) ? lane_copy(lane, item, &err) : 1;

		if (rc == 0)
			continue;
		if (rc == -ENOLINK && ++item->rounds < LINK_ROUNDS)
			rc = spool_append(&walk->spool, item, &err);
		if (rc < 0)
			lane_report(lane, item, err);
		free(item);
	}
	if (lane->group_count > 0)
		lane_commit(lane);
}

void walk_finish(struct walk *walk)
{
	struct lane *lane = walker(walk);
	uint64_t position = walk->entered.size;

	job_drain(walk->job);
	make_links(walk);
	for (struct item *item; (item = unspool(walk, &walk->entered, &position, false));) {
		struct braid_error err;

		if (lane->target->ops->finish_dir(lane->target, item, &err) < 0)
			lane_report(lane, item, err);
		free(item);
	}
	if (walk->entered.size > 0)
		lane_commit(lane);
	spool_dispose(&walk->spool);
	spool_dispose(&walk->entered);
}
