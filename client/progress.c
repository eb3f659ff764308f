#include "progress.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "report.h"
#include "util.h"

enum { LINE_MAX_COLUMNS = 120, BAR_MIN = 8, TEXT = 32 };

static char *size_text(char out[TEXT], double bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
	size_t unit = 0;

	for (; bytes >= 1000 && unit + 1 < BRAID_COUNT(units); unit++)
		bytes /= 1024;
	snprintf(out, TEXT, "%.*f %s", unit > 0 && bytes < 100, bytes, units[unit]);
	return out;
}

void progress_init(struct progress *progress, bool quiet)
{
	uint64_t now = braid_now_us();

	*progress = (struct progress){
		.on_terminal = !quiet && !report_wants_events() && isatty(STDERR_FILENO),
		.started_us = now,
		.event_us = now,
		.sample_us = now,
	};
}

/* Averages over about the last five seconds, or over the whole job while it is younger. */
static void update_rates(struct progress *progress, uint64_t now)
{
	uint64_t bytes = progress->bytes, files = progress->files;
	double step = (double)(now - progress->sample_us) / 1e6;
	double window = MAX(step, MIN(5.0, (double)(now - progress->started_us) / 1e6));
	double more_bytes = MAX(0.0, (double)bytes - (double)progress->sample_bytes);

	progress->byte_rate += (more_bytes - progress->byte_rate * step) / window;
	progress->file_rate +=
		((double)(files - progress->sample_files) - progress->file_rate * step) / window;
	progress->sample_us = now;
	progress->sample_bytes = bytes;
	progress->sample_files = files;
}

/* Negative while it cannot be told. */
static double seconds_left(const struct progress *progress)
{
	double bytes = (double)progress->bytes_total - (double)progress->bytes;
	double files = (double)progress->files_total - (double)progress->files;

	if (!progress->total_known)
		return -1;
	if (bytes > 0)
		return progress->byte_rate >= 1 ? bytes / progress->byte_rate : -1;
	return progress->file_rate > 0.01 ? MAX(files, 0.0) / progress->file_rate : 0;
}

static size_t columns(void)
{
	struct winsize size;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col < 2)
		return 79;
	return MIN(size.ws_col - 1U, LINE_MAX_COLUMNS);
}

/* A narrow terminal loses the bar first, then the fields from the last to the first. */
static void draw(const struct progress *progress)
{
	char fields[4][3 * TEXT], first[TEXT], second[TEXT], text[sizeof(fields)] = "";
	char line[LINE_MAX_COLUMNS + sizeof(text)];
	const char *more = progress->total_known ? "" : "+";
	uint64_t total = MAX(progress->bytes_total, progress->bytes);
	double left = seconds_left(progress);
	uint64_t whole = (uint64_t)MIN(MAX(left, 0.0) + 0.5, 1e9);
	size_t width = columns(), used = 0;

	snprintf(fields[0], sizeof(*fields), "%s/%s%s", size_text(first, (double)progress->bytes),
		 size_text(second, (double)total), more);
	snprintf(fields[1], sizeof(*fields), "  %s/s", size_text(first, progress->byte_rate));
	snprintf(fields[2], sizeof(*fields), "  %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 " left",
		 whole / 3600, whole / 60 % 60, whole % 60);
	if (left < 0)
		stpcpy(fields[2], "  -:--:-- left");
	snprintf(fields[3], sizeof(*fields), "  %" PRIu64 "/%" PRIu64 "%s files", progress->files,
		 progress->files_total, more);
	for (size_t i = 0; i < BRAID_COUNT(fields) && used + strlen(fields[i]) <= width; i++)
		used = (size_t)(stpcpy(text + used, fields[i]) - text);

	/* The bar keeps its length as the figures change theirs. */
	size_t reserved = MAX(used, 62) + sizeof("[] 100% ");
	size_t bar = width >= reserved + BAR_MIN ? width - reserved : 0;
	double share = total ? (double)progress->bytes / (double)total : 0;
	char *at = line;

	if (bar) {
		*at++ = '[';
		for (size_t i = 0; i < bar; i++)
			*at++ = (double)i + 0.5 < share * (double)bar ? '#' : '.';
		at += sprintf(at, "] %3d%% ", (int)(100 * share));
	}
	stpcpy(at, text);
	report_status(line);
}

static json_t *counts_event(const struct progress *progress, const char *name, double seconds)
{
	json_t *event = report_event(name);

	report_set_number(event, "bytes", progress->bytes);
	report_set_number(event, "bytes_total", progress->bytes_total);
	report_set_number(event, "files", progress->files);
	report_set_number(event, "files_total", progress->files_total);
	json_object_set_new(event, "seconds", json_real(seconds));
	return event;
}

void progress_tick(struct progress *progress)
{
	uint64_t now = braid_now_us();

	update_rates(progress, now);
	if (progress->on_terminal)
		draw(progress);
	if (now - progress->event_us < 1000000)
		return;
	progress->event_us = now;
	json_t *event =
		counts_event(progress, "progress", (double)(now - progress->started_us) / 1e6);
	double left = seconds_left(progress);

	report_set_number(event, "bytes_per_second", (uint64_t)MAX(progress->byte_rate, 0.0));
	json_object_set_new(event, "seconds_left", left < 0 ? json_null() : json_real(left));
	report_emit(event);
}

void progress_finish(struct progress *progress)
{
	double seconds = (double)(braid_now_us() - progress->started_us) / 1e6;
	json_t *event = counts_event(progress, "summary", seconds);
	unsigned errors = report_error_count();
	char size[TEXT], rate[TEXT];

	report_set_number(event, "errors", errors);
	report_emit(event);
	report_status("");
	if (!progress->on_terminal || (errors && progress->files == 0))
		return;
	fprintf(stderr, "Copied %" PRIu64 " file%s, %s, in %.1f s (%s/s)", progress->files,
		progress->files == 1 ? "" : "s", size_text(size, (double)progress->bytes), seconds,
		size_text(rate, (double)progress->bytes / seconds));
	if (errors)
		fprintf(stderr, "; %u error%s", errors, errors == 1 ? "" : "s");
	fputc('\n', stderr);
}
