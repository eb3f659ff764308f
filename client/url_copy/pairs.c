/* The files that list pairs: SOURCE TARGET [OFFSET[,LENGTH]] [anything] */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "gsi/words.h"
#include "url_copy.h"
#include "util.h"
#include "wire/text.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)

static int append(struct braid_spool *pairs, const char *source, const char *target,
		  struct braid_range part, struct braid_error *err)
{
	size_t size =
		source && target ? sizeof(struct pair) + strlen(source) + strlen(target) + 2 : 0;
	struct pair *pair = size ? malloc(size) : nullptr;

	if (!pair)
		return braid_no_memory(err);
	pair->part = part;
	stpcpy(stpcpy(pair->text, source) + 1, target);
	int rc = braid_spool_append(pairs, pair, size, err);

	free(pair);
	return rc;
}

/* So that a list with a bad line is refused before any of it is copied. */
static int check_url(const char *text, struct braid_error *err)
{
	struct braid_url url = {};
	int rc = text ? braid_url_parse(&url, text, err) : braid_no_memory(err);

	if (rc == 0 && strlen(url.path) >= PATH_MAX)
		rc = refuse(err, "the path is longer than %d bytes", PATH_MAX - 1);
	braid_url_dispose(&url);
	return rc;
}

int pairs_add(struct braid_spool *pairs, const char *source, const char *target, uint64_t offset,
	      uint64_t length, struct braid_error *err)
{
	char *from = operand_normalize(source, true), *to = operand_normalize(target, false);
	struct braid_range part = { offset, offset || length < INT64_MAX
						    ? MIN(offset + length, INT64_MAX)
						    : 0 };
	int rc = check_url(from, err);

	if (rc == 0)
		rc = check_url(to, err);
	if (rc == 0)
		rc = append(pairs, from, to, part, err);
	free(from);
	free(to);
	return rc;
}

static char *below(const char *directory, size_t len, const char *name)
{
	char *url = nullptr;
	size_t url_len;
	FILE *out = open_memstream(&url, &url_len);

	if (out) {
		fprintf(out, "%.*s%s", (int)len, directory, directory[len - 1] == '/' ? "" : "/");
		operand_put_escaped(out, name, "");
		fclose(out);
	}
	return url;
}

int pairs_add_below(struct braid_spool *pairs, const struct pair *top, const char *name,
		    struct braid_error *err)
{
	if (!name)
		return append(pairs, top->text, pair_target(top), top->part, err);
	char *from = below(top->text, (size_t)(basename(top->text) - top->text), name),
	     *to = below(pair_target(top), strlen(pair_target(top)), name);
	int rc = append(pairs, from, to, top->part, err);

	free(from);
	free(to);
	return rc;
}

/* -1 leaves the value as it is. */
static bool scan_extent(const char **cursor, uint64_t *value)
{
	return braid_scan_word(cursor, "-1") || braid_scan_number(cursor, 10, INT64_MAX, value);
}

static int take_line(struct braid_spool *pairs, struct braid_words *words,
		     const struct flags *flags, bool is_dump, struct braid_error *err)
{
	const char *source = braid_words_next(words),
		   *target = source ? braid_words_next(words) : nullptr;
	const char *extent = target ? braid_words_next(words) : nullptr;
	uint64_t offset = is_dump ? 0 : flags->offset, length = is_dump ? INT64_MAX : flags->length;

	if (!source && !words->unclosed_quote)
		return 0;
	if (!target ||
	    (extent &&
	     (!scan_extent(&extent, &offset) ||
	      (braid_scan_word(&extent, ",") && !scan_extent(&extent, &length)) || *extent)))
		return refuse(err, "it is not SOURCE TARGET [OFFSET[,LENGTH]]%s",
			      words->unclosed_quote ? ": a quote is not closed"
						    : ", with %20 for a blank in a URL");
	/* globus-url-copy records how far it has sent, which the target may never have stored. */
	if (is_dump && length == INT64_MAX)
		offset = 0;
	return length ? pairs_add(pairs, source, target, offset, length, err) : 0;
}

int pairs_load(struct braid_spool *pairs, const char *path, const struct flags *flags, bool is_dump,
	       struct braid_error *err)
{
	struct braid_words words = { .file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re") };
	int rc = 0;

	if (!words.file)
		return braid_file_error(err, braid_errno(), "read the list");
	while (rc == 0 && braid_words_next_line(&words))
		rc = take_line(pairs, &words, flags, is_dump, err);
	if (rc < 0)
		braid_error_set(err, err->fault, err->code, "line %u: %s", words.line_number,
				err->text);
	else if (ferror(words.file))
		rc = braid_file_error(err, braid_errno(), "read the list");
	free(words.line);
	if (words.file != stdin)
		fclose(words.file);
	return rc;
}

static void put_quoted(FILE *out, const char *url)
{
	fputc('"', out);
	for (; *url; url++)
		fprintf(out, (unsigned char)*url < ' ' || strchr("\"\\", *url) ? "%%%02X" : "%c",
			(unsigned char)*url);
	fputs("\" ", out);
}

static int put_pairs(FILE *out, struct braid_spool *pairs, struct braid_error *err)
{
	uint64_t position = 0;
	void *record;
	int rc;

	while ((rc = braid_spool_next(pairs, &position, &record, err)) > 0) {
		const struct pair *pair = record;

		put_quoted(out, pair->text);
		put_quoted(out, pair_target(pair));
		fprintf(out, "%" PRIu64 ",%" PRId64 "\n", pair->part.start,
			pair->part.end ? (int64_t)(pair->part.end - pair->part.start) : -1);
		free(record);
	}
	return rc < 0 ? rc
		      : braid_file_error(err, fflush(out) != 0 ? braid_errno() : 0,
					 "write the list");
}

int pairs_save(struct braid_spool *pairs, const char *path, struct braid_error *err)
{
	char temporary[PATH_MAX + 8];

	if (strcmp(path, "-") == 0)
		return put_pairs(stdout, pairs, err);
	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
	int fd = mkstemp(temporary); /* private, since a URL may hold a password */
	FILE *out = fd < 0 ? nullptr : fdopen(fd, "w");
	int rc = out ? put_pairs(out, pairs, err)
		     : braid_file_error(err, braid_errno(), "create the list");

	if (fd < 0)
		return rc;
	if (rc == 0 && (fsync(fd) < 0 || rename(temporary, path) < 0))
		rc = braid_file_error(err, braid_errno(), "write the list");
	if (rc < 0)
		unlink(temporary);
	if (out)
		fclose(out);
	else
		close(fd);
	return rc;
}
