/* Logging in, and agreeing with the server on how data will be protected and checked. */
#include <string.h>

#include "gridftp.h"
#include "gsi/proxy.h"
#include "report.h"
#include "wire/ftp.h"

enum { WARN_SECONDS = 3600, RENEW_SECONDS = 300 };

static void warn_of_expiry(struct gridftp *remote)
{
	struct client *client = client_of(&remote->endpoint);
	long left = braid_cred_expiry(&remote->cred) - time(NULL);

	if (client->copies && left < WARN_SECONDS &&
	    !atomic_exchange(&client->warned_of_expiry, true))
		report_warning(
			"your credential expires in %ld min; if the job may take longer, renew "
			"it with 'braid cred proxy' and braid will take up the new one",
			(left + 59) / 60);
}

/* Each login reads the files again. */
static int load_credentials(struct gridftp *remote, struct braid_error *err)
{
	int rc = remote->tls ? 0 : braid_tls_context_new(&remote->tls, err);

	if (rc == 0)
		rc = braid_cred_find(&remote->cred, err);
	if (rc == 0)
		rc = braid_trust_init(&remote->trust, err);
	if (rc < 0)
		return rc;
	X509 *identity = braid_proxy_identity(remote->cred.chain);

	if (!identity)
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EINVAL,
				  "your proxy's file lacks the certificate that it was made from");
	braid_dn_subject(identity, remote->identity);
	warn_of_expiry(remote);
	return 0;
}

static void note_checksums(struct features *features, const char *list)
{
	while (*list) {
		size_t len = strcspn(list, ":;, ");
		enum braid_algorithm algorithm = braid_algorithm_find(list, len);

		if (algorithm < features->check)
			features->check = algorithm;
		list += len + (list[len] != '\0');
	}
}

static void parse_features(struct features *features, char *text)
{
	for (const char *line, *list; (line = strsep(&text, "\n"));) {
		line += strspn(line, " ");
		features->dcau |= braid_ftp_match(line, "DCAU") != NULL;
		features->parallel |= braid_ftp_match(line, "PARALLEL") != NULL;
		features->mlst |= braid_ftp_match(line, "MLST") != NULL;
		features->braid |= braid_ftp_match(line, "BRAID") != NULL;
		if ((list = braid_ftp_match(line, "CKSM")) ||
		    (list = braid_ftp_match(line, "CKSUM")))
			note_checksums(features, list);
	}
}

static int log_in(struct gridftp *remote, struct braid_error *err)
{
	const struct braid_url *url = remote->url;
	struct control *control = &remote->control;
	const char *anyone = control->secure ? ":globus-mapping:" : "anonymous";
	int rc = control_send(control, err, "USER %s", url->user ? url->user : anyone);

	if (rc == 0)
		rc = control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc == 0 && control->code != 230)
		rc = control_send(control, err, "PASS %s",
				  url->password ? url->password : "braid@");
	rc = control_finish_all(control, rc, err);
	if (rc < 0 && err->fault == BRAID_FAULT_FILES)
		err->fault = BRAID_FAULT_CREDENTIALS;
	if (rc < 0 && err->fault == BRAID_FAULT_CREDENTIALS && !control->secure)
		err->remedy = "check the user and password, or use a gsiftp:// URL";
	if (rc == 0)
		rc = control_send(control, err, "FEAT");
	if (rc == 0)
		rc = control_send(control, err, "TYPE I");
	if (rc < 0)
		return rc;
	remote->features = (struct features){ .check = BRAID_ALGORITHMS };
	rc = control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc == 0)
		parse_features(&remote->features, control->text);
	return control->fd < 0 ? rc : control_finish_all(control, 0, err);
}

static int cannot_encrypt(struct braid_error *err)
{
	return braid_advise(
		err,
		braid_fail(err, BRAID_FAULT_CREDENTIALS, ENOTSUP, "the server cannot encrypt data"),
		"give --clear to move it unencrypted");
}

static int agree_on_protection(struct gridftp *remote, struct braid_error *err)
{
	struct control *control = &remote->control;
	bool clear = options_of(&remote->endpoint)->clear;

	remote->config.protection = BRAID_PROTECT_NONE;
	if (!control->secure)
		return 0;
	if (!remote->features.dcau && !clear)
		return cannot_encrypt(err);
	int rc = control_send(control, err, remote->features.dcau ? "DCAU A" : "DCAU N");

	if (!remote->features.dcau) {
		rc = control_finish_all(control, rc, err);
		return control->fd < 0 ? rc : 0;
	}
	remote->config.protection = clear ? BRAID_PROTECT_IDENTITY : BRAID_PROTECT_PRIVATE;
	if (rc == 0)
		rc = control_send(control, err, "PBSZ 1048576");
	if (rc == 0)
		rc = control_send(control, err, clear ? "PROT C" : "PROT P");
	rc = control_finish_all(control, rc, err);
	return rc < 0 && control->fd >= 0 && !clear ? cannot_encrypt(err) : rc;
}

static int agree_on_copying(struct gridftp *remote, struct braid_error *err)
{
	const struct options *options = options_of(&remote->endpoint);
	struct control *control = &remote->control;

	if (!options->no_verify && remote->features.check == BRAID_ALGORITHMS)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_INTEGRITY, ENOTSUP,
					       "the server offers no checksum that braid knows"),
				    "give --no-verify to compare only sizes");
	if (!remote->features.braid)
		return 0;
	int rc = 0;

	if (remote->endpoint.side == BRAID_SIDE_TARGET) {
		rc = control_send(control, err, "OPTS STOR Staged=1;Ordered=%d;", options->ordered);
		if (rc == 0)
			rc = control_send(control, err, "TREV RESTART 1");
	} else if (options->policy < BRAID_POLICIES) {
		rc = control_send(control, err, "OPTS RETR Policy=%s;",
				  braid_policy_name(options->policy));
	}
	if (rc == 0 && !options->no_verify)
		rc = control_send(control, err, "OPTS CKSM InFlight=CRC64;");
	return control_finish_all(control, rc, err);
}

static int open_login(struct gridftp *remote, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	const struct braid_url *url = remote->url;
	bool gsi = url->scheme == BRAID_SCHEME_GSIFTP, moves_data = client->lists || client->copies;
	int rc = gsi ? load_credentials(remote, err) : 0;
	struct braid_security security = { .context = remote->tls,
					   .cred = &remote->cred,
					   .trust = &remote->trust,
					   .subject = client->options->subject,
					   .host = client->options->subject ? NULL : url->host };

	if (rc == 0)
		rc = control_open(&remote->control, url,
				  (struct control_wishes){ gsi ? &security : NULL, moves_data,
							   remote->offers_braid,
							   client->options->mptcp },
				  err);
	if (rc == 0 && remote->control.chose_braid)
		return 0;
	if (rc == 0)
		rc = log_in(remote, err);
	/* On a data connection the server acts as us. */
	security.subject = remote->identity;
	security.host = NULL;
	remote->config = (struct braid_link_config){ .policy = options_policy(client->options),
						     .path.multipath = client->options->mptcp,
						     .security = security,
						     .pace = &client->context.pace };
	remote->endpoint.check = remote->features.check;
	remote->extended = false;
	if (rc == 0 && moves_data)
		rc = agree_on_protection(remote, err);
	return rc == 0 && client->copies ? agree_on_copying(remote, err) : rc;
}

void gridftp_disconnect(struct gridftp *remote)
{
	struct braid_error ignored;

	gridftp_close_streams(remote);
	if (remote->control.fd >= 0)
		control_send(&remote->control, &ignored, "QUIT");
	control_close(&remote->control);
	braid_cred_dispose(&remote->cred);
	braid_trust_dispose(&remote->trust);
	remote->unflushed_lost |= remote->unflushed;
	remote->unflushed = false;
}

int gridftp_flush(struct gridftp *remote, struct braid_error *err)
{
	int rc = remote->features.braid ? control_send(&remote->control, err, "SITE SYNC") : 0;

	if (rc == 0 && remote->features.braid)
		rc = control_finish(&remote->control, CONTROL_FOREVER, err);
	remote->unflushed &= rc < 0;
	return rc;
}

/* The proxy that the server holds for us expires with ours, so a renewed one needs a new login. */
static bool was_renewed(struct gridftp *remote)
{
	time_t now = time(NULL);
	struct braid_error ignored;
	struct braid_cred fresh;

	if (!remote->cred.chain || now == remote->renewal_checked)
		return false;
	remote->renewal_checked = now;
	time_t expiry = braid_cred_expiry(&remote->cred);

	if (expiry - now > RENEW_SECONDS || braid_cred_find(&fresh, &ignored) < 0)
		return false;
	bool later = braid_cred_expiry(&fresh) > expiry;

	braid_cred_dispose(&fresh);
	if (later && remote->unflushed)
		gridftp_flush(remote, &ignored);
	return later;
}

int gridftp_connect(struct endpoint *self, struct braid_error *err)
{
	struct gridftp *remote = (struct gridftp *)self;

	/* Between commands a server speaks only to say that it is closing. */
	if (remote->control.fd >= 0 && !control_has_input(&remote->control) && !was_renewed(remote))
		return 0;
	gridftp_disconnect(remote);
	int rc = open_login(remote, err);

	self->unreachable = rc < 0;
	if (rc < 0)
		gridftp_disconnect(remote);
	return endpoint_blame(self, rc, err);
}
