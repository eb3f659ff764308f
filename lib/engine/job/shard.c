#include "engine/job/shard.h"

#include <stdlib.h>
#include <string.h>

#include "engine/job/name_set.h"
#include "store/crc64.h"
#include "util.h"

enum {
	HEAVIES_PER_SHARD = 64,
	HEAVIES_MIN = 4096,
	NAME_COST = 256, /* about what a name takes to send, so that empty files count too */
	SLACK = 200,	 /* a shard keeps its own files up to this fraction above its share */
};

struct heavy {
	uint64_t key; /* first, for name_hash_order */
	uint64_t weight;
	uint64_t counted; /* what its names have added to its home's load */
	unsigned shard;
};

static bool has_other_names(const struct braid_entry *entry)
{
	return S_ISREG(entry->mode) && entry->links > 1;
}

/* A file's names must share a key, and nodes need not agree on its device and inode. */
static uint64_t key_of(const struct split *split, const struct finding *finding)
{
	const struct braid_entry *entry = &finding->entry;
	char facts[64];

	if (!has_other_names(entry))
		return braid_crc64_text(
			braid_crc64_text(0, split->order->roots[finding->root].name),
			finding->path);
	snprintf(facts, sizeof(facts), "%ju %jd %ld", (uintmax_t)entry->size,
		 (intmax_t)entry->mtime.tv_sec, entry->mtime.tv_nsec);
	return braid_crc64_text(0, facts);
}

/* A CRC is linear, so without the product names in a series could favour some shards. */
static unsigned home_of(const struct split *split, uint64_t key)
{
	return (unsigned)((key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % split->order->shard.count);
}

int split_init(struct split *split, const struct order *order, struct braid_error *err)
{
	size_t shards = order->shard.count, kept = MAX(HEAVIES_MIN, HEAVIES_PER_SHARD * shards);

	*split = (struct split){ .order = order, .kept = kept };
	if (!split_needs_survey(order))
		return 0;
	split->loads = calloc(shards, sizeof(*split->loads));
	split->heavies = calloc(2 * kept, sizeof(*split->heavies));
	return split->loads && split->heavies ? 0 : braid_no_memory(err);
}

void split_dispose(struct split *split)
{
	free(split->loads);
	free(split->heavies);
}

static int heaviest_first(const void *a, const void *b)
{
	const struct heavy *first = a, *second = b;

	return first->weight == second->weight	? name_hash_order(a, b)
	       : first->weight > second->weight ? -1
						: 1;
}

/* Keeps the heaviest, in order, and each once. */
static void thin_out(struct split *split)
{
	struct heavy *heavies = split->heavies;
	size_t count = 0;

	qsort(heavies, split->count, sizeof(*heavies), heaviest_first);
	for (size_t i = 0; i < split->count; i++) {
		if (count > 0 && heaviest_first(&heavies[count - 1], &heavies[i]) == 0)
			heavies[count - 1].counted += heavies[i].counted;
		else
			heavies[count++] = heavies[i];
	}
	split->count = MIN(count, split->kept);
}

void split_weigh(struct split *split, const struct finding *finding)
{
	const struct braid_entry *entry = &finding->entry;

	if ((finding->step != STEP_ROOT && finding->step != STEP_NAME) || !S_ISREG(entry->mode))
		return;
	struct heavy file = { .key = key_of(split, finding),
			      .weight = NAME_COST +
					(entry->size == BRAID_SIZE_UNKNOWN ? 0 : entry->size) };

	file.counted = file.weight / MAX(entry->links, 1);
	file.shard = home_of(split, file.key);
	split->loads[file.shard] += file.counted;
	split->heavies[split->count++] = file;
	if (split->count == 2 * split->kept)
		thin_out(split);
}

static unsigned least_loaded(const struct split *split, unsigned best)
{
	for (unsigned shard = 0; shard < split->order->shard.count; shard++)
		if (split->loads[shard] < split->loads[best])
			best = shard;
	return best;
}

/* A file stays at home if it fits there, so that a small change to the tree seldom moves it. */
void split_settle(struct split *split)
{
	uint64_t total = 0;
	size_t moved = 0;

	thin_out(split);
	for (size_t i = 0; i < split->count; i++) {
		split->loads[split->heavies[i].shard] -= split->heavies[i].counted;
		total += split->heavies[i].weight;
	}
	for (unsigned shard = 0; shard < split->order->shard.count; shard++)
		total += split->loads[shard];
	uint64_t share = total / MAX(split->order->shard.count, 1);

	for (size_t i = 0; i < split->count; i++) {
		struct heavy file = split->heavies[i];
		unsigned home = file.shard;

		if (split->loads[home] + file.weight > share + share / SLACK)
			file.shard = least_loaded(split, home);
		split->loads[file.shard] += file.weight;
		if (file.shard != home)
			split->heavies[moved++] = file;
	}
	split->count = moved;
	qsort(split->heavies, moved, sizeof(*split->heavies), name_hash_order);
}

enum claim split_claim(const struct split *split, const struct finding *finding)
{
	const struct shard *shard = &split->order->shard;
	mode_t mode = finding->entry.mode;
	bool named = finding->step == STEP_ROOT;

	if (!shard->count || (!named && finding->step != STEP_NAME) || S_ISDIR(mode))
		return CLAIM_OURS;
	if (shard->closes)
		return S_ISREG(mode) ? CLAIM_IF_LACKING : named ? CLAIM_THEIRS : CLAIM_OURS;
	if (named && split->order->alone)
		return shard->index == 0 ? CLAIM_OURS : CLAIM_THEIRS;
	/* What cannot be copied is reported once, by the closing pass. */
	if (!named && !S_ISREG(mode) && !S_ISLNK(mode) && !split->order->dry_run)
		return CLAIM_THEIRS;
	uint64_t key = key_of(split, finding);
	const struct heavy *moved = S_ISREG(mode) ? bsearch(&key, split->heavies, split->count,
							    sizeof(*moved), name_hash_order)
						  : nullptr;

	if (home_of(split, key) == shard->index)
		return moved ? CLAIM_IF_THERE : CLAIM_OURS;
	return moved && moved->shard == shard->index ? CLAIM_IF_LACKING : CLAIM_THEIRS;
}
