/* The endpoint for this host's files. */
#pragma once
#include "engine/job/endpoint.h"
#include "store/dir.h"
#include "store/entry.h"
#include "store/flush.h"

/* With standard set, its one file is standard input or output. Returns null without memory. */
struct endpoint *local_new(struct context *context, enum braid_side side, bool standard);

/* A descriptor that a file's bytes come from. */
struct local_file {
	int fd;
	bool in_order;	/* it cannot be read again */
	uint64_t limit; /* how much to read, from where it stands */
	struct stat st;
};

/* Opens an item's source. -ESTALE if it is no longer as the item says. */
int local_open(struct endpoint *self, const struct item *item, struct local_file *file,
	       struct braid_error *err);
/* Closes it, and turns rc 0 into an error if the file has changed meanwhile. */
int local_close(struct endpoint *self, struct local_file *file, int rc, struct braid_error *err);
/* Reads a small file into data, which has room for a byte more. False unless it is all there, and
 * still as the entry says. */
bool local_read_small(struct endpoint *self, struct place place, const struct braid_entry *entry,
		      uint8_t *data);

/* Inside it: */
struct local {
	struct endpoint endpoint;
	bool standard;
	struct braid_describer describer;
	struct braid_codec xattrs;
	struct braid_flush pending;
	uint8_t *buffer; /* for local_fetch, from its first call */
	/* The directory of the last place, since the next is usually beside it: */
	struct braid_dir *dir;
	char dir_path[PATH_MAX];
	size_t dir_trusted;
	char real_dir[PATH_MAX], real_name[PATH_MAX]; /* as a fence located it */
};

/* Every path passes the fence in one of these two, or in store/reach.h. need is as there. */
/* Opens the directory that holds a place, as local->dir, and points *name at its last name. */
int local_locate(struct local *local, struct place place, unsigned need, const char **name);
/* Opens a place that is a directory, for the caller to release. real is as the fence located it. */
int local_open_dir(const struct local *local, struct place place, unsigned need,
		   struct braid_dir **dir, char real[PATH_MAX]);
/* Locates a file that is to be read. Returns the flags to open it with, or an error. */
int local_locate_source(struct local *local, struct place place, const char **name);

int local_fetch(struct endpoint *self, struct item *item, struct sink *to, struct braid_error *err);

int local_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err);
int local_adjust(struct endpoint *self, const struct item *item, struct braid_error *err);
/* All but the mode. Returns the mode's bits that may be set. */
int local_set_attributes(struct endpoint *self, const struct item *item, int fd,
			 struct braid_error *err);
/* Symbolic and hard links, in local->dir. Returns 1 if the file must be copied after all. */
int local_make_link(struct local *local, const struct item *item, const char *name,
		    struct braid_error *err);

int local_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		struct braid_error *err);
int local_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		 struct braid_error *err);
