/* braid ls, stat and sum. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "operands.h"
#include "report.h"
#include "util.h"
#include "wire/text.h"

/* A longer listing is printed in runs of this size, each sorted. */
static constexpr size_t SORTED_MAX = 32 * BRAID_MIB;

static mode_t shown_mode(const struct braid_entry *entry)
{
	return braid_entry_is_link(entry) ? S_IFLNK | ACCESSPERMS : entry->mode;
}

static const char *type_name(const struct braid_entry *entry)
{
	mode_t mode = shown_mode(entry);

	return S_ISREG(mode)   ? "file"
	       : S_ISDIR(mode) ? "directory"
	       : S_ISLNK(mode) ? "link"
			       : "other";
}

static const char *link_of(const struct braid_entry *entry)
{
	return entry->link ? entry->link : entry->resolved;
}

static char *time_text(const struct braid_entry *entry, char out[32])
{
	struct tm fields;

	if (!entry->has_mtime || !gmtime_r(&entry->mtime.tv_sec, &fields) ||
	    !strftime(out, 32, "%FT%TZ", &fields))
		stpcpy(out, "-");
	return out;
}

static void emit_entry(const struct braid_url *url, const char *name,
		       const struct braid_entry *entry)
{
	json_t *event = report_event("entry");
	char text[32];

	report_set_text(event, "path", url->origin, url->path);
	report_set_text(event, "name", "", name);
	report_set_text(event, "type", "", type_name(entry));
	if (entry->size != BRAID_SIZE_UNKNOWN)
		report_set_number(event, "size", entry->size);
	report_set_text(event, "modified", "", entry->has_mtime ? time_text(entry, text) : nullptr);
	snprintf(text, sizeof(text), "%04o", entry->mode & ALLPERMS);
	report_set_text(event, "mode", "", entry->has_permissions ? text : nullptr);
	report_set_text(event, "owner", "", entry->owner);
	report_set_text(event, "group", "", entry->group);
	report_set_text(event, "link", "", link_of(entry));
	report_emit(event);
}

static void put_padded(FILE *out, const char *text)
{
	text = text ? text : "-";
	braid_put_printable(out, text);
	fprintf(out, "%*s", (int)(9 - MIN(strlen(text), 8)), "");
}

static void put_line(FILE *out, const char *name, const struct braid_entry *entry, bool long_form)
{
	char mode[11], time[32];

	if (long_form) {
		fprintf(out, "%s ", braid_mode_text(shown_mode(entry), mode));
		put_padded(out, entry->owner);
		put_padded(out, entry->group);
		if (entry->size == BRAID_SIZE_UNKNOWN)
			fprintf(out, "%14s", "-");
		else
			fprintf(out, "%14" PRIu64, entry->size);
		fprintf(out, " %20s ", time_text(entry, time));
	}
	braid_put_printable(out, name);
	if (long_form && link_of(entry)) {
		fputs(" -> ", out);
		braid_put_printable(out, link_of(entry));
	}
	fputc('\n', out);
}

/* Rows are "NAME\0LINE", kept in a tree by name. */
struct listing {
	const struct braid_url *url;
	bool long_form, began;
	void *rows;
	size_t bytes;
};

static void print_row(const void *node, VISIT order, int depth)
{
	const char *row = *(const char *const *)node;

	if (order == postorder || order == leaf)
		fputs(row + strlen(row) + 1, stdout);
}

static void print_rows(struct listing *listing)
{
	twalk(listing->rows, print_row);
	tdestroy(listing->rows, free);
	listing->rows = nullptr;
	listing->bytes = 0;
}

static int add_row(struct listing *listing, const struct braid_entry *entry,
		   struct braid_error *err)
{
	char *row = nullptr;
	size_t len;
	FILE *out = open_memstream(&row, &len);

	if (!out)
		return braid_no_memory(err);
	fwrite(entry->name, 1, strlen(entry->name) + 1, out);
	put_line(out, entry->name, entry, listing->long_form);
	char **kept = fclose(out) == 0 ? tsearch(row, &listing->rows, braid_text_order) : nullptr;

	if (!kept || *kept != row)
		free(row);
	listing->bytes += len + 64;
	if (listing->bytes > SORTED_MAX)
		print_rows(listing);
	return kept ? 0 : braid_no_memory(err);
}

static int visit(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		 struct braid_error *err)
{
	struct listing *listing = arg;

	listing->began = true;
	if (!entry)
		report_error(listing->url->origin, listing->url->path, problem);
	else if (report_wants_events())
		emit_entry(listing->url, entry->name, entry);
	else
		return add_row(listing, entry, err);
	return 0;
}

static void put_url(const struct braid_url *url)
{
	braid_put_printable(stdout, url->origin);
	fputs(braid_url_separator(url->origin, url->path), stdout);
	braid_put_printable(stdout, url->path);
}

static int list(struct endpoint *endpoint, const struct braid_url *url, struct braid_error *err)
{
	const struct options *options = options_of(endpoint);
	struct listing listing = { .url = url, .long_form = options->long_form };
	struct place place = place_of(url->path);
	bool titled = options->count > 1 && !options->json;
	/* Listing at once saves a round trip, but FTP servers differ in how they list a file. */
	bool at_once = !titled && !endpoint->is_ftp;
	int rc = at_once ? endpoint->ops->list(endpoint, place, visit, &listing, err) : -ENOTDIR;
	struct braid_entry entry;

	if (rc < 0 && !listing.began && !endpoint->unreachable &&
	    (rc = endpoint->ops->stat(endpoint, url->path, &entry, err)) == 0) {
		if (S_ISDIR(entry.mode) && titled) {
			put_url(url);
			puts(":");
		}
		entry.name = basename(url->path);
		rc = S_ISDIR(entry.mode)
			     ? endpoint->ops->list(endpoint, place, visit, &listing, err)
			     : visit(&listing, &entry, nullptr, err);
	}
	print_rows(&listing);
	return rc;
}

void command_ls(const struct options *options)
{
	operands_each(options, true, list);
}

static void put_field(const char *label, const char *value)
{
	if (!value)
		return;
	printf("%-9s ", label);
	braid_put_printable(stdout, value);
	putchar('\n');
}

static int describe(struct endpoint *endpoint, const struct braid_url *url, struct braid_error *err)
{
	struct braid_entry entry;
	char text[32];
	int rc = endpoint->ops->stat(endpoint, url->path, &entry, err);

	if (rc == 0 && report_wants_events())
		emit_entry(url, basename(url->path), &entry);
	if (rc < 0 || report_wants_events())
		return rc;
	printf("%-9s ", "path:");
	put_url(url);
	putchar('\n');
	put_field("type:", type_name(&entry));
	put_field("link:", link_of(&entry));
	if (entry.size != BRAID_SIZE_UNKNOWN)
		printf("%-9s %" PRIu64 "\n", "size:", entry.size);
	if (entry.has_permissions)
		printf("%-9s %04o\n", "mode:", entry.mode & ALLPERMS);
	put_field("owner:", entry.owner);
	put_field("group:", entry.group);
	put_field("modified:", entry.has_mtime ? time_text(&entry, text) : nullptr);
	return 0;
}

void command_stat(const struct options *options)
{
	operands_each(options, false, describe);
}

static enum braid_algorithm algorithm_of(const struct options *options)
{
	const char *name = options->algorithm;

	return name ? braid_algorithm_find(name, strlen(name)) : BRAID_MD5;
}

static int sum(struct endpoint *endpoint, const struct braid_url *url, struct braid_error *err)
{
	enum braid_algorithm algorithm = algorithm_of(options_of(endpoint));
	char text[BRAID_SUM_TEXT];
	int rc = endpoint->ops->sum(endpoint, place_of(url->path), algorithm, text, err);

	if (rc < 0)
		return rc;
	json_t *event = report_event("sum");

	if (!event) {
		printf("%s  ", text);
		put_url(url);
		putchar('\n');
	}
	report_set_text(event, "path", url->origin, url->path);
	report_set_text(event, "algorithm", "", braid_algorithm_name(algorithm));
	report_set_text(event, "sum", "", text);
	report_emit(event);
	return 0;
}

void command_sum(const struct options *options)
{
	if (algorithm_of(options) == BRAID_ALGORITHMS)
		report_usage("unknown algorithm '%s'; see 'braid sum --help'", options->algorithm);
	else
		operands_each(options, false, sum);
}
