/* How far the whole job has come. Any thread counts; one thread shows. */
#pragma once
#include "engine/job/context.h"

/* What set a job's speed. */
enum limit {
	LIMIT_UNKNOWN,
	LIMIT_SOURCE,
	LIMIT_NETWORK,
	LIMIT_NETWORK_OR_SERVER,
	LIMIT_CPU,
	LIMIT_TARGET,
	LIMIT_PACE,
};

struct progress {
	const struct context *context;
	/* For the summary: */
	const char *protocol; /* or null */
	enum limit limit;
	bool names_controls; /* on a terminal too */

	bool on_terminal, has_bar;
	uint64_t started_us, event_us;
	uint64_t sample_us, sample_bytes, sample_files, sample_work;
	double byte_rate, file_rate; /* smoothed, for each second */
};

enum { PROGRESS_PERIOD_MS = 200 };

void progress_init(struct progress *progress, const struct context *context, bool quiet);
/* Redraws the bar, and emits an event about once a second. */
void progress_tick(struct progress *progress);
/* Replaces the bar with a summary. */
void progress_finish(struct progress *progress);
