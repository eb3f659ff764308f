#include "operands.h"

#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "site.h"

void operands_free(struct braid_url *urls, const struct options *options)
{
	for (int i = 0; urls && i < options->count; i++)
		braid_url_dispose(&urls[i]);
	free(urls);
}

static int parse(struct braid_url *url, const char *text, struct braid_error *err)
{
	int rc = braid_url_parse(url, text, err);

	if (rc == 0 && url->scheme == BRAID_SCHEME_SSH && strcmp(url->origin, "gsiftp:") == 0)
		return braid_advise(
			err, braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "the URL lacks a slash"),
			"write gsiftp://HOST[:PORT]/PATH");
	return rc;
}

struct braid_url *operands_parse(const struct options *options)
{
	struct braid_url *urls = calloc((size_t)options->count, sizeof(*urls));
	struct braid_error err;

	if (!urls) {
		braid_no_memory(&err);
		report_error("", nullptr, &err);
	}
	for (int i = 0; urls && i < options->count; i++) {
		const char *text = options->operands[i];

		if (parse(&urls[i], text, &err) == 0)
			continue;
		/* What comes before an '@' may be a password. */
		report_error("", strrchr(text, '@') ? strrchr(text, '@') + 1 : text, &err);
		operands_free(urls, options);
		return nullptr;
	}
	return urls;
}

void operands_each(const struct options *options, bool lists, operand_fn *act)
{
	struct braid_url *urls = operands_parse(options);
	struct site site = {};
	struct client client;

	client_init(&client, options);
	client.lists = lists;
	for (struct braid_url *url = urls; urls && url < urls + options->count; url++) {
		struct braid_error err;
		int rc = 0;

		if (!site.endpoint || site.endpoint->unreachable ||
		    !braid_url_same_site(site.url, url)) {
			site_close(&site);
			rc = site_open(&site, &client, url, BRAID_SIDE_UNKNOWN, &err);
		}
		if (rc < 0 || site_explain(&site, act(site.endpoint, url, &err), &err) < 0)
			report_error(url->origin, url->path, &err);
	}
	site_close(&site);
	client_dispose(&client);
	operands_free(urls, options);
}
