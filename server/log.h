/* The server's logs: one line and one write for each event, so that processes can share a file. */
#pragma once
#include <stdio.h>

#include "error.h"

/* The values are Globus's, which a setting may give as one number. */
enum log_level {
	LEVEL_ERROR = 1 << 0,	 /* the server cannot do its job */
	LEVEL_WARN = 1 << 1,	 /* a login or a transfer failed */
	LEVEL_TRANSFER = 1 << 2, /* each transfer, as JSON */
	LEVEL_INFO = 1 << 3,	 /* logins */
	LEVEL_DUMP = 1 << 4,	 /* commands, without secrets */
};

struct options;

/* "ERROR,WARN" */
bool log_parse_levels(const char *text, unsigned *levels);
/* Opens the logs, or opens them anew. After an error the old ones stay in use. */
int log_open(const struct options *options, struct braid_error *err);
/* What a peer put into the text is escaped. */
[[gnu::format(printf, 2, 3)]] void log_line(enum log_level level, const char *format, ...);

/* Says so, without needing any. */
void log_no_memory(void);

enum log_book {
	BOOK_GENERAL,
	BOOK_GLOBUS, /* -Z */
	BOOK_JSON,   /* unless it has a file, the general one at LEVEL_TRANSFER */
	BOOKS,
};

/* A line that its writer escapes. It is written to out, without a line end. */
struct log_entry {
	FILE *out;
	char *text;
	size_t len;
	enum log_book book;
	enum log_level level;
};

/* Returns false if the line would go nowhere. Only the general book heeds the level. */
bool log_begin(struct log_entry *entry, enum log_book book, enum log_level level);
void log_end(struct log_entry *entry);
