/* The paths that commands name. */
#pragma once
#include "session.h"

/* Makes a peer's path absolute: "~" and "~user" are homes, and a relative path starts at the
 * working directory. It is still to be checked against the login's fence. */
int path_expand(const struct session *session, const char *arg, char path[PATH_MAX],
		struct braid_error *err);
/* Does both. Every command that names a file comes through here, which gives the reason for a
 * refusal, and then uses it through store/reach.h, which enforces it. */
int path_resolve(const struct session *session, const char *arg, unsigned need, char path[PATH_MAX],
		 struct braid_error *err);
/* The same, but returns false after replying. */
bool path_from_arg(struct session *session, const char *arg, unsigned need, char path[PATH_MAX]);
/* Notes that a name was made or changed, for SITE SYNC. */
void path_changed(struct session *session, const char *path);
