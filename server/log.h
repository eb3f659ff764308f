/* The server's log: one line and one write for each event, so that processes can share a file. */
#pragma once
#include <stdbool.h>

enum log_level {
	LOG_ERROR = 1 << 0,    /* the server cannot do its job */
	LOG_WARN = 1 << 1,     /* a login or a transfer failed */
	LOG_INFO = 1 << 2,     /* logins */
	LOG_TRANSFER = 1 << 3, /* transfers that succeeded */
	LOG_DUMP = 1 << 4,     /* commands, without secrets */
};

/* "ERROR,WARN" */
bool log_parse_levels(const char *text, unsigned *levels);
/* With path NULL, lines go to standard error. */
int log_open(const char *path, unsigned levels);

/* What a peer put into the text is escaped. */
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
