/* Runs a copy's jobs, and runs one again, with growing pauses, when its connection is lost. */
#include <stdlib.h>
#include <unistd.h>

#include "copy.h"
#include "engine/job/intake.h"
#include "engine/load.h"
#include "paths.h"
#include "report.h"
#include "shard.h"
#include "site.h"
#include "util.h"

enum {
	FIRST_PAUSE_MS = 250,
	LAST_PAUSE_MS = 15000,
	STEP_MS = 50,
	LOCKOUTS_MAX = 2,
	/* In thousandths of the time: */
	STORAGE_BOUND = 500,
	CPU_BOUND = 600,
	PACE_BOUND = 800,
	SHORT_US = 500000, /* a job that nothing had the time to hold up */
};

struct attempt {
	struct site source, target;
	struct site *remote; /* one of those, or null */
	bool reached;
	bool must_close; /* it was the last shard to end */
	time_t began;	 /* by the target's clock */
};

/* What a job has used so far. */
struct usage {
	struct braid_load load;
	uint64_t started_us, bytes;
};

static enum limit judge_limit(struct copy *copy, struct attempt *attempt, struct usage before)
{
	struct context *context = &copy->client.context;
	struct peer *peer =
		attempt->remote && attempt->remote->peer.link ? &attempt->remote->peer : nullptr;
	uint64_t elapsed_us = braid_now_us() - before.started_us;
	double rate =
		(double)(context->counts[COUNT_BYTES] - before.bytes) * 1e6 / (double)elapsed_us;
	struct strain ours =
		strain_since(before.load, before.started_us,
			     peer ? peer_cores(peer) : braid_engine_cores(context->engine));
	struct strain theirs = peer ? peer->strain : (struct strain){};
	bool uploads = attempt->remote == &attempt->target;

	if (elapsed_us < SHORT_US)
		return LIMIT_UNKNOWN;
	if (context->pace.own.rate && rate * 1000 >= (double)(context->pace.own.rate * PACE_BOUND))
		return LIMIT_PACE;
	if (MAX(ours.storage, theirs.storage) >= STORAGE_BOUND)
		return (ours.storage > theirs.storage) == uploads ? LIMIT_SOURCE : LIMIT_TARGET;
	if (MAX(ours.cpu, theirs.cpu) >= CPU_BOUND)
		return LIMIT_CPU;
	return peer ? LIMIT_NETWORK : attempt->remote ? LIMIT_NETWORK_OR_SERVER : LIMIT_SOURCE;
}

static int run_here(struct copy *copy, struct attempt *attempt, struct braid_error *err)
{
	struct intake *intake = malloc(sizeof(*intake));
	int rc = intake ? intake_init(intake, attempt->source.endpoint, attempt->target.endpoint,
				      err)
			: braid_no_memory(err);

	if (rc == 0) {
		walk_run(attempt->source.endpoint, intake_take, intake, name_list_next,
			 &copy->selection);
		rc = intake_finish(intake, err);
	}
	free(intake);
	return rc;
}

static const char *protocol_of(const struct site *remote)
{
	return !remote ? "local" : remote->peer.link ? "braid/1" : "gridftp";
}

static int try_once(struct copy *copy, struct attempt *attempt, struct braid_error *err)
{
	struct client *client = &copy->client;
	struct site *remote = attempt->remote = braid_url_is_remote(copy->source) ? &attempt->source
						: braid_url_is_remote(copy->target)
							? &attempt->target
							: nullptr;
	struct site *local = remote == &attempt->source ? &attempt->target : &attempt->source;

	client->between_servers =
		braid_url_is_remote(copy->source) && braid_url_is_remote(copy->target);
	int rc = site_open_both(&attempt->source, &attempt->target, client, copy->source,
				copy->target, err);
	struct usage before = { braid_load_now(), braid_now_us(),
				client->context.counts[COUNT_BYTES] };

	/* Until a server has told its time, no file there can be known to be this copy's. */
	attempt->began = braid_url_is_remote(copy->target) ? INT64_MAX - 1 : time(nullptr);
	copy->selection.position = 0;
	if (rc == 0) {
		copy->progress.protocol = protocol_of(remote);
		rc = remote && remote->peer.link ? peer_copy(&remote->peer, local->endpoint,
							     name_list_next, &copy->selection, err)
						 : run_here(copy, attempt, err);
		if (!client->context.order.shard.closes)
			copy->progress.limit = judge_limit(copy, attempt, before);
		attempt->must_close = rc == -LEDGER_CLOSE && client->context.order.shard.count;
		rc = attempt->must_close ? 0 : rc;
	}
	if (remote) {
		attempt->reached = site_was_reached(remote, rc < 0 ? err : nullptr);
		if (rc == 0)
			paths_review(remote);
		rc = site_explain(remote, rc, err);
	}
	if (attempt->target.peer.welcomed)
		attempt->began = attempt->target.peer.welcome.now;
	site_close(&attempt->source);
	site_close(&attempt->target);
	return rc;
}

struct outage {
	uint64_t gains, since_ms, count;
	unsigned pause_ms; /* 0 until there has been one */
};

/* Returns whether to try again, after the pause. */
static bool wait_out(struct copy *copy, struct outage *outage, const struct attempt *attempt,
		     const struct braid_error *err)
{
	struct context *context = &copy->client.context;
	const struct options *options = copy->client.options;
	uint64_t now_ms = braid_now_ms(), limit_ms = options->retry_seconds * 1000;

	if (err->fault != BRAID_FAULT_NETWORK || err->code == EPROTO || context->cancelled ||
	    context->order.from_stdin || context->order.to_stdout ||
	    (!attempt->reached && !outage->pause_ms && !options->persists) || limit_ms == 0)
		return false;
	if (!context->order.began)
		context->order.began = attempt->began + 1;
	if (!outage->pause_ms || outage->gains != context->counts[COUNT_GAINS]) {
		*outage =
			(struct outage){ context->counts[COUNT_GAINS], now_ms, 0, FIRST_PAUSE_MS };
		if (options->persists)
			report_warning("%s; trying again", err->text);
		else
			report_warning("%s; trying again for up to %ju s", err->text,
				       (uintmax_t)options->retry_seconds);
	}
	if (now_ms - outage->since_ms >= limit_ms ||
	    (options->retries && outage->count++ == options->retries))
		return false;
	uint64_t pause_ms = options->retry_pause_seconds ? options->retry_pause_seconds * 1000
							 : outage->pause_ms;
	uint64_t until_ms = MIN(now_ms + pause_ms, outage->since_ms + limit_ms);

	while (braid_now_ms() < until_ms && !context->cancelled)
		usleep(STEP_MS * 1000);
	outage->pause_ms = MIN(2 * outage->pause_ms, LAST_PAUSE_MS);
	return !context->cancelled;
}

static void give_up(struct copy *copy, bool began, struct braid_error *err)
{
	const struct order *order = &copy->client.context.order;
	const struct braid_url *url = err->side == BRAID_SIDE_SOURCE ? copy->source : copy->target;

	copy->unfinished = true;
	if (copy->client.context.cancelled)
		return;
	report_error(url->origin, url->path, err);
	braid_error_set(err, err->fault, ECANCELED, "not all of it was copied");
	err->remedy = "run the command again, which resumes";
	for (size_t i = 0;
	     i < order->root_count && copy->client.many_files && (began || order->root_count > 1);
	     i++)
		report_error(copy->source->origin, order->roots[i].path, err);
}

static bool run_attempts(struct copy *copy, struct attempt *attempt)
{
	struct context *context = &copy->client.context;
	uint64_t unchanged = context->counts[COUNT_UNCHANGED];
	struct outage outage = {};
	struct braid_error err;
	int rc;

	do {
		/* Each attempt finds for itself what is left to do. */
		context->counts[COUNT_BYTES_TOTAL] = context->counts[COUNT_BYTES];
		context->counts[COUNT_FILES_TOTAL] = context->counts[COUNT_FILES];
		context->counts[COUNT_UNCHANGED] = unchanged;
		context->total_known = false;
		*attempt = (struct attempt){};
		rc = try_once(copy, attempt, &err);
	} while (rc < 0 && wait_out(copy, &outage, attempt, &err));
	if (rc < 0)
		give_up(copy, attempt->reached || outage.pause_ms, &err);
	return rc == 0 && !context->cancelled;
}

bool copy_run_job(struct copy *copy)
{
	struct attempt attempt;

	copy->client.context.order.began = 0;
	return run_attempts(copy, &attempt);
}

/* A process runs one copy at a time. */
static atomic_bool locked_out;

static void tell_unless_locked_out(struct context *context, const struct outcome *outcome)
{
	if (outcome->err && outcome->err->code == EACCES &&
	    outcome->err->side == BRAID_SIDE_TARGET && !outcome->cut_off)
		locked_out = true;
	else
		copy_tell(context, outcome);
}

/* A shard that started while another was ending may find directories made read-only behind it.
 * Another pass opens them again. Returns whether the closing pass is due. */
static bool run_pass(struct copy *copy)
{
	struct context *context = &copy->client.context;
	uint64_t unchanged = context->counts[COUNT_UNCHANGED];
	struct attempt attempt;
	unsigned lockouts = 0;
	bool ran;

	context->order.began = 0;
	do {
		locked_out = false;
		context->counts[COUNT_UNCHANGED] = unchanged;
		context->tell = lockouts++ < LOCKOUTS_MAX ? tell_unless_locked_out : copy_tell;
		ran = run_attempts(copy, &attempt);
		if (!context->order.began)
			context->order.began = attempt.began + 1;
	} while (ran && locked_out);
	return ran && attempt.must_close;
}

static void run_shard(struct copy *copy)
{
	struct context *context = &copy->client.context;
	struct shard *shard = &context->order.shard;

	shard->tag = shard_tag(copy);
	shard->closes = false;
	if (!run_pass(copy))
		return;
	uint64_t unchanged = context->counts[COUNT_UNCHANGED];

	shard->closes = true;
	run_pass(copy);
	context->counts[COUNT_UNCHANGED] = unchanged;
}

void copy_run(struct copy *copy)
{
	struct context *context = &copy->client.context;
	struct order *order = &context->order;
	struct braid_error err;

	order->roots = calloc(copy->count, sizeof(*order->roots));
	if (!order->roots) {
		braid_no_memory(&err);
		report_error("", nullptr, &err);
		return;
	}
	for (const struct braid_url *url = copy->urls; url < copy->target && !context->cancelled;) {
		copy->source = url;
		for (order->root_count = 0;
		     url < copy->target && order->root_count < ORDER_ROOTS_MAX &&
		     braid_url_same_site(url, copy->source);
		     url++)
			order->roots[order->root_count++] =
				(struct root){ .path = url->path, .name = copy_own_name(url) };
		if (order->shard.count)
			run_shard(copy);
		else
			copy_run_job(copy);
	}
	free(order->roots);
}
