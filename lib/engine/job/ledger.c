#include "engine/job/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "store/partial.h"
#include "wire/text.h"

#define MADE "made"

/* Shards come and go while the ledger is removed, so that and making it may take several tries. */
enum { TRIES = 8, ENTRY_SIZE = 64 };

enum state { RUNNING, DONE, CLOSING, STATES };

static const char *const states[STATES] = { "running", "done", "closing" };

struct entry {
	uint64_t tag, count, index;
	enum state state;
};

struct reading {
	const struct shard *shard;
	bool done[SHARDS_MAX];
	bool we_run, others_run;
	struct braid_spool names; /* of this command's entries */
};

static const struct shard *shard_of(const struct ledger *ledger)
{
	return &ledger->target->context->order.shard;
}

static const char *name_for(const struct ledger *ledger, enum state state, char name[ENTRY_SIZE])
{
	const struct shard *shard = shard_of(ledger);
	bool own = state != CLOSING;

	snprintf(name, ENTRY_SIZE, "%" PRIu64 ".%u.%u.%s", shard->tag, own ? shard->count : 0,
		 own ? shard->index : 0, states[state]);
	return name;
}

static bool scan_field(const char **at, uint64_t max, uint64_t *value)
{
	return braid_scan_number(at, 10, max, value) && *(*at)++ == '.';
}

static bool parse(const char *name, struct entry *entry)
{
	if (!scan_field(&name, UINT64_MAX, &entry->tag) ||
	    !scan_field(&name, SHARDS_MAX, &entry->count) ||
	    !scan_field(&name, SHARDS_MAX - 1, &entry->index))
		return false;
	for (entry->state = 0; entry->state < STATES; entry->state++)
		if (strcmp(name, states[entry->state]) == 0)
			return true;
	return false;
}

static int locate(struct ledger *ledger, struct endpoint *target, const char *directory,
		  struct braid_error *err)
{
	char hidden[BRAID_HIDDEN_SIZE];
	struct place place;

	braid_hidden_name(hidden, "", ".shards");
	*ledger = (struct ledger){ .target = target, .trusted = strlen(directory) };
	return place_join(&place, ledger->path, place_of(directory), hidden, err);
}

static struct place own_place(const struct ledger *ledger)
{
	return (struct place){ .path = ledger->path, .trusted = ledger->trusted };
}

/* In these three, an empty name is the ledger itself. */
static bool has(const struct ledger *ledger, const char *name)
{
	struct braid_error ignored;
	char path[PATH_MAX];
	struct place place;

	return place_join(&place, path, own_place(ledger), name, &ignored) == 0 &&
	       endpoint_has_directory(ledger->target, path);
}

static int add(const struct ledger *ledger, const char *name, struct braid_error *err)
{
	char path[PATH_MAX];
	struct place place;
	int rc = place_join(&place, path, own_place(ledger), name, err);

	return rc < 0 ? rc : ledger->target->ops->make_dir(ledger->target, place, err);
}

static int drop(const struct ledger *ledger, const char *name, struct braid_error *err)
{
	char path[PATH_MAX];
	struct place place;
	int rc = place_join(&place, path, own_place(ledger), name, err);

	return rc < 0 ? rc : ledger->target->ops->remove(ledger->target, place, true, err);
}

static int ensure(const struct ledger *ledger, const char *name, struct braid_error *err)
{
	int rc = add(ledger, name, err);

	return rc < 0 && has(ledger, name) ? 0 : rc;
}

static int mark(const struct ledger *ledger, enum state state, struct braid_error *err)
{
	char name[ENTRY_SIZE];
	int rc = -ENOENT;

	for (unsigned i = 0; i < TRIES && (rc == -ENOENT || rc == -EEXIST); i++) {
		rc = ensure(ledger, "", err);
		if (rc == 0 && ledger->made)
			rc = ensure(ledger, MADE, err);
		if (rc == 0)
			rc = ensure(ledger, name_for(ledger, state, name), err);
	}
	return rc;
}

/* Returns whether it was there. */
static bool unmark(const struct ledger *ledger, enum state state)
{
	struct braid_error ignored;
	char name[ENTRY_SIZE];

	return drop(ledger, name_for(ledger, state, name), &ignored) == 0;
}

/* A shard with another tag counts as done too. It may be of this copy and have named its sources
 * otherwise, and a closing pass that comes too early only costs time. */
static int note_entry(void *arg, const struct braid_entry *found, const struct braid_error *problem,
		      struct braid_error *err)
{
	struct reading *reading = arg;
	const struct shard *shard = reading->shard;
	struct entry entry;

	if (!found || !parse(found->name, &entry))
		return 0;
	if (entry.count == shard->count && entry.state == DONE)
		reading->done[entry.index] = true;
	if (entry.tag != shard->tag)
		return 0;
	if (entry.count == shard->count && entry.state == RUNNING)
		*(entry.index == shard->index ? &reading->we_run : &reading->others_run) = true;
	return braid_spool_append(&reading->names, found->name, strlen(found->name) + 1, err);
}

/* One that is not there reads as empty. Dispose of the names even if this fails. */
static int read_ledger(const struct ledger *ledger, struct reading *reading,
		       struct braid_error *err)
{
	struct endpoint *target = ledger->target;

	*reading = (struct reading){ .shard = shard_of(ledger) };
	int rc = target->ops->list(target, own_place(ledger), note_entry, reading, err);

	return rc == -ENOENT || (rc < 0 && !has(ledger, "") && !target->unreachable) ? 0 : rc;
}

/* Once the ledger has gone, a shard that is late or run again has only the likeness to go by. */
bool ledger_tells_of_copy(struct endpoint *target, const char *directory,
			  const struct braid_entry *source)
{
	struct braid_error ignored;
	struct ledger ledger;
	struct braid_entry old;

	if (locate(&ledger, target, directory, &ignored) == 0 && has(&ledger, MADE))
		return true;
	return target->ops->stat(target, directory, &old, &ignored) == 0 && old.has_mtime &&
	       source->has_mtime && old.mtime.tv_sec == source->mtime.tv_sec &&
	       (!old.mtime.tv_nsec || old.mtime.tv_nsec == source->mtime.tv_nsec) &&
	       ((old.mode ^ source->mode) & (S_IRWXG | S_IRWXO)) == 0;
}

int ledger_join(struct ledger *ledger, struct endpoint *target, const char *directory, bool made,
		struct braid_error *err)
{
	struct reading reading = {};
	int rc = locate(ledger, target, directory, err);

	ledger->made = made;
	if (rc == 0 && shard_of(ledger)->closes)
		return 0;
	if (rc == 0)
		rc = read_ledger(ledger, &reading, err);
	braid_spool_dispose(&reading.names);
	/* Whoever is closing is also running, so this is what a killed shard left. */
	if (rc == 0 && (reading.we_run || !reading.others_run))
		unmark(ledger, CLOSING);
	if (rc == 0 && reading.done[shard_of(ledger)->index])
		unmark(ledger, DONE);
	if (rc == 0)
		rc = mark(ledger, RUNNING, err);
	if (rc < 0)
		ledger->target = nullptr;
	return rc;
}

static int cannot_clear(struct braid_error *err)
{
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_FILES, ENOTEMPTY,
				       "this shard's mark cannot be removed"),
			    "shards must be allowed to remove directories in the target");
}

/* Several shards may end at one moment. To lose is to find the prize taken, or the ledger gone. */
static int stand_for_closing(const struct ledger *ledger, struct braid_error *err)
{
	char name[ENTRY_SIZE];
	int rc = add(ledger, name_for(ledger, RUNNING, name), err);

	if (rc == 0)
		rc = add(ledger, name_for(ledger, CLOSING, name), err);
	if (rc == 0)
		return TURN_TO_CLOSE;
	unmark(ledger, RUNNING);
	return rc == -EEXIST || rc == -ENOENT || has(ledger, name) ? TURN_NOT_LAST : rc;
}

int ledger_leave(struct ledger *ledger, bool complete, struct braid_error *err)
{
	struct reading reading;
	int rc = mark(ledger, DONE, err);

	if (rc < 0)
		return rc;
	/* If a closing pass has swept the mark away, no shard is left to wait for. */
	complete |= !unmark(ledger, RUNNING);
	rc = read_ledger(ledger, &reading, err);
	braid_spool_dispose(&reading.names);
	if (rc == 0 && reading.we_run)
		rc = cannot_clear(err);
	if (rc < 0 || reading.others_run)
		return rc < 0 ? rc : TURN_NOT_LAST;
	if (complete || !memchr(reading.done, false, shard_of(ledger)->count))
		return stand_for_closing(ledger, err);
	return TURN_ALONE;
}

/* Returns how many of this command's entries there were. */
static int sweep(const struct ledger *ledger, struct braid_error *err)
{
	struct braid_error ignored;
	struct reading reading;
	int rc = read_ledger(ledger, &reading, err), count = 0;

	for (void *name; rc >= 0 && (rc = braid_spool_pop(&reading.names, &name, err)) > 0;
	     count++) {
		drop(ledger, name, &ignored);
		free(name);
	}
	braid_spool_dispose(&reading.names);
	return rc < 0 ? rc : count;
}

int ledger_close(struct ledger *ledger, bool clean, struct braid_error *err)
{
	struct braid_error ignored;
	int rc = 1;

	unmark(ledger, CLOSING);
	if (!clean) {
		unmark(ledger, RUNNING);
		return 0;
	}
	/* The ledger stays if another command has entries in it. */
	for (unsigned i = 0; i < TRIES && rc > 0; i++) {
		if ((rc = sweep(ledger, err)) < 0)
			return rc;
		drop(ledger, MADE, &ignored);
		int dropped = drop(ledger, "", err);

		if (dropped == 0 || dropped == -EACCES)
			return dropped;
	}
	return rc > 0 ? cannot_clear(err) : 0;
}
