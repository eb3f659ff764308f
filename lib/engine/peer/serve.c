/* The server's end: the welcome, and carrying out the client's order. */
#include <stdlib.h>
#include <string.h>

#include "engine/job/local.h"
#include "engine/load.h"
#include "engine/peer/talk.h"
#include "engine/sysctl.h"
#include "util.h"

struct server_end {
	struct context context;
	struct peer peer;
	struct braid_share share;
	struct braid_pace intake;
	struct braid_codec request;   /* which the order borrows from */
	struct braid_codec selection; /* the last name of the client's list */
};

static void tell_client(struct context *context, const struct outcome *outcome)
{
	struct peer *peer = &((struct server_end *)context)->peer;
	struct braid_codec message = {};
	struct outcome told = *outcome;
	struct braid_error cause, ignored;

	if (peer->host->log && !context->order.dry_run)
		peer->host->log(peer->host->arg, false, outcome);
	if (outcome->err ? outcome->cut_off : !context->order.itemises)
		return;
	braid_codec_begin(&message, MESSAGE_OUTCOME);
	outcome_code(&message, &told, &cause);
	peer_say(peer, &message, &ignored);
}

static int next_selected(void *arg, char name[PATH_MAX], struct braid_error *err)
{
	struct server_end *end = arg;
	const char *text;
	int type;

	do
		type = braid_pipe_receive(end->peer.link, BRAID_PIPE_TREE, &end->selection, TICK_MS,
					  err);
	while (type == -EAGAIN);
	if (type < 0)
		return type;
	braid_code_text(&end->selection, &text, PATH_MAX);
	if (type != MESSAGE_SELECT || end->selection.failed)
		return peer_violation(&end->peer, err);
	return stpcpy(name, text) > name;
}

/* Replaces *path with its expansion, which the caller frees; with null if this fails. */
static int expand(const struct host *host, const char **path, int rc, struct braid_error *err)
{
	char expanded[PATH_MAX];

	if (rc == 0)
		rc = host->expand(host->arg, *path, expanded, err);
	*path = rc == 0 ? strdup(expanded) : nullptr;
	return rc == 0 && !*path ? braid_no_memory(err) : rc;
}

static int carry_out(struct server_end *end, bool receives, struct braid_error *err)
{
	struct order *order = &end->context.order;
	struct peer *peer = &end->peer;
	struct endpoint *local =
		local_new(&end->context, receives ? BRAID_SIDE_TARGET : BRAID_SIDE_SOURCE, false);
	int rc = local ? 0 : braid_no_memory(err);

	if (receives)
		rc = expand(peer->host, &order->target, rc, err);
	for (struct root *root = order->roots; root < order->roots + order->root_count; root++) {
		if (receives && !root_has_target(root))
			root->target = nullptr;
		else
			rc = expand(peer->host, receives ? &root->target : &root->path, rc, err);
	}
	order->ordered |= peer->host->ordered;
	peer->receives = receives;
	peer->started_load = braid_load_now();
	peer->started_us = braid_now_us();
	if (rc == 0 && peer->host->began)
		peer->host->began(peer->host->arg, receives,
				  receives ? order->target : order->roots->path);
	if (rc == 0)
		rc = receives ? peer_receive(peer, local, err)
			      : peer_send(peer, local, next_selected, end, err);
	peer_tell_progress(peer);
	endpoint_close(local);
	if (receives)
		free((char *)order->target);
	for (size_t i = 0; i < order->root_count; i++)
		free((char *)(receives ? order->roots[i].target : order->roots[i].path));
	return rc;
}

static int take_order(struct server_end *end, struct braid_error *err)
{
	struct order *order = &end->context.order;
	bool receives = braid_code_number(&end->request, 0, 1);

	order_code(&end->request, order);
	int rc = end->request.failed || order->root_count == 0 ? peer_violation(&end->peer, err)
							       : carry_out(end, receives, err);

	free(order->rules);
	free(order->roots);
	return rc;
}

static int welcome(struct server_end *end, struct braid_link_config *config,
		   struct braid_error *err)
{
	struct welcome welcome = { .now = time(nullptr), .limits = braid_net_buffer_limits() };
	struct peer *peer = &end->peer;
	struct braid_codec message = {};
	struct hello hello = {};
	int type = peer_hear(peer, &end->request, peer->host->idle_seconds, err);

	if (type < 0)
		return type;
	hello_code(&end->request, &hello);
	if (type != MESSAGE_HELLO || end->request.failed)
		return peer_violation(peer, err);
	config->policy = hello.policy < BRAID_POLICIES ? hello.policy : peer->host->policy;
	config->spares_first = hello.other_paths;
	config->protection = hello.clear ? BRAID_PROTECT_IDENTITY : BRAID_PROTECT_PRIVATE;
	end->context.pace.own.rate = hello.rate;
	if (hello.weight)
		end->share.weight = hello.weight;
	config->congestion = *hello.congestion.name ? hello.congestion : peer->host->congestion;
	config->controls = &end->context.controls;
	int rc = braid_congestion_check(&hello.congestion, err);

	if (rc == 0)
		rc = peer->host->admit(peer->host->arg, &hello, config, &welcome, err);
	if (rc == 0)
		rc = braid_mux_configure(peer->link, config, err);
	if (rc < 0)
		return rc;
	welcome.controls = peer_controls(peer);
	braid_codec_begin(&message, MESSAGE_WELCOME);
	welcome_code(&message, &welcome);
	return peer_say(peer, &message, err);
}

static int serve_requests(struct server_end *end, struct braid_error *err)
{
	struct endpoint *local = local_new(&end->context, BRAID_SIDE_UNKNOWN, false);
	int rc = local ? 0 : braid_no_memory(err), type = MESSAGE_CALL;

	while (rc == 0 && type != MESSAGE_ORDER) {
		type = peer_hear(&end->peer, &end->request, end->peer.host->idle_seconds, err);
		rc = type < 0		    ? type
		     : type == MESSAGE_CALL ? peer_serve_call(&end->peer, local, &end->request, err)
		     : type == MESSAGE_PROBE ? peer_serve_probe(&end->peer, &end->request, err)
		     : type == MESSAGE_ORDER ? take_order(end, err)
					     : peer_violation(&end->peer, err);
	}
	endpoint_close(local);
	return rc;
}

/* Closing at once could reset the connection, and the client would not learn why. */
static void refuse(struct server_end *end, struct braid_error *err)
{
	struct braid_codec message = {};
	struct braid_error ignored;

	end->peer.started_us = 0;
	braid_codec_begin(&message, MESSAGE_REFUSAL);
	braid_code_error(&message, err);
	peer_say(&end->peer, &message, &ignored);
	while (peer_hear(&end->peer, &end->request, BRAID_DIAL_SECONDS, &ignored) >= 0)
		;
}

int peer_serve(const struct host *host, const struct braid_first_stream *first,
	       struct braid_error *err)
{
	struct server_end end = {
		.context = { .engine = braid_engine_new(),
			     .fence = host->fence,
			     .file_mode = host->file_mode,
			     .tell = tell_client },
		.peer = { .context = &end.context, .host = host },
	};
	struct braid_link_config config = { .framing = &braid_framing_braid,
					    .protection = BRAID_PROTECT_PRIVATE,
					    .pace = &end.context.pace,
					    .intake = &end.intake,
					    .share = &end.share,
					    .listener = -1,
					    .ended = &end.context.cancelled };

	braid_share_init(&end.share, &end.context.pace, host->weight);
	end.context.pace.quotas[BRAID_BY_SERVER] = host->quotas;
	end.intake.quotas[BRAID_BY_SERVER] = host->quotas ? host->quotas + 1 : nullptr;
	int rc = end.context.engine
			 ? braid_mux_new(&end.peer.link, end.context.engine, &config, first, err)
			 : braid_no_memory(err);

	if (rc == 0)
		rc = welcome(&end, &config, err);
	if (rc == 0)
		rc = serve_requests(&end, err);
	if (rc < 0 && end.peer.link)
		refuse(&end, err);
	braid_link_free(end.peer.link);
	braid_engine_free(end.context.engine);
	braid_share_dispose(&end.share);
	braid_codec_dispose(&end.request);
	braid_codec_dispose(&end.selection);
	return rc < 0 && !error_is_loss(err) && rc != -ECANCELED ? rc : 0;
}
