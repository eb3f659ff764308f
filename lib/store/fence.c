#include "store/fence.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "store/path.h"
#include "util.h"
#include "wire/text.h"

enum { RIGHTS = BRAID_MAY_READ | BRAID_MAY_WRITE };

int braid_path_substitute(char path[PATH_MAX], const char *text,
			  const struct braid_whereabouts *where)
{
	size_t used = 0;

	*path = '\0';
	for (const char *at = text; *at && used < PATH_MAX;) {
		const char *value = at == text && *at == '~'	   ? where->start
				    : strncmp(at, "$HOME", 5) == 0 ? where->home
				    : strncmp(at, "$USER", 5) == 0 ? where->user
								   : nullptr;

		used += (size_t)snprintf(path + used, PATH_MAX - used, "%.*s", value ? PATH_MAX : 1,
					 value ? value : at);
		at += value && *at == '$' ? 5 : 1;
	}
	return used < PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* Leaves an absolute path with no ".", ".." or spare slash. */
static void flatten(char *path)
{
	char *out = path;

	for (const char *name = path; *(name += strspn(name, "/"));) {
		size_t len = strcspn(name, "/");

		if (len == 2 && strncmp(name, "..", 2) == 0) {
			while (out > path && *--out != '/')
				;
		} else if (len != 1 || *name != '.') {
			out = (char *)memmove(out + 1, name, len) + len;
			*(out - len - 1) = '/';
		}
		name += len;
	}
	stpcpy(out, out == path ? "/" : "");
}

/* Where a flat path leads. Its last name is not followed, and any of it may be missing. */
static bool resolve(char real[PATH_MAX], const char *path)
{
	char top[PATH_MAX], *slash;

	if (snprintf(top, sizeof(top), "%s", path) >= PATH_MAX)
		return false;
	while ((slash = strrchr(top, '/'))) {
		*slash = '\0';
		if (!realpath(*top ? top : "/", real)) {
			if (errno == ENOENT || errno == ENOTDIR || errno == EACCES)
				continue;
			return false;
		}
		size_t len = strlen(real);

		if (snprintf(real + len, PATH_MAX - len, "%s", path + (slash - top)) >=
		    (int)(PATH_MAX - len))
			return false;
		flatten(real);
		return true;
	}
	return false;
}

static int add_rule(struct braid_fence *fence, const char *path, unsigned rights)
{
	struct braid_fence_rule *rules =
		reallocarray(fence->rules, fence->count + 1, sizeof(*rules));
	char *own = rules ? strdup(path) : nullptr;

	fence->rules = rules ? rules : fence->rules;
	if (!own)
		return -ENOMEM;
	rules[fence->count++] = (struct braid_fence_rule){ own, rights, strcspn(own, "*?[") };
	return 0;
}

/* Whoever can make a link where a rule's path goes could otherwise aim the rule at anything. */
static bool crosses_only_roots_links(char *path)
{
	bool safe = true;

	for (char *end = path; safe && *end;) {
		struct stat st;
		char kept = *(end = strchrnul(end + 1, '/'));

		*end = '\0';
		safe = lstat(path, &st) < 0 || !S_ISLNK(st.st_mode) || st.st_uid == 0;
		*end = kept;
	}
	return safe;
}

/* Paths are judged by where they lead, so a rule must hold there too. */
static int add_rules(struct braid_fence *fence, char *path, unsigned rights)
{
	char real[PATH_MAX];

	if (*path == '/')
		flatten(path);
	int rc = add_rule(fence, path, rights);

	if (rc == 0 && *path == '/' && (realpath(path, real) || resolve(real, path)) &&
	    strcmp(path, real) != 0 && (rights == 0 || crosses_only_roots_links(path)))
		rc = add_rule(fence, real, rights);
	return rc;
}

static int parse_rule(struct braid_fence *fence, char *rule, const struct braid_whereabouts *where,
		      struct braid_error *err)
{
	size_t letters = strspn(rule, "RWNrwn");
	char *text = rule + letters, path[PATH_MAX];
	unsigned rights = letters ? 0 : RIGHTS;

	rights |= strcspn(rule, "Rr") < letters ? BRAID_MAY_READ : 0;
	rights |= strcspn(rule, "Ww") < letters ? BRAID_MAY_WRITE : 0;
	if (strchr(text, ':'))
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
				  "restrict_paths: '%s' is an alias, which braid does not have; "
				  "write %%3A for a colon in a name",
				  rule);
	if (!braid_percent_decode(text) || braid_path_substitute(path, text, where) < 0 || !*path ||
	    !strchr("/*?[", *path) || (*text == '~' && text[1] && text[1] != '/'))
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
				  "restrict_paths: '%s' is not a full path with R, W or N in front",
				  rule);
	return braid_file_error(
		err, add_rules(fence, path, strcspn(rule, "Nn") < letters ? 0 : rights), "go on");
}

int braid_fence_parse(struct braid_fence *fence, const char *text,
		      const struct braid_whereabouts *where, struct braid_error *err)
{
	char *list = strdup(text), *rest = list;
	int rc = list ? 0 : braid_no_memory(err);

	for (char *rule; rc == 0 && (rule = strsep(&rest, ","));) {
		size_t len = strlen(rule += strspn(rule, " \t"));

		while (len > 0 && strchr(" \t", rule[len - 1]))
			rule[--len] = '\0';
		rc = len ? parse_rule(fence, rule, where, err) : 0;
	}
	free(list);
	if (rc == 0 && fence->count == 0)
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "restrict_paths names no path");
	return rc;
}

void braid_fence_dispose(struct braid_fence *fence)
{
	while (fence->count > 0)
		free(fence->rules[--fence->count].path);
	free(fence->rules);
	fence->rules = nullptr;
}

static bool is_open(const struct braid_fence *fence)
{
	return !fence || fence->count == 0;
}

void braid_fence_tidy(const struct braid_fence *fence, char *path)
{
	if (is_open(fence) || *path != '/')
		return;
	bool slash = !*basename(path);

	flatten(path);
	if (slash && path[1])
		stpcpy(path + strlen(path), "/");
}

static bool is_within(const char *path, const char *top)
{
	size_t len = strlen(top);

	return strncmp(path, top, len) == 0 && (len == 1 || !path[len] || path[len] == '/');
}

/* As with Globus, a pattern allows only what it matches, and not what is below that. */
static bool matches(const struct braid_fence_rule *rule, const char *path)
{
	return rule->path[rule->literal]
		       ? fnmatch(rule->path, path, rule->rights ? 0 : FNM_LEADING_DIR) == 0
		       : is_within(path, rule->path);
}

/* Of rules that are as long, the stricter. null if none matches. */
static const struct braid_fence_rule *rule_for(const struct braid_fence *fence, const char *path)
{
	const struct braid_fence_rule *best = nullptr;

	for (size_t i = 0; i < fence->count; i++) {
		const struct braid_fence_rule *rule = &fence->rules[i];

		if ((!best || strlen(rule->path) > strlen(best->path) ||
		     (strlen(rule->path) == strlen(best->path) && rule->rights < best->rights)) &&
		    matches(rule, path))
			best = rule;
	}
	return best;
}

static bool grants(const struct braid_fence_rule *rule, unsigned need)
{
	return rule && rule->rights && (rule->rights & need & RIGHTS) == (need & RIGHTS);
}

static bool allows(const struct braid_fence *fence, const char *path, unsigned need)
{
	bool allowed = grants(rule_for(fence, path), need);

	for (size_t i = 0; !allowed && !(need & RIGHTS) && i < fence->count; i++)
		allowed = fence->rules[i].rights && is_within(fence->rules[i].path, path);
	return allowed;
}

/* The path that the rules judge. */
static bool locate(const struct braid_fence *fence, const char *path, unsigned need,
		   char real[PATH_MAX])
{
	if (*path != '/' || snprintf(real, PATH_MAX, "%s", path) >= PATH_MAX)
		return false;
	flatten(real);
	need |= *basename(path) ? 0 : BRAID_THROUGH; /* the kernel follows "link/" */
	if (fence->trusts_links)
		return true;
	const struct braid_fence_rule *written = rule_for(fence, real);
	bool denied = written && !allows(fence, real, need);
	char *end = need & BRAID_THROUGH ? braid_path_follow(real) : strdup(real);
	/* A link's text may end in dots or a slash, which only realpath reads aright. */
	bool found = end && ((need & BRAID_THROUGH && realpath(end, real)) || resolve(real, end));

	free(end);
	return found && !denied;
}

bool braid_fence_judges_links(const struct braid_fence *fence)
{
	return !is_open(fence) && !fence->trusts_links;
}

int braid_fence_locate(const struct braid_fence *fence, const char *path, unsigned need,
		       char real[PATH_MAX])
{
	struct stat st;

	if (is_open(fence))
		return snprintf(real, PATH_MAX, "%s", path) < PATH_MAX ? 0 : -ENAMETOOLONG;
	if (!locate(fence, path, need, real) || !allows(fence, real, need))
		return -EACCES;
	/* The slash that asked for a directory is gone. */
	return !*basename(path) && stat(real, &st) == 0 && !S_ISDIR(st.st_mode) ? -ENOTDIR : 0;
}

int braid_fence_check(const struct braid_fence *fence, const char *path, unsigned need)
{
	char real[PATH_MAX];

	return is_open(fence) || braid_fence_locate(fence, path, need, real) != -EACCES ? 0
											: -EACCES;
}

bool braid_fence_shows(const struct braid_fence *fence, const char *real, const char *name)
{
	char path[PATH_MAX + NAME_MAX + 1];

	if (is_open(fence))
		return true;
	snprintf(path, sizeof(path), "%s/%s", real[1] ? real : "", name);
	return allows(fence, path, BRAID_MAY_SEE);
}

/* Whether a rule that lacks some of those rights could match below a directory. */
static bool has_stricter_below(const struct braid_fence *fence, const char *path, unsigned rights)
{
	size_t len = strlen(path);

	for (const struct braid_fence_rule *rule = fence->rules; rule < fence->rules + fence->count;
	     rule++) {
		bool may_match = rule->path[rule->literal] && rule->literal <= len + 1 &&
				 strncmp(rule->path, path, MIN(len, rule->literal)) == 0;

		if (!grants(rule, rights) && (may_match || is_within(rule->path, path)))
			return true;
	}
	return false;
}

int braid_fence_check_rename(const struct braid_fence *fence, const char *old, const char *new,
			     mode_t type)
{
	if (is_open(fence))
		return 0;
	unsigned rights = rule_for(fence, new)->rights;

	/* A relative link leads elsewhere once it is moved. */
	if (!allows(fence, old, rights) || (S_ISLNK(type) && fence->trusts_links))
		return -EACCES;
	return S_ISDIR(type) && (has_stricter_below(fence, old, rights) ||
				 has_stricter_below(fence, new, rights))
		       ? -EACCES
		       : 0;
}

int braid_fence_check_link(const struct braid_fence *fence, const char *path)
{
	return !is_open(fence) && fence->trusts_links
		       ? -EACCES
		       : braid_fence_check(fence, path, BRAID_MAY_WRITE);
}
