/* The intake's directories: entering them, and finding what --delete must remove. */
#include <string.h>

#include "engine/job/intake.h"
#include "store/partial.h"
#include "util.h"

static void tell_removed(void *arg, const struct item *item, const struct braid_error *err)
{
	struct intake *intake = arg;
	struct context *context = intake->job.context;
	struct outcome outcome = item_outcome(item);

	outcome.source = "";
	if (err) {
		outcome.name = ".";
		lane_report_at(intake_lane(intake), outcome, *err);
	} else {
		context->counts[COUNT_DELETED]++;
		context->tell(context, &outcome);
	}
}

/* Every shard clears a directory's way, and another may be first. Making it shows who failed. */
static void tell_if_removed(void *arg, const struct item *item, const struct braid_error *err)
{
	if (!err)
		tell_removed(arg, item, nullptr);
}

struct removal intake_removal(struct intake *intake)
{
	return (struct removal){ .endpoint = intake_lane(intake)->target,
				 .tell = tell_removed,
				 .arg = intake };
}

bool intake_make_way(struct intake *intake, const struct item *item, const struct braid_entry *old)
{
	struct removal removal = intake_removal(intake);
	struct braid_error err;

	if (!intake->job.context->order.deletes || intake->job.source_failed ||
	    place_is_named(item_target(item)))
		return false;
	if (S_ISDIR(item->mode) && intake->job.context->order.shard.count)
		removal.tell = tell_if_removed;
	if (removal_add(&removal, item_target(item), item->root, old, &err) < 0 ||
	    removal_run(&removal, &err) < 0)
		lane_report(intake_lane(intake), item, err);
	removal_dispose(&removal);
	return true;
}

/* Returns 1 if the directory is new, else 0. */
static int open_directory(struct intake *intake, const struct item *item, struct braid_error *err)
{
	struct endpoint *target = intake_lane(intake)->target;
	bool dry = intake->job.context->order.dry_run;
	int rc = dry ? -EEXIST : target->ops->begin_dir(target, item, err);
	struct braid_error ignored;
	struct braid_entry old;

	if (rc != -EEXIST)
		return rc;
	bool named = place_is_named(item_target(item));

	if ((named ? target->ops->stat(target, item_target(item).path, &old, &ignored)
		   : target->ops->look(target, item_target(item), &old, &ignored)) < 0)
		return dry ? 1 : target->ops->begin_dir(target, item, err);
	/* What was in the way may have gone by now, and another shard have made the directory. */
	if (S_ISDIR(old.mode) && (named || !braid_entry_is_link(&old)))
		return dry ? 0 : target->ops->begin_dir(target, item, err);
	if (intake_make_way(intake, item, &old))
		return dry ? 1 : target->ops->begin_dir(target, item, err);
	return braid_fail(err, BRAID_FAULT_FILES, EEXIST,
			  "a file or a link has the directory's name");
}

int intake_enter(struct intake *intake, struct item *item, bool whole)
{
	struct context *context = intake->job.context;
	struct braid_error err;

	if (intake->borrowed && place_is_named(item_target(item))) {
		item->has_permissions = item->has_mtime = false;
		item->uid = (uid_t)-1;
		item->gid = (gid_t)-1;
		item->bytes -= item_xattrs(item).len;
	}
	int made = open_directory(intake, item, &err);

	/* A directory that cannot be made must not be finished either. */
	if (made < 0 || (!context->order.dry_run && item_spool(&intake->entered, item, &err) < 0)) {
		lane_report(intake_lane(intake), item, err);
		item_free(intake->skipped);
		intake->skipped = item;
		return SKIP;
	}
	struct outcome outcome = item_outcome(item);

	outcome.change = CHANGE_NEW;
	if (made && (!context->order.dry_run || intake_is_sole(intake)))
		context->tell(context, &outcome);
	if (place_is_named(item_target(item)) &&
	    !intake_join(intake, item_target(item).path,
			 !intake->borrowed && !*context->order.roots[item->root].name)) {
		intake->plan.is_hopeless = true;
		item_free(item);
		return SKIP;
	}
	intake->fresh = made && whole;
	intake->names.count = intake->folded_names.count = 0;
	if (whole)
		intake->directory = item;
	else
		item_free(item);
	return 0;
}

void intake_foresee_dir(struct intake *intake, const char *top, const char *path)
{
	struct endpoint *target = intake_lane(intake)->target;
	struct braid_error ignored;
	char buffer[PATH_MAX];
	struct place place;

	if (target->ops->foresee_dir && intake->fresh && !intake->job.context->order.dry_run &&
	    place_join(&place, buffer, place_of(top), path, &ignored) == 0)
		target->ops->foresee_dir(target, place);
}

static int doom_if_extra(void *arg, const struct braid_entry *entry,
			 const struct braid_error *problem, struct braid_error *err)
{
	struct intake *intake = arg;
	const struct item *directory = intake->directory;
	char path[PATH_MAX];
	struct place place;

	if (!entry)
		lane_report(intake_lane(intake), directory, *problem);
	/* A hidden name may be one that this very job is uploading to. */
	if (!entry || braid_name_is_hidden(entry->name) ||
	    name_set_has(&intake->names, entry->name))
		return 0;
	int rc = twins_note_extra(intake, entry->name, err);

	if (rc != 0)
		return MIN(rc, 0);
	rc = place_join(&place, path, item_target(directory), entry->name, err);
	return rc < 0 ? rc : removal_add(&intake->doomed, place, directory->root, entry, err);
}

static bool prunes(const struct intake *intake)
{
	return intake->job.context->order.deletes && intake->directory && !intake->fresh &&
	       !intake->job.source_failed && intake_is_sole(intake);
}

void intake_leave(struct intake *intake, bool listed)
{
	struct endpoint *target = intake_lane(intake)->target;
	struct braid_error err;

	if (listed && prunes(intake) &&
	    target->ops->list(target, item_target(intake->directory), doom_if_extra, intake, &err) <
		    0)
		lane_report(intake_lane(intake), intake->directory, err);
	if (listed && intake->directory && twins_leave(intake, &err) < 0)
		lane_report(intake_lane(intake), intake->directory, err);
	item_free(intake->directory);
	intake->directory = nullptr;
	intake->fresh = false;
}

bool intake_skips(const struct intake *intake, const struct finding *finding)
{
	if (!intake->skipped || intake->skipped->root != finding->root)
		return false;
	const char *top = place_below(item_source(intake->skipped));
	size_t len = strlen(top);

	return len == 0 || (strncmp(finding->path, top, len) == 0 && finding->path[len] == '/');
}

void intake_note_name(struct intake *intake, const char *path)
{
	struct lane *lane = intake_lane(intake);
	struct braid_error err;
	bool watches =
		intake->directory && intake_is_sole(intake) && !lane->job->context->order.dry_run;
	int rc = watches ? twins_note_name(intake, basename(path)) : 0;

	/* Without --delete, a directory may have more names than can be watched for twins. */
	if (!prunes(intake))
		return;
	if (rc == 0)
		rc = name_set_add(&intake->names, name_hash(basename(path)));
	if (braid_file_error(&err, rc, "keep all the directory's names in mind, for --delete") <
	    0) {
		endpoint_blame(lane->source, -1, &err);
		lane_report(lane, intake->directory, err);
	}
}
