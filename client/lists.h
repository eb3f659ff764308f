/* Lists of names below a source: the one that --files-from reads, and that --failures writes.
 *
 * A name is a line, or, in a file that has a NUL, what comes before one. A line in double quotes
 * has %XX escapes. "." is the source itself. */
#pragma once
#include <limits.h>
#include <stdio.h>

#include "engine/job/walk.h"

/* path may be "-". Absolute names are taken as below root, with or without its path in front. */
int name_list_load(struct name_list *list, const char *path, const char *root, bool recursive,
		   struct braid_error *err);

/* Writes one line, and flushes it. Any thread may call. */
void name_list_put(FILE *out, const char *name);
