/* Numbers and escapes in protocol text. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "error.h"

/* Reads digits in base 8 or 10, with no sign or blank, and moves *cursor past them. Returns false
 * if there are none or the value is above max. */
bool braid_scan_number(const char **cursor, unsigned base, uint64_t max, uint64_t *value);
/* The same for a whole decimal string. */
bool braid_parse_number(const char *text, uint64_t max, uint64_t *value);
/* Moves *cursor past word if it starts with it, in any letter case. */
bool braid_scan_word(const char **cursor, const char *word);
/* Whether text is that word, in any letter case. */
bool braid_text_is(const char *text, const char *word);
/* Steps through a list that commas separate, leaving out the blanks around each item. One that does
 * not fit is cut short. Returns false at the list's end; takes a null list. */
bool braid_scan_item(const char **list, char *item, size_t size);

/* Writes text with %XX for each byte that is not graphic ASCII, and for '%', '=' and ';'. */
void braid_put_percent(FILE *out, const char *text);
/* Decodes %XX in place; a '%' without two hex digits is itself. Returns false for %00. */
bool braid_percent_decode(char *text);

/* Writes text that is safe on a terminal and in a log: \xHH stands for each byte of a character
 * that LC_CTYPE cannot print. */
void braid_put_printable(FILE *out, const char *text);
/* The line "PROGRAM: CAUSE; REMEDY". */
void braid_put_error(FILE *out, const char *program, const struct braid_error *err);

/* Writes 2 * len lower-case digits and a NUL. */
void braid_format_hex(char *out, const void *data, size_t len);

/* strcmp, for qsort and tsearch. */
int braid_text_order(const void *a, const void *b);
