/* The part of the file system that a login may use: Globus's restrict_paths. The longest rule that
 * matches a path decides, and a path that none matches is denied. */
#pragma once
#include <limits.h>
#include <stddef.h>
#include <sys/types.h>

#include "error.h"

/* Zeroed allows everything. */
struct braid_fence {
	struct braid_fence_rule {
		char *path;
		unsigned rights;
		size_t literal; /* bytes before the first wildcard */
	} *rules;
	size_t count;
	bool trusts_links; /* a path counts as it is written, wherever it leads */
};

enum braid_need {
	BRAID_MAY_SEE = 0, /* to examine or list; also granted on the way to what is allowed */
	BRAID_MAY_READ = 1 << 0,
	BRAID_MAY_WRITE = 1 << 1,
	BRAID_THROUGH = 1 << 2, /* a link at the path's end will be followed */
};

/* What "~", "$HOME" and "$USER" stand for. */
struct braid_whereabouts {
	const char *start, *home, *user;
};

/* Returns 0 or -ENAMETOOLONG. */
int braid_path_substitute(char path[PATH_MAX], const char *text,
			  const struct braid_whereabouts *where);

/* "RW/data,R~/public,N/data/keys". Dispose of the fence even if this fails. */
int braid_fence_parse(struct braid_fence *fence, const char *text,
		      const struct braid_whereabouts *where, struct braid_error *err);
void braid_fence_dispose(struct braid_fence *fence);

/* These take null for no fence, and absolute paths. */
/* Takes out "..", which could lead a path elsewhere than it is judged to go. Every path that a peer
 * names must pass through here before it is checked and used. */
void braid_fence_tidy(const struct braid_fence *fence, char *path);
/* They return 0 or -EACCES. */
int braid_fence_check(const struct braid_fence *fence, const char *path, unsigned need);
/* The same, and gives the path that was judged, to be used as store/reach.h does. */
int braid_fence_locate(const struct braid_fence *fence, const char *path, unsigned need,
		       char real[PATH_MAX]);
/* Whether that path has no links, and must be used without following any. */
bool braid_fence_judges_links(const struct braid_fence *fence);
/* Whether a listing of a located directory may hold that name. */
bool braid_fence_shows(const struct braid_fence *fence, const char *real, const char *name);
/* A rename must not bring anything under a milder rule, nor into a place of a stricter one. Both
 * paths were located for writing, and type is that of what moves. */
int braid_fence_check_rename(const struct braid_fence *fence, const char *old, const char *new,
			     mode_t type);
/* Where links are trusted, making one would be a way out. */
int braid_fence_check_link(const struct braid_fence *fence, const char *path);
