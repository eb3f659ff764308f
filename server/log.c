#include "log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "engine/worker.h"
#include "options.h"
#include "store/file.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

static const char *const names[] = { "ERROR", "WARN", "TRANSFER", "INFO", "DUMP", "ALL" };

enum { ALL = BRAID_COUNT(names) - 1, SYSLOG = -1 };

static int log_fd = STDERR_FILENO, transfer_fd = -1;
static unsigned enabled = LEVEL_ERROR;
static char host[HOST_NAME_MAX + 1];

bool log_parse_levels(const char *text, unsigned *levels)
{
	uint64_t number = 0;
	bool numeric = braid_parse_number(text, UINT8_MAX, &number);
	char word[16];

	*levels = (unsigned)number;
	while (!numeric && options_next_word(&text, word, sizeof(word))) {
		unsigned i = 0;

		while (i <= ALL && strcasecmp(word, names[i]) != 0)
			i++;
		if (i > ALL)
			return false;
		*levels |= i == ALL ? ~0U : 1U << i;
	}
	return numeric || *levels;
}

static int open_file(int *slot, const char *path, int mode, struct braid_error *err)
{
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
	struct stat st;

	if (fd < 0)
		return braid_fail(err, BRAID_FAULT_FILES, EIO, "cannot open the log file %s: %m",
				  path);
	if (mode != UNSET && fstat(fd, &st) == 0 && S_ISREG(st.st_mode))
		fchmod(fd, (mode_t)mode);
	if (*slot > STDERR_FILENO)
		close(*slot);
	*slot = fd;
	return 0;
}

int log_open(const struct options *options, struct braid_error *err)
{
	const char *module = options->log_module, *path = options->log_single;
	char own[PATH_MAX];
	int rc = 0;

	if (!path && options->log_unique) {
		snprintf(own, sizeof(own), "%sgridftp.%d.log", options->log_unique, getpid());
		path = own;
	}
	enabled = options->log_level;
	gethostname(host, sizeof(host) - 1);
	/* Under inetd and ssh, standard error leads to the client. */
	if ((module && braid_scan_word(&module, "syslog")) ||
	    (!path && (options->inetd || options->ssh || options->detach))) {
		openlog("braid-server", LOG_PID | LOG_NDELAY, LOG_DAEMON);
		log_fd = SYSLOG;
	} else if (path) {
		rc = open_file(&log_fd, path, options->log_filemode, err);
	}
	if (rc == 0 && options->log_transfer)
		rc = open_file(&transfer_fd, options->log_transfer, options->log_filemode, err);
	return rc;
}

struct line {
	FILE *out;
	char *text;
	size_t len;
};

static bool begin(struct line *line)
{
	*line = (struct line){ 0 };
	return (line->out = open_memstream(&line->text, &line->len));
}

static void end(struct line *line, int fd, enum log_level level)
{
	fputc('\n', line->out);
	bool whole = fclose(line->out) == 0;

	if (whole && fd == SYSLOG)
		syslog(level == LEVEL_ERROR  ? LOG_ERR
		       : level == LEVEL_WARN ? LOG_WARNING
					     : LOG_INFO,
		       "%s", line->text);
	else if (whole)
		braid_file_write(fd, line->text, line->len, -1);
	free(line->text);
}

void log_line(enum log_level level, const char *format, ...)
{
	char message[2 * PATH_MAX], stamp[32];
	time_t now = time(NULL);
	struct line line;
	struct tm fields;
	va_list args;

	if (!(enabled & level) || !begin(&line))
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &fields));
	if (log_fd != SYSLOG)
		fprintf(line.out, "%s [%d] ", stamp, getpid());
	fprintf(line.out, "%s ", names[__builtin_ctz(level)]);
	braid_put_printable(line.out, message);
	end(&line, log_fd, level);
}

static void put_time(FILE *out, const char *key, uint64_t us)
{
	char text[BRAID_FTP_TIME_SIZE];

	braid_ftp_format_time(text, (time_t)(us / 1000000));
	fprintf(out, "%s=%s.%06u ", key, text, (unsigned)(us % 1000000));
}

/* Globus leaves a name as it is, and so does this, unless it could pass for a field or a line. */
static void put_name(FILE *out, const char *name)
{
	const char *last_equals = strrchr(name, '=');

	for (; *name; name++)
		if ((unsigned char)*name < ' ' ||
		    (*name == ' ' && last_equals && name < last_equals))
			fprintf(out, "\\x%02x", *name);
		else
			fputc(*name, out);
}

void log_transfer(const struct transfer_record *record)
{
	uint64_t now_us = braid_clock_us(CLOCK_REALTIME);
	char text[BRAID_ADDRESS_TEXT];
	struct line line;

	log_line(record->err ? LEVEL_WARN : LEVEL_TRANSFER,
		 "%s %s by %s at %s: %s, %" PRIu64 " bytes in %.3f s", record->verb, record->path,
		 record->user, braid_address_format(record->client, text),
		 record->err ? record->err->text : "complete", record->bytes,
		 (double)record->elapsed_us / 1e6);
	if (transfer_fd < 0 || !record->data_peer || !begin(&line))
		return;
	put_time(line.out, "DATE", now_us);
	fprintf(line.out, "HOST=%s PROG=braid-server NL.EVNT=FTP_INFO ", host);
	put_time(line.out, "START", now_us - record->elapsed_us);
	fprintf(line.out, "USER=%s FILE=", record->user);
	put_name(line.out, record->path);
	fprintf(line.out,
		" BUFFER=0 BLOCK=%zu NBYTES=%" PRIu64
		" VOLUME=/ STREAMS=%u STRIPES=%u DEST=[%s] TYPE=%s CODE=%d TASKID=",
		BRAID_CHUNK, record->bytes, record->streams, record->stripes,
		braid_address_format_host(record->data_peer, text), record->verb,
		record->reply_code);
	braid_put_percent(line.out, *record->task ? record->task : "none");
	end(&line, transfer_fd, LEVEL_TRANSFER);
}
