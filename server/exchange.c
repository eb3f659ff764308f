#include "exchange.h"

#include <stdlib.h>

#include "commands.h"
#include "path.h"
#include "rates.h"
#include "record.h"
#include "reply.h"
#include "seat.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

static struct session *session_of(struct transfer *transfer)
{
	return ((struct exchange *)transfer)->session;
}

static bool abandoned(struct transfer *transfer)
{
	struct session *session = session_of(transfer);
	/* The loop may not have seen a hang-up yet, or may not be reading at all. */
	struct pollfd control = { .fd = session->fd, .events = POLLRDHUP };

	return session_abandoned(session) || poll(&control, 1, 0) > 0;
}

static void opened(struct transfer *transfer)
{
	struct session *session = session_of(transfer);
	struct data *data = &session->data;

	if (data->passive_reply)
		reply_text(session, data->passive_code, data->passive_reply);
	free(data->passive_reply);
	data->passive_reply = nullptr;
}

static void began(struct transfer *transfer, bool reused)
{
	struct session *session = session_of(transfer);
	const struct data *data = &session->data;

	seat_begin_transfer(!transfer->config.sending, transfer->path);
	if (reused)
		reply_line(session, 125, "Beginning transfer; reusing existing data connection.");
	else
		reply_line(session, 150, "Beginning transfer.");
	if (!data->extended)
		return;
	reply_markers_start(session, 112, &transfer->channel.moved,
			    transfer->config.sending ? data->sender_perf_seconds
						     : data->perf_seconds);
	reply_marker(session);
}

static void moved(struct transfer *transfer)
{
	seat_moved(transfer->channel.moved);
}

static void stored(struct transfer *transfer, const struct braid_ranges *news)
{
	char text[BRAID_FTP_RANGES_TEXT];

	for (size_t i = 0; i < news->count; i += BRAID_FTP_RANGES)
		reply_line(session_of(transfer), 111, "Range Marker %s",
			   braid_ftp_format_ranges(text, news->items + i, news->count - i));
}

static struct braid_link_config link_config(struct session *session, bool sending)
{
	struct data *data = &session->data;
	struct login *login = &session->login;
	bool own_cred = data->cred.chain;
	bool authenticates = data->dcau && (own_cred || login_is_secure(login));
	struct braid_link_config config = {
		.framing = data->extended ? &braid_framing_eblock : &braid_framing_stream,
		.sending = sending,
		.policy = data->policy,
		.congestion = data->congestion,
		.controls = &data->controls,
		.pace = &data->pace,
		.share = &data->share,
		.protection = !authenticates	? BRAID_PROTECT_NONE
			      : data->encrypted ? BRAID_PROTECT_PRIVATE
						: BRAID_PROTECT_IDENTITY,
		.security = { .context = session->server->tls,
			      .cred = own_cred ? &data->cred : &login->gss.delegated,
			      .trust = &login->trust,
			      .vouches = own_cred,
			      .subject = *data->dcau_subject ? data->dcau_subject
					 : own_cred	     ? data->cred_subject
							     : login->subject },
		.path = { .local = session->server->dials_from,
			  .multipath = braid_net_is_multipath(session->fd) },
		.streams = data->streams,
	};

	if (login->anonymous)
		config.only_from = session->peer;
	/* A client may take connections only from the address that it dialled. */
	if (!config.path.local.any.sa_family && data->port.peers.count == 1 &&
	    data->port.listener < 0 &&
	    braid_address_same_host(data->port.peers.remotes, &session->peer))
		config.path.local = session->local;
	return config;
}

int exchange_begin(struct exchange *exchange, struct session *session, const char *verb,
		   const char *arg, unsigned need)
{
	static const struct transfer_host host = { abandoned, opened, began, stored, moved };
	struct transfer *transfer = &exchange->transfer;
	struct data *data = &session->data;

	*exchange = (struct exchange){ .transfer = { .host = &host,
						     .port = &data->port,
						     .fence = &session->login.fence,
						     .config = link_config(
							     session, !(need & BRAID_MAY_WRITE)),
						     .ascii = data->ascii,
						     .wants_digest = session->wants_digest,
						     .restart = data->restart,
						     .peer = session->peer,
						     .checkpoint_seconds = data->restart_seconds },
				       .session = session,
				       .verb = verb,
				       .need = need | BRAID_THROUGH,
				       .terms = data->terms,
				       .stripes = MAX(data->port.peers.count, 1),
				       .started_us = braid_now_us() };
	data->restart = (struct braid_ranges){};
	data->terms = (struct upload_terms){};
	data->pace.quotas[BRAID_BY_SERVER] = seat_quotas() + !transfer->config.sending;
	data->share.weight =
		data->weight ? data->weight
			     : rates_weight_of(&session->server->options, session->login.user);
	data->port.peers.layout = data->layout;
	data->port.peers.block = data->stripe_block;
	int rc = path_expand(session, arg, transfer->path, &transfer->err);

	if (data->encrypted && transfer->config.protection != BRAID_PROTECT_PRIVATE)
		return transfer_refuse(transfer, 503, "PROT S and P need DCAU.");
	if (!data->encrypted && session->server->options.encrypt_data)
		return transfer_refuse(transfer, 534, "Encryption is required.");
	return rc < 0 ? rc : transfer_check(transfer);
}

void exchange_end(struct exchange *exchange, int rc)
{
	struct transfer *transfer = &exchange->transfer;
	struct session *session = exchange->session;
	char text[REFUSAL_TEXT] = "Transfer Complete.";

	path_explain(session, transfer->path, exchange->need, rc, &transfer->err);
	/* A client that sends uploads ahead of their replies does not wait with their data. */
	if (rc < 0 && !transfer->config.sending && transfer->err.fault == BRAID_FAULT_FILES &&
	    session->queued_uploads > 0 &&
	    (session->data.encrypted || !session->server->options.encrypt_data))
		transfer_skip(transfer);
	if (rc == 0)
		reply_marker(session);
	reply_markers_stop(session);
	moved(transfer);
	seat_end_transfer();
	transfer_settle(transfer, rc);
	session->digest = transfer->digest;
	int code = rc < 0 ? refusal_for(&transfer->err, transfer->reply_code, text) : 226;

	record_transfer(session, &(struct transfer_record){
					 .verb = exchange->verb,
					 .receives = !transfer->config.sending,
					 .path = transfer->path,
					 .data_peer = &transfer->peer,
					 .bytes = transfer->channel.moved,
					 .elapsed_us = braid_now_us() - exchange->started_us,
					 .streams = transfer->streams,
					 .stripes = exchange->stripes,
					 .err = rc < 0 ? &transfer->err : nullptr,
					 .reply_code = code });
	reply_text(session, code, text);
	transfer_dispose(transfer);
}

static void retrieve(struct session *session, const char *verb, const char *arg, uint64_t start,
		     uint64_t len)
{
	struct exchange exchange;
	int rc = exchange_begin(&exchange, session, verb, arg, BRAID_MAY_READ);

	exchange_end(&exchange, rc < 0 ? rc : transfer_send(&exchange.transfer, start, len));
}

void command_retr(struct session *session, const char *arg)
{
	retrieve(session, "RETR", arg, 0, INT64_MAX);
}

void command_eret(struct session *session, const char *arg)
{
	uint64_t start, len;

	if (braid_scan_word(&arg, "P ") && braid_ftp_scan_extent(&arg, &start, &len))
		retrieve(session, "ERET", arg, start, len);
	else
		reply_line(session, 501, "Use ERET P OFFSET LENGTH PATH.");
}

static void store(struct session *session, const char *arg, enum upload_aim aim, uint64_t offset)
{
	struct exchange exchange;
	struct upload_terms *terms = &exchange.terms;
	int rc = exchange_begin(&exchange, session, aim == UPLOAD_AT_OFFSET ? "ESTO" : "STOR", arg,
				BRAID_MAY_WRITE);

	terms->aim = aim;
	terms->offset = offset;
	terms->file_mode = session->server->file_mode;
	terms->ordered = session->ordered || session->server->options.ordered;
	terms->staged = session->staged;
	terms->pending = &session->pending;
	exchange_end(&exchange, rc < 0 ? rc : transfer_store(&exchange.transfer, terms));
}

void command_stor(struct session *session, const char *arg)
{
	store(session, arg, UPLOAD_REPLACE, 0);
}

void command_appe(struct session *session, const char *arg)
{
	store(session, arg, UPLOAD_APPEND, 0);
}

void command_esto(struct session *session, const char *arg)
{
	uint64_t offset;

	if (braid_scan_word(&arg, "A ") && braid_scan_number(&arg, 10, INT64_MAX, &offset) &&
	    braid_scan_word(&arg, " ") && *arg)
		store(session, arg, UPLOAD_AT_OFFSET, offset);
	else
		reply_line(session, 501, "Use ESTO A OFFSET PATH.");
}
