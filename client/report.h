/* All that braid tells its user: error lines, JSON events and the status line. Any thread may call.
 */
#pragma once
#include <jansson.h>
#include <stdint.h>

#include "error.h"

/* events is where JSON goes, or null. */
void report_configure(FILE *events, bool quiet);
bool report_wants_events(void);

/* One line: the file, the side, the cause and the remedy. path may be null. */
void report_error(const char *origin, const char *path, const struct braid_error *err);
[[gnu::format(printf, 1, 2)]] void report_usage(const char *format, ...);
[[gnu::format(printf, 1, 2)]] void report_warning(const char *format, ...);
/* A line on standard error that is neither. */
[[gnu::format(printf, 1, 2)]] void report_note(const char *format, ...);

/* One line of an itemised list. */
void report_item(FILE *out, const char *change, const char *origin, const char *path,
		 bool directory);

/* Starts an event, or returns null if none are wanted. The next three take null. */
json_t *report_event(const char *name);
/* Text that is not UTF-8 is given with %XX escapes, under the key with "_escaped" added. */
void report_set_text(json_t *event, const char *key, const char *prefix, const char *text);
void report_set_number(json_t *event, const char *key, uint64_t number);
void report_emit(json_t *event);

/* Replaces the terminal's last line. Other output pushes it out of the way. */
void report_status(const char *line);
/* Shows no status from now on, since ssh may ask a question on that line. */
void report_lend_terminal(void);
/* Ends that, unless it began at this time or later. */
void report_reclaim_terminal(uint64_t lent_before_us);

unsigned report_error_count(void);
/* Flushes standard output, and returns the exit status. */
int report_finish(void);
/* Says so, without allocating or taking a lock of ours. */
void report_no_memory(void);
