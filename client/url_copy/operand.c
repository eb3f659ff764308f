/* Sources and targets as globus-url-copy reads them. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "url_copy.h"
#include "wire/text.h"

#define WILDCARDS "*?["

void operand_put_escaped(FILE *out, const char *text, const char *spared)
{
	for (; *text; text++)
		if ((isascii(*text) && isalnum(*text)) || strchr("/-._~", *text) ||
		    strchr(spared, *text))
			fputc(*text, out);
		else
			fprintf(out, "%%%02X", (unsigned char)*text);
}

char *operand_normalize(const char *text, bool is_source)
{
	size_t scheme_len = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"),
	       len;
	char cwd[PATH_MAX] = "", *url = nullptr;
	const char *rest = text;

	if (!*text || strcmp(text, "-") == 0 || strncmp(text + scheme_len, "://", 3) == 0)
		return strdup(text);
	if (braid_scan_word(&rest, "file:/"))
		return asprintf(&url, "file:///%s", rest) < 0 ? nullptr : url;
	FILE *out = *text == '/' || getcwd(cwd, sizeof(cwd)) ? open_memstream(&url, &len) : nullptr;

	if (!out)
		return nullptr;
	fputs("file://", out);
	operand_put_escaped(out, cwd, "");
	fputs(*cwd && cwd[1] ? "/" : "", out);
	/* A path is a pattern only if nothing has that very name. */
	operand_put_escaped(out, text, is_source && access(text, F_OK) < 0 ? WILDCARDS "]!" : "");
	fclose(out);
	return url;
}

/* What was escaped in the URL stands for itself. */
static char *rule_for(const char *name)
{
	char *rule = malloc(2 * strlen(name) + 2);

	for (char *end = rule ? stpcpy(rule, "/") : nullptr; rule && *name; name++) {
		if (*name == '\\' || (*name == '%' && isxdigit((unsigned char)name[1]) &&
				      isxdigit((unsigned char)name[2])))
			*end++ = '\\';
		if (*name != '*' || name[1] != '*')
			*end++ = *name;
		*end = '\0';
	}
	if (rule)
		braid_percent_decode(rule);
	return rule;
}

int operand_parse(struct operand *operand, const char *text, bool is_source,
		  const struct flags *flags, struct braid_error *err)
{
	const char *authority = strstr(text, "://"),
		   *path = authority ? strchr(authority + 3, '/') : nullptr;
	const char *name = basename(text);
	bool wild = is_source && path && strpbrk(name, WILDCARDS);
	char *plain = strndup(text, wild ? (size_t)(name - text) : strlen(text));
	struct braid_url *url = &operand->url;

	*operand = (struct operand){ .pattern = wild ? rule_for(name) : nullptr };
	int rc = !plain || (wild && !operand->pattern) ? braid_no_memory(err)
						       : braid_url_parse(url, plain, err);

	free(plain);
	if (url->scheme == BRAID_SCHEME_STDIO)
		url->path = "-";
	if (rc == 0 && flags->relative && braid_url_is_remote(url) && *url->path == '/')
		url->path = url->path[1] ? url->path + 1 : "./";
	return rc;
}

void operand_dispose(struct operand *operand)
{
	braid_url_dispose(&operand->url);
	free(operand->pattern);
}
