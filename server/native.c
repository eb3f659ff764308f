/* braid/1: a login that has chosen it, and the streams that come to join one. */
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine/peer/peer.h"
#include "log.h"
#include "path.h"
#include "store/file.h"
#include "util.h"

struct native {
	struct session *session;
	struct braid_join join;
	int handovers;
};

static struct braid_blob unread_input(const struct session *session)
{
	struct braid_blob rest;

	rest.bytes = (const uint8_t *)braid_lines_rest(&session->input, &rest.len);
	return rest;
}

/* The id is public. What admits a stream is its handshake with the login's process. */
void command_braid(struct session *session, const char *arg)
{
	struct braid_blob early = unread_input(session);
	size_t digits = sizeof(((struct braid_join *)NULL)->id) - 1;

	if (strlen(arg) != digits || strspn(arg, "0123456789abcdef") != digits ||
	    braid_net_hand_over(arg, session->fd, early.bytes, early.len) < 0)
		reply_line(session, 550, "No such login.");
	session->quitting = true;
}

static int admit(void *arg, const struct hello *hello, struct braid_link_config *config,
		 struct welcome *welcome, struct braid_error *err)
{
	struct native *native = arg;
	const struct server *server = native->session->server;

	if (hello->clear && server->options.encrypt_data)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
					       "the server says: Encryption is required"),
				    "leave out --clear");
	config->security =
		(struct braid_security){ .context = server->tls, .key = native->join.key };
	config->listener = MAX(native->handovers, -1);
	config->handed_over = true;
	memcpy(welcome->offers, server->offers, sizeof(server->offers));
	welcome->offer_count = server->offer_count;
	return 0;
}

static int expand(void *arg, const char *text, char path[PATH_MAX], struct braid_error *err)
{
	return path_expand(((struct native *)arg)->session, text, path, err);
}

static void log_outcome(void *arg, bool sent, const struct outcome *outcome)
{
	const struct session *session = ((struct native *)arg)->session;
	const char *verb = sent				      ? "RETR"
			   : outcome->change == CHANGE_DELETE ? "DELE"
			   : S_ISDIR(outcome->type)	      ? "MKD"
							      : "STOR";
	bool moves = sent || (outcome->change != CHANGE_DELETE && S_ISREG(outcome->type) &&
			      outcome->change != CHANGE_ATTRIBUTES);
	char text[REFUSAL_TEXT];

	log_transfer(&(struct transfer_record){
		.verb = verb,
		.path = sent ? outcome->source : outcome->target,
		.user = session->login.user,
		.task = "",
		.client = &session->peer,
		.data_peer = moves || outcome->err ? &session->peer : NULL,
		.bytes = outcome->bytes,
		.elapsed_us = outcome->started_us ? braid_now_us() - outcome->started_us : 0,
		.streams = 1,
		.stripes = 1,
		.err = outcome->err,
		.reply_code = outcome->err ? refusal_for(outcome->err, 0, text) : 226 });
}

void session_serve_braid(struct session *session)
{
	struct native native = { .session = session, .handovers = -1 };
	const struct host host = {
		.arg = &native,
		.idle_seconds = (unsigned)MAX(session->server->options.control_idle_timeout, 0),
		.fence = session->login.fence.count ? &session->login.fence : NULL,
		.file_mode = session->server->file_mode,
		.policy = session->server->options.policy,
		.congestion = session->server->options.congestion,
		.ordered = session->server->options.ordered,
		.admit = admit,
		.expand = expand,
		.log = log_outcome
	};
	struct braid_error err;

	braid_file_raise_limit();
	/* Without this the login has one stream, which only costs speed. */
	if (braid_tls_export_join(&session->login.gss.tls, &native.join))
		native.handovers = braid_net_listen_for_handovers(native.join.id);
	reply_line(session, 235, "User %s logged in; braid/1 follows.", session->login.user);
	if (peer_serve(&host,
		       &(struct braid_first_stream){ .fd = session->fd,
						     .tls = &session->login.gss.tls,
						     .early = unread_input(session) },
		       &err) < 0)
		log_line(LEVEL_WARN, "the login of %s from %s ended: %s", session->login.user,
			 session->peer_text, err.text);
}
