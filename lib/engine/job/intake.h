/* Acts on what a walk finds: makes directories, compares files and gives them to the lanes. Links
 * are made after all files, so that none is ever written through. Then come deletions, and last
 * the modes and times of directories. Nothing that is found is trusted. */
#pragma once
#include "engine/job/compare.h"
#include "engine/job/job.h"
#include "engine/job/ledger.h"
#include "engine/job/name_set.h"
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

	/* The directory that is being listed, or null: */
	struct item *directory;
	bool fresh; /* nothing is in it yet */
	struct name_set names, folded_names;
	struct item *skipped; /* the last directory that could not be entered, or null */

	struct braid_spool entered, links, doubts;
	struct removal doomed;

	/* Of a shard: */
	struct ledger ledger;
	bool awaits_others; /* the target lacks a file of theirs */
	bool passed_over;   /* a name failed before it came to a lane */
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
 * that which stopped the job, and has not; or -LEDGER_CLOSE. */
int intake_finish(struct intake *intake, struct braid_error *err);

/* Inside it: */
static inline struct lane *intake_lane(struct intake *intake)
{
	return &intake->job.lanes[0];
}

/* Takes the item. Returns 0 or SKIP. */
int intake_enter(struct intake *intake, struct item *item, bool whole);
/* A directory of the one that is being listed, which will be entered later. */
void intake_foresee_dir(struct intake *intake, const char *top, const char *path);
/* Notes that the source has this name, in the directory that is being listed. */
void intake_note_name(struct intake *intake, const char *path);
/* listed says that all of the directory's names have come. */
void intake_leave(struct intake *intake, bool listed);
/* Whether a finding lies in a directory that could not be entered. */
bool intake_skips(const struct intake *intake, const struct finding *finding);
/* With --delete, what is of the wrong kind makes way. Returns whether that was tried. */
bool intake_make_way(struct intake *intake, const struct item *item, const struct braid_entry *old);
struct removal intake_removal(struct intake *intake);
/* Returns the next item, or null at the end of the spool or of the job. */
struct item *intake_unspool(struct intake *intake, struct braid_spool *spool, uint64_t *position,
			    bool forward);

/* twins.c. The first three are for the directory that is being listed. This one takes each of the
 * source's names, and fails like name_set_add. */
int twins_note_name(struct intake *intake, const char *name);
/* Takes a name that only the target has. Returns 1 if twins_settle is to decide on deleting it. */
int twins_note_extra(struct intake *intake, const char *name, struct braid_error *err);
int twins_leave(struct intake *intake, struct braid_error *err);
/* Once all files and links are in. Returns false, after reporting, if nothing is safe to delete. */
bool twins_settle(struct intake *intake);

/* duty.c. In a copy that has no shards, these leave everything to this job. */
enum duty { DUTY_NONE, DUTY_LINK /* only to its other names */, DUTY_ALL };
enum duty intake_duty(struct intake *intake, const struct item *item, enum claim claim);
/* Whether this job does what only one may, such as deleting. */
bool intake_is_sole(const struct intake *intake);
/* Enters the ledger in a directory, unless it has. Returns false after reporting. */
bool intake_join(struct intake *intake, const char *directory, bool made);
/* Once all but the directories is done. */
enum turn intake_sign_off(struct intake *intake);
