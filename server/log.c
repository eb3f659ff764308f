#include "log.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "store/file.h"
#include "util.h"
#include "wire/text.h"

static const char *const names[] = { "ERROR", "WARN", "INFO", "TRANSFER", "DUMP", "ALL" };
enum { ALL = BRAID_COUNT(names) - 1 };

static int log_fd = STDERR_FILENO;
static unsigned enabled = LOG_ERROR;

bool log_parse_levels(const char *text, unsigned *levels)
{
	*levels = 0;
	do {
		unsigned i = 0;

		while (i <= ALL && !braid_scan_word(&text, names[i]))
			i++;
		if (i > ALL)
			return false;
		*levels |= i == ALL ? ~0U : 1U << i;
	} while (braid_scan_word(&text, ","));
	return !*text;
}

int log_open(const char *path, unsigned levels)
{
	int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640) : log_fd;

	if (fd < 0)
		return braid_errno();
	log_fd = fd;
	enabled = levels;
	return 0;
}

void log_line(enum log_level level, const char *format, ...)
{
	char message[2 * PATH_MAX], stamp[32], *line = NULL;
	size_t len = 0;
	FILE *out = enabled & level ? open_memstream(&line, &len) : NULL;
	time_t now = time(NULL);
	struct tm fields;
	va_list args;

	if (!out)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &fields));
	fprintf(out, "%s [%d] %s ", stamp, getpid(), names[__builtin_ctz(level)]);
	braid_put_printable(out, message);
	fputc('\n', out);
	if (fclose(out) == 0)
		braid_file_write(log_fd, line, len, -1);
	free(line);
}
