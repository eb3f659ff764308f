/* Cuts a byte stream into lines, for commands, replies and listings. Zeroed is empty. */
#pragma once
#include <stddef.h>
#include <sys/types.h>

/* An ADAT line with a long certificate chain takes about 20 KB. */
enum { BRAID_LINE_MAX = 65536 };

struct braid_lines {
	size_t start, end, scanned;
	bool crlf_only; /* a bare LF is data, as in the names of a listing */
	char bytes[BRAID_LINE_MAX];
};

/* Where to put more input, and how much fits. Invalidates lines that were returned before. */
char *braid_lines_space(struct braid_lines *lines, size_t *room);
void braid_lines_added(struct braid_lines *lines, size_t len);

/* Points *line at the next line, with a NUL in place of its line end, and returns its length.
 * Returns -EAGAIN if it is not whole yet, or -EMSGSIZE if it can never fit. */
ssize_t braid_lines_next(struct braid_lines *lines, char **line);

static inline void braid_lines_reset(struct braid_lines *lines)
{
	lines->start = lines->end = lines->scanned = 0;
}

/* What has not been returned as a line. */
static inline const char *braid_lines_rest(const struct braid_lines *lines, size_t *len)
{
	*len = lines->end - lines->start;
	return lines->bytes + lines->start;
}

static inline bool braid_lines_empty(const struct braid_lines *lines)
{
	return lines->start == lines->end;
}
