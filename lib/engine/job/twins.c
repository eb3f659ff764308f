/* Twins are names of one directory that differ only in letter case or in Unicode's normal form.
 * Some targets take them for the same name. There one twin would overwrite the other, and --delete
 * would remove a file under the spelling that the source lacks. So twins are noted as they are
 * met, and once all files are in, the target's listing shows whether it keeps them apart. */
#include <stdlib.h>
#include <string.h>
#include <unicase.h>

#include "engine/job/intake.h"

/* The same for twins. */
static uint64_t folded_hash(const char *name)
{
	uint8_t room[NAME_MAX + 1];
	size_t len = 0;

	for (; name[len] && !(name[len] & 0x80) && len < NAME_MAX; len++)
		room[len] =
			(uint8_t)(name[len] | (name[len] >= 'A' && name[len] <= 'Z' ? 0x20 : 0));
	if (!name[len])
		return name_hash_bytes(room, len);
	len = sizeof(room);
	uint8_t *folded =
		u8_casefold((const uint8_t *)name, strlen(name), nullptr, UNINORM_NFD, room, &len);
	uint64_t hash = folded ? name_hash_bytes(folded, len) : name_hash(name);

	if (folded != room)
		free(folded);
	return hash;
}

int twins_note_name(struct intake *intake, const char *name)
{
	return name_set_add(&intake->folded_names, folded_hash(name));
}

/* A doubt is the directory's item. Its sum is the twins' hash, its size is how many of them the
 * source has, and its link names a further one at the target, or is empty. */
static int add_doubt(struct intake *intake, uint64_t hash, const char *extra,
		     struct braid_error *err)
{
	const struct item *directory = intake->directory;
	struct item *doubt;
	int rc = item_new(&doubt, item_source(directory), item_target(directory),
			  &(struct braid_entry){ .mode = S_IFDIR, .link = extra }, err);

	if (rc < 0)
		return rc;
	doubt->sum = hash;
	doubt->size = name_set_count(&intake->folded_names, hash);
	rc = item_spool(&intake->doubts, doubt, err);
	item_free(doubt);
	return rc;
}

int twins_note_extra(struct intake *intake, const char *name, struct braid_error *err)
{
	uint64_t hash = folded_hash(name);

	if (name_set_count(&intake->folded_names, hash) == 0)
		return 0;
	return add_doubt(intake, hash, name, err) < 0 ? -err->code : 1;
}

int twins_leave(struct intake *intake, struct braid_error *err)
{
	struct name_set *names = &intake->folded_names;
	int rc = 0;

	name_set_sort(names);
	for (size_t i = 1; i < names->count && rc == 0; i++)
		if (names->hashes[i] == names->hashes[i - 1] &&
		    (i == 1 || names->hashes[i] != names->hashes[i - 2]))
			rc = add_doubt(intake, names->hashes[i], "", err);
	return rc;
}

/* One directory of the target, as it is in the end. */
struct census {
	struct intake *intake;
	struct item *directory;
	struct name_set names;
	struct name_set merged; /* twins of which it has too few */
};

static int count_name(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		      struct braid_error *err)
{
	struct census *census = arg;
	int rc = entry ? name_set_add(&census->names, folded_hash(entry->name)) : 0;

	return braid_file_error(err, rc, "keep all the directory's names in mind");
}

static int report_if_merged(void *arg, const struct braid_entry *entry,
			    const struct braid_error *problem, struct braid_error *err)
{
	struct census *census = arg;
	struct braid_error merged;

	if (!entry || name_set_count(&census->merged, folded_hash(entry->name)) == 0)
		return 0;
	braid_error_set(&merged, BRAID_FAULT_FILES, EEXIST,
			"the source has %s twice or in several spellings, and not all are there",
			entry->name);
	merged.side = BRAID_SIDE_TARGET;
	merged.remedy = "if the target ignores letter case, rename or exclude all but one";
	lane_report(intake_lane(census->intake), census->directory, merged);
	return 0;
}

static int list(struct census *census, visit_fn *visit, struct braid_error *err)
{
	struct endpoint *target = intake_lane(census->intake)->target;

	return target->ops->list(target, item_target(census->directory), visit, census, err);
}

static int judge(struct census *census, const struct item *doubt, struct braid_error *err)
{
	struct endpoint *target = intake_lane(census->intake)->target;
	size_t kept = name_set_count(&census->names, doubt->sum);
	struct braid_entry entry;
	char path[PATH_MAX];
	struct place place;

	if (!*item_link(doubt))
		return kept < doubt->size
			       ? braid_file_error(err, name_set_add(&census->merged, doubt->sum),
						  "go on")
			       : 0;
	if (kept < 2)
		return 0;
	int rc = place_join(&place, path, item_target(doubt), item_link(doubt), err);

	if (rc == 0)
		rc = target->ops->look(target, place, &entry, err);
	return rc < 0 ? rc : removal_add(&census->intake->doomed, place, doubt->root, &entry, err);
}

/* Judges the doubts of one directory, starting with *doubt, and leaves there the first of the
 * next. Returns whether that directory has all its twins. */
static bool take_census(struct intake *intake, struct item **doubt, uint64_t *position)
{
	struct census census = { .intake = intake, .directory = *doubt };
	struct braid_error err;
	int rc = list(&census, count_name, &err);

	while (*doubt &&
	       strcmp(item_target(*doubt).path, item_target(census.directory).path) == 0) {
		if (rc == 0)
			rc = judge(&census, *doubt, &err);
		if (*doubt != census.directory)
			item_free(*doubt);
		*doubt = intake_unspool(intake, &intake->doubts, position, true);
	}
	if (rc == 0 && census.merged.count > 0)
		rc = list(&census, report_if_merged, &err);
	if (rc < 0)
		lane_report(intake_lane(intake), census.directory, err);
	item_free(census.directory);
	free(census.names.hashes);
	free(census.merged.hashes);
	return rc == 0 && census.merged.count == 0;
}

bool twins_settle(struct intake *intake)
{
	uint64_t position = 0;
	bool apart = true;

	for (struct item *doubt = intake_unspool(intake, &intake->doubts, &position, true); doubt;)
		apart &= take_census(intake, &doubt, &position);
	return apart;
}
