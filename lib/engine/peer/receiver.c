/* The end that has the target: taking in what the sender finds. */
#include "engine/peer/receiver.h"

#include "engine/worker.h"
#include "util.h"

enum { MISFITS_MAX = 32 };

/* Returns the step of the next finding on a pipe, having read it. */
static int next_finding(struct receiver *receiver, struct lane *lane, enum braid_pipe_id pipe,
			struct braid_codec *message, struct finding *finding,
			struct braid_error *err)
{
	struct peer *peer = receiver->peer;
	int type;

	while ((type = peer_next(peer, pipe, message, err)) == -EAGAIN || type == MESSAGE_LOSSES) {
		if (type == MESSAGE_LOSSES)
			peer->context->losses |=
				(unsigned)braid_code_number(message, 0, (1U << LOSSES) - 1);
		lane_commit_if_due(lane);
		/* SMALL is read to its end, or the intake could be left waiting to send a WANT. */
		if (pipe == BRAID_PIPE_TREE && job_is_over(lane->job))
			return braid_file_error(err, -ECANCELED, "go on");
	}
	if (type < 0 || type > STEP_END)
		return type < 0 ? type : peer_violation(peer, err);
	*finding = (struct finding){ .step = (enum step)type, .problem = err };
	finding_code(message, finding, peer->context->order.root_count);
	return message->failed ? peer_violation(peer, err) : type;
}

static void *collect(void *arg)
{
	struct receiver *receiver = arg;
	struct intake *intake = &receiver->intake;
	struct braid_accounts accounts = {};
	struct braid_codec message = {};
	struct finding finding = {};
	struct lane lane = {};
	struct braid_error err;
	int rc = lane_open(&lane, &intake->job, &err);

	while (rc >= 0 && rc != STEP_END) {
		rc = next_finding(receiver, &lane, BRAID_PIPE_SMALL, &message, &finding, &err);
		bool answers =
			rc == STEP_PROBLEM || (rc == STEP_NAME && S_ISREG(finding.entry.mode));

		/* Each file that was wanted comes once. */
		if (rc >= 0 &&
		    (answers ? receiver->wanted-- == 0 : rc != STEP_END || receiver->wanted))
			rc = peer_violation(receiver->peer, &err);
		else if (answers)
			intake_take_again(intake, &lane, &accounts, &finding);
	}
	if (rc < 0) {
		job_stop(&intake->job, &err);
		braid_mux_abort(receiver->peer->link, &err);
	}
	lane_close(&lane);
	braid_codec_dispose(&message);
	return nullptr;
}

/* The sender encloses small files until they turn out to be here already, and then stops until they
 * turn out not to be. */
static void advise(struct receiver *receiver, enum enclosure fitting)
{
	struct braid_error ignored;

	receiver->misfits = fitting == receiver->enclosure ? 0 : receiver->misfits + 1;
	if (receiver->misfits < MISFITS_MAX || receiver->peer->context->order.dry_run)
		return;
	receiver->enclosure = fitting;
	peer_say_number(receiver->peer, BRAID_PIPE_TALK, MESSAGE_ENCLOSE, fitting, &ignored);
}

bool receiver_foresee(struct receiver *receiver, const struct item *item)
{
	struct peer *peer = receiver->peer;
	bool needed = item_needs_content(item) && !peer->context->order.dry_run;
	struct ask ask = { .root = item->root,
			   .path = place_below(item_source(item)),
			   .ticket = item->ticket,
			   .change = item->change };
	struct braid_error ignored;

	if (needed)
		braid_mux_expect(peer->link, item->size);
	if (!is_small(item->mode, item->size, item->holes))
		return false;
	advise(receiver, needed ? ENCLOSE_CONTENT : item->in_doubt ? ENCLOSE_SUM : ENCLOSE_NOTHING);
	if (!needed || item->content || !*ask.path || item->weight > 1)
		return false;
	if (!receiver->collecting &&
	    braid_thread_start(&receiver->collector, collect, receiver) != 0)
		return false;
	receiver->collecting = true;
	receiver->wanted++;
	braid_codec_begin(&receiver->want, MESSAGE_WANT);
	ask_code(&receiver->want, &ask, peer->context->order.root_count);
	braid_pipe_send(peer->link, BRAID_PIPE_SMALL, &receiver->want, true, &ignored);
	return true;
}

static void take_findings(struct receiver *receiver)
{
	struct intake *intake = &receiver->intake;
	struct braid_codec message = {};
	struct finding finding = {};
	struct braid_error err;
	int step, taken = 0;

	while (taken >= 0 &&
	       (step = next_finding(receiver, intake_lane(intake), BRAID_PIPE_TREE, &message,
				    &finding, &err)) >= 0 &&
	       step != STEP_END)
		if ((taken = intake_take(intake, &finding)) == SKIP)
			advise(receiver, ENCLOSE_NOTHING);
	if (step < 0)
		job_stop(&intake->job, &err);
	braid_codec_dispose(&message);
	if (!receiver->collecting)
		return;
	lane_commit(intake_lane(intake));
	peer_say_number(receiver->peer, BRAID_PIPE_SMALL, STEP_END, 0, &err);
	pthread_join(receiver->collector, nullptr);
}

static void *take_answers(void *arg)
{
	struct receiver *receiver = arg;
	struct braid_codec message = {};
	struct braid_error err;
	int type;

	while ((type = peer_hear(receiver->peer, &message, 0, &err)) == MESSAGE_ANSWER &&
	       !message.failed)
		receiver_take_answer(receiver, &message);
	if (type >= 0)
		peer_violation(receiver->peer, &err);
	braid_codec_dispose(&message);
	return nullptr;
}

/* The client just leaves. The server gives its result, and stays until the client has. */
static void conclude(struct peer *peer, struct braid_error result)
{
	struct braid_codec message = {};
	struct braid_error err;

	if (!peer->host) {
		braid_file_error(&err, -ECANCELED, "go on");
		braid_mux_abort(peer->link, &err);
		return;
	}
	braid_codec_begin(&message, MESSAGE_RESULT);
	news_code(&message, peer);
	braid_code_error(&message, &result);
	peer_say(peer, &message, &err);
}

int peer_receive(struct peer *peer, struct endpoint *target, struct braid_error *err)
{
	struct receiver receiver = { .peer = peer,
				     .enclosure = first_enclosure(&peer->context->order),
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .landed = PTHREAD_COND_INITIALIZER,
				     .last_number = BRAID_PIPES - 1 };
	struct endpoint *source = receiver_source(&receiver);
	pthread_t listener;
	int rc = source ? braid_thread_start(&listener, take_answers, &receiver) : -ENOMEM;
	bool listening = braid_file_error(err, rc, "start the copy") == 0;

	if (listening && (rc = intake_init(&receiver.intake, source, target, err)) == 0) {
		take_findings(&receiver);
		rc = intake_finish(&receiver.intake, err);
	}
	conclude(peer, rc < 0 ? *err : (struct braid_error){});
	if (listening)
		pthread_join(listener, nullptr);
	endpoint_close(source);
	braid_codec_dispose(&receiver.want);
	return peer->host && rc == -LEDGER_CLOSE ? 0 : rc;
}
