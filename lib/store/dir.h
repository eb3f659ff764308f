/* Open directories. Names from a peer are only ever used one at a time, relative to one of these,
 * so that no link or ".." can lead a write elsewhere. */
#pragma once
#include <stdatomic.h>

#include "store/path.h"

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
void braid_dir_release(struct braid_dir *dir); /* takes null */
