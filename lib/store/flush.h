/* Puts a group of files and directories on stable storage with few waits for the device. A few are
 * flushed one by one; more than that, by flushing their file systems. Zeroed is empty. */
#pragma once
#include <stddef.h>
#include <sys/types.h>

enum { BRAID_FLUSH_SLOTS = 8 };

struct braid_flush {
	struct braid_flush_slot {
		int fd;
		dev_t device;
		ino_t inode;
		bool whole_device;
	} slots[BRAID_FLUSH_SLOTS];
	size_t count;
	int error; /* the first since the last run */
};

/* These keep a descriptor of their own. A failure shows in the next run. */
void braid_flush_add(struct braid_flush *flush, int fd);
void braid_flush_add_known(struct braid_flush *flush, int fd, dev_t device, ino_t inode);
void braid_flush_add_dir(struct braid_flush *flush, int dir_fd, const char *path);

/* Returns 0 once all that was added is stable. Leaves the group empty either way. */
int braid_flush_run(struct braid_flush *flush);
