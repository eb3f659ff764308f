#include "path.h"

#include <fcntl.h>

#include "reply.h"
#include "store/dir.h"

int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err)
{
	const char *home = session->login.home;

	return braid_file_error(
		err, braid_path_expand(path, arg, home, session->cwd ? session->cwd : home),
		"use the path");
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
