/* What a server has of an upload that was cut off. Nothing tells which source that came from, so
 * it is used only where the final checksum will. */
#include <inttypes.h>
#include <string.h>

#include "gridftp.h"
#include "util.h"
#include "wire/ftp.h"

#define PIECE (4 * BRAID_MIB)
#define WINDOW (128 * BRAID_MIB)

bool gridftp_can_resume(const struct gridftp *remote, const struct item *item)
{
	return !options_of(&remote->endpoint)->no_verify && !item->in_place &&
	       item->size != BRAID_SIZE_UNKNOWN && item->size >= RESUMABLE_SIZE;
}

static bool piece_is_there(struct gridftp *remote, int fd, const char *path, uint64_t offset)
{
	enum braid_algorithm algorithm = remote->features.check;
	char ours[BRAID_SUM_TEXT], theirs[BRAID_SUM_TEXT];
	struct braid_error ignored;

	if (control_send(&remote->control, &ignored, "CKSM %s %" PRIu64 " %zu %s",
			 braid_algorithm_name(algorithm), offset, PIECE, path) < 0)
		return false;
	int rc = braid_checksum_file(fd, algorithm, offset, PIECE, NULL, ours);

	return gridftp_read_sum(remote, algorithm, theirs, &ignored) == 0 && rc == 0 &&
	       strcmp(ours, theirs) == 0;
}

/* Other servers keep no record. Blocks that came out of order leave gaps only near the end of the
 * file, so that is compared. */
static void find_by_sums(struct gridftp *remote, const struct item *item, int fd, const char *path,
			 struct braid_ranges *held)
{
	struct braid_error ignored;
	uint64_t size = 0;

	if (gridftp_ask_size(remote, path, &size, &ignored) < 0 || size > item->size)
		return;
	uint64_t first = (size - MIN(size, WINDOW)) / PIECE * PIECE, good = first;

	while (good + PIECE < size && piece_is_there(remote, fd, path, good))
		good += PIECE;
	if (good > first)
		braid_ranges_add(held, 0, good);
}

static void find_by_journal(struct control *control, const char *path, struct braid_ranges *held)
{
	struct braid_error ignored;

	if (control_finish_all(control, control_send(control, &ignored, "SITE HELD %s", path),
			       &ignored) < 0 ||
	    control->len <= strlen("213 "))
		return;
	control->text[control->len - 1] = '\0';
	braid_ftp_parse_ranges(control->text + strlen("213 "), held);
}

void gridftp_find_held(struct gridftp *remote, struct item *item, int fd, const char *path,
		       struct braid_ranges *held)
{
	if (!gridftp_can_resume(remote, item))
		return;
	if (remote->features.braid)
		find_by_journal(&remote->control, path, held);
	else
		find_by_sums(remote, item, fd, path, held);
	if (braid_ranges_end(held) > item->size)
		braid_ranges_dispose(held);
	item->gains = (unsigned)(braid_ranges_bytes(held) / PIECE);
	item_expect(remote->endpoint.context, item, item->size - braid_ranges_bytes(held));
}
