/* The intake of one shard: which files it leaves to others, and how it ends. */
#include "engine/job/intake.h"

static const struct order *order_of(const struct intake *intake)
{
	return &intake->job.context->order;
}

static void report_ledger(struct intake *intake, struct braid_error err)
{
	intake->passed_over = true;
	lane_report_at(intake_lane(intake),
		       (struct outcome){ .target = intake->ledger.path, .name = "." }, err);
}

bool intake_is_sole(const struct intake *intake)
{
	const struct order *order = order_of(intake);

	return !order->shard.count || order->shard.closes ||
	       (order->dry_run && order->shard.index == 0);
}

bool intake_join(struct intake *intake, const char *directory, bool made)
{
	const struct order *order = order_of(intake);
	struct braid_error err;

	if (!order->shard.count || order->dry_run || intake->ledger.target ||
	    ledger_join(&intake->ledger, intake_lane(intake)->target, directory, made, &err) == 0)
		return true;
	report_ledger(intake, err);
	return false;
}

/* It only settles who looks closer, so it allows for targets that round times or cannot set them.
 * The directory may be fresh, and yet hold what others have brought. */
static bool seems_there(struct intake *intake, const struct item *item)
{
	struct endpoint *target = intake_lane(intake)->target;
	struct braid_error ignored;
	struct braid_entry old;

	return target->ops->look(target, item_target(item), &old, &ignored) == 0 &&
	       S_ISREG(old.mode) && !braid_entry_is_link(&old) &&
	       (old.size == item->size || item->size == BRAID_SIZE_UNKNOWN) &&
	       (!old.has_mtime || !item->has_mtime || old.mtime.tv_sec >= item->mtime.tv_sec ||
		old.mtime.tv_sec + 1 == item->mtime.tv_sec);
}

enum duty intake_duty(struct intake *intake, const struct item *item, enum claim claim)
{
	/* Globus links only to what exists, which may be another shard's. */
	if (S_ISLNK(item->mode) && intake_lane(intake)->target->is_ftp &&
	    order_of(intake)->shard.count)
		return intake_is_sole(intake) ? DUTY_ALL : DUTY_NONE;
	if (claim == CLAIM_OURS)
		return DUTY_ALL;
	if (!S_ISREG(item->mode) || (claim == CLAIM_THEIRS && intake->awaits_others))
		return DUTY_NONE;
	bool there = seems_there(intake, item);

	if (claim == CLAIM_IF_LACKING)
		return !there ? DUTY_ALL : item->inode ? DUTY_LINK : DUTY_NONE;
	intake->awaits_others |= !there;
	return there && claim == CLAIM_IF_THERE ? DUTY_ALL : DUTY_NONE;
}

enum turn intake_sign_off(struct intake *intake)
{
	struct job *job = &intake->job;
	const _Atomic uint64_t *counts = job->context->counts;
	struct braid_error err;

	if (!intake->ledger.target || job_is_over(job))
		return TURN_ALONE;
	bool saw_all = !job->source_failed && !intake->passed_over && !intake->skipped;
	bool clean = saw_all && counts[COUNT_FILES] == counts[COUNT_FILES_TOTAL];
	bool closes = order_of(intake)->shard.closes;
	int rc = closes ? ledger_close(&intake->ledger, clean, &err)
			: ledger_leave(&intake->ledger, clean && !intake->awaits_others, &err);

	if (rc < 0)
		report_ledger(intake, err);
	return rc < 0 || closes ? TURN_ALONE : (enum turn)rc;
}
