#include "gsi/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"

static bool refill(struct braid_words *words)
{
	if (getline(&words->line, &words->capacity, words->file) < 0) {
		free(words->line);
		words->line = words->rest = nullptr;
		return false;
	}
	bool bom = words->line_number == 0 && strncmp(words->line, "\xef\xbb\xbf", 3) == 0;

	words->rest = words->line + (bom ? 3 : 0);
	return true;
}

bool braid_words_next_line(struct braid_words *words)
{
	if ((!words->rest || !*words->rest) && !refill(words))
		return false;
	char *end = words->rest + strcspn(words->rest, "\r\n");

	words->cursor = words->rest;
	words->rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
	*end = '\0';
	words->line_number++;
	words->unclosed_quote = false;
	return true;
}

static char *quoted(struct braid_words *words, char quote)
{
	char *word = words->cursor + 1, *in = word, *out = word;

	for (; *in != quote; in++, out++) {
		if (!*in) {
			words->unclosed_quote = true;
			*words->cursor = '\0';
			return nullptr;
		}
		if (quote != '"' || *in != '\\' || !in[1]) {
			*out = *in;
		} else if (in[1] == 'x' && isxdigit((unsigned char)in[2]) &&
			   isxdigit((unsigned char)in[3]) && (in[2] != '0' || in[3] != '0')) {
			*out = (char)strtoul((char[]){ in[2], in[3], '\0' }, nullptr, 16);
			in += 3;
		} else {
			*out = *++in;
		}
	}
	*out = '\0';
	words->cursor = in + 1;
	return word;
}

char *braid_words_next(struct braid_words *words)
{
	char *word = words->cursor += strspn(words->cursor, BLANKS);

	if (!*word || *word == '#')
		return nullptr;
	if (*word == '"' || *word == '\'')
		return quoted(words, *word);
	words->cursor += strcspn(word, BLANKS);
	if (*words->cursor)
		*words->cursor++ = '\0';
	return word;
}
