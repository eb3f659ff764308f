#include "engine/job/order.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/dir.h"
#include "util.h"

static void *code_array(struct braid_codec *codec, void *array, size_t *count, size_t max,
			size_t size)
{
	BRAID_CODE(codec, *count, max);
	if (codec->reading && !(array = calloc(*count + 1, size))) {
		codec->failed = true;
		*count = 0;
	}
	return array;
}

void order_code(struct braid_codec *codec, struct order *order)
{
	bool *const flags[] = { &order->recursive,  &order->sync,     &order->checksum,
				&order->deletes,    &order->dry_run,  &order->no_verify,
				&order->owners,	    &order->xattrs,   &order->set_id,
				&order->selects,    &order->itemises, &order->alone,
				&order->from_stdin, &order->to_stdout };

	for (size_t i = 0; i < BRAID_COUNT(flags); i++)
		BRAID_CODE_FLAG(codec, *flags[i]);
	BRAID_CODE(codec, order->began, INT64_MAX);
	order->rules = code_array(codec, order->rules, &order->rule_count, ORDER_RULES_MAX,
				  sizeof(struct rule));
	for (struct rule *rule = order->rules; rule < order->rules + order->rule_count; rule++) {
		BRAID_CODE_FLAG(codec, rule->includes);
		braid_code_text(codec, &rule->pattern, PATH_MAX);
	}
	order->roots = code_array(codec, order->roots, &order->root_count, ORDER_ROOTS_MAX,
				  sizeof(struct root));
	for (struct root *root = order->roots; root < order->roots + order->root_count; root++) {
		braid_code_text(codec, &root->path, PATH_MAX);
		braid_code_text(codec, &root->name, PATH_MAX);
		codec->failed |= *root->name && !braid_name_is_plain(root->name);
	}
	braid_code_text(codec, &order->target, PATH_MAX);
}

/* As in rsync: a slash at the end means a directory, and one at the start the top of the copy.
 * Otherwise the pattern may match the path from any of its names on. */
static bool matches(const char *pattern, const char *path, bool directory)
{
	char trimmed[PATH_MAX];
	size_t len = strlen(pattern);
	bool anchored = *pattern == '/';
	int flags = strstr(pattern, "**") ? 0 : FNM_PATHNAME;

	if (len > 0 && pattern[len - 1] == '/') {
		if (!directory)
			return false;
		snprintf(trimmed, sizeof(trimmed), "%.*s", (int)len - 1, pattern);
		pattern = trimmed;
	}
	if (anchored)
		return *pattern && fnmatch(pattern + 1, path, flags) == 0;
	while (strncmp(pattern, "**/", 3) == 0)
		pattern += 3;
	for (const char *slash; fnmatch(pattern, path, flags) != 0; path = slash + 1)
		if (!(slash = strchr(path, '/')))
			return false;
	return true;
}

bool order_excludes(const struct order *order, unsigned root, const char *path, bool directory)
{
	const char *name = order->roots[root].name;
	char whole[2 * PATH_MAX];

	if (order->rule_count == 0 || (!*name && !*path))
		return false;
	snprintf(whole, sizeof(whole), "%s%s%s", name, *name && *path ? "/" : "", path);
	for (const struct rule *rule = order->rules; rule < order->rules + order->rule_count;
	     rule++)
		if (matches(rule->pattern, whole, directory))
			return !rule->includes;
	return false;
}
