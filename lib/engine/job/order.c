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
	bool *const flags[] = { &order->recursive,  &order->sync,      &order->checksum,
				&order->deletes,    &order->dry_run,   &order->no_verify,
				&order->owners,	    &order->xattrs,    &order->set_id,
				&order->selects,    &order->itemises,  &order->alone,
				&order->from_stdin, &order->to_stdout, &order->ordered,
				&order->traces,	    &order->follows,   &order->parents };

	for (size_t i = 0; i < BRAID_COUNT(flags); i++)
		BRAID_CODE_FLAG(codec, *flags[i]);
	BRAID_CODE(codec, order->renewal, RENEW_ALWAYS);
	BRAID_CODE(codec, order->began, INT64_MAX);
	BRAID_CODE(codec, order->weight_count, ORDER_WEIGHTS_MAX);
	for (struct weighting *one = order->weights; one < order->weights + order->weight_count;
	     one++) {
		braid_code_text(codec, &one->pattern, PATH_MAX);
		codec->failed |= BRAID_CODE(codec, one->weight, ORDER_WEIGHT_MAX) == 0;
	}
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
		braid_code_text(codec, &root->target, PATH_MAX);
		codec->failed |= *root->name && !braid_name_is_plain(root->name);
	}
	braid_code_text(codec, &order->target, PATH_MAX);
	if (BRAID_CODE(codec, order->shard.count, SHARDS_MAX)) {
		BRAID_CODE(codec, order->shard.index, order->shard.count - 1);
		BRAID_CODE(codec, order->shard.tag, UINT64_MAX);
		BRAID_CODE_FLAG(codec, order->shard.closes);
	}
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

/* The path from the top of the copy. Returns false if that is empty. */
static bool from_top(const struct order *order, unsigned root, const char *path,
		     char whole[2 * PATH_MAX])
{
	const char *name = order->roots[root].name;

	return snprintf(whole, 2 * (size_t)PATH_MAX, "%s%s%s", name, *name && *path ? "/" : "",
			path) > 0;
}

bool order_excludes(const struct order *order, unsigned root, const char *path, bool directory)
{
	char whole[2 * PATH_MAX];

	if (order->rule_count == 0 || !from_top(order, root, path, whole))
		return false;
	for (const struct rule *rule = order->rules; rule < order->rules + order->rule_count;
	     rule++)
		if (matches(rule->pattern, whole, directory))
			return !rule->includes;
	return false;
}

static bool matches_within(const char *pattern, char *path)
{
	bool found = matches(pattern, path, false);

	for (char *slash = path; !found && (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		found = matches(pattern, path, true);
	}
	return found;
}

uint32_t order_weight(const struct order *order, unsigned root, const char *path)
{
	char whole[2 * PATH_MAX];

	/* What goes to standard output must keep its order. */
	if (order->weight_count == 0 || order->to_stdout || !from_top(order, root, path, whole))
		return 1;
	for (size_t i = 0; i < order->weight_count; i++)
		if (matches_within(order->weights[i].pattern, whole))
			return order->weights[i].weight;
	return 1;
}
