/* One end of a command: the local file system, or a peer. An endpoint belongs to one thread, and
 * its calls block. */
#pragma once
#include "engine/job/item.h"
#include "store/checksum.h"

/* Where a source puts a file's bytes. */
struct sink {
	/* If not null, it takes them in order. */
	int (*put)(struct sink *self, const void *data, size_t len, struct braid_error *err);
	/* Otherwise they go to any offset of fd. The source sends only what held lacks, and adds to
	 * it what it has stored, before each tick and before it fails. */
	int fd;
	struct braid_ranges held;
	bool is_paced; /* it is a link, which keeps the pace, and whose far end counts */
	/* To be called a few times a second, if not more often. Its error ends the transfer. */
	int (*tick)(struct sink *self, struct braid_error *err);
};

/* entry is null if a name could not be read, and problem then says why. A negative result, with
 * *err filled, ends the listing. */
typedef int visit_fn(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		     struct braid_error *err);
/* err is null for an item that has arrived. Frees the item. */
typedef void settle_fn(void *arg, struct item *item, const struct braid_error *err);

enum { BATCH_FILES = 256, BATCH_FILE_BYTES = 4 << 20 };

struct endpoint {
	const struct endpoint_ops *ops;
	struct context *context;
	enum braid_side side;
	bool unreachable; /* its connection is gone, or cannot be had, so every call would fail */
	bool lost_login;  /* one before its present one, which may still hold a partial file */

	/* Its limits: */
	bool is_ftp;	/* times in whole seconds; no hard links, holes or owners */
	unsigned sums;	/* a bit for each algorithm that it can compare by */
	unsigned lanes; /* how many endpoints like it one job may use */
	bool batches;	/* it would wait a round trip for each file, but has gather or stage_many */

	/* For a target to call while one file takes long; may be null. */
	void (*meanwhile)(void *arg);
	void *meanwhile_arg;
};

/* An endpoint has only those that its role needs. */
struct endpoint_ops {
	/* Another like it, for another thread, or null. */
	struct endpoint *(*clone)(const struct endpoint *self);
	/* Logs in now rather than at the first call. May be null. */
	int (*connect)(struct endpoint *self, struct braid_error *err);
	void (*close)(struct endpoint *self);

	/* A link has the facts of what it leads to. The entry lasts until the next call. */
	int (*stat)(struct endpoint *self, const char *path, struct braid_entry *entry,
		    struct braid_error *err);
	/* The same for a place, as a listing would show it; but a source that the user named is
	 * followed. */
	int (*look)(struct endpoint *self, struct place place, struct braid_entry *entry,
		    struct braid_error *err);
	/* Visits every name in a directory; each is one plain name. */
	int (*list)(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		    struct braid_error *err);
	int (*make_dir)(struct endpoint *self, struct place place, struct braid_error *err);
	int (*remove)(struct endpoint *self, struct place place, bool directory,
		      struct braid_error *err);
	int (*rename)(struct endpoint *self, const char *from, const char *to,
		      struct braid_error *err);
	int (*sum)(struct endpoint *self, struct place place, enum braid_algorithm algorithm,
		   char text[BRAID_SUM_TEXT], struct braid_error *err);

	/* As the source of a copy: gives the item's bytes to the sink, and checks them. */
	int (*fetch)(struct endpoint *self, struct item *item, struct sink *to,
		     struct braid_error *err);
	/* Learns what each file needs. True if it will deliver that one again, with its content,
	 * without being waited for. May be null. */
	bool (*foresee)(struct endpoint *self, const struct item *item);

	/* These three may be null. They take a batch of small files, and ask for all before they
	 * wait for any. What they leave undone is done for each file by itself, which reports the
	 * error. */
	void (*foresee_sums)(struct endpoint *self, struct item *const *items, size_t count,
			     enum braid_algorithm algorithm);
	/* They give items their content, or stage them. They return how many came before a failure
	 * that ended the batch. */
	size_t (*gather)(struct endpoint *self, struct item *const *items, size_t count);
	size_t (*stage_many)(struct endpoint *self, struct item *const *items, size_t count,
			     struct endpoint *source);

	/* As the target. A directory is made (1) or taken over (0), such that it can be filled and
	 * shows no more than its source does. -EEXIST if something else has its name. */
	int (*begin_dir)(struct endpoint *self, const struct item *item, struct braid_error *err);
	/* Learns that begin_dir will come for a place that nothing has. May be null. */
	void (*foresee_dir)(struct endpoint *self, struct place place);
	/* Adjusts several directories, in order. False if each must be tried by itself. May be
	 * null. */
	bool (*adjust_many)(struct endpoint *self, struct item *const *items, size_t count);
	/* Gives a full directory, or a file that is there already, the item's attributes. */
	int (*adjust)(struct endpoint *self, const struct item *item, struct braid_error *err);
	/* Brings a file or link over under a hidden name. If that fails, nothing is left of it but
	 * what another attempt can resume. */
	int (*stage)(struct endpoint *self, struct item *item, struct endpoint *source,
		     struct braid_error *err);
	/* Flushes the staged items, names them, flushes again and settles each. An error that it
	 * returns is about what was changed besides, such as directories. */
	int (*commit)(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		      struct braid_error *err);
};

static inline void endpoint_close(struct endpoint *endpoint)
{
	if (endpoint)
		endpoint->ops->close(endpoint);
}

/* Passes rc through, laying an error that has no side yet at this endpoint's. */
static inline int endpoint_blame(const struct endpoint *self, int rc, struct braid_error *err)
{
	if (rc < 0 && !err->side)
		err->side = self->side;
	return rc;
}

/* Whether a connection that worked has broken, so that a new one may well work. */
static inline bool error_is_loss(const struct braid_error *err)
{
	return err->fault == BRAID_FAULT_NETWORK &&
	       (err->code == ECONNRESET || err->code == EPIPE || err->code == ENOTCONN ||
		err->code == ECONNABORTED);
}

/* Logs in to both at the same time. Either may be null, for want of memory. */
int endpoint_connect_both(struct endpoint *first, struct endpoint *second, struct braid_error *err);
bool endpoint_has_directory(struct endpoint *self, const char *path);
/* Makes a directory and those above it, unless they are there. */
int endpoint_make_path(struct endpoint *self, const char *path, struct braid_error *err);

/* The permission bits that a copy of the item gets. */
mode_t endpoint_mode_for(const struct endpoint *self, const struct item *item);

/* Settles every item alike, and leaves the list empty. */
void items_settle(struct items *items, settle_fn *settle, void *arg, const struct braid_error *err);
