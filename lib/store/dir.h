/* Open directories. Names from a peer are only ever used one at a time, relative to one of these,
 * so that no link or ".." can lead a write elsewhere. */
#pragma once
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct braid_dir {
	int fd; /* O_PATH: a drop box may be written to and not read */
	atomic_uint references;
};

/* Takes a descriptor, or passes on an error in its place. */
int braid_dir_adopt(struct braid_dir **dir, int fd);
/* Opens a path that the user named, following links. */
int braid_dir_open(struct braid_dir **dir, const char *path);
/* Opens a relative path that must stay beneath root and cross no link (-EXDEV, -ELOOP). */
int braid_dir_open_beneath(struct braid_dir **dir, const struct braid_dir *root, const char *path);
struct braid_dir *braid_dir_hold(struct braid_dir *dir);
void braid_dir_release(struct braid_dir *dir); /* takes NULL */

/* Follows the links at the end of a path that the user named, dangling ones too. Returns the path
 * to create or replace, which the caller frees, or NULL with errno set. */
char *braid_path_follow(const char *path);
/* Splits a path in place at its last slash. Returns the last name, which may be empty. */
const char *braid_path_split(char *path, const char **parent);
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
