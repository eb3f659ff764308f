/* Reads the line-and-word files that people edit, such as grid-mapfile and gridftp.conf. A BOM, CR
 * or CRLF, tabs, blank lines and # comments make no difference. */
#pragma once
#include <stdio.h>

struct braid_words {
	FILE *file;
	char *line, *cursor;
	char *rest; /* the lines that were read with this one, where a bare CR ends them */
	size_t capacity;
	unsigned line_number;
	bool unclosed_quote; /* seen on the current line */
};

/* Moves to the next line. Returns false at the end of the file, having freed the line. */
bool braid_words_next_line(struct braid_words *words);
/* The next word of the line, or null. A word is bare, or in single or double quotes; within double
 * quotes, \xHH is a byte and a backslash before another character is that character. */
char *braid_words_next(struct braid_words *words);
