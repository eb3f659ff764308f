/* The resume journal, and extended attributes from a peer. */
#include <endian.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "../fuzz.h"
#include "store/journal.h"
#include "store/xattrs.h"

static void check_journal(const void *bytes, size_t len)
{
	struct braid_journal first, second;

	braid_journal_read(AT_FDCWD, write_file("journal", bytes, len), &first);
	CHECK(braid_ranges_end(&first.held) <= INT64_MAX);
	CHECK(braid_journal_write(AT_FDCWD, "journal", &first) == 0);
	braid_journal_read(AT_FDCWD, "journal", &second);
	CHECK(first.size == second.size && first.stamp == second.stamp &&
	      braid_ranges_covers(&first.held, &second.held) &&
	      braid_ranges_covers(&second.held, &first.held));
	braid_ranges_dispose(&first.held);
	braid_ranges_dispose(&second.held);
}

/* As it is, and then with a right CRC after it. */
static void try_journal(struct input input)
{
	size_t count = input.len / sizeof(uint64_t), len = count * sizeof(uint64_t);
	uint64_t *words = memcpy(calloc(count + 1, sizeof(*words)), input.bytes, len);

	check_journal(input.bytes, input.len);
	words[count] = htobe64(crc64_ecma_refl(0, input.bytes, len));
	check_journal(words, len + sizeof(*words));
	free(words);
}

static void try_xattrs(struct input input)
{
	int fd = open(write_file("file", "", 0), O_RDONLY);
	struct braid_codec memory = {};
	struct braid_blob stored;

	int rc = braid_xattrs_write(fd, (struct braid_blob){ input.bytes, input.len }, false);

	CHECK(fgetxattr(fd, "security.capability", nullptr, 0) < 0);
	if (braid_xattrs_read(nullptr, "file", &memory, &stored) == 0 && rc == 0)
		CHECK(braid_xattrs_write(fd, stored, false) == 0);
	braid_codec_dispose(&memory);
	close(fd);
	unlink("file");
}

const struct seed seeds[] = {
	SEED(try_journal, "braidj\0\2" WORD("\11") WORD("\7") WORD("\2") WORD("\0") WORD("\2")
				  WORD("\5") WORD("\10")),
	/* No file reaches so far. */
	SEED(try_journal,
	     "braidj\0\2" WORD("\0") WORD("\0") WORD("\1") WORD("\0") "\x80\0\0\0\0\0\0\0"),
	SEED(try_xattrs, "\7user.b\0\2xy\7user.a\0\0"),
	SEED(try_xattrs, "\x14security.capability\0\x14\1\0\0\2\1\0\0\0" WORD("\0") "\0\0\0\0"),
	{},
};
