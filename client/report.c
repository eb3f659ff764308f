#include "report.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>

#include "util.h"
#include "wire/json.h"
#include "wire/text.h"
#include "wire/url.h"

#define NO_WRAP "\033[?7l"
#define WRAP "\033[?7h"
#define MEMORY_REMEDY "free some memory there and run it again"

static struct {
	pthread_mutex_t lock;
	FILE *events;
	bool quiet, status_shown;
	uint64_t lent_us; /* when the terminal was lent, or 0 */
	enum braid_fault first_fault;
	unsigned errors;
} state = { .lock = PTHREAD_MUTEX_INITIALIZER };

static const struct {
	const char *name, *remedy;
} classes[] = {
	[BRAID_FAULT_USAGE] = { "usage", "give --help for the options" },
	[BRAID_FAULT_CREDENTIALS] = { "credentials",
				      "check your proxy with 'braid cred info', and "
				      "your access with the server's administrator" },
	[BRAID_FAULT_NETWORK] = { "network",
				  "check the server and the firewalls, and run it again" },
	[BRAID_FAULT_FILES] = { "files", "fix that and run it again" },
	[BRAID_FAULT_INTEGRITY] = { "integrity", "run it again" },
};

static const char *remedy_for(const struct braid_error *err)
{
	static const struct {
		int code;
		const char *remedy;
	} remedies[] = {
		{ ENOENT, "check the path" },
		{ ENOTDIR, "check the path" },
		{ EACCES, "check its permissions, and those of its directory" },
		{ EPERM, "check its permissions, and those of its directory" },
		{ ENOSPC, "free some space there and run it again" },
		{ EDQUOT, "free some of your quota there and run it again" },
		{ EEXIST, "remove it or choose another name" },
		{ EISDIR, "a directory has that name" },
		{ EBUSY, "run it again when nothing else is using the file" },
		{ EIO, "check the storage" },
		{ ENOMEM, MEMORY_REMEDY },
		{ EMFILE, "raise the limit on open files there (ulimit -Hn) and run it again" },
	};

	if (err->remedy)
		return err->remedy;
	if (err->code == ESTALE && err->fault == BRAID_FAULT_INTEGRITY)
		return "run it again when nothing is writing to the file";
	for (size_t i = 0; err->fault == BRAID_FAULT_FILES && i < BRAID_COUNT(remedies); i++)
		if (remedies[i].code == err->code)
			return remedies[i].remedy;
	return classes[err->fault].remedy;
}

void report_configure(FILE *events, bool quiet)
{
	state.events = events;
	state.quiet = quiet;
}

bool report_wants_events(void)
{
	return state.events;
}

/* Needs the lock. */
static void clear_status(void)
{
	if (state.status_shown)
		fputs("\r\033[J", stderr);
	state.status_shown = false;
}

/* The cursor rests at the line's start, and all below is erased: a window that gets narrower wraps
 * the line, and its first rows would otherwise stay. The next line may be drawn before the new
 * width is known, so it must not wrap. */
void report_status(const char *line)
{
	pthread_mutex_lock(&state.lock);
	if (*line && !state.lent_us) {
		fprintf(stderr, "\r" NO_WRAP "%s\033[J" WRAP "\r", line);
		state.status_shown = true;
	} else {
		clear_status();
	}
	pthread_mutex_unlock(&state.lock);
}

void report_lend_terminal(void)
{
	pthread_mutex_lock(&state.lock);
	clear_status();
	state.lent_us = braid_now_us();
	pthread_mutex_unlock(&state.lock);
}

void report_reclaim_terminal(uint64_t lent_before_us)
{
	pthread_mutex_lock(&state.lock);
	if (state.lent_us < lent_before_us)
		state.lent_us = 0;
	pthread_mutex_unlock(&state.lock);
}

void report_no_memory(void)
{
	fprintf(stderr, "%s: cannot go on: %s; " MEMORY_REMEDY "\n", program_invocation_short_name,
		strerror(ENOMEM));
}

/* Prints the pieces, up to a null, as one line. */
static void say(enum braid_fault fault, const char *const *pieces)
{
	char *line = nullptr;
	size_t len;
	FILE *out = open_memstream(&line, &len);

	for (; out && *pieces; pieces++)
		braid_put_printable(out, *pieces);
	if (out)
		fclose(out);
	pthread_mutex_lock(&state.lock);
	clear_status();
	if (line)
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
	else
		report_no_memory();
	state.errors += fault != BRAID_FAULT_NONE;
	if (!state.first_fault)
		state.first_fault = fault;
	pthread_mutex_unlock(&state.lock);
	free(line);
}

void report_error(const char *origin, const char *path, const struct braid_error *err)
{
	const char *side = err->side == BRAID_SIDE_SOURCE   ? "source"
			   : err->side == BRAID_SIDE_TARGET ? "target"
							    : "";
	json_t *event = report_event("error");

	origin = path ? origin : "";
	const char *slash = path ? braid_url_separator(origin, path) : "";

	say(err->fault,
	    (const char *[]){ origin, slash, path ? path : "", path ? ": " : "", side,
			      *side ? ": " : "", err->text, "; ", remedy_for(err), nullptr });
	if (path)
		report_set_text(event, "path", origin, path);
	if (*side)
		report_set_text(event, "side", "", side);
	report_set_text(event, "class", "", classes[err->fault].name);
	report_set_text(event, "cause", "", err->text);
	report_set_text(event, "remedy", "", remedy_for(err));
	report_emit(event);
}

void report_usage(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	say(BRAID_FAULT_USAGE, (const char *[]){ text, nullptr });
}

void report_note(const char *format, ...)
{
	char text[2 * PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	say(BRAID_FAULT_NONE, (const char *[]){ text, nullptr });
}

void report_warning(const char *format, ...)
{
	json_t *event = report_event("warning");
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (!state.quiet)
		say(BRAID_FAULT_NONE, (const char *[]){ "warning: ", text, nullptr });
	report_set_text(event, "message", "", text);
	report_emit(event);
}

void report_item(FILE *out, const char *change, const char *origin, const char *path,
		 bool directory)
{
	pthread_mutex_lock(&state.lock);
	clear_status();
	fprintf(out, "%-10s ", change);
	braid_put_printable(out, origin);
	fputs(braid_url_separator(origin, path), out);
	braid_put_printable(out, path);
	fputs(directory && *basename(path) ? "/\n" : "\n", out);
	fflush(out); /* or a signal would cut the list short */
	pthread_mutex_unlock(&state.lock);
}

json_t *report_event(const char *name)
{
	return state.events ? json_pack("{ss}", "event", name) : nullptr;
}

void report_set_text(json_t *event, const char *key, const char *prefix, const char *text)
{
	if (!event || !text)
		return;
	char *whole;

	if (asprintf(&whole, "%s%s%s", prefix, braid_url_separator(prefix, text), text) < 0)
		return;
	braid_json_set_text(event, key, whole);
	free(whole);
}

void report_set_number(json_t *event, const char *key, uint64_t number)
{
	if (event)
		json_object_set_new(event, key, json_integer((json_int_t)number));
}

void report_emit(json_t *event)
{
	if (!event)
		return;
	pthread_mutex_lock(&state.lock);
	clear_status();
	json_dumpf(event, state.events, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
	fputc('\n', state.events);
	fflush(state.events);
	pthread_mutex_unlock(&state.lock);
	json_decref(event);
}

unsigned report_error_count(void)
{
	pthread_mutex_lock(&state.lock);
	unsigned errors = state.errors;

	pthread_mutex_unlock(&state.lock);
	return errors;
}

int report_finish(void)
{
	struct braid_error err;

	state.events = nullptr;
	if (fflush(stdout) != 0 || ferror(stdout)) {
		braid_file_error(&err, braid_errno(), "write to standard output");
		report_error("", nullptr, &err);
	}
	return (int)state.first_fault;
}
