#include <fcntl.h>
#include <isa-l/crc64.h>
#include <string.h>
#include <unistd.h>

#include "store/crc64.h"
#include "store/journal.h"
#include "store/spool.h"
#include "unit.h"

void test_crc64(void)
{
	static uint8_t data[100000], zeros[1 << 20];

	CHECK(braid_crc64_finish(braid_crc64_term(0, "123456789", 9), 9) == 0x995dc9bbdf1939fa);
	CHECK(braid_crc64_finish(0, 0) == 0);
	random_fill(data, sizeof(data));
	for (int round = 0; round < 100; round++) {
		size_t size = random_below(sizeof(data));
		uint64_t terms = 0;

		for (size_t end = size, start; end > 0; end = start) {
			start = random_below(end);
			terms ^= braid_crc64_term(start, data + start, end - start);
		}
		CHECK(braid_crc64_finish(terms, size) == crc64_ecma_refl(0, data, size));
	}

	uint64_t hole = UINT64_C(4100) << 20, expected = 0;

	for (uint64_t done = 0; done < hole; done += sizeof(zeros))
		expected = crc64_ecma_refl(expected, zeros, sizeof(zeros));
	CHECK(braid_crc64_finish(braid_crc64_term(hole, data, 99), hole + 99) ==
	      crc64_ecma_refl(expected, data, 99));
}

static size_t ranges_in(const char *bytes, size_t len)
{
	struct braid_journal journal;
	int fd = open("journal", O_WRONLY | O_CREAT | O_TRUNC, 0600);

	CHECK(write(fd, bytes, len) == (ssize_t)len && close(fd) == 0);
	braid_journal_read(AT_FDCWD, "journal", &journal);
	size_t count = journal.held.count;

	CHECK(count == 0 ||
	      (journal.size == 10 && journal.stamp == 7 && braid_ranges_has(&journal.held, 6, 8)));
	braid_ranges_dispose(&journal.held);
	return count;
}

/* Version 2 must stay readable, and any damage must read as nothing. */
void test_journal(void)
{
	char version_2[] = "braidj\0\2"
			   "\0\0\0\0\0\0\0\12\0\0\0\0\0\0\0\7\0\0\0\0\0\0\0\2"
			   "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\3"
			   "\0\0\0\0\0\0\0\6\0\0\0\0\0\0\0\10"
			   "\xc0\x56\x89\x80\xdf\x31\x18\x20";
	size_t len = sizeof(version_2) - 1;

	CHECK(ranges_in(version_2, len) == 2);
	for (size_t i = 0; i < len; i++) {
		CHECK(ranges_in(version_2, i) == 0);
		version_2[i] ^= 4;
		CHECK(ranges_in(version_2, len) == 0);
		version_2[i] ^= 4;
	}
}

static void check_record(int len, void *record, uint8_t expected)
{
	CHECK(len == 1 + expected * 40 && ((uint8_t *)record)[len - 1] == expected);
	free(record);
}

/* As a stack that keeps crossing between memory and the file, and then from end to end. */
void test_spool(void)
{
	static uint8_t model[4000], bytes[1 + 255 * 40];
	struct braid_spool spool = {};
	struct braid_error err;
	uint64_t position = 0;
	size_t count = 0;
	void *record;

	for (size_t step = 0; step < sizeof(model); step++) {
		if (count > 0 && step % 300 > 200) {
			int len = braid_spool_pop(&spool, &record, &err);

			check_record(len, record, model[--count]);
			continue;
		}
		uint8_t value = model[count++] = (uint8_t)random_below(256);

		memset(bytes, value, sizeof(bytes));
		CHECK(braid_spool_append(&spool, bytes, 1 + value * 40U, &err) == 0);
	}
	for (size_t i = 0; i < count; i++) {
		int len = braid_spool_next(&spool, &position, &record, &err);

		check_record(len, record, model[i]);
	}
	CHECK(spool.fd > 0 && braid_spool_next(&spool, &position, &record, &err) == 0);
	braid_spool_dispose(&spool);
}
