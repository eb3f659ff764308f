/* Agreeing with a server on how data will be protected, sent and checked. */
#include <stdlib.h>
#include <string.h>

#include "gridftp.h"
#include "report.h"

int gridftp_protect(struct gridftp *remote, enum braid_protection protection,
		    struct braid_error *err)
{
	struct control *control = &remote->control;
	bool was_private = remote->config.protection == BRAID_PROTECT_PRIVATE;
	int rc = was_private && !protection ? control_send(control, err, "PROT C") : 0;

	gridftp_close_streams(remote);
	remote->config.protection = protection;
	if (rc == 0)
		rc = control_send(control, err, protection ? "DCAU A" : "DCAU N");
	if (rc == 0 && protection)
		rc = control_send(control, err, "PBSZ 1048576");
	if (rc == 0 && protection)
		rc = control_send(control, err,
				  protection == BRAID_PROTECT_PRIVATE ? "PROT P" : "PROT C");
	return control_finish_all(control, rc, err);
}

bool gridftp_shares_cred(const struct gridftp *remote)
{
	const struct client *client = client_of(&remote->endpoint);

	return !client->options->no_dcau &&
	       ((remote->control.secure && !remote->control.gss.delegate) ||
		remote->url->scheme == BRAID_SCHEME_SSH || client->shares_cred ||
		client->options->data_cred);
}

/* From then on the server shows that credential on data connections, and accepts it. */
static int send_data_cred(struct gridftp *remote, struct braid_error *err)
{
	char *text = braid_cred_encode(&client_of(&remote->endpoint)->data_cred);
	int rc = text ? control_send(&remote->control, err, "DCSC P %s", text)
		      : braid_no_memory(err);

	if (text)
		explicit_bzero(text, strlen(text));
	free(text);
	return rc;
}

static int authenticate_data(struct gridftp *remote, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	struct braid_security *security = &remote->config.security;
	bool shares = gridftp_shares_cred(remote);
	int rc = shares ? send_data_cred(remote, err) : 0;

	if (rc == 0)
		rc = gridftp_protect(remote,
				     client->options->clear ? BRAID_PROTECT_IDENTITY
							    : BRAID_PROTECT_PRIVATE,
				     err);
	if (rc == 0 && shares) {
		security->cred = &client->data_cred;
		security->subject = client->data_subject;
		security->vouches = true;
	}
	return rc;
}

static int agree_on_protection(struct gridftp *remote, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	const struct options *options = client->options;
	struct control *control = &remote->control;
	bool shares = gridftp_shares_cred(remote);
	bool able = !options->no_dcau && remote->features.dcau &&
		    (shares ? remote->features.dcsc : control->secure);
	bool may_be_clear = !options->must_encrypt && (options->clear || options->lenient ||
						       remote->url->scheme == BRAID_SCHEME_FTP);

	if (shares && client_load_data_cred(client, err) < 0)
		return -err->code;
	int rc = able ? authenticate_data(remote, err) : 0;

	if ((able && rc == 0) || control->fd < 0)
		return rc;
	if (!may_be_clear)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOTSUP,
					       "the server cannot encrypt data"),
				    options->must_encrypt
					    ? "leave out -dcpriv to move it unencrypted"
					    : "give --clear to move it unencrypted");
	rc = control->secure || able ? gridftp_protect(remote, BRAID_PROTECT_NONE, err) : 0;
	return control->fd < 0 ? rc : 0;
}

static int agree_with_braid(struct gridftp *remote, struct braid_error *err)
{
	const struct options *options = options_of(&remote->endpoint);
	struct control *control = &remote->control;
	bool dsi = remote->features.dsi;
	int rc = 0;

	if (remote->endpoint.side == BRAID_SIDE_TARGET)
		rc = control_send(control, err,
				  dsi ? "SITE BRAID ordered=%d" : "OPTS STOR Staged=1;Ordered=%d;",
				  options->ordered);
	else if (options->policy < BRAID_POLICIES)
		rc = control_send(control, err,
				  dsi ? "SITE BRAID policy=%s" : "OPTS RETR Policy=%s;",
				  braid_policy_name(options->policy));
	if (rc == 0 && options->job_weight && remote->endpoint.side == BRAID_SIDE_SOURCE && !dsi)
		rc = control_send(control, err, "OPTS RETR Weight=%ju;",
				  (uintmax_t)options->job_weight);
	if (rc == 0 && !options->no_verify && !dsi)
		rc = control_send(control, err, "OPTS CKSM InFlight=CRC64;");
	return rc;
}

/* A source sends by itself, so it must be asked. */
static int agree_on_congestion(struct gridftp *remote, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	const char *name = client->options->congestion.name;

	if (!*name || remote->endpoint.side != BRAID_SIDE_SOURCE)
		return 0;
	if (!remote->features.braid && !remote->features.dsi) {
		if (!atomic_exchange(&client->warned_of_congestion, true))
			report_warning("the source is not braid, and sends with its own congestion "
				       "control");
		return 0;
	}
	int rc = control_run(&remote->control, err, "SITE CONGESTION %s", name);

	remote->chose_congestion = rc == 0;
	if (rc < 0 && remote->control.code == 504) {
		err->fault = BRAID_FAULT_USAGE;
		err->remedy = nullptr;
	}
	return rc;
}

static int agree_on_copying(struct gridftp *remote, struct braid_error *err)
{
	const struct features *features = &remote->features;
	struct control *control = &remote->control;

	if (!options_of(&remote->endpoint)->no_verify && !remote->endpoint.sums)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_INTEGRITY, ENOTSUP,
					       "the server offers no checksum that braid %s",
					       options_of(&remote->endpoint)->algorithm
						       ? "was told to use"
						       : "knows"),
				    "give --no-verify to compare only sizes");
	if (agree_on_congestion(remote, err) < 0)
		return -err->code;
	int rc = features->braid || features->dsi ? agree_with_braid(remote, err) : 0;

	/* Markers come every five seconds, unless more are asked for. */
	if (rc == 0 && remote->endpoint.side == BRAID_SIDE_TARGET && features->spas)
		rc = control_send(control, err, "TREV RESTART 1");
	if (rc == 0 && remote->endpoint.side == BRAID_SIDE_TARGET && features->spas &&
	    client_of(&remote->endpoint)->between_servers)
		rc = control_send(control, err, "TREV PERF 1");
	rc = control_finish_all(control, rc, err);
	return features->braid || control->fd < 0 ? rc : 0;
}

int gridftp_agree(struct gridftp *remote, struct braid_error *err)
{
	const struct client *client = client_of(&remote->endpoint);
	int rc = client->lists || client->copies ? agree_on_protection(remote, err) : 0;

	return rc == 0 && client->copies ? agree_on_copying(remote, err) : rc;
}
