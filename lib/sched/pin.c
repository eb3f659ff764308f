/* Pinning: flows, by falling weight, each go to the strand that has the least. One that comes later
 * does the same. All are pinned afresh once that would even things out, but no more often than
 * the decisions in between can pay for. */
#include "inner.h"

enum {
	FREE_PINS = 64,
	QUESTIONS_PER_PIN = 4,
	LEAD_MIN = 1 << 16,
	LEAD_PARTS = 12,
	SLOWER_AT_MOST = 5
};

static bool is_usable(const struct braid_strand *strand)
{
	return carries(strand, 0) && !strand->stalled;
}

void braid_pins_release(struct braid_sched *sched, struct braid_flow *flow)
{
	if (!flow->pin)
		return;
	LIST_REMOVE(flow, entry);
	flow->pin->load -= flow->weight;
	flow->pin = nullptr;
	sched->pins.count--;
	sched->pins.changed = true;
}

static void release_all(struct braid_sched *sched, struct braid_strand *strand)
{
	for (struct braid_flow *flow; (flow = LIST_FIRST(&strand->pinned));) {
		braid_pins_release(sched, flow);
		braid_flow_settle(sched, flow);
	}
}

void braid_pins_reconsider(struct braid_sched *sched, struct braid_strand *strand)
{
	if (!is_usable(strand))
		release_all(sched, strand);
	sched->pins.changed = true;
}

/* Among equals, a flow stays where it was. */
static struct braid_strand *lightest(struct braid_sched *sched, const struct braid_strand *last)
{
	struct braid_strand *strand, *best = nullptr;

	EACH_STRAND (strand, sched)
		if (is_usable(strand) && (!best || strand->load < best->load ||
					  (strand->load == best->load && best != last)))
			best = strand;
	return best;
}

/* Whether some flow would be on a lighter strand if it moved. After pinning afresh, none is. */
static bool is_uneven(struct braid_sched *sched)
{
	const struct braid_strand *least = lightest(sched, nullptr), *strand;
	const struct braid_flow *flow;

	EACH_STRAND (strand, sched)
		LIST_FOREACH (flow, &strand->pinned, entry)
			if (strand->load - flow->weight > least->load)
				return true;
	return false;
}

static uint64_t furthest(const struct braid_sched *sched)
{
	const struct braid_strand *strand;
	uint64_t progress = 0;

	EACH_STRAND (strand, sched)
		progress = MAX(progress, strand->progress);
	return progress;
}

static void pin_waiting(struct braid_sched *sched)
{
	struct braid_pins *pins = &sched->pins;
	struct braid_strand *strand;

	for (struct braid_flow *flow;
	     (flow = flow_of(pins->unpinned.first)) && (strand = lightest(sched, flow->last));) {
		if (pins->count++ == 0 || flow->weight < pins->lightest)
			pins->lightest = flow->weight;
		pins->disordered |= flow->weight > pins->lightest;
		if (strand->load == 0)
			strand->progress = furthest(sched);
		flow->pin = strand;
		strand->load += flow->weight;
		LIST_INSERT_HEAD(&strand->pinned, flow, entry);
		braid_flow_settle(sched, flow);
	}
}

void braid_pins_assign(struct braid_sched *sched)
{
	struct braid_pins *pins = &sched->pins;
	struct braid_strand *strand;

	pin_waiting(sched);
	if (++pins->asked / QUESTIONS_PER_PIN + FREE_PINS < pins->count ||
	    !(pins->changed || pins->disordered))
		return;
	if (pins->disordered || is_uneven(sched)) {
		EACH_STRAND (strand, sched)
			release_all(sched, strand);
		pin_waiting(sched);
	}
	pins->asked = 0;
	pins->changed = pins->disordered = false;
}

bool braid_pins_is_ahead(struct braid_sched *sched, const struct braid_strand *strand)
{
	uint64_t least = strand->progress -
			 MIN(strand->progress,
			     MAX(strand->sample.rate + LEAD_MIN, strand->progress / LEAD_PARTS));
	struct braid_strand *other;
	bool ahead = false;

	EACH_STRAND (other, sched) {
		if (other->path != strand->path || other->progress >= least)
			continue;
		if (other->queue.heap.first &&
		    other->sample.rate * SLOWER_AT_MOST > strand->sample.rate)
			ahead = true;
		else
			other->progress = least;
	}
	return ahead;
}
