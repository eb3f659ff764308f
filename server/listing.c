/* LIST, NLST, MLSD, MLST and STAT. */
#include <string.h>
#include <unistd.h>

#include "path.h"
#include "store/entry.h"
#include "store/scan.h"
#include "transfer.h"

/* A name, a link and a resolved path, each escaped threefold at worst, and the other facts. */
enum { LINE_ROOM = 3 * (NAME_MAX + 2 * PATH_MAX) + 4096 };

enum style { NAMES, LONG, FACTS };

struct listing {
	struct transfer transfer;
	enum style style;
	struct braid_scan scan; /* closed when a single file is listed */
	struct braid_describer describer;
	struct braid_entry first;
	bool first_due;
};

static void put_entry(struct listing *listing, FILE *out, const struct braid_entry *entry)
{
	if (listing->style == FACTS)
		braid_facts_put(out, entry, listing->transfer.session->facts);
	else if (listing->style == LONG)
		braid_facts_put_long(out, entry, time(NULL));
	else
		braid_facts_put_name(out, entry->name);
	fputs("\r\n", out);
}

static void put_scanned(struct listing *listing, FILE *out)
{
	const struct braid_scan *scan = &listing->scan;
	char path[PATH_MAX + NAME_MAX + 1];
	struct braid_entry entry;
	int rc = scan->error < 0 ? scan->error
				 : braid_describe(&listing->describer, &entry, dirfd(scan->stream),
						  scan->name, &scan->st);

	if (rc == -ENOENT)
		return;
	/* Leaving out a name that cannot be examined would let a copy pass for whole. */
	if (rc < 0)
		braid_describe(&listing->describer, &entry, -1, scan->name, &(struct stat){ 0 });
	if (entry.link) {
		snprintf(path, sizeof(path), "%s/%s", listing->transfer.path, scan->name);
		braid_describe_through(&listing->describer, &entry, path);
	}
	put_entry(listing, out, &entry);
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
	while (listing->scan.stream && (size_t)ftell(out) + LINE_ROOM < size &&
	       (rc = braid_scan_next(&listing->scan)) > 0)
		put_scanned(listing, out);
	long len = ftell(out);

	fclose(out);
	return rc < 0 ? braid_file_error(err, rc, "read the directory") : len;
}

static void list(struct session *session, const char *verb, const char *arg, enum style style)
{
	struct listing listing = { .style = style };
	struct transfer *transfer = &listing.transfer;

	/* Many clients pass options meant for ls. */
	while (style != FACTS && arg[0] == '-') {
		arg += strcspn(arg, " ");
		arg += *arg == ' ';
	}
	if (!transfer_begin(transfer, session, verb, true, arg))
		return;
	int rc = braid_describe_path(&listing.describer, &listing.first, transfer->path);
	bool directory = rc == 0 && S_ISDIR(listing.first.mode);

	if (directory)
		rc = braid_scan_open(&listing.scan, AT_FDCWD, transfer->path, true);
	listing.first.name = directory ? "." : basename(transfer->path);
	listing.first.self_or_parent = directory;
	listing.first_due = !directory || style == FACTS;
	transfer->channel.fill = fill;
	transfer->channel.arg = &listing;
	rc = rc < 0 ? braid_file_error(&transfer->err, rc, "list the path")
		    : transfer_run(transfer);
	braid_scan_close(&listing.scan);
	transfer_end(transfer, rc);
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
	struct braid_describer describer = { 0 };
	char path[PATH_MAX];
	struct braid_entry entry;
	struct reply reply;

	if (!path_from_arg(session, arg, path))
		return;
	int rc = braid_describe_path(&describer, &entry, path);

	if (rc < 0) {
		reply_errno(session, rc, "examine the path");
		return;
	}
	fprintf(reply_begin(&reply), "%d-status\n ", code);
	if (style == FACTS)
		braid_facts_put(reply.out, &entry, session->facts);
	else
		braid_facts_put_long(reply.out, &entry, time(NULL));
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
