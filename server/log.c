#include "log.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "options.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

static const char *const names[] = { "ERROR", "WARN", "TRANSFER", "INFO", "DUMP", "ALL" };

enum { ALL = BRAID_COUNT(names) - 1, NOWHERE = -1, SYSLOG = -2 };

static int books[BOOKS] = { STDERR_FILENO, NOWHERE, NOWHERE };
static unsigned enabled = LEVEL_ERROR;
static bool to_journal;

bool log_parse_levels(const char *text, unsigned *levels)
{
	uint64_t number = 0;
	bool numeric = braid_parse_number(text, UINT8_MAX, &number);
	char word[16];

	*levels = (unsigned)number;
	while (!numeric && braid_scan_item(&text, word, sizeof(word))) {
		unsigned i = 0;

		while (i <= ALL && strcasecmp(word, names[i]) != 0)
			i++;
		if (i > ALL)
			return false;
		*levels |= i == ALL ? ~0U : 1U << i;
	}
	return numeric || *levels;
}

/* Leaves *fd as it is if there is no path. */
static int open_file(int *fd, const char *path, int mode, struct braid_error *err)
{
	struct stat st;

	if (!path)
		return 0;
	*fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
	if (*fd < 0)
		return braid_fail(err, BRAID_FAULT_FILES, EIO, "cannot open the log file %s: %m",
				  path);
	if (mode != UNSET && fstat(*fd, &st) == 0 && S_ISREG(st.st_mode))
		fchmod(*fd, (mode_t)mode);
	return 0;
}

/* systemd names the stream that it has connected to the journal. */
static bool stderr_is_journal(void)
{
	const char *named = getenv("JOURNAL_STREAM");
	char actual[64];
	struct stat st;

	if (!named || fstat(STDERR_FILENO, &st) < 0)
		return false;
	snprintf(actual, sizeof(actual), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	return strcmp(named, actual) == 0;
}

int log_open(const struct options *options, struct braid_error *err)
{
	const char *paths[BOOKS] = { options->log_single, options->log_transfer,
				     options->log_json };
	const char *module = options->log_module;
	int fresh[BOOKS] = { STDERR_FILENO, NOWHERE, NOWHERE }, rc = 0;
	char own[PATH_MAX];

	if (!*paths && options->log_unique) {
		snprintf(own, sizeof(own), "%sgridftp.%d.log", options->log_unique, getpid());
		*paths = own;
	}
	/* Under inetd and ssh, standard error leads to the client. */
	if ((module && braid_scan_word(&module, "syslog")) ||
	    (!*paths && (options->inetd || options->ssh || options->detach))) {
		openlog("braid-server", LOG_PID | LOG_NDELAY, LOG_DAEMON);
		*fresh = SYSLOG;
		*paths = nullptr;
	}
	for (size_t i = 0; i < BOOKS && rc == 0; i++)
		rc = open_file(&fresh[i], paths[i], options->log_filemode, err);
	for (size_t i = 0; i < BOOKS; i++) {
		int spare = rc < 0 ? fresh[i] : books[i];

		if (spare > STDERR_FILENO)
			close(spare);
		books[i] = rc < 0 ? books[i] : fresh[i];
	}
	/* An ssh user cannot write to the logs that the site's configuration names. */
	if (rc < 0 && options->ssh) {
		openlog("braid-server", LOG_PID | LOG_NDELAY, LOG_DAEMON);
		*books = SYSLOG;
	} else if (rc < 0) {
		return rc;
	}
	enabled = options->log_level;
	to_journal = *books == STDERR_FILENO && stderr_is_journal();
	return 0;
}

void log_no_memory(void)
{
	static const char text[] = "ERROR Cannot allocate memory\n";

	if (*books == SYSLOG)
		syslog(LOG_ERR, "%s", text);
	else
		braid_file_write(*books, text, strlen(text), -1);
}

static int priority_of(enum log_level level)
{
	return level == LEVEL_ERROR  ? LOG_ERR
	       : level == LEVEL_WARN ? LOG_WARNING
	       : level == LEVEL_DUMP ? LOG_DEBUG
				     : LOG_INFO;
}

/* The journal and syslog add the time and the process themselves. */
bool log_begin(struct log_entry *entry, enum log_book book, enum log_level level)
{
	time_t now = time(nullptr);
	struct tm fields;
	char stamp[32];

	if (book == BOOK_JSON && books[book] == NOWHERE)
		book = BOOK_GENERAL;
	*entry = (struct log_entry){ .book = book, .level = level };
	if (books[book] == NOWHERE || (book == BOOK_GENERAL && !(enabled & level)) ||
	    !(entry->out = open_memstream(&entry->text, &entry->len)))
		return false;
	if (book != BOOK_GENERAL)
		return true;
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &fields));
	if (to_journal)
		fprintf(entry->out, "<%d>", priority_of(level));
	else if (books[book] != SYSLOG)
		fprintf(entry->out, "%s [%d] ", stamp, getpid());
	if (!to_journal)
		fprintf(entry->out, "%s ", names[__builtin_ctz(level)]);
	return true;
}

void log_end(struct log_entry *entry)
{
	fputc('\n', entry->out);
	bool whole = fclose(entry->out) == 0 && entry->text;

	if (whole && books[entry->book] == SYSLOG)
		syslog(priority_of(entry->level), "%s", entry->text);
	else if (whole)
		braid_file_write(books[entry->book], entry->text, entry->len, -1);
	free(entry->text);
}

void log_line(enum log_level level, const char *format, ...)
{
	char message[2 * PATH_MAX];
	struct log_entry entry;
	va_list args;

	if (!log_begin(&entry, BOOK_GENERAL, level))
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	braid_put_printable(entry.out, message);
	log_end(&entry);
}
