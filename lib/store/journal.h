/* The record of what a partial file holds on stable storage. */
#pragma once
#include "sched/ranges.h"

struct braid_journal {
	uint64_t size;	/* that the sender announced for the whole file, or 0 */
	uint64_t stamp; /* of the source, or 0 if the sender did not tell */
	struct braid_ranges held;
};

int braid_journal_write(int dir_fd, const char *name, const struct braid_journal *journal);

/* A journal that is missing, damaged, not ours or of another version reads as empty: whatever is
 * in doubt is sent again. The caller disposes of journal->held. */
void braid_journal_read(int dir_fd, const char *name, struct braid_journal *journal);
