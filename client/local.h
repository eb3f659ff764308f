/* Inside the local endpoint. */
#pragma once
#include "endpoint.h"
#include "store/dir.h"
#include "store/entry.h"
#include "store/flush.h"

struct local {
	struct endpoint endpoint;
	struct braid_describer describer;
	struct braid_flush pending;
	/* The directory of the last place, since the next is usually beside it: */
	struct braid_dir *dir;
	char dir_path[PATH_MAX];
	size_t dir_trusted;
};

/* Opens the directory that holds a place, as local->dir, and points *name at its last name. */
int local_locate(struct local *local, struct place place, const char **name);
/* Opens a place that is a directory, for the caller to release. */
int local_open_dir(struct place place, struct braid_dir **dir);

int local_fetch(struct endpoint *self, struct item *item, const struct local_file *to,
		struct braid_error *err);
int local_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int local_finish_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int local_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		struct braid_error *err);
int local_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		 struct braid_error *err);
