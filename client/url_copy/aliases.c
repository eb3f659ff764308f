#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "gsi/words.h"
#include "url_copy.h"

static int add_host(struct aliases *aliases, const char *name, const char *host,
		    struct braid_error *err)
{
	struct alias *hosts = reallocarray(aliases->hosts, aliases->count + 1, sizeof(*hosts));
	char text[512];

	if (!hosts)
		return braid_no_memory(err);
	aliases->hosts = hosts;
	struct alias *alias = &hosts[aliases->count++];

	/* This scheme has no port of its own. */
	snprintf(text, sizeof(text), "sshftp://%s/", host);
	alias->name = strdup(name);
	int rc = braid_url_parse(&alias->host, text, err);

	return rc == 0 && !alias->name ? braid_no_memory(err) : rc;
}

int aliases_load(struct aliases *aliases, const char *path, struct braid_error *err)
{
	struct braid_words words = { .file = fopen(path, "re") };
	char name[256] = "";
	int rc = 0;

	if (!words.file)
		return braid_file_error(err, braid_errno(), "read the aliases");
	aliases->turn = (size_t)getpid();
	while (rc == 0 && braid_words_next_line(&words)) {
		const char *word = braid_words_next(&words);

		if (word && *word == '@')
			snprintf(name, sizeof(name), "%s", word + 1);
		else if (word && !*name)
			rc = braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					"line %u: a host comes before any @NAME",
					words.line_number);
		else if (word)
			rc = add_host(aliases, name, word, err);
	}
	free(words.line);
	fclose(words.file);
	return rc;
}

static const struct braid_url *choose(const struct aliases *aliases, const char *name)
{
	size_t count = 0;

	for (size_t i = 0; i < aliases->count; i++)
		count += strcasecmp(aliases->hosts[i].name, name) == 0;
	for (size_t i = 0, skipped = 0; count && i < aliases->count; i++)
		if (strcasecmp(aliases->hosts[i].name, name) == 0 &&
		    skipped++ == aliases->turn % count)
			return &aliases->hosts[i].host;
	return nullptr;
}

void aliases_apply(struct aliases *aliases, struct braid_url *url, const char *role)
{
	const struct braid_url *chosen = url->host ? choose(aliases, url->host) : nullptr;

	if (url->host && (chosen || (chosen = choose(aliases, role)))) {
		url->host = chosen->host;
		url->port = chosen->port ? chosen->port : url->port;
	}
}

void aliases_dispose(struct aliases *aliases)
{
	for (size_t i = 0; i < aliases->count; i++) {
		free(aliases->hosts[i].name);
		braid_url_dispose(&aliases->hosts[i].host);
	}
	free(aliases->hosts);
}
