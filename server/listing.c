/* LIST, NLST, MLSD, MLSR, MLSC, MLST and STAT. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "exchange.h"
#include "log.h"
#include "path.h"
#include "reply.h"
#include "store/entry.h"
#include "store/reach.h"
#include "store/scan.h"
#include "store/spool.h"

/* A name, a link and a resolved path, each escaped threefold at worst, and the other facts. */
enum { LINE_ROOM = 3 * (NAME_MAX + 3 * PATH_MAX) + 4096 };

enum style { NAMES, LONG, FACTS };

struct listing {
	struct session *session;
	enum style style;
	const char *indent, *line_end;
	const char *path;
	struct braid_scan scan;		  /* closed when a single file is listed */
	char real[PATH_MAX];		  /* of that directory, as the fence located it */
	struct braid_describer describer; /* which has the fence */
	struct braid_entry first;
	bool first_due;

	/* For MLSR, which does not follow links: */
	bool recursive;
	struct braid_spool waiting; /* directories, by their paths below the listed one */
	char below[PATH_MAX];	    /* the one that is being read, with a slash; or empty */
};

static void put_entry(struct listing *listing, FILE *out, const struct braid_entry *entry)
{
	fputs(listing->indent, out);
	if (listing->style == FACTS)
		braid_facts_put(out, entry, listing->session->facts);
	else if (listing->style == LONG)
		braid_facts_put_long(out, entry, time(nullptr));
	else
		braid_facts_put_name(out, entry->name);
	fputs(listing->line_end, out);
}

static int put_scanned(struct listing *listing, FILE *out, struct braid_error *err)
{
	const struct braid_scan *scan = &listing->scan;
	char path[2 * PATH_MAX + NAME_MAX];
	struct braid_entry entry;
	int rc = scan->error < 0 ? scan->error
				 : braid_describe(&listing->describer, &entry, dirfd(scan->stream),
						  scan->name, &scan->st);

	snprintf(path, sizeof(path), "%s/%s%s", listing->path, listing->below, scan->name);
	if (rc == -ENOENT ||
	    !braid_fence_shows(listing->describer.fence, listing->real, scan->name) ||
	    braid_fence_check(listing->describer.fence, path, BRAID_THROUGH) < 0)
		return 0;
	/* Leaving out a name that cannot be examined would let a copy pass for whole. */
	if (rc < 0) {
		log_line(LEVEL_WARN, "cannot examine %s: %s", path, strerror(-rc));
		braid_describe(&listing->describer, &entry, -1, scan->name, &(struct stat){});
	}
	if (!listing->recursive)
		braid_describe_through(&listing->describer, &entry, path);
	entry.name = path + strlen(listing->path) + 1;
	put_entry(listing, out, &entry);
	return listing->recursive && S_ISDIR(entry.mode)
		       ? braid_spool_append(&listing->waiting, entry.name, strlen(entry.name) + 1,
					    err)
		       : 0;
}

static int open_scan(struct listing *listing, const char *path)
{
	const struct braid_fence *fence = listing->describer.fence;
	int rc = braid_fence_locate(fence, path, BRAID_THROUGH, listing->real);
	int fd = rc < 0 ? rc : braid_reach_open_located(fence, listing->real, O_PATH | O_DIRECTORY);

	if (fd < 0)
		return fd;
	rc = braid_scan_open(&listing->scan, fd, ".", true);
	close(fd);
	return rc;
}

/* Closes the scan, and opens that of the next directory, if one waits. */
static int descend(struct listing *listing, struct braid_error *err)
{
	char path[PATH_MAX];
	void *name;
	int rc = braid_spool_pop(&listing->waiting, &name, err);

	braid_scan_close(&listing->scan);
	if (rc <= 0)
		return rc;
	snprintf(listing->below, PATH_MAX, "%s/", (char *)name);
	free(name);
	rc = snprintf(path, sizeof(path), "%s/%s", listing->path, listing->below) < PATH_MAX
		     ? open_scan(listing, path)
		     : -ENAMETOOLONG;
	return braid_file_error(err, rc, "read a directory below it");
}

static ssize_t fill(void *arg, void *data, size_t size, struct braid_error *err)
{
	struct listing *listing = arg;
	FILE *out = fmemopen(data, size, "w");
	int rc = 0;

	if (!out)
		return braid_no_memory(err);
	if (listing->first_due)
		put_entry(listing, out, &listing->first);
	listing->first_due = false;
	while (rc == 0 && listing->scan.stream && (size_t)ftell(out) + LINE_ROOM < size) {
		rc = braid_file_error(err, braid_scan_next(&listing->scan), "read the directory");
		if (rc >= 0)
			rc = rc > 0 ? put_scanned(listing, out, err) : descend(listing, err);
	}
	long len = ftell(out);

	fclose(out);
	return rc < 0 ? rc : len;
}

/* A link that leads out of the fence is left out of listings, so it is not shown by name either. */
static int describe(const struct session *session, struct braid_describer *describer,
		    struct braid_entry *entry, const char *path, const char *action,
		    struct braid_error *err)
{
	int rc = path_check(session, path, BRAID_THROUGH, err);

	describer->fence = &session->login.fence;
	return rc < 0 ? rc
		      : braid_file_error(err, braid_describe_path(describer, entry, path), action);
}

static int open_listing(struct listing *listing, struct braid_error *err)
{
	int rc = describe(listing->session, &listing->describer, &listing->first, listing->path,
			  "list the path", err);

	if (rc < 0)
		return rc;
	bool directory = S_ISDIR(listing->first.mode);

	if (directory)
		rc = open_scan(listing, listing->path);
	listing->first.name = directory ? "." : basename(listing->path);
	listing->first.self_or_parent = directory;
	listing->first_due = !directory || listing->style == FACTS;
	return braid_file_error(err, rc, "list the path");
}

static void list(struct session *session, const char *verb, const char *arg, enum style style)
{
	struct exchange exchange;
	struct transfer *transfer = &exchange.transfer;
	struct listing listing = { .session = session,
				   .style = style,
				   .indent = "",
				   .line_end = "\r\n",
				   .path = transfer->path,
				   .recursive = strcmp(verb, "MLSR") == 0 };

	/* Many clients pass options meant for ls. */
	while (style != FACTS && arg[0] == '-') {
		arg += strcspn(arg, " ");
		arg += *arg == ' ';
	}
	int rc = exchange_begin(&exchange, session, verb, arg, BRAID_MAY_SEE);

	transfer->channel.fill = fill;
	transfer->channel.arg = &listing;
	if (rc == 0)
		rc = open_listing(&listing, &transfer->err);
	if (rc == 0)
		rc = transfer_run(transfer);
	braid_scan_close(&listing.scan);
	braid_spool_dispose(&listing.waiting);
	exchange_end(&exchange, rc);
}

/* A reply cannot turn into an error half way, so one that is cut short ends the connection. */
void command_mlsc(struct session *session, const char *arg)
{
	char path[PATH_MAX], lines[4 * LINE_ROOM];
	struct listing listing = {
		.session = session, .style = FACTS, .indent = " ", .line_end = "\n", .path = path
	};
	struct braid_error err;
	struct reply reply;

	if (path_expand(session, arg, path, &err) < 0 || open_listing(&listing, &err) < 0) {
		reply_error(session, &err);
		return;
	}
	ssize_t len = stpcpy(lines, "250-Contents\n") - lines;

	for (; len > 0 && !session->hung_up; len = fill(&listing, lines, sizeof(lines), &err)) {
		fwrite(lines, 1, (size_t)len, reply_begin(&reply));
		reply.goes_on = true;
		reply_send(session, &reply);
	}
	braid_scan_close(&listing.scan);
	if (len == 0)
		reply_line(session, 250, "End.");
	else
		shutdown(session->fd, SHUT_RDWR);
}

void command_mlsr(struct session *session, const char *arg)
{
	list(session, "MLSR", arg, FACTS);
}

void command_list(struct session *session, const char *arg)
{
	list(session, "LIST", arg, LONG);
}

void command_nlst(struct session *session, const char *arg)
{
	list(session, "NLST", arg, NAMES);
}

void command_mlsd(struct session *session, const char *arg)
{
	list(session, "MLSD", arg, FACTS);
}

static void show(struct session *session, const char *arg, int code, enum style style)
{
	struct braid_describer describer = {};
	char path[PATH_MAX];
	struct braid_entry entry;
	struct braid_error err;
	struct reply reply;

	if (path_expand(session, arg, path, &err) < 0 ||
	    describe(session, &describer, &entry, path, "examine the path", &err) < 0) {
		reply_error(session, &err);
		return;
	}
	fprintf(reply_begin(&reply), "%d-status\n ", code);
	if (style == FACTS)
		braid_facts_put(reply.out, &entry, session->facts);
	else
		braid_facts_put_long(reply.out, &entry, time(nullptr));
	fprintf(reply.out, "\n%d End.\n", code);
	reply_send(session, &reply);
}

void command_mlst(struct session *session, const char *arg)
{
	show(session, arg, 250, FACTS);
}

void command_stat(struct session *session, const char *arg)
{
	if (*arg)
		show(session, arg, 213, LONG);
	else
		reply_line(session, 211, "Logged in as %s; TYPE %c, MODE %c.", session->login.user,
			   session->data.ascii ? 'A' : 'I', session->data.extended ? 'E' : 'S');
}
