#include <errno.h>
#include <string.h>

#include "unit.h"
#include "wire/address.h"
#include "wire/facts.h"
#include "wire/ftp.h"
#include "wire/lines.h"
#include "wire/url.h"

void test_lines(void)
{
	static const char input[] = "one\r\n\r\ntwo\nstill\rtwo\r\nrest";
	static const char *const expected[] = { "one", "", "two\nstill\rtwo" };
	static struct braid_lines lines = { .crlf_only = true };
	size_t seen = 0, room;
	char *line;

	for (const char *at = input; *at; at++) {
		*braid_lines_space(&lines, &room) = *at;
		braid_lines_added(&lines, 1);
		if (braid_lines_next(&lines, &line) >= 0)
			CHECK(seen < 3 && strcmp(line, expected[seen++]) == 0);
	}
	CHECK(seen == 3 && !braid_lines_empty(&lines));
	line = braid_lines_space(&lines, &room);
	memset(line, 'x', room);
	braid_lines_added(&lines, room);
	CHECK(braid_lines_next(&lines, &line) == -EMSGSIZE);
}

static char *random_text(char *out, size_t most, const char *alphabet)
{
	size_t len = 1 + random_below(most);

	for (size_t i = 0; i < len; i++)
		out[i] = alphabet[random_below(strlen(alphabet))];
	out[len] = '\0';
	return out;
}

void test_facts(void)
{
	static const char awkward[] = "a %;=\r\n\xff"
				      "41";

	for (int round = 0; round < 5000; round++) {
		char name[16], link[16], line[512];
		struct braid_entry parsed;
		const struct braid_entry entry = {
			.name = random_text(name, 15, awkward),
			.link = random_text(link, 15, awkward),
			.mode = (round % 2 ? S_IFREG : S_IFDIR) | (mode_t)random_below(010000),
			.size = random_below(INT32_MAX) << 20,
			.mtime.tv_sec = (time_t)random_below(INT32_MAX) * 3 - INT32_MAX,
		};
		FILE *out = fmemopen(line, sizeof(line), "w");

		braid_facts_put(out, &entry, BRAID_FACTS_ALL);
		fclose(out);
		CHECK(!strpbrk(line, "\r\n") && braid_facts_parse(line, &parsed));
		CHECK(strcmp(parsed.name, name) == 0 && strcmp(parsed.link, link) == 0);
		CHECK(parsed.mode == entry.mode && parsed.size == entry.size);
		CHECK(parsed.has_mtime && parsed.mtime.tv_sec == entry.mtime.tv_sec);
	}
}

void test_ascii(void)
{
	for (int round = 0; round < 2000; round++) {
		char text[32], wire[64], back[65];
		size_t len = strlen(random_text(text, 31, "a\r\n"));
		size_t wire_len = braid_ftp_to_ascii(wire, text, len), cut = random_below(wire_len);
		bool held_cr = false;
		size_t got = braid_ftp_from_ascii(back, wire, cut, &held_cr);

		got += braid_ftp_from_ascii(back + got, wire + cut, wire_len - cut, &held_cr);
		CHECK(got + held_cr == len && memcmp(text, back, got) == 0);
	}
}

/* Whatever a parser accepts must survive being written and read again. Under ASan this also shows
 * that none reads past its input. */
void test_parsers_on_noise(void)
{
	static const char *const seeds[] = { "127,0,0,1,200,21", "|2|::1|2811|", "0-20,35-80",
					     "ftp://u:p@[::1]:21/~/%41", "Type=file;Size=3; a" };

	for (int round = 0; round < 50000; round++) {
		char *noise = strdup(seeds[random_below(BRAID_COUNT(seeds))]),
		     text[BRAID_ADDRESS_TEXT];
		union braid_address address = {}, again = {};
		struct braid_ranges set = {};
		struct braid_entry entry;
		struct braid_error err;
		struct braid_url url;
		const char *at = noise, *formatted = text;

		for (size_t len = strlen(noise), edits = random_below(4); edits > 0; edits--)
			noise[random_below(len)] = "0189,|-:;=%[]@/ "[random_below(17)];
		if (braid_address_scan_port(&at, &address) ||
		    (at = noise, braid_address_scan_eprt(&at, &address) && address.any.sa_family)) {
			braid_address_format_eprt(&address, text);
			CHECK(braid_address_scan_eprt(&formatted, &again));
			CHECK(braid_address_same_host(&address, &again));
			CHECK(braid_address_port(&address) == braid_address_port(&again));
		}
		if (braid_ftp_parse_ranges(noise, &set) == 0)
			CHECK(braid_ranges_end(&set) <= INT64_MAX);
		if (braid_url_parse(&url, noise, &err) == 0 && url.host)
			CHECK(*url.host && *url.host != '-' && *url.path &&
			      (url.scheme == BRAID_SCHEME_SSH ||
			       (url.port > 0 && strchr("/~", *url.path))));
		if (braid_facts_parse(noise, &entry))
			CHECK(*entry.name);
		braid_url_dispose(&url);
		braid_ranges_dispose(&set);
		free(noise);
	}
}
