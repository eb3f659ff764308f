#include "progress.h"

#include <inttypes.h>
#include <stdlib.h>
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

static uint64_t count(const struct progress *progress, enum count which)
{
	return progress->context->counts[which];
}

void progress_init(struct progress *progress, const struct context *context, bool quiet)
{
	uint64_t now = braid_now_us();
	const char *kind = getenv("TERM");

	*progress = (struct progress){
		.context = context,
		.on_terminal = !quiet && !report_wants_events() && isatty(STDERR_FILENO),
		.started_us = now,
		.event_us = now,
		.sample_us = now,
	};
	progress->has_bar = progress->on_terminal && !(kind && strcmp(kind, "dumb") == 0) &&
			    !(context->order.to_stdout && isatty(STDOUT_FILENO));
}

/* Averages over about the last five seconds, or over the whole job while it is younger. */
static void update_rates(struct progress *progress, uint64_t now)
{
	uint64_t bytes = count(progress, COUNT_BYTES), files = count(progress, COUNT_FILES);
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
	double bytes =
		(double)count(progress, COUNT_BYTES_TOTAL) - (double)count(progress, COUNT_BYTES);
	double files =
		(double)count(progress, COUNT_FILES_TOTAL) - (double)count(progress, COUNT_FILES);

	if (!progress->context->total_known)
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
	bool known = progress->context->total_known;
	const char *more = known ? "" : "+";
	uint64_t total = MAX(count(progress, COUNT_BYTES_TOTAL), count(progress, COUNT_BYTES));
	double left = seconds_left(progress);
	uint64_t whole = (uint64_t)MIN(MAX(left, 0.0) + 0.5, 1e9);
	size_t width = columns(), used = 0;

	snprintf(fields[0], sizeof(*fields), "%s/%s%s",
		 size_text(first, (double)count(progress, COUNT_BYTES)),
		 size_text(second, (double)total), more);
	snprintf(fields[1], sizeof(*fields), "  %s/s", size_text(first, progress->byte_rate));
	snprintf(fields[2], sizeof(*fields), "  %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 " left",
		 whole / 3600, whole / 60 % 60, whole % 60);
	if (left < 0)
		stpcpy(fields[2], "  -:--:-- left");
	snprintf(fields[3], sizeof(*fields), "  %" PRIu64 "/%" PRIu64 "%s files",
		 count(progress, COUNT_FILES), count(progress, COUNT_FILES_TOTAL), more);
	for (size_t i = 0; i < BRAID_COUNT(fields) && used + strlen(fields[i]) <= width; i++)
		used = (size_t)(stpcpy(text + used, fields[i]) - text);

	/* The bar keeps its length as the figures change theirs. */
	size_t reserved = MAX(used, 62) + sizeof("[] 100% ");
	size_t bar = width >= reserved + BAR_MIN ? width - reserved : 0;
	double share = known && total ? (double)count(progress, COUNT_BYTES) / (double)total : 0;
	char *at = line;

	if (bar) {
		*at++ = '[';
		for (size_t i = 0; i < bar; i++)
			*at++ = (double)i + 0.5 < share * (double)bar ? '#' : '.';
		at += known ? sprintf(at, "] %3d%% ", (int)(100 * share)) : sprintf(at, "]  --%% ");
	}
	stpcpy(at, text);
	report_status(line);
}

static json_t *counts_event(const struct progress *progress, const char *name, double seconds)
{
	json_t *event = report_event(name);

	report_set_number(event, "bytes", count(progress, COUNT_BYTES));
	report_set_number(event, "bytes_total", count(progress, COUNT_BYTES_TOTAL));
	report_set_number(event, "files", count(progress, COUNT_FILES));
	report_set_number(event, "files_total", count(progress, COUNT_FILES_TOTAL));
	json_object_set_new(event, "seconds", json_real(seconds));
	return event;
}

/* Work that was done after ssh started shows that ssh has no more questions. */
static void watch_for_work(struct progress *progress)
{
	uint64_t work = 0;

	for (enum count which = 0; which < COUNTS; which++)
		work += count(progress, which);
	if (work > progress->sample_work)
		report_reclaim_terminal(progress->sample_us);
	progress->sample_work = work;
}

/* The line is then the shell's. */
static bool is_in_background(void)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	return foreground > 0 && foreground != getpgrp();
}

void progress_tick(struct progress *progress)
{
	uint64_t now = braid_now_us();

	watch_for_work(progress);
	update_rates(progress, now);
	if (progress->has_bar && !is_in_background())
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

static const char *const limits[] = {
	[LIMIT_SOURCE] = "source disk",
	[LIMIT_NETWORK] = "network",
	[LIMIT_CPU] = "CPU",
	[LIMIT_NETWORK_OR_SERVER] = "network or server",
	[LIMIT_TARGET] = "target disk",
	[LIMIT_PACE] = "--bwlimit",
};

static const char *const losses[LOSSES] = {
	[LOSS_ATTRIBUTES] = "modes or times",
	[LOSS_OWNERS] = "owners",
	[LOSS_XATTRS] = "extended attributes",
	[LOSS_HARD_LINKS] = "hard links",
	[LOSS_HOLES] = "holes",
	[LOSS_RELATIVE_LINKS] = "relative links",
	[LOSS_FRACTIONS] = "fractions of seconds",
};

static bool was_lost(const struct progress *progress, enum loss loss)
{
	return losses[loss] && progress->context->losses & 1U << loss;
}

static void emit_summary(const struct progress *progress, double seconds, unsigned errors)
{
	json_t *event = counts_event(progress, "summary", seconds), *not_kept = json_array();
	struct braid_controls controls = braid_controls_read(&progress->context->controls);

	for (enum loss loss = 0; loss < LOSSES; loss++)
		if (was_lost(progress, loss))
			json_array_append_new(not_kept, json_string(losses[loss]));
	report_set_number(event, "unchanged", count(progress, COUNT_UNCHANGED));
	report_set_number(event, "deleted", count(progress, COUNT_DELETED));
	report_set_number(event, "errors", errors);
	report_set_text(event, "protocol", "", progress->protocol);
	report_set_text(event, "limited_by", "", limits[progress->limit]);
	report_set_text(event, "congestion", "", *controls.text ? controls.text : nullptr);
	json_object_set_new(event, "not_kept", not_kept);
	report_emit(event);
}

static void put_count(uint64_t number, const char *what)
{
	if (number)
		fprintf(stderr, "; %" PRIu64 " %s", number, what);
}

void progress_finish(struct progress *progress)
{
	double seconds = (double)(braid_now_us() - progress->started_us) / 1e6;
	bool dry = progress->context->order.dry_run;
	uint64_t files = count(progress, COUNT_FILES);
	double bytes = (double)count(progress, dry ? COUNT_BYTES_TOTAL : COUNT_BYTES);
	unsigned errors = report_error_count();
	struct braid_controls controls = braid_controls_read(&progress->context->controls);
	const char *lead = "; not kept: ";
	char text[TEXT];

	emit_summary(progress, seconds, errors);
	report_status("");
	if (!progress->on_terminal || (errors && files == 0))
		return;
	fprintf(stderr, "%s %" PRIu64 " file%s, %s", dry ? "Would copy" : "Copied", files,
		files == 1 ? "" : "s", size_text(text, bytes));
	if (!dry)
		fprintf(stderr, ", in %.1f s (%s/s)", seconds, size_text(text, bytes / seconds));
	put_count(count(progress, COUNT_UNCHANGED), "unchanged");
	put_count(count(progress, COUNT_DELETED), dry ? "to delete" : "deleted");
	put_count(errors, errors == 1 ? "error" : "errors");
	if (progress->limit && !dry)
		fprintf(stderr, "; limited by %s%s", progress->limit == LIMIT_PACE ? "" : "the ",
			limits[progress->limit]);
	if (progress->names_controls && *controls.text)
		fprintf(stderr, "; congestion control %s", controls.text);
	for (enum loss loss = 0; loss < LOSSES; loss++) {
		if (was_lost(progress, loss)) {
			fprintf(stderr, "%s%s", lead, losses[loss]);
			lead = ", ";
		}
	}
	fputc('\n', stderr);
}
