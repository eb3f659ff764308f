/* The pieces of FTP commands and replies (RFC 959, RFC 3659, GFD.20). */
#pragma once
#include <stdio.h>
#include <time.h>

#include "sched/ranges.h"

/* How braid-server's 451 begins when data is wrong, rather than unobtainable. */
#define BRAID_FTP_INTEGRITY "Integrity check failed: "

/* Skips the Telnet "interrupt" and "synch" codes that clients put in front of ABOR. */
char *braid_ftp_skip_telnet(char *line);

/* If line is verb (in any case), alone or before a space, returns what follows that one space. */
const char *braid_ftp_match(const char *line, const char *verb);

/* The code of a reply line "NNN text" or "NNN-text", or 0 for any other line. */
int braid_ftp_reply_code(const char *line, bool *last);

/* The errno that a server's failure text stands for, or 0. Servers word these differently. */
int braid_ftp_reply_errno(const char *text);

/* "0-2,5-8": half-open ranges, in REST and in 111 markers. Returns 0, -EINVAL, or an error of
 * braid_ranges_add. */
int braid_ftp_parse_ranges(const char *text, struct braid_ranges *set);
enum { BRAID_FTP_RANGES = 64, BRAID_FTP_RANGES_TEXT = BRAID_FTP_RANGES * 42 };
/* Writes no more than BRAID_FTP_RANGES of them. Returns out. */
char *braid_ftp_format_ranges(char out[BRAID_FTP_RANGES_TEXT], const struct braid_range *ranges,
			      size_t count);

/* A 112 marker. The stripe is 0 unless it names another below stripe_count. */
bool braid_ftp_parse_progress(const char *marker, unsigned stripe_count, uint64_t *stripe,
			      uint64_t *bytes);

/* "OFFSET LENGTH " before a path, in ERET and CKSM. A length of -1 gives INT64_MAX. */
bool braid_ftp_scan_extent(const char **cursor, uint64_t *start, uint64_t *len);

/* "20270102100111", in UTC. Scanning also takes a fraction, and moves *cursor past it. */
enum { BRAID_FTP_TIME_SIZE = 16 };
void braid_ftp_format_time(char out[BRAID_FTP_TIME_SIZE], time_t time);
bool braid_ftp_scan_time(const char **cursor, struct timespec *time);

/* TYPE A, from the file's LF to the wire's CRLF. out has room for 2 * len, and in may be its upper
 * half. Returns the new length. */
size_t braid_ftp_to_ascii(char *out, const char *in, size_t len);
/* The reverse. out has room for len + 1. A final CR waits in *held_cr for the next call. */
size_t braid_ftp_from_ascii(char *out, const char *in, size_t len, bool *held_cr);
