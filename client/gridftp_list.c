/* Listings. While a tree is walked, those of the directories that will come next are fetched in one
 * go, so that a round trip is spent on each level and not on each directory. */
#include <stdlib.h>
#include <string.h>

#include "script.h"
#include "store/dir.h"
#include "util.h"

static constexpr size_t AHEAD_BYTES = 16 * BRAID_MIB;
static constexpr size_t ONE_AHEAD_BYTES = BRAID_MIB;

enum { AHEAD_AT_ONCE = 128, SEARCHED = 1024 };

/* They are kept in the order of the walk, which enters the last directory of a listing first. */
struct listing_ahead {
	TAILQ_ENTRY(listing_ahead) entry;
	bool asked, whole;
	char *text;
	size_t len;
	char path[];
};

struct listing {
	visit_fn *visit;
	void *arg;
	struct braid_lines lines;
};

static int visit_line(struct listing *listing, char *line, size_t len, struct braid_error *err)
{
	struct braid_error problem;
	struct braid_entry entry;
	char shown[120];

	snprintf(shown, sizeof(shown), "%s", line);
	if (strlen(line) != len || !braid_facts_parse(line, &entry)) {
		braid_error_set(&problem, BRAID_FAULT_FILES, EPROTO,
				"a line of the listing cannot be read: %s", shown);
		problem.remedy = "look for a name with a line end in it";
	} else if (entry.self_or_parent || strcmp(entry.name, ".") == 0 ||
		   strcmp(entry.name, "..") == 0) {
		return 0;
	} else if (braid_name_is_plain(entry.name)) {
		return listing->visit(listing->arg, &entry, nullptr, err);
	} else {
		braid_error_set(&problem, BRAID_FAULT_FILES, EPROTO,
				"the server lists %s, which is not a name in this directory",
				entry.name);
		problem.remedy = "tell the server's administrator";
	}
	return listing->visit(listing->arg, nullptr, &problem, err);
}

static int read_listing(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct listing *listing = arg;

	for (size_t done = 0; done < len;) {
		size_t room;
		char *space = braid_lines_space(&listing->lines, &room), *line;
		size_t step = MIN(room, len - done);
		ssize_t line_len;

		memcpy(space, (const char *)data + done, step);
		braid_lines_added(&listing->lines, step);
		done += step;
		while ((line_len = braid_lines_next(&listing->lines, &line)) >= 0) {
			int rc = line_len ? visit_line(listing, line, (size_t)line_len, err) : 0;

			if (rc < 0)
				return rc;
		}
		if (line_len == -EMSGSIZE)
			return braid_file_error(err, -EMSGSIZE, "read a line of the listing");
	}
	return 0;
}

static void drop(struct foresight *foresight, struct listing_ahead *ahead)
{
	foresight->listing_bytes -= sizeof(*ahead) + strlen(ahead->path) + ahead->len;
	TAILQ_REMOVE(&foresight->listings, ahead, entry);
	free(ahead->text);
	free(ahead);
}

void gridftp_forget_listings(struct gridftp *remote)
{
	struct foresight *foresight = &remote->foresight;

	for (struct listing_ahead *next, *one = TAILQ_FIRST(&foresight->listings); one;
	     one = next) {
		next = TAILQ_NEXT(one, entry);
		drop(foresight, one);
	}
}

struct scout {
	struct foresight *foresight;
	const char *directory;
	struct listing_ahead *after; /* or null, for the front */
	visit_fn *visit;	     /* or null */
	void *arg;
};

static int note_directory(void *arg, const struct braid_entry *entry,
			  const struct braid_error *problem, struct braid_error *err)
{
	struct scout *scout = arg;
	struct foresight *foresight = scout->foresight;
	struct listing_ahead *ahead = nullptr;
	struct braid_error ignored;
	char path[PATH_MAX];
	struct place place;

	if (entry && S_ISDIR(entry->mode) && !braid_entry_is_link(entry) &&
	    foresight->listing_bytes < AHEAD_BYTES &&
	    place_join(&place, path, place_of(scout->directory), entry->name, &ignored) == 0 &&
	    control_check_name(path, &ignored) == 0)
		ahead = calloc(1, sizeof(*ahead) + strlen(path) + 1);
	if (ahead) {
		foresight->listing_bytes +=
			sizeof(*ahead) + (size_t)(stpcpy(ahead->path, path) - ahead->path);
		if (scout->after)
			TAILQ_INSERT_AFTER(&foresight->listings, scout->after, ahead, entry);
		else
			TAILQ_INSERT_HEAD(&foresight->listings, ahead, entry);
	}
	return scout->visit ? scout->visit(scout->arg, entry, problem, err) : 0;
}

static int check_ended(const struct listing *listing, int rc, struct braid_error *err)
{
	if (rc == 0 && !braid_lines_empty(&listing->lines))
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO, "the listing was cut short");
	return rc;
}

int gridftp_parse_listing(const char *text, size_t len, visit_fn *visit, void *arg,
			  struct braid_error *err)
{
	struct listing listing = { .visit = visit, .arg = arg, .lines.crlf_only = true };

	return check_ended(&listing, read_listing(&listing, text, len, err), err);
}

/* A long one ends the batch, and is read when its turn comes. */
static int keep_text(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct listing_ahead *ahead = arg;
	char *text = ahead->len + len <= ONE_AHEAD_BYTES ? realloc(ahead->text, ahead->len + len)
							 : nullptr;

	if (!text)
		return braid_no_memory(err);
	memcpy(text + ahead->len, data, len);
	ahead->text = text;
	ahead->len += len;
	return 0;
}

/* Returns how many were moved or refused. */
static size_t fetch_texts(struct script *script, struct listing_ahead *const *batch, size_t count)
{
	struct foresight *foresight = &script->remote->foresight;
	struct braid_error err;
	size_t done = 0;
	int rc = 0;

	for (size_t i = 0; i < count && rc == 0; i++)
		rc = control_send(&script->remote->control, &err, "MLSD %s", batch[i]->path);
	for (; done < count && rc >= 0; done++) {
		struct braid_channel channel = { .drain = keep_text, .arg = batch[done] };

		batch[done]->asked = true;
		rc = script_move(script, done, &channel, &err);
		batch[done]->whole = rc > 0;
		foresight->listing_bytes += batch[done]->len;
		braid_channel_dispose(&channel);
		if (foresight->listing_bytes > 2 * AHEAD_BYTES && done + 1 < count)
			rc = -ENOMEM;
	}
	script_finish(script, MIN(rc, 0));
	return done;
}

static void fetch_ahead(struct gridftp *remote)
{
	struct foresight *foresight = &remote->foresight;
	struct listing_ahead *batch[AHEAD_AT_ONCE], *one = TAILQ_FIRST(&foresight->listings);
	size_t count = 0, path_bytes = 0;
	struct braid_error ignored;

	for (size_t seen = 0;
	     one && seen < SEARCHED && count < AHEAD_AT_ONCE && path_bytes < 32 * BRAID_KIB;
	     one = TAILQ_NEXT(one, entry), seen++)
		if (!one->asked)
			path_bytes += strlen((batch[count++] = one)->path);
	struct script *script = count > 1 && foresight->listing_bytes < 2 * AHEAD_BYTES &&
						gridftp_open_streams(remote, false, &ignored) == 0
					? script_new(remote)
					: nullptr;

	count = script ? fetch_texts(script, batch, count) : 0;
	for (size_t i = 0; i < count; i++)
		if ((batch[i]->whole &= script_moved(script, i)))
			gridftp_parse_listing(batch[i]->text, batch[i]->len, note_directory,
					      &(struct scout){ .foresight = foresight,
							       .directory = batch[i]->path,
							       .after = batch[i] },
					      &ignored);
	free(script);
}

/* Drops those that the walk has passed over. Returns the first that is left, if it is that one. */
static struct listing_ahead *find_ahead(struct gridftp *remote, const char *path)
{
	struct foresight *foresight = &remote->foresight;
	struct listing_ahead *one = TAILQ_FIRST(&foresight->listings);

	for (struct listing_ahead *next; one && strcmp(one->path, path) != 0; one = next) {
		next = TAILQ_NEXT(one, entry);
		drop(foresight, one);
	}
	return one;
}

static int list_now(struct gridftp *remote, const char *path, visit_fn *visit, void *arg,
		    struct braid_error *err)
{
	struct listing listing = { .visit = visit, .arg = arg, .lines.crlf_only = true };
	struct exchange exchange = { .verb = "MLSD",
				     .path = path,
				     .size = BRAID_SIZE_UNKNOWN,
				     .channel = { .drain = read_listing, .arg = &listing } };
	int rc = gridftp_connect(&remote->endpoint, err);

	if (rc == 0)
		rc = gridftp_exchange(remote, &exchange, err);
	braid_channel_dispose(&exchange.channel);
	return check_ended(&listing, rc, err);
}

int gridftp_list(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		 struct braid_error *err)
{
	struct gridftp *remote = gridftp_of(self);
	struct scout scout = {
		.foresight = &remote->foresight, .directory = place.path, .visit = visit, .arg = arg
	};

	if (self->side != BRAID_SIDE_SOURCE || !self->batches)
		return list_now(remote, place.path, visit, arg, err);
	struct listing_ahead *ahead = find_ahead(remote, place.path);

	if (ahead && !ahead->asked && gridftp_connect(self, err) == 0)
		fetch_ahead(remote);
	int rc = ahead && ahead->whole
			 ? gridftp_parse_listing(ahead->text, ahead->len, visit, arg, err)
			 : list_now(remote, place.path, note_directory, &scout, err);

	if (ahead)
		drop(&remote->foresight, ahead);
	return rc;
}
