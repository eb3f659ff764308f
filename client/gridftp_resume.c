/* What a server has of an upload that was cut off. Nothing tells which source that came from, so
 * it is used only where the final checksum will. */
#include "gridftp.h"
#include "util.h"
#include "wire/ftp.h"

static constexpr size_t PIECE = 4 * BRAID_MIB;
static constexpr size_t WINDOW = 128 * BRAID_MIB;

bool gridftp_can_resume(const struct gridftp *remote, const struct item *item)
{
	return !options_of(&remote->endpoint)->no_verify && !options_of(&remote->endpoint)->relay &&
	       !remote->features.dcache && !item->in_place && item->size != BRAID_SIZE_UNKNOWN &&
	       item->size >= RESUMABLE_SIZE;
}

/* Other servers keep no record. Blocks that came out of order leave gaps only near the end of the
 * file, so that is compared. */
static void find_by_sums(const struct comparison *comparison, const struct item *item,
			 struct braid_ranges *held)
{
	struct braid_error ignored;
	uint64_t size = 0;

	if (witness_size(&comparison->target, &size, &ignored) < 0 || size > item->size)
		return;
	uint64_t first = (size - MIN(size, WINDOW)) / PIECE * PIECE;

	for (struct braid_range piece = { first, first + PIECE }; piece.end < size;
	     piece.start += PIECE, piece.end += PIECE)
		if (compare_sums(comparison, piece, &ignored) == 0)
			braid_ranges_add(held, piece.start == first ? 0 : piece.start, piece.end);
}

static void find_by_journal(struct control *control, const char *path, struct braid_ranges *held)
{
	struct braid_error ignored;

	if (control_run(control, &ignored, "SITE HELD %s", path) == 0)
		braid_ftp_parse_ranges(control_answer(control), held);
}

void gridftp_find_held(const struct comparison *comparison, struct item *item,
		       struct braid_ranges *held)
{
	struct gridftp *remote = comparison->target.remote;

	if (!gridftp_can_resume(remote, item))
		return;
	if (remote->features.braid || remote->features.dsi)
		find_by_journal(&remote->control, comparison->target.path, held);
	else
		find_by_sums(comparison, item, held);
	if (braid_ranges_end(held) > item->size)
		braid_ranges_dispose(held);
	item->gains = (unsigned)(braid_ranges_bytes(held) / PIECE);
	item_expect(remote->endpoint.context, item, item->size - braid_ranges_bytes(held));
}
