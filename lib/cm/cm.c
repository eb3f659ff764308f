/* Destinations, their flows, and whose turn it is. */
#include "cm.h"

#include <errno.h>
#include <stdlib.h>

#include "feedback.h"
#include "place.h"
#include "split.h"
#include "util.h"

enum { LEAST_MTU = 64, GRANTS_PER_RUN = 32 /* and then the caller can look for responses */ };

struct braid_cm_flow {
	struct destination *destination;
	size_t index; /* in its arrays */
	struct braid_cm_app app;
	bool closed;
	uint64_t requests, grants; /* not yet granted; not yet notified */
	double served;		   /* bytes for each unit of weight */
	uint64_t told_rate;
	uint64_t sent, received, lost, reports;
	braid_cm_transmit_fn *transmit; /* null unless it probes */
	void *transmit_arg;
	struct braid_prober prober;
};

struct destination {
	struct destination *next;
	struct braid_cm *cm;
	struct braid_place place;
	struct braid_window window;
	double served; /* by the last flow to have a grant */
	struct braid_cm_flow **flows;
	struct braid_claim *claims; /* one for each */
	size_t count;
	bool split; /* the claims' shares are of split_rate, by the weights and limits as they are
		     */
	uint64_t split_rate;
};

struct braid_cm {
	size_t mtu;
	struct destination *destinations;
	bool running; /* so a closed flow must stay for now */
	bool stirred; /* a callback may have given work to a flow that the run has passed */
};

int braid_cm_new(struct braid_cm **out, size_t mtu)
{
	*out = nullptr;
	if (mtu < LEAST_MTU || mtu > UINT16_MAX)
		return -EINVAL;
	if (!(*out = calloc(1, sizeof(**out))))
		return -ENOMEM;
	(*out)->mtu = mtu;
	return 0;
}

/* Frees the flows that are closed, or all, and the destinations that then have none. */
static void sweep(struct braid_cm *cm, bool all)
{
	for (struct destination **link = &cm->destinations, *to; (to = *link);) {
		size_t kept = 0;

		for (size_t i = 0; i < to->count; i++) {
			struct braid_cm_flow *flow = to->flows[i];

			if (all || flow->closed) {
				free(flow);
				continue;
			}
			to->claims[kept] = to->claims[i];
			to->flows[kept] = flow;
			flow->index = kept++;
		}
		to->count = kept;
		if (kept) {
			link = &to->next;
			continue;
		}
		*link = to->next;
		free(to->flows);
		free(to->claims);
		free(to);
	}
}

void braid_cm_free(struct braid_cm *cm)
{
	if (cm)
		sweep(cm, true);
	free(cm);
}

static struct destination *destination_at(struct braid_cm *cm, const struct braid_place *place,
					  uint64_t now_us)
{
	struct destination *to = cm->destinations;

	while (to && !braid_place_same_host(&to->place, place))
		to = to->next;
	if (to || !(to = malloc(sizeof(*to))))
		return to;
	*to = (struct destination){ .next = cm->destinations, .cm = cm, .place = *place };
	braid_window_init(&to->window, cm->mtu, now_us);
	cm->destinations = to;
	return to;
}

static bool make_room(struct destination *to)
{
	void *flows = reallocarray(to->flows, to->count + 1, sizeof(struct braid_cm_flow *));
	void *claims = reallocarray(to->claims, to->count + 1, sizeof(*to->claims));

	to->flows = flows ? flows : to->flows;
	to->claims = claims ? claims : to->claims;
	return flows && claims;
}

int braid_cm_open(struct braid_cm_flow **out, struct braid_cm *cm, const struct sockaddr *to,
		  const struct braid_cm_app *app, uint64_t now_us)
{
	struct braid_place place;

	*out = nullptr;
	if (!braid_place_of(to, &place))
		return -EAFNOSUPPORT;
	struct destination *destination = destination_at(cm, &place, now_us);

	if (destination && destination->count == BRAID_CM_FLOWS_MAX)
		return -EMFILE;
	if (!destination || !make_room(destination) || !(*out = malloc(sizeof(**out))))
		return -ENOMEM;
	**out = (struct braid_cm_flow){ .destination = destination,
					.index = destination->count,
					.app = *app,
					.prober.opened_us = now_us };
	destination->flows[destination->count++] = *out;
	return braid_cm_set_share(*out, 1, 0);
}

static void set_claim(struct braid_cm_flow *flow, struct braid_claim claim)
{
	struct destination *to = flow->destination;

	to->claims[flow->index] = claim;
	to->split = false;
	to->cm->stirred = true;
}

void braid_cm_close(struct braid_cm_flow *flow)
{
	if (!flow)
		return;
	flow->closed = true;
	set_claim(flow, (struct braid_claim){});
	if (!flow->destination->cm->running)
		sweep(flow->destination->cm, false);
}

int braid_cm_set_share(struct braid_cm_flow *flow, uint32_t weight, uint64_t limit)
{
	if (weight < 1 || weight > BRAID_CM_WEIGHT_MAX)
		return -EINVAL;
	set_claim(flow,
		  (struct braid_claim){ .weight = weight, .limit = limit ? limit : UINT64_MAX });
	return 0;
}

/* A flow earns nothing by having been idle. */
void braid_cm_request(struct braid_cm_flow *flow)
{
	flow->served = MAX(flow->served, flow->destination->served);
	flow->requests += flow->app.send != nullptr;
	flow->destination->cm->stirred = true;
}

void braid_cm_notify(struct braid_cm_flow *flow, size_t sent, uint64_t now_us)
{
	struct destination *to = flow->destination;
	double prepaid = flow->grants ? to->window.mtu : 0;

	if (!flow->transmit && sent && flow->received + flow->lost >= flow->sent)
		braid_window_resume(&to->window, now_us);
	flow->grants -= flow->grants > 0;
	flow->sent += sent;
	/* A grant that is passed up costs its turn, or the flow could keep the others waiting. */
	if (sent)
		flow->served += ((double)sent - prepaid) / to->claims[flow->index].weight;
	braid_window_spend(&to->window, (double)sent, prepaid, now_us);
	to->cm->stirred = true;
}

static void take_report(struct braid_cm_flow *flow, const struct braid_report *report,
			uint64_t now_us)
{
	flow->received += report->received;
	flow->lost += report->lost;
	flow->reports++;
	braid_window_report(&flow->destination->window, report, now_us);
	flow->destination->cm->stirred = true;
}

void braid_cm_update(struct braid_cm_flow *flow, uint64_t sent, uint64_t received,
		     enum braid_cm_loss loss, uint64_t rtt_us, uint64_t now_us)
{
	uint64_t age_us = rtt_us ? rtt_us : (uint64_t)flow->destination->window.srtt_us;
	struct braid_report report = { .received = MIN(received, sent),
				       .lost = sent - MIN(received, sent),
				       .loss = loss,
				       .rtt_us = rtt_us,
				       .sent_us = now_us - MIN(age_us, now_us) };

	if (report.lost && loss == BRAID_CM_NO_LOSS)
		report.loss = BRAID_CM_TRANSIENT;
	take_report(flow, &report, now_us);
}

struct braid_cm_state braid_cm_query(const struct braid_cm_flow *flow)
{
	struct destination *to = flow->destination;
	uint64_t rate = (uint64_t)MIN(braid_window_rate(&to->window), 0x1p62);
	uint64_t min_rtt_us = to->window.min_rtt_us;

	if (!to->split || to->split_rate != rate)
		braid_split(rate, to->claims, to->count);
	to->split = true;
	to->split_rate = rate;
	return (struct braid_cm_state){ .rate = to->claims[flow->index].share,
					.srtt_us = min_rtt_us ? (uint64_t)to->window.srtt_us : 0,
					.min_rtt_us = min_rtt_us,
					.sent = flow->sent,
					.received = flow->received,
					.lost = flow->lost,
					.reports = flow->reports };
}

void braid_cm_use_probes(struct braid_cm_flow *flow, const uint8_t token[BRAID_CM_TOKEN],
			 braid_cm_transmit_fn *transmit, void *arg)
{
	memcpy(flow->prober.token, token, BRAID_CM_TOKEN);
	flow->transmit = transmit;
	flow->transmit_arg = arg;
	flow->destination->cm->stirred = true;
}

int braid_cm_take_response(struct braid_cm_flow *flow, const void *datagram, size_t len,
			   uint64_t now_us)
{
	struct braid_report report;
	int rc = braid_prober_hear(&flow->prober, datagram, len, now_us, &report);

	if (rc == 0)
		take_report(flow, &report, now_us);
	return rc;
}

static void tell_rate(struct braid_cm_flow *flow)
{
	if (flow->closed || !flow->app.update)
		return;
	struct braid_cm_state state = braid_cm_query(flow);

	if (state.rate == flow->told_rate)
		return;
	flow->told_rate = state.rate;
	flow->app.update(flow->app.arg, flow, state.rate, state.srtt_us);
}

static struct braid_cm_flow *least_served(const struct destination *to)
{
	struct braid_cm_flow *least = nullptr;

	for (size_t i = 0; i < to->count; i++) {
		struct braid_cm_flow *flow = to->flows[i];

		if (flow->requests && !flow->closed && (!least || flow->served < least->served))
			least = flow;
	}
	return least;
}

/* Returns when the next grant is due. */
static uint64_t grant(struct destination *to, uint64_t now_us)
{
	for (int granted = 0;; granted++) {
		struct braid_cm_flow *flow = least_served(to);
		uint64_t turn_us = flow ? braid_window_turn(&to->window, now_us) : UINT64_MAX;

		if (!flow || turn_us > now_us || granted == GRANTS_PER_RUN)
			return turn_us;
		to->window.credit -= to->window.mtu;
		to->served = flow->served;
		flow->served += to->window.mtu / to->claims[flow->index].weight;
		flow->requests--;
		flow->grants++;
		flow->app.send(flow->app.arg, flow);
	}
}

/* Returns when the next probe is due. */
static uint64_t probe(struct braid_cm_flow *flow, uint64_t now_us)
{
	struct braid_window *window = &flow->destination->window;
	struct braid_prober *prober = &flow->prober;
	uint8_t message[BRAID_CM_MESSAGE];

	if (flow->closed || !flow->transmit)
		return UINT64_MAX;
	if (braid_prober_due(prober, window, flow->sent) <= now_us) {
		if (prober->asked.stamp == prober->answered.stamp)
			braid_window_resume(window, now_us);
		braid_prober_ask(prober, flow->sent, now_us, message);
		flow->transmit(flow->transmit_arg, message);
	}
	return braid_prober_due(prober, window, flow->sent);
}

static uint64_t serve(struct destination *to, uint64_t now_us)
{
	braid_window_age(&to->window, now_us);
	for (size_t i = 0; i < to->count; i++)
		tell_rate(to->flows[i]);
	uint64_t next_us = grant(to, now_us);

	for (size_t i = 0; i < to->count; i++) {
		uint64_t due_us = probe(to->flows[i], now_us);

		next_us = MIN(next_us, due_us);
	}
	uint64_t ages_us = braid_window_age(&to->window, now_us);

	return MIN(next_us, ages_us);
}

uint64_t braid_cm_run(struct braid_cm *cm, uint64_t now_us)
{
	uint64_t next_us = UINT64_MAX;

	cm->running = true;
	cm->stirred = false;
	for (struct destination *to = cm->destinations; to; to = to->next) {
		uint64_t due_us = serve(to, now_us);

		next_us = MIN(next_us, due_us);
	}
	cm->running = false;
	sweep(cm, false);
	return cm->stirred ? now_us : next_us;
}
