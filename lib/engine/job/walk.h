/* Goes through the sources of an order, and hands on what it finds. Directories wait their turn in
 * a spool. Under braid/1 this runs at the sender, so no listing waits for a round trip. */
#pragma once
#include "engine/job/endpoint.h"

/* Gives the next name of a list, below the one root. Returns 1, 0 at the end, or an error. */
typedef int names_fn(void *arg, char name[PATH_MAX], struct braid_error *err);

struct name_list {
	struct braid_spool names;
	uint64_t position;
};

/* A names_fn, for one of those. */
int name_list_next(void *arg, char name[PATH_MAX], struct braid_error *err);

/* names is used if the order selects. Returns the error with which take stopped it, or 0. */
int walk_run(struct endpoint *source, finding_fn *take, void *arg, names_fn *names,
	     void *names_arg);
