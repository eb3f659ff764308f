#include "wire/facts.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum fact { TYPE, MODIFY, SIZE, PERM, MODE, OWNER, UID, GROUP, GID, UNIQUE, SLINK, LINK, FACTS };

static const char *const fact_names[FACTS] = {
	"Type",	    "Modify",	  "Size",     "Perm",	"UNIX.mode",  "UNIX.owner",
	"UNIX.uid", "UNIX.group", "UNIX.gid", "Unique", "UNIX.slink", "X.link",
};

static const struct file_type {
	mode_t type;
	char letter;
	const char *name;
} file_types[] = {
	{ S_IFREG, '-', "file" },	   { S_IFDIR, 'd', "dir" },
	{ S_IFLNK, 'l', "OS.unix=slink" }, { S_IFCHR, 'c', "OS.unix=chr" },
	{ S_IFBLK, 'b', "OS.unix=blk" },   { S_IFIFO, 'p', "OS.unix=pipe" },
	{ S_IFSOCK, 's', "OS.unix=sock" }, { 0, '?', "OS.unix=other" },
};

static const struct file_type *type_of(mode_t mode)
{
	const struct file_type *type = file_types;

	while (type->type && type->type != (mode & S_IFMT))
		type++;
	return type;
}

static enum fact find_fact(const char *name, size_t len)
{
	enum fact fact = TYPE;

	while (fact < FACTS &&
	       (strlen(fact_names[fact]) != len || strncasecmp(name, fact_names[fact], len) != 0))
		fact++;
	return fact;
}

braid_fact_set braid_facts_parse_names(const char *names)
{
	braid_fact_set chosen = 0;

	while (*names) {
		size_t len = strcspn(names, ";");

		chosen |= 1U << find_fact(names, len);
		names += len + (names[len] == ';');
	}
	return chosen;
}

void braid_facts_put_names(FILE *out, braid_fact_set chosen, bool offer)
{
	for (enum fact fact = TYPE; fact < FACTS; fact++) {
		bool on = chosen & 1U << fact;

		if (on || offer)
			fprintf(out, "%s%s;", fact_names[fact], on && offer ? "*" : "");
	}
}

/* The value of a fact, or null if the entry has none. Numbers are built in scratch. */
static const char *fact_value(const struct braid_entry *entry, enum fact fact, char scratch[40])
{
	bool dir = S_ISDIR(entry->mode);

	switch (fact) {
	case TYPE:
		if (entry->self_or_parent)
			return entry->name[1] ? "pdir" : "cdir";
		return type_of(entry->mode)->name;
	case MODIFY:
		braid_ftp_format_time(scratch, entry->mtime.tv_sec);
		return scratch;
	case SIZE:
		snprintf(scratch, 40, "%" PRIu64, entry->size);
		return scratch;
	case PERM:
		snprintf(scratch, 40, "%s%s%s", entry->access & W_OK ? (dir ? "cfmp" : "aw") : "",
			 dir && entry->access & X_OK ? "e" : "",
			 entry->access & R_OK ? (dir ? "l" : "r") : "");
		return scratch;
	case MODE: /* globus-url-copy needs the leading 0 to read it as octal */
		snprintf(scratch, 40, "0%03o", entry->mode & ALLPERMS);
		return scratch;
	case UID:
	case GID:
		snprintf(scratch, 40, "%u", fact == UID ? entry->uid : entry->gid);
		return scratch;
	case UNIQUE:
		snprintf(scratch, 40, "%" PRIx64 "-%" PRIx64, entry->device, entry->inode);
		return scratch;
	case OWNER:
		return entry->owner;
	case GROUP:
		return entry->group;
	case SLINK:
		return entry->resolved;
	default:
		return entry->link;
	}
}

void braid_facts_put(FILE *out, const struct braid_entry *entry, braid_fact_set chosen)
{
	for (enum fact fact = TYPE; fact < FACTS; fact++) {
		char scratch[40];
		const char *value =
			chosen & 1U << fact ? fact_value(entry, fact, scratch) : nullptr;

		if (!value)
			continue;
		fputs(fact_names[fact], out);
		fputc('=', out);
		if (fact == TYPE || value == scratch)
			fputs(value, out);
		else
			braid_put_percent(out, value);
		fputc(';', out);
	}
	if (strpbrk(entry->name, "\r\n")) {
		fputs("X.escaped=1; ", out);
		braid_put_percent(out, entry->name);
	} else {
		fprintf(out, " %s", entry->name);
	}
}

char *braid_mode_text(mode_t mode, char out[11])
{
	out[0] = type_of(mode)->letter;
	for (int bit = 0; bit < 9; bit++)
		out[1 + bit] = (mode & (S_IRUSR >> bit) ? "rwx" : "---")[bit % 3];
	for (int who = 0; who < 3; who++)
		if (mode & (S_ISUID >> who))
			out[3 + 3 * who] = (out[3 + 3 * who] == 'x' ? "sst" : "SST")[who];
	out[10] = '\0';
	return out;
}

void braid_facts_put_name(FILE *out, const char *name)
{
	for (; *name; name++)
		fputc(*name == '\r' || *name == '\n' ? '?' : *name, out);
}

void braid_facts_put_long(FILE *out, const struct braid_entry *entry, time_t now)
{
	const time_t half_year = 182L * 24 * 3600;
	bool recent = entry->mtime.tv_sec <= now && entry->mtime.tv_sec > now - half_year;
	char mode[11], date[32] = "Jan  1  1970";
	struct tm fields;

	if (gmtime_r(&entry->mtime.tv_sec, &fields))
		strftime(date, sizeof(date), recent ? "%b %e %H:%M" : "%b %e  %Y", &fields);
	fprintf(out, "%s %3" PRIu64 " %8s %8s %12" PRIu64 " %s ",
		braid_mode_text(entry->link ? S_IFLNK | ACCESSPERMS : entry->mode, mode),
		entry->links, entry->owner, entry->group, entry->size, date);
	braid_facts_put_name(out, entry->name);
	if (entry->link) {
		fputs(" -> ", out);
		braid_facts_put_name(out, entry->link);
	}
}

static void parse_type(struct braid_entry *entry, const char *value)
{
	entry->self_or_parent = strcasecmp(value, "cdir") == 0 || strcasecmp(value, "pdir") == 0;
	if (entry->self_or_parent)
		value++;
	for (const struct file_type *type = file_types; type->type; type++) {
		if (braid_scan_word(&value, type->name)) {
			entry->mode = (entry->mode & ALLPERMS) | type->type;
			break;
		}
	}
	/* RFC 3659 writes a link as "OS.unix=slink:TARGET". */
	if (S_ISLNK(entry->mode) && value[0] == ':' && value[1])
		entry->link = value + 1;
}

static bool parse_fact(struct braid_entry *entry, enum fact fact, char *value)
{
	const char *at = value;
	uint64_t mode;

	switch (fact) {
	case TYPE:
		parse_type(entry, value);
		return true;
	case MODIFY:
		entry->has_mtime = braid_ftp_scan_time(&at, &entry->mtime);
		return true;
	case SIZE:
		return braid_parse_number(value, INT64_MAX, &entry->size);
	case MODE:
		entry->has_permissions = braid_scan_number(&at, 8, 0177777, &mode) && !*at;
		if (entry->has_permissions)
			entry->mode |= (mode_t)mode & ALLPERMS;
		return true;
	case OWNER:
		entry->owner = value;
		return braid_percent_decode(value);
	case GROUP:
		entry->group = value;
		return braid_percent_decode(value);
	case SLINK:
		entry->resolved = value;
		return braid_percent_decode(value);
	case LINK:
		entry->link = value;
		return braid_percent_decode(value);
	default:
		return true;
	}
}

bool braid_facts_parse(char *line, struct braid_entry *entry)
{
	char *name = strchr(line, ' '), *fact;
	bool escaped = false;

	if (!name || name == line || !name[1])
		return false;
	*name++ = '\0';
	*entry = (struct braid_entry){ .name = name, .size = BRAID_SIZE_UNKNOWN };
	while ((fact = strsep(&line, ";")) && *fact) {
		char *equals = strchr(fact, '=');

		escaped |= strcasecmp(fact, "X.escaped=1") == 0;
		if (!equals ||
		    !parse_fact(entry, find_fact(fact, (size_t)(equals - fact)), equals + 1))
			return false;
	}
	return !escaped || braid_percent_decode(name);
}
