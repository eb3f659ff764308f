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
		PLAN_UNUSABLE
	} kind;
	mode_t old_mode;
	char resolved[PATH_MAX]; /* where a file is written, past any link */
};

struct placing {
	char path[PATH_MAX];
	bool in_place; /* it is a device, a pipe or standard output */
	bool borrowed; /* a directory that was there, and keeps its own mode and time */
	mode_t mode;   /* for a source that has none */
};

/* Makes the target, if it must be a directory. Once the kind is UNUSABLE, no source has a place. */
int plan_place(struct plan *plan, struct endpoint *target, const struct root *root, bool directory,
	       struct placing *placing, struct braid_error *err);
