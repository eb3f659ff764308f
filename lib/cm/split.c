#include "split.h"

/* Exact, without a wider type, while the weights add up to less than 2^32. */
static uint64_t portion(uint64_t rate, uint32_t weight, uint64_t weights)
{
	return weights ? rate / weights * weight + rate % weights * weight / weights : 0;
}

/* A claim is met once its share is its limit. Meeting one can only raise the others' portions. */
void braid_split(uint64_t rate, struct braid_claim *claims, size_t count)
{
	uint64_t weights = 0;

	for (struct braid_claim *claim = claims; claim < claims + count; claim++) {
		claim->share = 0;
		weights += claim->limit ? claim->weight : 0;
	}
	for (bool again = true; again;) {
		again = false;
		for (struct braid_claim *claim = claims; claim < claims + count; claim++) {
			if (claim->share == claim->limit)
				continue;
			claim->share = portion(rate, claim->weight, weights);
			if (claim->share >= claim->limit) {
				claim->share = claim->limit;
				rate -= claim->limit;
				weights -= claim->weight;
				again = true;
			}
		}
	}
}
