#include "path.h"

#include <fcntl.h>

#include "reply.h"
#include "store/path.h"

int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err)
{
	const char *home = session->login.home;
	int rc = braid_path_expand(path, arg, home, session->cwd ? session->cwd : home);

	if (rc == 0)
		braid_fence_tidy(&session->login.fence, path);
	return braid_file_error(err, rc, "use the path");
}

bool path_from_arg(struct session *session, const char *arg, char path[PATH_MAX])
{
	struct braid_error err;

	if (path_expand(session, arg, path, &err) == 0)
		return true;
	reply_error(session, &err);
	return false;
}

int path_check(const struct session *session, const char *path, unsigned need,
	       struct braid_error *err)
{
	return braid_file_error(err, braid_fence_check(&session->login.fence, path, need),
				"use a path that the server restricts");
}

int path_explain(const struct session *session, const char *path, unsigned need, int rc,
		 struct braid_error *err)
{
	if (rc == -EACCES && err->fault == BRAID_FAULT_FILES)
		path_check(session, path, need, err);
	return rc;
}

void path_reply(struct session *session, const char *path, unsigned need, int rc,
		const char *action)
{
	struct braid_error err;

	if (path_explain(session, path, need, braid_file_error(&err, rc, action), &err) < 0)
		reply_error(session, &err);
	else
		reply_errno(session, 0, action);
}

void path_changed(struct session *session, const char *path)
{
	char copy[PATH_MAX];

	if (!session->staged)
		return;
	snprintf(copy, sizeof(copy), "%s", path);
	braid_flush_add_dir(&session->pending, AT_FDCWD, braid_path_parent(copy));
}
