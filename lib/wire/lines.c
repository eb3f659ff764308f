#include "wire/lines.h"

#include <errno.h>
#include <string.h>

char *braid_lines_space(struct braid_lines *lines, size_t *room)
{
	if (lines->start > 0) {
		memmove(lines->bytes, lines->bytes + lines->start, lines->end - lines->start);
		lines->end -= lines->start;
		lines->scanned -= lines->start;
		lines->start = 0;
	}
	*room = sizeof(lines->bytes) - lines->end;
	return lines->bytes + lines->end;
}

void braid_lines_added(struct braid_lines *lines, size_t len)
{
	lines->end += len;
}

ssize_t braid_lines_next(struct braid_lines *lines, char **line)
{
	char *start = lines->bytes + lines->start, *end;

	while ((end = memchr(lines->bytes + lines->scanned, '\n', lines->end - lines->scanned))) {
		bool crlf = end > start && end[-1] == '\r';

		lines->scanned = (size_t)(end + 1 - lines->bytes);
		if (!crlf && lines->crlf_only)
			continue;
		lines->start = lines->scanned;
		end -= crlf;
		*end = '\0';
		*line = start;
		return end - start;
	}
	lines->scanned = lines->end;
	return lines->end - lines->start == sizeof(lines->bytes) ? -EMSGSIZE : -EAGAIN;
}
