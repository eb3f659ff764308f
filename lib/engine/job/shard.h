/* Which shard copies which file. Each shard works that out by itself, at the source.
 *
 * A hash of its name gives a file a home shard. To balance bytes, a survey of the source then moves
 * some of the largest files. Shards that saw different trees may disagree on those moves, so a move
 * covers only the copying of what the target lacks: the home still checks a file that seems to have
 * arrived, and the closing pass (ledger.h) copies any that has not. */
#pragma once
#include "engine/job/finding.h"

struct split {
	const struct order *order;
	uint64_t *loads;       /* of each shard */
	struct heavy *heavies; /* the largest files; once settled, those that move */
	size_t count, kept;
};

/* Whether it needs a survey: the findings of one walk, and then split_settle. */
static inline bool split_needs_survey(const struct order *order)
{
	return order->shard.count && !order->shard.closes;
}

int split_init(struct split *split, const struct order *order, struct braid_error *err);
void split_dispose(struct split *split);
void split_weigh(struct split *split, const struct finding *finding);
/* The result does not depend on the order in which the files came. */
void split_settle(struct split *split);
enum claim split_claim(const struct split *split, const struct finding *finding);
