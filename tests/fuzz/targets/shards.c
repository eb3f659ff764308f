/* The value of --shard, and the names that shards leave in their ledger. */
#include "../../../client/shard.c"	    /* NOLINT(bugprone-suspicious-include) */
#include "../../../lib/engine/job/ledger.c" /* NOLINT(bugprone-suspicious-include) */
#include "../fuzz.h"

static void try_entry(struct input input)
{
	struct entry entry, again;
	char name[2 * ENTRY_SIZE];

	if (!parse(input.text, &entry))
		return;
	CHECK(entry.count <= SHARDS_MAX && entry.index < SHARDS_MAX);
	snprintf(name, sizeof(name), "%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%s", entry.tag,
		 entry.count, entry.index, states[entry.state]);
	CHECK(parse(name, &again) && again.tag == entry.tag && again.index == entry.index &&
	      again.state == entry.state);
}

static void try_rank(struct input input)
{
	struct rank rank = {};

	CHECK(strcmp(input.text, "auto") == 0 || !find_rank(input.text, &rank) ||
	      (rank.index < rank.count && rank.count <= SHARDS_MAX));
}

const struct seed seeds[] = {
	SEED(try_entry, "1234567890123.8.7.running"),
	SEED(try_entry, "5.0.0.closing"),
	SEED(try_rank, "3/8"),
	{},
};
