/* braid/1: a login that has chosen it, and the streams that come to join one. */
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine/peer/peer.h"
#include "log.h"
#include "path.h"
#include "rates.h"
#include "record.h"
#include "seat.h"
#include "store/file.h"
#include "util.h"

static struct braid_blob unread_input(const struct session *session)
{
	struct braid_blob rest;

	rest.bytes = (const uint8_t *)braid_lines_rest(&session->input, &rest.len);
	return rest;
}

/* The id is public. What admits a stream is its handshake with the login's process. */
void command_braid(struct session *session, const char *arg)
{
	enum verdict verdict = strlen(arg) == sizeof(session->login.join.id) - 1
				       ? seat_plead_join(arg, session->fd, unread_input(session))
				       : VERDICT_NO_LOGIN;

	if (verdict != VERDICT_GRANTED)
		reply_line(session, verdict == VERDICT_NO_LOGIN ? 550 : 421, "%s",
			   verdict_text(verdict));
	session->quitting = true;
}

static int admit(void *arg, const struct hello *hello, struct braid_link_config *config,
		 struct welcome *welcome, struct braid_error *err)
{
	struct session *session = arg;
	const struct server *server = session->server;

	if (hello->clear && server->options.encrypt_data)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
					       "the server says: Encryption is required"),
				    "leave out --clear");
	config->security =
		(struct braid_security){ .context = server->tls, .key = session->login.join.key };
	config->listener = seat_door();
	config->handed_over = true;
	memcpy(welcome->offers, server->offers, sizeof(server->offers));
	welcome->offer_count = server->offer_count;
	return 0;
}

static int expand(void *arg, const char *text, char path[PATH_MAX], struct braid_error *err)
{
	return path_expand(arg, text, path, err);
}

static void log_outcome(void *arg, bool sent, const struct outcome *outcome)
{
	const struct session *session = arg;
	const char *verb = sent				      ? "RETR"
			   : outcome->change == CHANGE_DELETE ? "DELE"
			   : S_ISDIR(outcome->type)	      ? "MKD"
							      : "STOR";
	bool moves = sent || (outcome->change != CHANGE_DELETE && S_ISREG(outcome->type) &&
			      outcome->change != CHANGE_ATTRIBUTES);
	char text[REFUSAL_TEXT];

	record_transfer(
		session,
		&(struct transfer_record){
			.verb = verb,
			.receives = !sent,
			.path = sent ? outcome->source : outcome->target,
			.data_peer = moves || outcome->err ? &session->peer : nullptr,
			.bytes = outcome->bytes,
			.elapsed_us =
				outcome->started_us ? braid_now_us() - outcome->started_us : 0,
			.streams = 1,
			.stripes = 1,
			.err = outcome->err,
			.reply_code = outcome->err ? refusal_for(outcome->err, 0, text) : 226 });
}

static void began(void *arg, bool receives, const char *path)
{
	seat_begin_transfer(receives, path);
}

static void moved(void *arg, uint64_t bytes)
{
	seat_moved(bytes);
}

void session_serve_braid(struct session *session)
{
	const struct host host = {
		.arg = session,
		.idle_seconds = (unsigned)MAX(session->server->options.control_idle_timeout, 0),
		.fence = session->login.fence.count ? &session->login.fence : nullptr,
		.file_mode = session->server->file_mode,
		.policy = session->server->options.policy,
		.congestion = session->server->options.congestion,
		.ordered = session->server->options.ordered,
		.probes = &(struct probe_ends){ session->local, session->peer,
						session->server->options.port_range },
		.quotas = seat_quotas(),
		.weight = rates_weight_of(&session->server->options, session->login.user),
		.admit = admit,
		.expand = expand,
		.log = log_outcome,
		.began = began,
		.moved = moved
	};
	struct braid_error err;

	braid_file_raise_limit();
	reply_line(session, 235, "User %s logged in; braid/1 follows.", session->login.user);
	if (peer_serve(&host,
		       &(struct braid_first_stream){ .fd = session->fd,
						     .tls = &session->login.gss.tls,
						     .early = unread_input(session) },
		       &err) < 0)
		log_line(LEVEL_WARN, "the login of %s from %s ended: %s", session->login.user,
			 session->peer_text, err.text);
}
