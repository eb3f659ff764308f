/* Describes local files as directory entries. */
#pragma once
#include <limits.h>

#include "wire/facts.h"

/* Holds an entry's strings until the next call, and spares most look-ups of names. Zero it first.
 */
struct braid_describer {
	struct braid_known_id {
		unsigned id;
		char name[LOGIN_NAME_MAX];
	} owner, group;
	char link[PATH_MAX], resolved[PATH_MAX];
};

/* Fills *entry from st. If that shows a link, its text is read from name in dir_fd, which is the
 * only way to fail. */
int braid_describe(struct braid_describer *describer, struct braid_entry *entry, int dir_fd,
		   const char *name, const struct stat *st);
/* If entry is the link at path, and that leads somewhere, takes the facts of what it leads to. */
void braid_describe_through(struct braid_describer *describer, struct braid_entry *entry,
			    const char *path);
/* Both of these, for a path. */
int braid_describe_path(struct braid_describer *describer, struct braid_entry *entry,
			const char *path);
