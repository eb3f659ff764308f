/* One end of a command: the local file system, or a login to a server. An endpoint belongs to one
 * thread, and its calls block. */
#pragma once
#include "item.h"
#include "options.h"
#include "progress.h"
#include "store/checksum.h"
#include "wire/url.h"

/* What the endpoints of one command share. */
struct context {
	const struct options *options;
	struct braid_engine *engine;
	struct progress *progress; /* or NULL */
	mode_t file_mode;	   /* for a file whose source has none */
	bool lists, copies;	   /* what logins must be fit for */
	atomic_bool many_files;	   /* data connections are worth keeping */
	atomic_bool cancelled;
	atomic_bool passive_only; /* the server cannot connect to us */
	atomic_uint warned;	  /* see context_warn_once */
};

enum warning { WARN_EXPIRY, WARN_PASSIVE, WARN_ATTRIBUTES, WARN_LINKS };

void context_init(struct context *context, const struct options *options);
void context_dispose(struct context *context);
/* True the first time for each warning. */
bool context_warn_once(struct context *context, enum warning warning);
/* Says, once, that the target would not take a mode or a time. */
void context_warn_attributes(struct context *context);
/* Sets how much of an item counts as progress. */
void context_count(struct context *context, struct item *item, uint64_t moved);

/* A local descriptor that a file's bytes come from or go to. */
struct local_file {
	int fd;
	bool in_order; /* it cannot be read again, nor written out of order */
	struct stat st;
};

/* entry is NULL if a name could not be read, and problem then says why. A negative result, with
 * *err filled, ends the listing. */
typedef int visit_fn(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		     struct braid_error *err);
/* err is NULL for an item that has arrived. Frees the item. */
typedef void settle_fn(void *arg, struct item *item, const struct braid_error *err);

struct endpoint {
	const struct endpoint_ops *ops;
	struct context *context;
	const struct braid_url *url;
	enum braid_side side;
	bool unreachable; /* logging in failed, so every other call would too */
};

struct endpoint_ops {
	/* Logs in now rather than at the first call. */
	int (*connect)(struct endpoint *self, struct braid_error *err);
	void (*close)(struct endpoint *self);

	/* A link has the facts of what it leads to. The entry lasts until the next call. */
	int (*stat)(struct endpoint *self, const char *path, struct braid_entry *entry,
		    struct braid_error *err);
	/* Visits every name in a directory; each is one plain name. */
	int (*list)(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		    struct braid_error *err);
	int (*make_dir)(struct endpoint *self, struct place place, struct braid_error *err);
	int (*remove)(struct endpoint *self, struct place place, bool directory,
		      struct braid_error *err);
	int (*rename)(struct endpoint *self, const char *from, const char *to,
		      struct braid_error *err);
	int (*sum)(struct endpoint *self, const char *path, enum braid_algorithm algorithm,
		   char text[BRAID_SUM_TEXT], struct braid_error *err);

	/* As the source of a copy: writes the item's bytes to a local file, and checks them. */
	int (*fetch)(struct endpoint *self, struct item *item, const struct local_file *to,
		     struct braid_error *err);

	/* As the target. A directory is made, or taken over, such that it can be filled and shows
	 * no more than its source does; it is finished with its mode and time once it is full. */
	int (*begin_dir)(struct endpoint *self, const struct item *item, struct braid_error *err);
	int (*finish_dir)(struct endpoint *self, const struct item *item, struct braid_error *err);
	/* Brings a file or link over under a hidden name. If that fails, nothing is left of it. */
	int (*stage)(struct endpoint *self, struct item *item, struct endpoint *source,
		     struct braid_error *err);
	/* Flushes the staged items, names them, flushes again and settles each. An error that it
	 * returns is about what was changed besides, such as directories. */
	int (*commit)(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		      struct braid_error *err);
};

/* The URL must outlive the endpoint. Only memory can be lacking. */
int endpoint_open(struct endpoint **out, struct context *context, const struct braid_url *url,
		  enum braid_side side, struct braid_error *err);
void endpoint_close(struct endpoint *endpoint); /* takes NULL */

/* Passes rc through, laying an error that has no side yet at this endpoint's. */
static inline int endpoint_blame(const struct endpoint *self, int rc, struct braid_error *err)
{
	if (rc < 0 && !err->side)
		err->side = self->side;
	return rc;
}

/* Settles every item alike, and leaves the list empty. */
void items_settle(struct items *items, settle_fn *settle, void *arg, const struct braid_error *err);

struct endpoint *local_new(void);
struct endpoint *gridftp_new(void);
/* Opens the source of an item at a local endpoint, and describes the item afresh. */
int local_open(struct endpoint *self, struct item *item, struct local_file *file,
	       struct braid_error *err);
/* Closes it, and turns rc 0 into an error if the file has changed meanwhile. */
int local_close(struct endpoint *self, struct local_file *file, int rc, struct braid_error *err);
