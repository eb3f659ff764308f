/* Decides where each source that the user named goes. Zeroed is the start. */
#pragma once
#include "engine/job/endpoint.h"

struct plan {
	/* The target, examined once a source is known to exist: */
	enum {
		PLAN_UNSEEN,
		PLAN_ABSENT,
		PLAN_DIRECTORY,
		PLAN_FILE,
		PLAN_SPECIAL,
	} kind;
	bool is_hopeless; /* the target of all sources cannot be used */
	mode_t old_mode;
	char resolved[PATH_MAX]; /* where a file is written, past any link */
	char parent[PATH_MAX];	 /* the last one that was made sure of */
};

struct placing {
	char path[PATH_MAX];
	bool in_place; /* it is a device, a pipe or standard output */
	bool borrowed; /* a directory that was there, and keeps its own mode and time */
	mode_t mode;   /* for a source that has none */
};

/* Makes the target, if it must be a directory. */
int plan_place(struct plan *plan, struct endpoint *target, const struct root *root, bool directory,
	       struct placing *placing, struct braid_error *err);
