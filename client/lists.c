#include "lists.h"

#include <stdlib.h>
#include <string.h>

#include "engine/job/name_set.h"
#include "store/dir.h"
#include "wire/text.h"

#define BOM "\xef\xbb\xbf"
#define BLANKS " \t"

/* A name in which every byte is escaped. */
enum { RECORD_MAX = 3 * PATH_MAX + 8 };

#define POSITION_MASK ((UINT64_C(1) << 35) - 1)

#define refuse(err, remedy, ...)                                                                   \
	braid_advise(err, braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__), remedy)

struct reader {
	struct braid_spool names; /* as they came */
	struct name_set index;	  /* of those: the top of a name's hash, over its position */
	bool has_all;		  /* "." was among them */
	const char *root;
	bool by_nul;
	unsigned line;
	char record[RECORD_MAX + 1];
	size_t len;
};

/* Returns the name on a line: in place, and empty if there is none. null for a bad escape. */
static char *name_on(char *line)
{
	char *start = line + strspn(line, BLANKS), *end = start + strlen(start);

	while (end > start && strchr(BLANKS, end[-1]))
		end--;
	if (end - start < 2 || *start != '"' || end[-1] != '"')
		return end > start ? line : end;
	end[-1] = '\0';
	return braid_percent_decode(start + 1) ? start + 1 : nullptr;
}

static char *below_root(char *name, const char *root)
{
	size_t len = strlen(root);

	while (len > 0 && root[len - 1] == '/')
		len--;
	if (*name == '/' && strncmp(name, root, len) == 0 && (!name[len] || name[len] == '/'))
		return name + len;
	return name;
}

static int end_record(struct reader *reader, struct braid_error *err)
{
	char *name = reader->record;

	name[reader->len] = '\0';
	reader->len = 0;
	if (!reader->by_nul && !(name = name_on(name)))
		return refuse(err, "a name cannot hold a NUL", "line %u holds %%00", reader->line);
	if (!*name)
		return 0;
	name = below_root(name, reader->root);
	braid_path_tidy(name);
	if (strlen(name) >= PATH_MAX)
		return refuse(err, "give one name on each line", "line %u is too long",
			      reader->line);
	reader->has_all |= !*name;
	if (!*name)
		return 0;
	int rc = name_set_add(&reader->index,
			      (name_hash(name) & ~POSITION_MASK) | reader->names.size);

	if (rc == -E2BIG)
		return refuse(err, "split it", "the list has more than %d names", NAME_SET_MAX);
	return rc < 0 ? braid_no_memory(err)
		      : braid_spool_append(&reader->names, name, strlen(name) + 1, err);
}

static int take_bytes(struct reader *reader, const char *bytes, size_t len, struct braid_error *err)
{
	int rc = 0;

	for (size_t i = 0; i < len && rc == 0; i++) {
		char byte = bytes[i];

		if (reader->by_nul ? !byte : byte == '\n' || byte == '\r')
			rc = end_record(reader, err);
		else if (!byte || reader->len == RECORD_MAX)
			rc = refuse(err, "give one name on each line", "line %u is no name",
				    reader->line);
		else
			reader->record[reader->len++] = byte;
		reader->line += byte == '\n' || !byte;
	}
	return rc;
}

static int read_names(struct reader *reader, FILE *in, struct braid_error *err)
{
	char bytes[2 * PATH_MAX];
	size_t len = fread(bytes, 1, sizeof(bytes), in), skip = 0;

	if (len >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
		return refuse(err, "save it as UTF-8", "the list is in UTF-16");
	reader->by_nul = memchr(bytes, '\0', len);
	if (!reader->by_nul && len >= strlen(BOM) && memcmp(bytes, BOM, strlen(BOM)) == 0)
		skip = strlen(BOM);
	int rc = take_bytes(reader, bytes + skip, len - skip, err);

	while (rc == 0 && !feof(in) && !ferror(in))
		rc = take_bytes(reader, bytes, fread(bytes, 1, sizeof(bytes), in), err);
	if (rc == 0 && ferror(in))
		return braid_file_error(err, braid_errno(), "read the list");
	return rc < 0 ? rc : end_record(reader, err);
}

/* Whether the list has a name at a position before end. */
static bool is_listed(struct reader *reader, const char *name, uint64_t end)
{
	const struct name_set *index = &reader->index;
	uint64_t top = name_hash(name) & ~POSITION_MASK;
	struct braid_error ignored;
	bool found = false;

	for (size_t i = name_set_rank(&reader->index, top);
	     !found && i < index->count && index->hashes[i] < top + end; i++) {
		uint64_t position = index->hashes[i] & POSITION_MASK;
		void *other;

		if (braid_spool_next(&reader->names, &position, &other, &ignored) > 0) {
			found = strcmp(name, other) == 0;
			free(other);
		}
	}
	return found;
}

static bool has_listed_parent(struct reader *reader, char *name)
{
	bool found = false;

	for (char *slash = name; !found && (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		found = is_listed(reader, name, POSITION_MASK);
	}
	return found;
}

/* No file may come twice, as each would in the output of find once its directory is walked. Such a
 * name is still checked, since the walk will not come upon one that is missing or behind a link. */
static int keep_distinct(struct reader *reader, struct name_list *list, bool recursive,
			 struct braid_error *err)
{
	uint64_t position = 0;
	void *name;
	int rc = 0;

	if (reader->has_all && (recursive || reader->index.count == 0))
		return braid_spool_append(&list->names, ".", sizeof("."), err);
	for (uint64_t start = 0;
	     rc == 0 && (rc = braid_spool_next(&reader->names, &position, &name, err)) > 0;
	     start = position) {
		char marked[PATH_MAX];
		bool covered = recursive && has_listed_parent(reader, name);

		snprintf(marked, sizeof(marked), "%s%s", covered ? "/" : "", (char *)name);
		rc = is_listed(reader, name, start)
			     ? 0
			     : braid_spool_append(&list->names, marked, strlen(marked) + 1, err);
		free(name);
	}
	return rc;
}

int name_list_load(struct name_list *list, const char *path, const char *root, bool recursive,
		   struct braid_error *err)
{
	struct reader reader = { .root = root, .line = 1 };
	bool piped = strcmp(path, "-") == 0;
	FILE *in = piped ? stdin : fopen(path, "re");

	if (!in)
		return braid_file_error(err, braid_errno(), "open the list");
	int rc = read_names(&reader, in, err);

	if (!piped)
		fclose(in);
	if (rc == 0)
		rc = keep_distinct(&reader, list, recursive, err);
	braid_spool_dispose(&reader.names);
	free(reader.index.hashes);
	return rc;
}

static bool needs_quotes(const char *name)
{
	for (const char *at = name; *at; at++)
		if ((unsigned char)*at < ' ' || *at == '\x7f')
			return true;
	return !*name || strchr("\" \xef\xfe\xff", *name) || name[strlen(name) - 1] == ' ';
}

void name_list_put(FILE *out, const char *name)
{
	flockfile(out);
	if (needs_quotes(name)) {
		fputc('"', out);
		braid_put_percent(out, name);
		fputc('"', out);
	} else {
		fputs(name, out);
	}
	fputc('\n', out);
	fflush(out);
	funlockfile(out);
}
