/* The blocks that each strand has sent and the peer has not confirmed, and sending them again when
 * the strand is lost, stalled or slow. */
#include <assert.h>

#include "inner.h"

/* How long past its time a block may be, besides a number of round trips. */
enum {
	STALL_US = 1000000,    /* and four */
	SAME_PATH_US = 50000,  /* and two, since a second copy would compete with the first */
	OTHER_PATH_US = 20000, /* and a quarter */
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
				     now_us + braid_forecast_us(strand, block->len, now_us) };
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
				sent_at(strand, i)->flow = NULL;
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

static uint64_t patience_us(const struct braid_strand *strand, const struct braid_strand *other)
{
	uint64_t rtt_us = MAX(other->sample.rtt_us, other->sample.rate ? 0 : strand->sample.rtt_us);

	return strand->path == other->path || !other->sample.rate ? 2 * rtt_us + SAME_PATH_US
								  : rtt_us / 4 + OTHER_PATH_US;
}

/* A strand with nothing else to do takes over what is overdue, or else the newest block if that
 * would come much sooner. The two strands then work towards each other. */
static void relieve(struct braid_sched *sched, struct braid_strand *strand,
		    struct braid_strand *other, uint64_t now_us)
{
	const struct braid_sent *newest = sent_at(other, other->kept - 1);
	uint64_t patience = patience_us(strand, other);

	if (newest->flow && !carries(strand, newest->flow->kind))
		return;
	if (overdue_us(other, now_us) > patience && overdue_us(strand, now_us) == 0)
		take_back(sched, other, other->confirmed);
	else if (newest->arrival_us >
		 now_us + braid_forecast_us(strand, newest->len, now_us) + patience)
		take_back(sched, other, other->kept - 1);
}

void braid_sched_observe(struct braid_sched *sched, struct braid_strand *strand,
			 const struct braid_sample *sample, uint64_t now_us)
{
	struct braid_strand *other;

	strand->sample = *sample;
	strand->sampled_us = now_us;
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
			relieve(sched, strand, other, now_us);
			spare = !braid_sched_peek(sched, strand);
		}
	}
}
