/* Paths and names as text. Nothing here opens one. */
#pragma once
#include <limits.h>
#include <stddef.h>

/* Follows the links at the end of a path that the user named, dangling ones too. Returns the path
 * to create or replace, which the caller frees, or null with errno set. */
char *braid_path_follow(const char *path);
/* The length of what comes before a path's last name, which may have slashes after it. */
size_t braid_path_dir_length(const char *path);
/* Cuts a path down to its parent in place, whatever slashes end it. This is dirname, whose
 * header would replace the GNU basename. */
const char *braid_path_parent(char *path);
/* Whether a name from a peer is one ordinary name: not empty, ".", "..", or with a slash. */
bool braid_name_is_plain(const char *name);
/* Whether a path is one or more such names, with one slash between each two. */
bool braid_path_is_beneath(const char *path);
/* Takes out the empty names and "." in place, which may leave nothing. */
void braid_path_tidy(char *path);

/* Makes a peer's path absolute: "~" and "~user" are homes, and a relative one starts at cwd. */
int braid_path_expand(char path[PATH_MAX], const char *text, const char *home, const char *cwd);
