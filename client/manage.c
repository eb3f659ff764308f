/* braid mkdir, rm and mv. */
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "engine/job/removal.h"
#include "operands.h"
#include "report.h"
#include "site.h"
#include "store/dir.h"

static int make(struct endpoint *endpoint, const struct braid_url *url, struct braid_error *err)
{
	if (options_of(endpoint)->parents)
		return endpoint_make_path(endpoint, url->path, err);
	int rc = endpoint->ops->make_dir(endpoint, place_of(url->path), err);

	return rc == -ENOENT && err->fault == BRAID_FAULT_FILES
		       ? braid_advise(err, rc, "check the path, or give -p to make its parents")
		       : rc;
}

void command_mkdir(const struct options *options)
{
	operands_each(options, false, make);
}

static void tell_removed(void *arg, const struct item *item, const struct braid_error *err)
{
	const struct braid_url *url = arg;

	if (err)
		report_error(url->origin, item_target(item).path, err);
}

static int remove_one(struct endpoint *endpoint, const struct braid_url *url,
		      struct braid_error *err)
{
	struct removal removal = { .endpoint = endpoint, .tell = tell_removed, .arg = (void *)url };
	struct braid_entry entry;
	char path[PATH_MAX];
	size_t start = braid_path_dir_length(url->path),
	       len = start + strcspn(url->path + start, "/");

	/* With a slash at its end, a link's name would stand for the directory behind it. */
	if (snprintf(path, sizeof(path), "%.*s", (int)len, url->path) >= PATH_MAX)
		return braid_file_error(err, -ENAMETOOLONG, "use the path");
	if (!braid_name_is_plain(path + start) ||
	    (braid_url_is_remote(url) && !start && *path == '~'))
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					       "braid does not remove '/', '.', '..' or a home"),
				    "name what is in it");
	int rc = endpoint->ops->stat(endpoint, path, &entry, err);

	/* Globus cannot examine a dangling link, but can remove it. */
	if ((rc == -ENOENT && !endpoint->unreachable) ||
	    (rc == 0 && (!S_ISDIR(entry.mode) || braid_entry_is_link(&entry))))
		return endpoint->ops->remove(endpoint, place_of(path), false, err);
	if (rc == 0 && !options_of(endpoint)->recursive)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EISDIR, "it is a directory"),
				    "give -r to remove it, with all that is in it");
	if (rc == 0)
		rc = removal_add(&removal, place_of(path), 0, &entry, err);
	if (rc == 0)
		rc = removal_run(&removal, err);
	removal_dispose(&removal);
	return rc;
}

void command_rm(const struct options *options)
{
	operands_each(options, options->recursive, remove_one);
}

static int move_into(struct endpoint *endpoint, const char *from, const char *directory,
		     struct braid_error *err)
{
	const char *name = from + braid_path_dir_length(from);
	struct braid_entry entry;
	char to[PATH_MAX];

	if (snprintf(to, sizeof(to), "%s/%.*s", directory, (int)strcspn(name, "/"), name) >=
	    PATH_MAX)
		return braid_file_error(err, -ENAMETOOLONG, "use the path");
	/* Among several sources, one could otherwise replace another of the same name. */
	if (options_of(endpoint)->count > 2 && endpoint->ops->stat(endpoint, to, &entry, err) == 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_FILES, EEXIST,
					       "the target has that name already"),
				    "move it by itself to replace what is there");
	return endpoint->ops->rename(endpoint, from, to, err);
}

static void move_all(struct site *site, struct client *client, const struct braid_url *urls,
		     const struct braid_url *target)
{
	struct braid_error err;
	int rc = site_log_in(site, client, urls, &err);
	struct endpoint *endpoint = site->endpoint;
	bool into = rc == 0 && endpoint_has_directory(endpoint, target->path);

	if (rc == 0 && !into && target > urls + 1)
		rc = braid_fail(&err, BRAID_FAULT_FILES, ENOTDIR, "it is not a directory");
	if (rc < 0)
		report_error(target->origin, target->path, &err);
	for (; rc == 0 && urls < target; urls++)
		if ((into ? move_into : endpoint->ops->rename)(endpoint, urls->path, target->path,
							       &err) < 0)
			report_error(urls->origin, urls->path, &err);
}

void command_mv(const struct options *options)
{
	struct braid_url *urls = operands_parse(options);
	struct site site = {};
	struct client client;
	int others = options->count - 1, same = 0;

	if (!urls)
		return;
	while (same < others && braid_url_same_site(&urls[same], &urls[others]))
		same++;
	client_init(&client, options);
	if (same < others)
		report_usage("mv renames within one server; between two, use cp and then rm");
	else
		move_all(&site, &client, urls, &urls[others]);
	site_close(&site);
	client_dispose(&client);
	operands_free(urls, options);
}
