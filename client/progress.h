/* How far the whole job has come. Any thread counts; one thread shows. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct progress {
	_Atomic uint64_t bytes, bytes_total, files, files_total;
	atomic_bool total_known; /* the walk is over, and no source is a pipe */

	bool on_terminal;
	uint64_t started_us, event_us;
	uint64_t sample_us, sample_bytes, sample_files;
	double byte_rate, file_rate; /* smoothed, for each second */
};

enum { PROGRESS_PERIOD_MS = 200 };

void progress_init(struct progress *progress, bool quiet);
/* Redraws the bar, and emits an event about once a second. */
void progress_tick(struct progress *progress);
/* Replaces the bar with a summary. */
void progress_finish(struct progress *progress);
