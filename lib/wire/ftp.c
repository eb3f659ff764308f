#include "wire/ftp.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "util.h"
#include "wire/text.h"

char *braid_ftp_skip_telnet(char *line)
{
	return line + strspn(line, "\xff\xf4\xf2");
}

const char *braid_ftp_match(const char *line, const char *verb)
{
	if (!braid_scan_word(&line, verb))
		return nullptr;
	if (*line == ' ')
		return line + 1;
	return *line ? nullptr : line;
}

int braid_ftp_reply_code(const char *line, bool *last)
{
	const char *at = line;
	uint64_t code;

	if (!braid_scan_number(&at, 10, 699, &code) || at != line + 3 || code < 100 ||
	    !strchr(" -", *at))
		return 0;
	*last = *at != '-';
	return (int)code;
}

int braid_ftp_reply_errno(const char *text)
{
	static const int known[] = { ENOENT, ENOSPC, EDQUOT, EACCES, ENOTEMPTY,	   ENOTDIR,
				     EISDIR, EEXIST, EROFS,  EPERM,  EFBIG,	   ELOOP,
				     EXDEV,  EIO,    EMFILE, ESTALE, ENAMETOOLONG, EBUSY };
	static const char *const absent[] = { "no such file", "not found", "not exist",
					      "cannot find", "PATH_NOT_FOUND" };

	for (size_t i = 0; i < BRAID_COUNT(known); i++)
		if (strcasestr(text, strerrordesc_np(known[i])))
			return known[i];
	for (size_t i = 0; i < BRAID_COUNT(absent); i++)
		if (strcasestr(text, absent[i]))
			return ENOENT;
	return 0;
}

int braid_ftp_parse_ranges(const char *text, struct braid_ranges *set)
{
	int rc;

	do {
		uint64_t start, end;

		text += strspn(text, " ");
		if (!braid_scan_number(&text, 10, INT64_MAX, &start) ||
		    !braid_scan_word(&text, "-") ||
		    !braid_scan_number(&text, 10, INT64_MAX, &end) || end < start)
			return -EINVAL;
		rc = braid_ranges_add(set, start, end);
	} while (rc == 0 && braid_scan_word(&text, ","));
	return rc == 0 && *text ? -EINVAL : rc;
}

char *braid_ftp_format_ranges(char out[BRAID_FTP_RANGES_TEXT], const struct braid_range *ranges,
			      size_t count)
{
	char *end = out;

	*out = '\0';
	for (size_t i = 0; i < MIN(count, BRAID_FTP_RANGES); i++)
		end += sprintf(end, "%s%" PRIu64 "-%" PRIu64, i ? "," : "", ranges[i].start,
			       ranges[i].end);
	return out;
}

static bool find_number(const char *text, const char *label, uint64_t max, uint64_t *value)
{
	const char *at = strcasestr(text, label);

	return at && braid_scan_word(&at, label) && braid_scan_number(&at, 10, max, value);
}

bool braid_ftp_parse_progress(const char *marker, unsigned stripe_count, uint64_t *stripe,
			      uint64_t *bytes)
{
	*stripe = 0;
	find_number(marker, "Stripe Index: ", stripe_count - 1, stripe);
	return find_number(marker, "Stripe Bytes Transferred: ", INT64_MAX, bytes);
}

bool braid_ftp_scan_extent(const char **cursor, uint64_t *start, uint64_t *len)
{
	*len = INT64_MAX;
	return braid_scan_number(cursor, 10, INT64_MAX, start) && braid_scan_word(cursor, " ") &&
	       (braid_scan_word(cursor, "-1") || braid_scan_number(cursor, 10, INT64_MAX, len)) &&
	       braid_scan_word(cursor, " ") && **cursor;
}

void braid_ftp_format_time(char out[BRAID_FTP_TIME_SIZE], time_t time)
{
	const time_t year_1000 = -30610224000, year_10000 = 253402300800;
	time_t four_digit_year = MAX(year_1000, MIN(time, year_10000 - 1));
	struct tm fields;

	strftime(out, BRAID_FTP_TIME_SIZE, "%Y%m%d%H%M%S", gmtime_r(&four_digit_year, &fields));
}

bool braid_ftp_scan_time(const char **cursor, struct timespec *time)
{
	struct tm fields = {};
	const char *at = *cursor;

	if (strspn(at, "0123456789") != 14 ||
	    strptime(at, "%4Y%2m%2d%2H%2M%2S", &fields) != at + 14)
		return false;
	at += 14;
	*time = (struct timespec){ .tv_sec = timegm(&fields) };
	if (*at == '.')
		for (long unit = 100000000; *++at >= '0' && *at <= '9'; unit /= 10)
			time->tv_nsec += unit * (*at - '0');
	*cursor = at;
	return true;
}

size_t braid_ftp_to_ascii(char *out, const char *in, size_t len)
{
	size_t used = 0;

	for (size_t i = 0; i < len; i++) {
		char byte = in[i];

		if (byte == '\n')
			out[used++] = '\r';
		out[used++] = byte;
	}
	return used;
}

size_t braid_ftp_from_ascii(char *out, const char *in, size_t len, bool *held_cr)
{
	size_t used = 0;

	for (size_t i = 0; i < len; i++) {
		if (*held_cr && in[i] != '\n')
			out[used++] = '\r';
		*held_cr = in[i] == '\r';
		if (!*held_cr)
			out[used++] = in[i];
	}
	return used;
}
