/* Goes through source trees, breadth first. Files go to the job's queue. Directories and links wait
 * in a spool: links are made after all files, so that none is ever written through, and a directory
 * gets its mode and time last. */
#pragma once
#include <limits.h>

#include "job.h"

struct walk {
	struct job *job;
	struct spool spool, entered;
	uint64_t listed; /* how far the spool's directories have been entered */
	const struct item *directory;
	/* The current tree's path, as given and as the source resolves it: */
	size_t root_len;
	char real_root[PATH_MAX];
};

/* Takes an item that the user named, with the entry that describes it. */
void walk_add(struct walk *walk, struct item *item, const struct braid_entry *entry);
/* Waits for the files, and then finishes the links and directories. */
void walk_finish(struct walk *walk);
