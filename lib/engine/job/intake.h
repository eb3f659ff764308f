/* Acts on what a walk finds: makes directories, compares files and gives them to the lanes. Links
 * are made after all files, so that none is ever written through. Then come deletions, and last
 * the modes and times of directories. Nothing that is found is trusted. */
#pragma once
#include "engine/job/compare.h"
#include "engine/job/job.h"
#include "engine/job/plan.h"
#include "engine/job/removal.h"
#include "store/entry.h"

struct intake {
	struct job job;
	struct plan plan;
	char *_Atomic *targets; /* for each root that is a directory, once it has its place */
	bool borrowed;		/* the current root's directory keeps its own mode and time */
	bool has_pipe;
	struct braid_accounts accounts;

	/* The directory that is being listed, or NULL: */
	struct item *directory;
	bool fresh; /* nothing is in it yet */
	struct name_set names;
	struct item *skipped; /* the last directory that could not be entered, or NULL */

	struct braid_spool entered, links;
	struct removal doomed;
};

/* The endpoints stay the caller's. Call intake_finish unless this fails. */
int intake_init(struct intake *intake, struct endpoint *source, struct endpoint *target,
		struct braid_error *err);
/* A finding_fn. */
int intake_take(void *arg, struct finding *finding);
/* For a file that the source was asked to deliver again, on any one thread with a lane. */
void intake_take_again(struct intake *intake, struct lane *lane, struct braid_accounts *accounts,
		       const struct finding *finding);
/* Completes the job, and disposes of the intake. Each name's failure has been told. An error is
 * that which stopped the job, and has not. */
int intake_finish(struct intake *intake, struct braid_error *err);
