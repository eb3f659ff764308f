#include "path.h"

#include <fcntl.h>

#include "reply.h"
#include "store/dir.h"

int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err)
{
	const char *home = session->login.home;
	int rc = braid_path_expand(path, arg, home, session->cwd ? session->cwd : home);

	if (rc == 0)
		braid_fence_tidy(&session->login.fence, path);
	return braid_file_error(err, rc, "use the path");
}

int path_resolve(const struct session *session, const char *arg, unsigned need, char path[PATH_MAX],
		 struct braid_error *err)
{
	int rc = path_expand(session, arg, path, err);

	return rc < 0 ? rc
		      : braid_file_error(err, braid_fence_check(&session->login.fence, path, need),
					 "use a path that the server restricts");
}

bool path_from_arg(struct session *session, const char *arg, unsigned need, char path[PATH_MAX])
{
	struct braid_error err;

	if (path_resolve(session, arg, need, path, &err) == 0)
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
