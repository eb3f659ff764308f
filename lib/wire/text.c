#include "wire/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <wchar.h>
#include <wctype.h>

bool braid_scan_number(const char **cursor, unsigned base, uint64_t max, uint64_t *value)
{
	const char *at = *cursor;
	uint64_t total = 0;

	for (unsigned digit; (digit = (unsigned)(*at - '0')) < base; at++) {
		if (digit > max || total > (max - digit) / base)
			return false;
		total = total * base + digit;
	}
	if (at == *cursor)
		return false;
	*cursor = at;
	*value = total;
	return true;
}

bool braid_parse_number(const char *text, uint64_t max, uint64_t *value)
{
	return braid_scan_number(&text, 10, max, value) && *text == '\0';
}

bool braid_scan_word(const char **cursor, const char *word)
{
	size_t len = strlen(word);

	if (strncasecmp(*cursor, word, len) != 0)
		return false;
	*cursor += len;
	return true;
}

bool braid_text_is(const char *text, const char *word)
{
	return strcasecmp(text, word) == 0;
}

bool braid_scan_item(const char **list, char *item, size_t size)
{
	if (!*list || !*(*list += strspn(*list, ", \t")))
		return false;
	size_t len = strcspn(*list, ","), kept = len;

	while (strchr(" \t", (*list)[kept - 1]))
		kept--;
	snprintf(item, size, "%.*s", (int)kept, *list);
	*list += len;
	return true;
}

void braid_put_percent(FILE *out, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at <= ' ' || *at > '~' || strchr("%=;", *at))
			fprintf(out, "%%%02X", *at);
		else
			fputc(*at, out);
	}
}

bool braid_percent_decode(char *text)
{
	char *out = text;

	for (const char *in = text; *in; in++, out++) {
		if (*in == '%' && isxdigit((unsigned char)in[1]) &&
		    isxdigit((unsigned char)in[2])) {
			*out = (char)strtoul((char[]){ in[1], in[2], '\0' }, nullptr, 16);
			if (*out == '\0')
				return false;
			in += 2;
		} else {
			*out = *in;
		}
	}
	*out = '\0';
	return true;
}

void braid_put_printable(FILE *out, const char *text)
{
	for (size_t left = strlen(text); left > 0;) {
		mbstate_t state = {};
		wchar_t wide;
		size_t len = mbrtowc(&wide, text, left, &state);

		if (len <= left && iswprint((wint_t)wide)) {
			fwrite(text, 1, len, out);
		} else {
			len = 1;
			fprintf(out, "\\x%02x", (unsigned char)*text);
		}
		text += len;
		left -= len;
	}
}

void braid_put_error(FILE *out, const char *program, const struct braid_error *err)
{
	fprintf(out, "%s: ", program);
	braid_put_printable(out, err->text);
	fprintf(out, "%s%s\n", err->remedy ? "; " : "", err->remedy ? err->remedy : "");
}

void braid_format_hex(char *out, const void *data, size_t len)
{
	static const char digits[] = "0123456789abcdef";

	for (const uint8_t *byte = data; len > 0; byte++, len--) {
		*out++ = digits[*byte >> 4];
		*out++ = digits[*byte & 15];
	}
	*out = '\0';
}

int braid_text_order(const void *a, const void *b)
{
	return strcmp(a, b);
}
