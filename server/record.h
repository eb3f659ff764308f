/* What is kept of each transfer: lines in the logs, and counts for the metrics. */
#pragma once
#include "session.h"

struct transfer_record {
	const char *verb, *path;
	bool receives;
	const union braid_address *data_peer; /* null if only a name was made or removed */
	uint64_t bytes, elapsed_us;
	unsigned streams, stripes;
	const struct braid_error *err; /* null unless it failed */
	int reply_code;
};

/* Any thread may call it. */
void record_transfer(const struct session *session, const struct transfer_record *record);
