/* lib/wire's text and frames, the greeting ahead of a stream, and the responses to probes. */
#include <ctype.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <unistd.h>

#include "../fuzz.h"
#include "cm/feedback.h"
#include "engine/greeting.h"
#include "wire/address.h"
#include "wire/facts.h"
#include "wire/framing.h"
#include "wire/ftp.h"
#include "wire/lines.h"
#include "wire/text.h"
#include "wire/url.h"

static void try_number(struct input input)
{
	const char *at = input.text;
	uint64_t value, start;
	char *end;

	errno = 0;
	unsigned long long expected = strtoull(at, &end, 10);
	bool valid = isdigit((unsigned char)*at) && errno == 0;

	CHECK(braid_scan_number(&at, 10, UINT64_MAX, &value) == valid);
	CHECK(!valid || (value == expected && at == end));
	at = input.text;
	if (braid_ftp_scan_extent(&at, &start, &value))
		CHECK(start <= INT64_MAX && value <= INT64_MAX && *at);
}

static void try_escapes(struct input input)
{
	struct capture escaped, printable;

	braid_put_percent(capture_begin(&escaped), input.text);
	CHECK(!strpbrk(capture_end(&escaped), " =;\r\n"));
	CHECK(braid_percent_decode(escaped.text) && same_text(escaped.text, input.text));
	braid_put_printable(capture_begin(&printable), input.text);
	CHECK(!strpbrk(capture_end(&printable), "\a\b\t\n\r\x1b\x7f") &&
	      !strstr(printable.text, "\xc2\x9b"));
	braid_percent_decode(input.text);
	free(escaped.text);
	free(printable.text);
}

static void try_time(struct input input)
{
	const char *at = input.text;
	char text[BRAID_FTP_TIME_SIZE];
	struct timespec time;

	if (!braid_ftp_scan_time(&at, &time))
		return;
	CHECK(time.tv_nsec >= 0 && time.tv_nsec < 1000000000);
	braid_ftp_format_time(text, time.tv_sec);
	/* It writes no year before 1000, and no leap second. */
	CHECK(*input.text == '0' || input.text[12] == '6' || strncmp(text, input.text, 14) == 0);
}

static void try_ranges(struct input input)
{
	struct braid_ranges set = {}, again = {};
	char text[BRAID_FTP_RANGES_TEXT];

	if (braid_ftp_parse_ranges(input.text, &set) == 0 && set.count > 0) {
		braid_ftp_format_ranges(text, set.items, set.count);
		CHECK(braid_ftp_parse_ranges(text, &again) == 0);
		CHECK(again.count == MIN(set.count, BRAID_FTP_RANGES) &&
		      braid_ranges_covers(&set, &again));
	}
	braid_ranges_dispose(&set);
	braid_ranges_dispose(&again);
}

static void try_ascii(struct input input)
{
	size_t step = 1U + take_byte(&input), len = 0;
	char *wire = malloc(2 * input.len + 1), *back = malloc(input.len + 1);
	size_t wire_len = braid_ftp_to_ascii(wire, (const char *)input.bytes, input.len);
	bool held_cr = false;

	for (size_t at = 0; at < wire_len; at += step)
		len += braid_ftp_from_ascii(back + len, wire + at, MIN(step, wire_len - at),
					    &held_cr);
	if (held_cr)
		back[len++] = '\r';
	CHECK(len == input.len && memcmp(back, input.bytes, len) == 0);
	free(wire);
	free(back);
}

/* Returns the lines with their lengths, which the caller frees. */
static struct capture *cut_lines(struct capture *cut, struct input input, size_t step, bool crlf)
{
	static struct braid_lines lines;
	char *line;

	capture_begin(cut);
	braid_lines_reset(&lines);
	lines.crlf_only = crlf;
	while (input.len > 0) {
		size_t room;
		char *space = braid_lines_space(&lines, &room);
		size_t len = MIN(MIN(step, room), input.len);

		take_bytes(&input, space, len);
		braid_lines_added(&lines, len);
		for (ssize_t got; (got = braid_lines_next(&lines, &line)) >= 0;) {
			CHECK(!line[got] && (crlf || !memchr(line, '\n', (size_t)got)));
			fprintf(cut->out, "%zd:", got);
			fwrite(line, 1, (size_t)got, cut->out);
		}
	}
	capture_end(cut);
	return cut;
}

static void try_lines(struct input input)
{
	uint8_t choice = take_byte(&input);
	struct capture whole, parts;

	cut_lines(&whole, input, SIZE_MAX, choice & 1);
	cut_lines(&parts, input, 1U + choice / 2, choice & 1);
	CHECK(whole.len == parts.len && memcmp(whole.text, parts.text, whole.len) == 0);
	free(whole.text);
	free(parts.text);
}

static void try_address(struct input input)
{
	union braid_address address = { .v4.sin_family = AF_INET }, again = {};
	char text[BRAID_ADDRESS_TEXT];
	const char *at = input.text;

	if (!braid_address_scan_stripe(&at, &address) && !braid_address_scan_eprt(&at, &address))
		return;
	at = braid_address_format_stripe(&address, text);
	CHECK(braid_address_scan_stripe(&at, &again) && !*at);
	CHECK(braid_address_same_host(&address, &again) &&
	      braid_address_port(&address) == braid_address_port(&again));
}

/* The origin is shown to the user, and must name the same place. */
static void check_origin(const struct braid_url *url)
{
	struct braid_error err;
	struct braid_url again;
	struct capture text;

	fprintf(capture_begin(&text), "%s%sname", url->origin,
		braid_url_separator(url->origin, "name"));
	CHECK(braid_url_parse(&again, capture_end(&text), &err) == 0);
	CHECK(braid_url_same_site(url, &again) && !again.password);
	braid_url_dispose(&again);
	free(text.text);
}

static void try_url(struct input input)
{
	struct braid_error err;
	struct braid_url url;

	if (braid_url_parse(&url, input.text, &err) == 0) {
		CHECK(*url.path);
		if (braid_url_is_remote(&url)) {
			CHECK(*url.host && *url.host != '-');
			check_origin(&url);
		}
	}
	braid_url_dispose(&url);
}

static void try_facts(struct input input)
{
	struct braid_entry entry, again;
	struct capture line;

	braid_facts_parse_names(input.text);
	if (!braid_facts_parse(input.text, &entry) || entry.self_or_parent ||
	    entry.size == BRAID_SIZE_UNKNOWN)
		return;
	braid_facts_put(capture_begin(&line), &entry, BRAID_FACTS_ALL);
	CHECK(!strpbrk(capture_end(&line), "\r\n") && braid_facts_parse(line.text, &again));
	CHECK(entry.mode == again.mode && entry.size == again.size);
	CHECK(same_text(entry.name, again.name) && same_text(entry.link, again.link) &&
	      same_text(entry.resolved, again.resolved) && same_text(entry.owner, again.owner) &&
	      same_text(entry.group, again.group));
	free(line.text);
}

static void check_frame(const struct braid_framing *framing, const uint8_t *header)
{
	uint8_t written[BRAID_FRAME_HEADER_MAX];
	struct braid_frame frame, again;

	if (framing->decode(header, &frame) < 0)
		return;
	CHECK(frame.len <= INT64_MAX && frame.offset <= INT64_MAX - frame.len);
	framing->encode(&frame, written);
	CHECK(framing->decode(written, &again) == 0);
	CHECK(frame.kind == again.kind && frame.channel == again.channel &&
	      frame.offset == again.offset && frame.len == again.len &&
	      frame.ends_stream == again.ends_stream && frame.closes == again.closes &&
	      frame.has_count == again.has_count && frame.stream_count == again.stream_count);
}

static void try_frames(struct input input)
{
	uint8_t header[BRAID_FRAME_HEADER_MAX];

	take_bytes(&input, header, sizeof(header));
	check_frame(&braid_framing_eblock, header);
	check_frame(&braid_framing_braid, header);
	uint32_t crc = htobe32(crc32_gzip_refl(0, header, sizeof(header) - sizeof(crc)));

	memcpy(header + sizeof(header) - sizeof(crc), &crc, sizeof(crc));
	check_frame(&braid_framing_braid, header);
}

/* What follows the greeting is the stream's own, and must stay unread. */
static void try_greeting(struct input input)
{
	struct braid_greeting greeting = { .heeds_refusals = take_byte(&input) & 1 };
	int fd = open(write_file("greeting", input.bytes, input.len), O_RDONLY);

	if (braid_greeting_await(&greeting, fd) == 1)
		CHECK(*greeting.line == '2' && input.bytes[lseek(fd, 0, SEEK_CUR) - 1] == '\n');
	close(fd);
}

/* However a receiver counts, no more is accounted for than was sent. */
static void try_responses(struct input input)
{
	struct braid_prober prober = {};
	uint64_t accounted = 0;

	for (uint64_t round = 1; input.len > 0; round++) {
		uint8_t message[BRAID_CM_MESSAGE];
		struct braid_report report;

		braid_prober_ask(&prober, 16 * round, round, message);
		braid_datagram_begin(message, BRAID_CM_RESPONSE, prober.token);
		take_bytes(&input, message + BRAID_CM_HEADER, sizeof(message) - BRAID_CM_HEADER);
		if (braid_prober_hear(&prober, message, sizeof(message), round, &report) < 0)
			continue;
		accounted += report.received + report.lost;
		CHECK(MAX(report.received, report.lost) <= 16 * round && accounted <= 16 * round);
	}
}

const struct seed seeds[] = {
	SEED(try_responses, WORD("\1") WORD("\10") WORD("\4") WORD("\2") WORD("\20") WORD("\6")),
	SEED(try_number, "18446744073709551615 -1 path"),
	SEED(try_escapes, "a b%2f%00=;\x1b[0m\xc3\xa9\xc2\x9b"),
	SEED(try_time, "20270102100111.25"),
	SEED(try_ranges, "0-2, 5-8,7-9223372036854775807"),
	SEED(try_ascii, "\2one\r\ntwo\n\r"),
	SEED(try_lines, "\3one\r\ntwo\n\r\nthree"),
	SEED(try_address, "127,0,0,1,4,1"),
	SEED(try_address, "|2|::ffff:10.0.0.1|2811|"),
	SEED(try_url, "gsiftp://me:pass%20word@[::1]:2811/~/a%20b"),
	SEED(try_url, "me@host:path"),
	SEED(try_url, "file://localhost/a"),
	SEED(try_facts,
	     "Type=file;Modify=20270102100111;Size=3;UNIX.mode=0644;UNIX.owner=me; name"),
	SEED(try_facts, "Type=OS.unix=slink:to;Size=0;UNIX.slink=/a%20b;X.escaped=1; a%0Ab"),
	SEED(try_frames, "\x08\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\1"),
	SEED(try_greeting, "\1motd\r\n220 braid/1\r\nframes"),
	{},
};
