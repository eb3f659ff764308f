/* The client's end: hello, and ordering a copy. */
#include "engine/peer/talk.h"
#include "engine/worker.h"
#include "sched/growth.h"

int peer_greet(struct peer *peer, struct hello *hello, struct braid_error *err)
{
	struct braid_codec message = {};

	for (enum count i = 0; i < COUNTS; i++)
		peer->earlier[i] = peer->context->counts[i];
	braid_codec_begin(&message, MESSAGE_HELLO);
	hello_code(&message, hello);
	return peer_say(peer, &message, err);
}

struct selection {
	struct peer *peer;
	names_fn *names;
	void *arg;
};

/* An empty name ends the list. */
static void *send_selection(void *arg)
{
	const struct selection *selection = arg;
	struct braid_link *link = selection->peer->link;
	struct braid_codec message = {};
	struct braid_error err;
	char name[PATH_MAX];
	int more;

	do {
		more = selection->names(selection->arg, name, &err);
		const char *text = more > 0 ? name : "";

		if (more < 0)
			braid_mux_abort(link, &err);
		braid_codec_begin(&message, MESSAGE_SELECT);
		braid_code_text(&message, &text, PATH_MAX);
	} while (braid_pipe_send(link, BRAID_PIPE_TREE, &message, more > 0, &err) == 0 && more > 0);
	braid_codec_dispose(&message);
	return nullptr;
}

static int download(struct peer *peer, struct endpoint *target, struct selection *selection,
		    struct braid_error *err)
{
	bool selects = peer->context->order.selects;
	pthread_t thread;
	int rc = selects ? braid_thread_start(&thread, send_selection, selection) : 0;

	if (rc < 0)
		return braid_file_error(err, rc, "start the copy");
	rc = peer_receive(peer, target, err);
	if (selects)
		pthread_join(thread, nullptr);
	return rc;
}

int peer_copy(struct peer *peer, struct endpoint *local, names_fn *names, void *names_arg,
	      struct braid_error *err)
{
	struct order *order = &peer->context->order;
	bool uploads = local->side == BRAID_SIDE_SOURCE;
	struct braid_codec message = {};
	struct braid_mux_state state;

	braid_codec_begin(&message, MESSAGE_ORDER);
	BRAID_CODE_FLAG(&message, uploads);
	order_code(&message, order);
	int rc = peer_say(peer, &message, err);

	/* Over a path that is long, or through ssh may be, streams take too long to join to wait
	 * and see whether they are needed. */
	braid_mux_describe(peer->link, &state);
	if ((!state.rtt_us || state.rtt_us >= BRAID_NEAR_US) && !order->dry_run &&
	    (order->recursive || !uploads))
		braid_mux_expect(peer->link, BRAID_BULK);
	braid_mux_tend(peer->link);
	if (rc == 0)
		rc = uploads ? peer_send(peer, local, names, names_arg, err)
			     : download(peer, local, &(struct selection){ peer, names, names_arg },
					err);
	if (rc < 0 && (err->fault != BRAID_FAULT_FILES || !err->side))
		err->side = uploads ? BRAID_SIDE_TARGET : BRAID_SIDE_SOURCE;
	return rc;
}
