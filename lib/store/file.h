/* Reading and writing open files. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "error.h"
#include "sched/ranges.h"

/* Allows as many descriptors as it may. Files stay open, and locked, until their group is flushed.
 * Call it before any thread starts. */
void braid_file_raise_limit(void);

/* A mode less the umask. Call it while no other thread makes files. */
mode_t braid_file_mode(mode_t mode);

/* Opens a file to be sent, never waiting on a FIFO, and fills *st. Returns the descriptor, which
 * blocks as usual; a directory gives -EISDIR. flags may hold O_NOFOLLOW. */
int braid_file_open(int dir_fd, const char *name, int flags, struct stat *st);
/* The same for one that was opened with O_NONBLOCK. It passes on an error in the place of fd. */
int braid_file_adopt(int fd, struct stat *st);

/* If fd is a pipe, lets it hold a block, so that its two ends wake each other seldom. */
void braid_file_widen_pipe(int fd);

/* Whether a name is that of a device, a pipe or a socket, which no upload may replace. */
bool braid_file_is_special(int dir_fd, const char *name);

/* Whether two looks at a file show the same contents: inode, size, mtime and ctime. */
bool braid_file_same(const struct stat *a, const struct stat *b);
/* Those four as one number, for another host to hold. Never 0. */
uint64_t braid_file_stamp(const struct stat *st);
int braid_file_changed(struct braid_error *err);
/* To be called after the last read. Returns 0, or -ESTALE if the file is no longer as in *st,
 * or -EBADMSG if it never was. */
int braid_file_check_unchanged(int fd, const struct stat *st, struct braid_error *err);

/* Memory to read files into, for free() to release; size is whole pages. It starts on a page, since
 * on AMD's Zen 3 the kernel copies five times as slowly to just past one, where malloc would put
 * it. */
void *braid_file_buffer(size_t size);
/* Reads exactly len bytes. A file that ends before them has changed: -ESTALE. */
int braid_file_read(int fd, void *data, size_t len, uint64_t offset, struct braid_error *err);
/* Writes all of data at offset, or at the file position if offset is -1. */
int braid_file_write(int fd, const void *data, size_t len, int64_t offset);

/* Starts the device on what was written, so that the flush at the end has little left to do. It
 * acts only once written has grown well past *started. */
void braid_file_write_back(int fd, uint64_t written, uint64_t *started);

/* -ENOSPC if the file system that holds fd has no room for so many more bytes. */
int braid_file_check_space(int fd, uint64_t bytes);

/* About how many bytes of a regular file take no room. */
uint64_t braid_file_holes(const struct stat *st);

/* Sorts the parts of a file that are not holes into two sets: those that held lacks, and, unless
 * kept is null, those that it has. Where they would be too many, the smaller holes count as data.
 */
int braid_file_missing(int fd, const struct stat *st, const struct braid_ranges *held,
		       struct braid_ranges *missing, struct braid_ranges *kept);
