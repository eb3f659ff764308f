/* The blocks that each strand has sent and the peer has not confirmed, and sending them again when
 * the strand is lost, stalled or slow. */
#include <assert.h>

#include "inner.h"

enum {
	PROOF = 2 << 20, /* bytes that a path must deliver before its samples are believed */
	MINOR_PARTS = 4,
	/* How long past its time a block may be, besides a number of round trips: */
	STALL_US = 1000000, /* and four */
	LATE_US = 25000,    /* and one, or a quarter if the second copy takes another path */
};

static struct braid_sent *sent_at(struct braid_strand *strand, uint64_t count)
{
	return &strand->ledger[count % BRAID_UNCONFIRMED_MAX];
}

void braid_ledger_add(struct braid_sched *sched, struct braid_strand *strand,
		      const struct braid_block *block, uint64_t now_us)
{
	*sent_at(strand, strand->sent++) =
		(struct braid_sent){ block->flow, block->offset, block->len,
				     now_us + braid_forecast_us(strand, block->len, now_us), 0 };
	strand->kept = strand->sent;
	strand->sample.unsent += block->len;
	strand->sample.queued += block->len;
	block->flow->in_flight++;
	sched->unconfirmed++;
}

void braid_ledger_forget(struct braid_sched *sched, const struct braid_flow *flow)
{
	struct braid_strand *strand;

	EACH_STRAND (strand, sched)
		for (uint64_t i = strand->confirmed; i < strand->sent; i++)
			if (sent_at(strand, i)->flow == flow)
				sent_at(strand, i)->flow = nullptr;
}

/* Has the strand's blocks from that one on wait again. */
static int take_back(struct braid_sched *sched, struct braid_strand *strand, uint64_t from)
{
	int rc = 0;

	while (strand->kept > from && rc == 0) {
		const struct braid_sent *block = sent_at(strand, strand->kept - 1);

		if (block->flow)
			rc = braid_sched_offer(sched, block->flow, block->offset,
					       block->offset + block->len);
		if (rc == 0 && block->flow) {
			block->flow->in_flight--;
			braid_flow_settle(sched, block->flow);
		}
		strand->kept -= rc == 0;
	}
	return rc;
}

/* A block that was taken back and has arrived after all need not go again. */
static void cancel(struct braid_sched *sched, const struct braid_sent *block)
{
	struct braid_flow *flow = block->flow;
	uint64_t end = block->offset + block->len;
	uint64_t waiting = block->len - braid_ranges_lacking(&flow->pending, block->offset, end);

	if (braid_ranges_remove(&flow->pending, block->offset, end) == 0) {
		flow->waiting -= waiting;
		sched->waiting -= waiting;
	}
}

void braid_sched_confirm(struct braid_sched *sched, struct braid_strand *strand, uint64_t count,
			 uint64_t now_us)
{
	assert(count >= strand->confirmed && count <= strand->sent);
	for (; strand->confirmed < count; strand->confirmed++) {
		const struct braid_sent *block = sent_at(strand, strand->confirmed);

		strand->confirmed_us = now_us;
		strand->delivered += block->len;
		sched->unconfirmed--;
		if (!block->flow)
			continue;
		if (strand->confirmed < strand->kept)
			block->flow->in_flight--;
		else
			cancel(sched, block);
		braid_flow_settle(sched, block->flow);
	}
	strand->kept = MAX(strand->kept, count);
	if (strand->stalled && count == strand->sent) {
		strand->stalled = false;
		braid_pins_reconsider(sched, strand);
	}
}

int braid_sched_leave(struct braid_sched *sched, struct braid_strand *strand)
{
	int rc = take_back(sched, strand, strand->confirmed);

	braid_sched_refuse(sched, strand, ~0U);
	sched->unconfirmed -= strand->sent - strand->confirmed;
	LIST_REMOVE(strand, entry);
	return rc;
}

/* How long the strand's next confirmation has been overdue. */
static uint64_t overdue_us(struct braid_strand *strand, uint64_t now_us)
{
	if (strand->confirmed == strand->sent)
		return 0;
	uint64_t due_us =
		MAX(sent_at(strand, strand->confirmed)->arrival_us + strand->sample.min_rtt_us / 2,
		    strand->confirmed_us);

	return now_us - MIN(now_us, due_us);
}

static uint64_t delivered_on(const struct braid_sched *sched, uint32_t path)
{
	const struct braid_strand *strand;
	uint64_t bytes = 0;

	EACH_STRAND (strand, sched)
		bytes += strand->path == path ? strand->delivered : 0;
	return bytes;
}

/* A path that is new or does little is never waited for, so that adding it cannot slow a copy. */
static bool is_minor(const struct braid_sched *sched, uint32_t path, uint32_t beside)
{
	uint64_t bytes = delivered_on(sched, path), more = delivered_on(sched, beside);

	return bytes < more && (bytes < PROOF || bytes < more / MINOR_PARTS);
}

/* A strand with nothing else to do takes over all that is overdue or on a minor path. Or else it
 * takes the newest block, if that would come sooner, and the two work towards each other. Returns
 * whether to look for more. */
static bool relieve(struct braid_sched *sched, struct braid_strand *strand,
		    struct braid_strand *other, uint64_t now_us)
{
	const struct braid_sent *newest = sent_at(other, other->kept - 1);
	bool competes = strand->path == other->path || !other->sample.rate;
	uint64_t rtt_us = (other->sample.rate ? other : strand)->sample.rtt_us;
	uint64_t patience_us = LATE_US + (competes ? rtt_us : rtt_us / 4);
	uint64_t own_us = braid_forecast_us(strand, newest->len, now_us);
	bool sooner = now_us + own_us + (competes ? patience_us : 0) <
		      MAX(newest->arrival_us, newest->revised_us);

	if (newest->flow && !carries(strand, newest->flow->kind))
		return true;
	if ((overdue_us(other, now_us) > MAX(patience_us, own_us) &&
	     overdue_us(strand, now_us) == 0) ||
	    (!competes && is_minor(sched, other->path, strand->path))) {
		take_back(sched, other, other->confirmed);
		return true;
	}
	if (!sooner || (!competes && is_minor(sched, strand->path, other->path)))
		return true;
	return take_back(sched, other, other->kept - 1) < 0;
}

/* Blocks that are still in the socket may have missed the time that was forecast for them. */
static void revise(struct braid_strand *strand, uint64_t now_us)
{
	uint64_t arrival_us = now_us + braid_forecast_us(strand, 0, now_us), newer = 0;

	for (uint64_t i = strand->sent; i > strand->confirmed && newer < strand->sample.unsent;
	     i--) {
		struct braid_sent *block = sent_at(strand, i - 1);

		block->revised_us = arrival_us;
		newer += block->len;
	}
}

void braid_sched_observe(struct braid_sched *sched, struct braid_strand *strand,
			 const struct braid_sample *sample, uint64_t now_us)
{
	struct braid_strand *other;

	strand->sample = *sample;
	strand->sampled_us = now_us;
	revise(strand, now_us);
	if (is_behind(strand) || overdue_us(strand, now_us) > STALL_US / 2)
		return;
	bool spare = sched->policy != BRAID_POLICY_PIN && !braid_sched_peek(sched, strand) &&
		     braid_policy_grant(sched->policy, sample).bytes > 0;

	/* A block that cannot be taken back stays where it is, so errors lose nothing. */
	EACH_STRAND (other, sched) {
		if (other == strand || other->stalled)
			continue;
		if (overdue_us(other, now_us) > STALL_US + 4 * (uint64_t)other->sample.rtt_us) {
			other->stalled = take_back(sched, other, other->confirmed) == 0;
			braid_pins_reconsider(sched, other);
		} else if (spare && other->kept > other->confirmed) {
			spare = relieve(sched, strand, other, now_us);
		}
	}
}
