/* The paths that commands name. A handler expands one here, and uses it only through
 * store/reach.h, which keeps it within the login's fence. */
#pragma once
#include "session.h"

/* Makes a peer's path absolute: "~" and "~user" are homes, and a relative path starts at the
 * working directory. */
int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err);
/* The same, but returns false after replying. */
bool path_from_arg(struct session *session, const char *arg, char path[PATH_MAX]);

/* Asks the fence without using the path, so a link may be swapped afterwards. */
int path_check(const struct session *session, const char *path, unsigned need,
	       struct braid_error *err);
/* Passes rc through. The fence refuses as the kernel does; if it was the fence, *err says so. */
int path_explain(const struct session *session, const char *path, unsigned need, int rc,
		 struct braid_error *err);
/* As reply_errno, with that explanation. */
void path_reply(struct session *session, const char *path, unsigned need, int rc,
		const char *action);

/* Notes that a name was made or changed, for SITE SYNC. */
void path_changed(struct session *session, const char *path);
