#include "transfer.h"

#include <inttypes.h>

#include "log.h"
#include "path.h"
#include "util.h"

enum { WAIT_MS = 100 }; /* how soon an ABOR is noticed */

int transfer_refuse(struct transfer *transfer, int reply_code, const char *cause)
{
	transfer->reply_code = reply_code;
	return braid_fail(&transfer->err, BRAID_FAULT_USAGE, EINVAL, "%s", cause);
}

static bool authenticates(const struct session *session)
{
	return session->data.dcau && login_is_secure(&session->login);
}

bool transfer_was_open(const struct transfer *transfer)
{
	return transfer->began || !authenticates(transfer->session);
}

static int check_settings(struct transfer *transfer)
{
	const struct session *session = transfer->session;
	const struct data *data = &session->data;
	const struct braid_ranges *restart = &transfer->restart;
	bool passive = data->listener >= 0;

	if (!passive && !data->remote.any.sa_family)
		return transfer_refuse(transfer, 425, "Send PORT or PASV first.");
	if (data->extended && passive == transfer->sending)
		return transfer_refuse(
			transfer, 425,
			"In MODE E the sender connects: use PORT to receive from the "
			"server, and PASV to send to it.");
	if (data->encrypted && !authenticates(session))
		return transfer_refuse(transfer, 503, "PROT S and P need DCAU.");
	if (!data->encrypted && session->server->options.encrypt_data)
		return transfer_refuse(transfer, 534, "Encryption is required.");
	if (authenticates(session) && !session->login.gss.delegated.chain)
		return transfer_refuse(transfer, 535, "DCAU needs a delegated credential.");
	if ((!data->extended || data->ascii) && restart->count > 0 &&
	    (restart->count > 1 || restart->items[0].start > 0))
		return transfer_refuse(transfer, 554, "Restart ranges need MODE E and TYPE I.");
	return 0;
}

bool transfer_begin(struct transfer *transfer, struct session *session, const char *verb,
		    bool sending, const char *arg)
{
	struct data *data = &session->data;

	*transfer = (struct transfer){ .session = session,
				       .verb = verb,
				       .sending = sending,
				       .restart = data->restart,
				       .announced_size = data->announced_size,
				       .started_us = braid_now_us() };
	data->restart = (struct braid_ranges){ 0 };
	data->announced_size = 0;
	session->digest.valid = false;
	int rc = path_expand(session, arg, transfer->path, &transfer->err);

	if (rc == 0)
		rc = check_settings(transfer);
	if (rc == 0)
		rc = transfer_check_wanted(transfer);
	if (rc < 0)
		transfer_end(transfer, rc);
	return rc == 0;
}

static struct braid_link_config link_config(const struct transfer *transfer)
{
	struct session *session = transfer->session;
	const struct data *data = &session->data;
	struct login *login = &session->login;
	struct braid_link_config config = {
		.framing = data->extended ? &braid_framing_eblock : &braid_framing_stream,
		.sending = transfer->sending,
		.policy = data->policy,
		.protection = data->encrypted	       ? BRAID_PROTECT_PRIVATE
			      : authenticates(session) ? BRAID_PROTECT_IDENTITY
						       : BRAID_PROTECT_NONE,
		.security = { .context = session->server->tls,
			      .cred = &login->gss.delegated,
			      .trust = &login->trust,
			      .subject =
				      *data->dcau_subject ? data->dcau_subject : login->subject },
		.listener = data->listener,
		.path = { .remote = data->remote,
			  .local = session->server->data_address,
			  .multipath = braid_net_is_multipath(session->fd) },
		.streams = data->streams,
	};

	if (!login_is_secure(login))
		config.only_from = session->peer;
	/* A client may take connections only from the address that it dialled. */
	if (!config.path.local.any.sa_family &&
	    braid_address_same_host(&data->remote, &session->peer))
		config.path.local = session->local;
	return config;
}

/* Returns 1 if it kept the last transfer's streams, else 0, or an error. */
static int obtain_link(struct transfer *transfer)
{
	struct data *data = &transfer->session->data;
	struct braid_link_config config = link_config(transfer);

	if (data->link && braid_link_reusable(data->link, &config))
		return 1;
	data_close_streams(data);
	if (!data->engine && !(data->engine = braid_engine_new()))
		return braid_no_memory(&transfer->err);
	return braid_link_new(&data->link, data->engine, &config, &transfer->err);
}

int transfer_check_wanted(struct transfer *transfer)
{
	struct session *session = transfer->session;
	/* The loop may not have seen a hang-up yet, or may not be reading at all. */
	struct pollfd control = { .fd = session->fd, .events = POLLRDHUP };

	if (!session_abandoned(session) && poll(&control, 1, 0) <= 0)
		return 0;
	return braid_fail(&transfer->err, BRAID_FAULT_NETWORK, ECANCELED,
			  "the operation was aborted");
}

static void announce(struct transfer *transfer, bool reused)
{
	struct session *session = transfer->session;
	const struct data *data = &session->data;

	transfer->began = true;
	if (reused)
		reply_line(session, 125, "Beginning transfer; reusing existing data connection.");
	else
		reply_line(session, 150, "Beginning transfer.");
	if (!data->extended)
		return;
	reply_markers_start(session, 112, &transfer->channel.moved,
			    transfer->sending ? data->sender_perf_seconds : data->perf_seconds);
	reply_marker(session);
}

int transfer_run(struct transfer *transfer)
{
	struct data *data = &transfer->session->data;
	uint64_t period_ms = data->restart_seconds * UINT64_C(1000), last_ms = braid_now_ms();
	int reused = obtain_link(transfer), rc = reused;

	if (rc >= 0)
		braid_link_start(data->link, &transfer->channel);
	while (rc >= 0) {
		rc = braid_link_wait(data->link, NULL, WAIT_MS, &transfer->err);
		if (rc > BRAID_LINK_CONNECTING && !transfer->began)
			announce(transfer, reused);
		if (rc == BRAID_LINK_DONE)
			break;
		if (rc >= 0)
			rc = transfer_check_wanted(transfer);
		if (rc == 0 && transfer->checkpoint && period_ms &&
		    braid_now_ms() - last_ms >= period_ms) {
			rc = transfer->checkpoint(transfer);
			last_ms = braid_now_ms();
		}
	}
	if (rc < 0 && !transfer->began && transfer->err.fault != BRAID_FAULT_FILES &&
	    transfer->err.fault != BRAID_FAULT_INTEGRITY && rc != -ECANCELED)
		transfer->reply_code = 425;
	if (rc < 0 || !data->extended)
		data_disconnect(data);
	return MIN(rc, 0);
}

void transfer_keep_digest(struct transfer *transfer, int fd)
{
	struct last_digest *digest = &transfer->session->digest;

	digest->valid = transfer->channel.digest && fstat(fd, &digest->file) == 0;
	digest->crc64 = braid_channel_crc64(&transfer->channel);
}

void transfer_end(struct transfer *transfer, int rc)
{
	struct session *session = transfer->session;

	if (rc == 0)
		reply_marker(session);
	reply_markers_stop(session);
	/* The client may have begun to send this file, and the next must not get its bytes. */
	if (rc < 0 && (!transfer->sending || !session->data.extended))
		data_disconnect(&session->data);
	log_line(rc < 0 ? LOG_WARN : LOG_TRANSFER,
		 "%s %s by %s at %s: %s, %" PRIu64 " bytes in %.3f s", transfer->verb,
		 transfer->path, session->login.user, session->peer_text,
		 rc < 0 ? transfer->err.text : "complete", transfer->channel.moved,
		 (double)(braid_now_us() - transfer->started_us) / 1e6);
	if (rc == 0)
		reply_line(session, 226, "Transfer Complete.");
	else if (transfer->reply_code)
		reply_line(session, transfer->reply_code, "%s", transfer->err.text);
	else
		reply_error(session, &transfer->err);
	braid_channel_dispose(&transfer->channel);
	braid_ranges_dispose(&transfer->restart);
}
