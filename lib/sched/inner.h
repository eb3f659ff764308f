/* What the parts of the scheduler ask of each other. */
#pragma once

#include "sched.h"
#include "util.h"

#define EACH_STRAND(one, sched) LIST_FOREACH (one, &(sched)->strands, entry)

static inline struct braid_flow *flow_of(struct braid_node *node)
{
	return node ? (struct braid_flow *)((char *)node - offsetof(struct braid_flow, node))
		    : nullptr;
}

static inline bool carries(const struct braid_strand *strand, unsigned kind)
{
	return !(strand->refused & 1U << kind);
}

/* One that others have had to relieve takes no more until it has caught up. */
static inline bool is_behind(const struct braid_strand *strand)
{
	return strand->kept < strand->sent;
}

/* sched.c: puts a flow where it now belongs, after any change to it. */
void braid_flow_settle(struct braid_sched *sched, struct braid_flow *flow);

/* resend.c */
void braid_ledger_add(struct braid_sched *sched, struct braid_strand *strand,
		      const struct braid_block *block, uint64_t now_us);
void braid_ledger_forget(struct braid_sched *sched, const struct braid_flow *flow);

/* pin.c */
void braid_pins_release(struct braid_sched *sched, struct braid_flow *flow);
/* For a strand that has come, gone, or changed in what it can take. */
void braid_pins_reconsider(struct braid_sched *sched, struct braid_strand *strand);
/* Pins the flows that wait for it. */
void braid_pins_assign(struct braid_sched *sched);

/* The weights hold only if the strands of a path get equal shares, which BBR does not see to. So
 * one waits once it is both a second and a twelfth ahead of another, unless that is idle or far
 * slower. */
bool braid_pins_is_ahead(struct braid_sched *sched, const struct braid_strand *strand);

/* forecast.c: how long until len more bytes on this strand would have arrived. */
uint64_t braid_forecast_us(const struct braid_strand *strand, uint64_t len, uint64_t now_us);
/* How much the other strands could deliver before this one delivered anything. */
uint64_t braid_forecast_lead(const struct braid_sched *sched, const struct braid_strand *strand,
			     unsigned kind, uint64_t now_us);
