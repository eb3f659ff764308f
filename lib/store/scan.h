/* Reads a directory one name at a time, as its user should see it: without ".", ".." and partial
 * files. */
#pragma once
#include <dirent.h>
#include <sys/stat.h>

struct braid_scan {
	DIR *stream; /* null when closed */
	bool expire; /* remove stale partial files on the way */
	/* The current entry: */
	const char *name;
	struct stat st; /* of the name itself, not of what a link leads to */
	int error;	/* negative if st could not be had */
};

int braid_scan_open(struct braid_scan *scan, int dir_fd, const char *path, bool expire);
/* Returns 1 with the next entry, 0 at the end, or an error. */
int braid_scan_next(struct braid_scan *scan);
/* Goes through the whole directory, only to remove unused partial files: stale ones, or all. */
void braid_scan_expire(struct braid_scan *scan, bool only_stale);
void braid_scan_close(struct braid_scan *scan);

/* Removes a directory that is empty to its user, though it may hold unused partial files. */
int braid_remove_dir(int dir_fd, const char *path);
