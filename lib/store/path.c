#include "store/path.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util.h"

char *braid_path_follow(const char *path)
{
	char *current = strdup(path), text[PATH_MAX], *next;

	for (int hops = 0; current && hops < MAXSYMLINKS; hops++) {
		ssize_t len = readlink(current, text, sizeof(text));
		const char *slash = strrchr(current, '/');

		if (len <= 0)
			return current;
		int kept = slash && text[0] != '/' ? (int)(slash + 1 - current) : 0;

		if (asprintf(&next, "%.*s%.*s", kept, current, (int)len, text) < 0)
			next = nullptr;
		free(current);
		current = next;
	}
	errno = current ? ELOOP : ENOMEM;
	free(current);
	return nullptr;
}

size_t braid_path_dir_length(const char *path)
{
	size_t len = strlen(path);

	while (len > 1 && path[len - 1] == '/')
		len--;
	while (len > 0 && path[len - 1] != '/')
		len--;
	return len;
}

const char *braid_path_parent(char *path)
{
	return dirname(path);
}

bool braid_name_is_plain(const char *name)
{
	return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool is_dots(const char *name, size_t len, size_t most)
{
	return len <= most && strspn(name, ".") >= len;
}

bool braid_path_is_beneath(const char *path)
{
	for (;; path++) {
		size_t len = strcspn(path, "/");

		if (is_dots(path, len, 2))
			return false;
		path += len;
		if (!*path)
			return true;
	}
}

void braid_path_tidy(char *path)
{
	char *out = path;

	for (const char *name = path; *name;) {
		size_t len = strcspn(name, "/");
		const char *next = name + len + (name[len] == '/');

		if (!is_dots(name, len, 1)) {
			if (out > path)
				*out++ = '/';
			out = (char *)memmove(out, name, len) + len;
		}
		name = next;
	}
	*out = '\0';
}

int braid_path_expand(char path[PATH_MAX], const char *text, const char *home, const char *cwd)
{
	const char *base = *text == '/' ? "" : cwd;

	if (*text == '~') {
		size_t len = strcspn(text, "/");
		char name[LOGIN_NAME_MAX];

		snprintf(name, sizeof(name), "%.*s", (int)len - 1, text + 1);
		const struct passwd *account = *name ? getpwnam(name) : nullptr;

		if (account || !*name) {
			base = account ? account->pw_dir : home;
			text += len;
		}
	}
	bool slash = *base && *text && *text != '/' && base[strlen(base) - 1] != '/';

	return snprintf(path, PATH_MAX, "%s%s%s", base, slash ? "/" : "", text) < PATH_MAX
		       ? 0
		       : -ENAMETOOLONG;
}
