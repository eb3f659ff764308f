/* Describes local files as directory entries. */
#pragma once
#include <limits.h>

#include "store/fence.h"
#include "wire/facts.h"

/* Holds an entry's strings until the next call, and spares most look-ups of names. Zero it first.
 */
struct braid_describer {
	const struct braid_fence *fence; /* for the calls that take a path, or null */
	bool brief; /* leave out owner, group and access, which cost system calls */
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

/* Remembers the last answers of the next function. Zero it first. */
struct braid_accounts {
	struct braid_known_id owner, group;
};

/* The ids that an entry's owner and group have on this host: by name, or else by number. */
void braid_accounts_find(struct braid_accounts *accounts, const struct braid_entry *entry,
			 uid_t *uid, gid_t *gid);
