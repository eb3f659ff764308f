#include "store/journal.h"

#include <endian.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <unistd.h>

#include "store/file.h"
#include "util.h"

/* Version 2, in big-endian words of 8 bytes:
 *
 *   "braidj" 0 2 | size | stamp | count | count pairs of (start, end) | CRC-64/XZ of all before it
 *
 * It is overwritten in place; the CRC exposes a torn write, and bytes after it are ignored. */
static constexpr uint64_t MAGIC = 0x62726169646a0002;
enum { HEAD_WORDS = 4, MAX_WORDS = HEAD_WORDS + 2 * BRAID_RANGES_MAX + 1 };

static uint64_t seal(const uint64_t *words, size_t count)
{
	return htobe64(crc64_ecma_refl(0, (const uint8_t *)words, count * sizeof(*words)));
}

static int open_own(int dir_fd, const char *name, int flags)
{
	int fd = openat(dir_fd, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	struct stat st;

	if (fd < 0)
		return braid_errno();
	if (fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && st.st_uid == geteuid() &&
	    st.st_nlink == 1)
		return fd;
	close(fd);
	return -EPERM;
}

int braid_journal_write(int dir_fd, const char *name, const struct braid_journal *journal)
{
	size_t count = HEAD_WORDS + 2 * journal->held.count;
	uint64_t *words = calloc(count + 1, sizeof(*words));

	if (!words)
		return -ENOMEM;
	words[0] = htobe64(MAGIC);
	words[1] = htobe64(journal->size);
	words[2] = htobe64(journal->stamp);
	words[3] = htobe64(journal->held.count);
	for (size_t i = 0; i < journal->held.count; i++) {
		words[HEAD_WORDS + 2 * i] = htobe64(journal->held.items[i].start);
		words[HEAD_WORDS + 2 * i + 1] = htobe64(journal->held.items[i].end);
	}
	words[count] = seal(words, count);

	int fd = open_own(dir_fd, name, O_WRONLY | O_CREAT), rc = fd;

	if (fd >= 0) {
		rc = braid_file_write(fd, words, (count + 1) * sizeof(*words), 0);
		close(fd);
	}
	free(words);
	return rc;
}

static void decode(const uint64_t *words, size_t available, struct braid_journal *journal)
{
	if (available <= HEAD_WORDS || be64toh(words[0]) != MAGIC ||
	    be64toh(words[3]) > (available - HEAD_WORDS - 1) / 2)
		return;
	size_t count = HEAD_WORDS + 2 * be64toh(words[3]);

	if (words[count] != seal(words, count))
		return;
	for (size_t i = HEAD_WORDS; i < count; i++)
		if (be64toh(words[i]) > INT64_MAX)
			return;
	journal->size = be64toh(words[1]);
	journal->stamp = be64toh(words[2]);
	for (size_t i = HEAD_WORDS; i < count; i += 2)
		braid_ranges_add(&journal->held, be64toh(words[i]), be64toh(words[i + 1]));
}

void braid_journal_read(int dir_fd, const char *name, struct braid_journal *journal)
{
	*journal = (struct braid_journal){};
	int fd = open_own(dir_fd, name, O_RDONLY);

	if (fd < 0)
		return;
	off_t end = lseek(fd, 0, SEEK_END);
	size_t size = MIN((size_t)end, MAX_WORDS * sizeof(uint64_t));
	uint64_t *words = malloc(size);
	ssize_t got = words ? pread(fd, words, size, 0) : -1;

	if (got > 0)
		decode(words, (size_t)got / sizeof(*words), journal);
	free(words);
	close(fd);
}
