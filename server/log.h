/* The server's logs: one line and one write for each event, so that processes can share a file. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "error.h"
#include "wire/address.h"

/* The values are Globus's, which a setting may give as one number. */
enum log_level {
	LEVEL_ERROR = 1 << 0,	 /* the server cannot do its job */
	LEVEL_WARN = 1 << 1,	 /* a login or a transfer failed */
	LEVEL_TRANSFER = 1 << 2, /* transfers that succeeded */
	LEVEL_INFO = 1 << 3,	 /* logins */
	LEVEL_DUMP = 1 << 4,	 /* commands, without secrets */
};

struct options;

/* "ERROR,WARN" */
bool log_parse_levels(const char *text, unsigned *levels);
/* Opens the logs, or opens them anew. After an error the old ones stay in use. */
int log_open(const struct options *options, struct braid_error *err);
/* What a peer put into the text is escaped. */
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);

struct transfer_record {
	const char *verb, *path, *user, *task; /* the last may be empty */
	const union braid_address *client, *data_peer;
	uint64_t bytes, elapsed_us;
	unsigned streams, stripes;
	const struct braid_error *err; /* NULL unless it failed */
	int reply_code;
};

/* In the log, and unless only a name was made or removed, in the transfer log. */
void log_transfer(const struct transfer_record *record);
