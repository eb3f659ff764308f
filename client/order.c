/* Turns the command line of a copy into its order, and refuses what makes no sense. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "copy.h"
#include "paths.h"
#include "report.h"
#include "store/dir.h"
#include "wire/text.h"

const char *copy_own_name(const struct braid_url *source)
{
	const char *name = basename(source->path);
	bool home = braid_url_is_remote(source) && name == source->path && *name == '~';

	return braid_name_is_plain(name) && !home ? name : "";
}

static void keep_name(void *name)
{
}

/* A local path need not exist. A server's is taken as it is written. */
static bool resolve(const struct braid_url *site, const char *path, bool is_directory,
		    char out[PATH_MAX])
{
	char parent[PATH_MAX];
	struct stat st;

	snprintf(parent, sizeof(parent), "%s", path);
	if (braid_url_is_remote(site)) {
		braid_path_tidy(parent);
		return snprintf(out, PATH_MAX, "%s%s", *path == '/' ? "/" : "./",
				parent + (*parent == '/')) < PATH_MAX;
	}
	if (is_directory)
		return stat(path, &st) == 0 && S_ISDIR(st.st_mode) && realpath(path, out);
	return realpath(parent, out) || realpath(braid_path_parent(parent), out);
}

static bool lies_in(const struct braid_url *site, const char *path, const char *directory)
{
	char inner[PATH_MAX], outer[PATH_MAX];

	if (!resolve(site, directory, true, outer) || !resolve(site, path, false, inner))
		return false;
	size_t len = strlen(outer);

	return strncmp(outer, inner, len) == 0 &&
	       (outer[len - 1] == '/' || !inner[len] || inner[len] == '/');
}

const char *copy_objection(const struct order *order, const struct braid_url *source,
			   const struct braid_url *target)
{
	char copy[PATH_MAX + NAME_MAX + 1];

	if (!braid_url_same_site(source, target) || source->scheme == BRAID_SCHEME_STDIO ||
	    target->scheme == BRAID_SCHEME_STDIO)
		return nullptr;
	/* Such a copy would never end. */
	if (order->recursive && lies_in(source, target->path, source->path))
		return "the target lies inside it; choose a target outside the tree";
	snprintf(copy, sizeof(copy), "%s/%s", target->path, copy_own_name(source));
	if (order->deletes && lies_in(source, source->path, copy))
		return "it lies inside the target, where --delete would remove it";
	return nullptr;
}

static const char *objection(const struct copy *copy, const struct braid_url *source, void **names)
{
	const struct order *order = &copy->client.context.order;
	const struct options *options = copy->client.options;
	const char *name = copy_own_name(source),
		   *refused = copy_objection(order, source, copy->target);

	if (braid_url_is_remote(source) && braid_url_is_remote(copy->target) &&
	    options->protocol == PROTOCOL_BRAID)
		return "only GridFTP copies from a server to a server; leave out --protocol";
	if (braid_url_is_remote(source) && braid_url_is_remote(copy->target) && options->rate &&
	    !options->relay)
		return "--bwlimit cannot hold back what goes from a server to a server; add "
		       "--relay";
	if (source->scheme == BRAID_SCHEME_STDIO && (!order->alone || order->selects))
		return "'-' must be the only source, and cannot go with --files-from";
	if (order->deletes && !*name && !order->alone)
		return "--delete would remove what the other sources bring; sync them one by one";
	if (refused || !*name || order->to_stdout)
		return refused;
	const char **first = tsearch(name, names, braid_text_order);

	return first && *first != name ? "another source has the same name; copy them one by one"
				       : nullptr;
}

static bool check_operands(const struct copy *copy)
{
	const struct order *order = &copy->client.context.order;
	const struct options *options = copy->client.options;
	const char *refused = nullptr;
	void *names = nullptr;

	if (!order->alone && (options->files_from || options->failures)) {
		report_usage(
			"--files-from and --failures name paths below one source; give only one");
		return false;
	}
	if (order->sync && (order->from_stdin || order->to_stdout)) {
		report_usage("a pipe cannot be compared with a file; use 'braid cp'");
		return false;
	}
	for (const struct braid_url *url = copy->urls; url < copy->target && !refused; url++)
		if ((refused = objection(copy, url, &names)))
			report_usage("%s%s: %s", url->origin, url->path, refused);
	tdestroy(names, keep_name);
	return !refused;
}

/* The list is read first, so that the failures may go to the same file. */
static bool open_lists(struct copy *copy)
{
	const struct options *options = copy->client.options;
	const char *path = options->files_from;
	struct braid_error err;
	int rc = path ? name_list_load(&copy->selection, path, copy->urls->path,
				       copy->client.context.order.recursive, &err)
		      : 0;

	if (rc == 0 && (path = options->failures) && !(copy->failures = fopen(path, "we")))
		rc = braid_file_error(&err, braid_errno(), "create the list");
	if (rc < 0)
		report_error("", path, &err);
	return rc == 0;
}

bool copy_prepare(struct copy *copy)
{
	const struct options *options = copy->client.options;
	struct order *order = &copy->client.context.order;

	copy->target = &copy->urls[copy->count - 1];
	*order = (struct order){
		.recursive = options->recursive || order->sync,
		.sync = order->sync,
		.checksum = options->checksum,
		.deletes = options->deletes,
		.dry_run = options->dry_run,
		.no_verify = options->no_verify,
		.owners = options->owners,
		.xattrs = options->xattrs,
		.set_id = options->set_id,
		.selects = options->files_from,
		.itemises = options->json || options->dry_run || options->verbose,
		.alone = copy->count == 2,
		.from_stdin = copy->urls->scheme == BRAID_SCHEME_STDIO,
		.to_stdout = copy->target->scheme == BRAID_SCHEME_STDIO,
		.ordered = options->ordered,
		.traces = options->trace,
		.weight_count = options->weight_count,
		.rules = options->rules,
		.rule_count = options->rule_count,
		.target = copy->target->path,
	};
	memcpy(order->weights, options->weights, sizeof(order->weights));
	copy->client.copies = true;
	copy->client.many_files = !order->alone || order->recursive || order->selects;
	copy->client.context.tell = copy_tell;
	return check_operands(copy) && paths_prepare(&copy->client) && open_lists(copy) &&
	       copy_open_trace(copy);
}
