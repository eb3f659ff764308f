/* A file that is being written under a hidden name, and takes its final name only when whole. */
#pragma once
#include <limits.h>
#include <sys/stat.h>

#include "error.h"
#include "store/dir.h"
#include "store/fence.h"
#include "store/journal.h"

/* ".braid-", 32 hex digits, a suffix of up to 7 bytes and a NUL. */
enum { BRAID_HIDDEN_SIZE = 48 };

/* Of the name that a GridFTP client uploads to, and then renames. */
#define BRAID_UPLOAD_SUFFIX ".up"

struct braid_partial {
	struct braid_dir *dir; /* null when closed */
	int fd;		       /* locked, so that two writers of one name cannot mix */
	dev_t device;
	ino_t inode;
	bool journalled;
	char name[NAME_MAX + 1], hidden[BRAID_HIDDEN_SIZE];
};

/* A name of fixed length that stands for key. */
void braid_hidden_name(char out[BRAID_HIDDEN_SIZE], const char *key, const char *suffix);
/* Whether a name is one of those, with any suffix. */
bool braid_name_is_hidden(const char *name);
/* Whether a name in a directory is that of a partial file or its journal. */
bool braid_partial_is_name(const char *name);

/* Starts an empty partial file for name, in place of any earlier one. -EBUSY if one is in use. */
int braid_partial_create(struct braid_partial *partial, struct braid_dir *dir, const char *name,
			 struct braid_error *err);
/* The same, a look-up cheaper, for one that is written in one go. */
int braid_partial_create_unjournalled(struct braid_partial *partial, struct braid_dir *dir,
				      const char *name, struct braid_error *err);
/* Takes up the partial file of name and reads its journal. -ENOENT if there is none. One that is
 * stale or not ours is started afresh, with an empty journal. */
int braid_partial_resume(struct braid_partial *partial, struct braid_dir *dir, const char *name,
			 struct braid_journal *journal, struct braid_error *err);

/* Flushes the data, then records it. */
int braid_partial_checkpoint(struct braid_partial *partial, const struct braid_journal *journal);

/* Sets the mode and gives the file its final name. Flush the file before, and the directory after.
 * The partial stays open. */
int braid_partial_publish(struct braid_partial *partial, mode_t mode);
/* Removes an unpublished partial file and its journal, and closes it. */
void braid_partial_discard(struct braid_partial *partial);
/* Lets go of the file, leaving on disk whatever is there. Takes a closed partial too. */
int braid_partial_close(struct braid_partial *partial);

/* Sets *held to what the partial file of a path has on record. -ENOENT if there is none. */
int braid_partial_held(const struct braid_fence *fence, const char *path, struct braid_ranges *held,
		       struct braid_error *err);
/* Removes the partial file of a path, unless it is in use. Returns whether there was one. */
bool braid_partial_remove(const struct braid_fence *fence, const char *path);
/* Given a name found in a directory, removes it if it is a partial file of ours and not in use, or
 * a stale upload. Returns whether it did. */
bool braid_partial_expire(int dir_fd, const char *hidden, bool only_stale);
