/* -list, in globus-url-copy's form. */
#include <fnmatch.h>
#include <stdlib.h>

#include "report.h"
#include "site.h"
#include "url_copy.h"
#include "wire/text.h"

struct lister {
	const struct braid_url *url;
	const char *directory, *pattern;
	bool recursive;
	struct braid_spool waiting;
};

static int show_entry(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		      struct braid_error *err)
{
	struct lister *lister = arg;
	char path[PATH_MAX + NAME_MAX + 2];

	if (!entry)
		report_error(lister->url->origin, lister->directory, problem);
	if (!entry || (lister->pattern && fnmatch(lister->pattern, entry->name, 0) != 0))
		return 0;
	fputs("    ", stdout);
	braid_put_printable(stdout, entry->name);
	puts(S_ISDIR(entry->mode) ? "/" : " ");
	if (!lister->recursive || !S_ISDIR(entry->mode) || braid_entry_is_link(entry))
		return 0;
	snprintf(path, sizeof(path), "%s%s/", lister->directory, entry->name);
	return braid_spool_append(&lister->waiting, path, strlen(path) + 1, err);
}

static void show_directory(struct lister *lister, struct site *site, const char *path)
{
	const struct braid_url *url = lister->url;
	struct endpoint *endpoint = site->endpoint;
	struct braid_entry entry = {};
	struct braid_error err;
	int rc = *basename(path) ? endpoint->ops->stat(endpoint, path, &entry, &err) : 0;

	lister->directory = path;
	braid_put_printable(stdout, braid_url_is_remote(url) ? url->origin : "file://");
	fputs(braid_url_separator(url->origin, path), stdout);
	braid_put_printable(stdout, path);
	putchar('\n');
	if (rc == 0 && *basename(path)) {
		entry.name = basename(path);
		lister->recursive = false;
		rc = show_entry(lister, &entry, nullptr, &err);
	} else if (rc == 0) {
		rc = endpoint->ops->list(endpoint, place_of(path), show_entry, lister, &err);
	}
	putchar('\n');
	if (site_explain(site, rc, &err) < 0)
		report_error(url->origin, path, &err);
	lister->pattern = nullptr;
}

static int show_tree(struct client *client, const struct operand *operand, bool recursive,
		     struct braid_error *err)
{
	struct lister lister = { .url = &operand->url,
				 .pattern = operand->pattern ? operand->pattern + 1 : nullptr,
				 .recursive = recursive };
	struct site site = {};
	uint64_t position = 0;
	void *path;
	int rc = site_open(&site, client, lister.url, BRAID_SIDE_UNKNOWN, err);

	if (rc == 0)
		show_directory(&lister, &site, lister.url->path);
	while (rc == 0 && !site.endpoint->unreachable &&
	       (rc = braid_spool_next(&lister.waiting, &position, &path, err)) > 0) {
		show_directory(&lister, &site, path);
		free(path);
		rc = 0;
	}
	site_close(&site);
	braid_spool_dispose(&lister.waiting);
	return rc;
}

void url_copy_list(const struct flags *flags, struct aliases *aliases)
{
	char *text = operand_normalize(flags->list, true);
	struct operand operand = {};
	struct braid_error err;
	struct client client;
	int rc = text ? operand_parse(&operand, text, true, flags, &err) : braid_no_memory(&err);

	client_init(&client, &flags->options);
	client.lists = true;
	client.many_files = flags->recurse;
	if (rc < 0) {
		report_error("", nullptr, &err);
	} else {
		aliases_apply(aliases, &operand.url, "source");
		if (show_tree(&client, &operand, flags->recurse, &err) < 0)
			report_error(operand.url.origin, operand.url.path, &err);
	}
	client_dispose(&client);
	operand_dispose(&operand);
	free(text);
}
