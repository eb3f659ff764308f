/* The files of a job that have several names, so that each is copied once. The table lies in a
 * spool. Any thread may call. */
#pragma once
#include <pthread.h>

#include "engine/job/item.h"

struct inodes {
	pthread_mutex_t lock;
	uint64_t *newest; /* for each bucket, the position after its newest record, or 0 */
	struct braid_spool records;
	bool broken; /* a failure went unrecorded, so no copy can be trusted */
};

struct original {
	uint64_t device, inode, stamp, older;
	bool spoilt;  /* its copy failed */
	bool changes; /* its copy is a new file */
	size_t trusted;
	char path[]; /* of its copy */
};

void inodes_init(struct inodes *inodes);
void inodes_dispose(struct inodes *inodes);

/* The first name of the same file, for the caller to free; null if there is none to link to. */
struct original *inodes_find(struct inodes *inodes, const struct item *item);
void inodes_add(struct inodes *inodes, const struct item *item);
void inodes_spoil(struct inodes *inodes, const struct item *item);
