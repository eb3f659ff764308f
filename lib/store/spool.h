/* Records in a temporary file, so that memory does not grow with a tree. The newest stay in memory,
 * so a small job needs no file. Zeroed is empty. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "error.h"

struct braid_spool {
	int fd;		  /* 0 until it is needed */
	uint64_t size;	  /* the position after the last record */
	uint64_t written; /* what lies before this is in the file, and the rest in tail */
	uint8_t *tail;
	size_t capacity;
};

/* -EFBIG past 16 GiB. */
int braid_spool_append(struct braid_spool *spool, const void *record, size_t len,
		       struct braid_error *err);
/* Read the record after or before *position, and move past it. Return its length, with a copy in
 * *record for the caller to free; 0 at the end; or an error. */
int braid_spool_next(struct braid_spool *spool, uint64_t *position, void **record,
		     struct braid_error *err);
int braid_spool_previous(struct braid_spool *spool, uint64_t *position, void **record,
			 struct braid_error *err);
/* The same for the last record, which is removed. */
int braid_spool_pop(struct braid_spool *spool, void **record, struct braid_error *err);
void braid_spool_dispose(struct braid_spool *spool);
