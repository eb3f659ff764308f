#include "path.h"

#include <fcntl.h>
#include <pwd.h>
#include <string.h>

#include "reply.h"
#include "store/dir.h"

int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err)
{
	const char *base = *arg == '/' ? "" : session->cwd ? session->cwd : session->login.home;

	if (*arg == '~') {
		size_t len = strcspn(arg, "/");
		char name[LOGIN_NAME_MAX];

		snprintf(name, sizeof(name), "%.*s", (int)len - 1, arg + 1);
		const struct passwd *account = *name ? getpwnam(name) : NULL;

		if (account || !*name) {
			base = account ? account->pw_dir : session->login.home;
			arg += len;
		}
	}
	bool slash = *base && *arg && *arg != '/' && base[strlen(base) - 1] != '/';
	int len = snprintf(path, PATH_MAX, "%s%s%s", base, slash ? "/" : "", arg);

	return braid_file_error(err, len < PATH_MAX ? 0 : -ENAMETOOLONG, "use the path");
}

bool path_from_arg(struct session *session, const char *arg, char path[PATH_MAX])
{
	struct braid_error err;

	if (path_expand(session, arg, path, &err) == 0)
		return true;
	reply_error(session, &err);
	return false;
}

void path_changed(struct session *session, const char *path)
{
	char copy[PATH_MAX];

	if (!session->staged)
		return;
	snprintf(copy, sizeof(copy), "%s", path);
	braid_flush_add_dir(&session->pending, AT_FDCWD, braid_path_parent(copy));
}
