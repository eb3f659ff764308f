/* Logging in, and out. */
#include <stdlib.h>
#include <string.h>

#include "gridftp.h"
#include "gsi/proxy.h"
#include "report.h"
#include "sched/growth.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum { WARN_SECONDS = 3600, RENEW_SECONDS = 300, NEAR_LOGINS = 4 };

static void warn_of_expiry(struct gridftp *remote)
{
	struct client *client = client_of(&remote->endpoint);
	long left = braid_cred_expiry(&remote->cred) - time(nullptr);

	if (client->copies && left < WARN_SECONDS &&
	    !atomic_exchange(&client->warned_of_expiry, true))
		report_warning(
			"your credential expires in %ld min; if the job may take longer, renew "
			"it with 'braid cred proxy' and braid will take up the new one",
			(left + 59) / 60);
}

static int find_credential(const struct gridftp *remote, struct braid_cred *cred,
			   struct braid_error *err)
{
	const char *path = options_of(&remote->endpoint)->sides[remote->endpoint.side].cred;

	if (!path)
		return braid_cred_find(cred, err);
	int rc = braid_cred_load(cred, path, path, nullptr, err);

	if (rc == 0 && (rc = braid_cred_check(cred, err)) < 0)
		braid_cred_dispose(cred);
	return rc;
}

/* Each login reads the files again. */
static int load_credentials(struct gridftp *remote, struct braid_error *err)
{
	int rc = find_credential(remote, &remote->cred, err);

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

static unsigned parse_checksums(const char *list)
{
	unsigned sums = 0;

	while (*list) {
		size_t len = strcspn(list, ":;, ");

		sums |= 1U << braid_algorithm_find(list, len);
		list += len + (list[len] != '\0');
	}
	return sums & BRAID_ALL_ALGORITHMS;
}

void gridftp_parse_features(struct gridftp *remote, char *text)
{
	struct features *features = &remote->features;
	const struct {
		const char *word;
		bool *listed;
	} words[] = { { "DCAU", &features->dcau },	   { "DCSC", &features->dcsc },
		      { "PARALLEL", &features->parallel }, { "MLST", &features->mlst },
		      { "ERET", &features->eret },	   { "SPAS", &features->spas },
		      { "GETPUT", &features->getput },	   { "MODEX", &features->dcache },
		      { "BRAID", &features->braid } };

	for (const char *line, *list; (line = strsep(&text, "\n"));) {
		line += strspn(line, " ");
		for (size_t i = 0; i < BRAID_COUNT(words); i++)
			*words[i].listed |= braid_ftp_match(line, words[i].word) != nullptr;
		if ((list = braid_ftp_match(line, "CKSM")) ||
		    (list = braid_ftp_match(line, "CKSUM")))
			remote->endpoint.sums |= parse_checksums(list);
		features->file_dsi |= braid_scan_word(&line, "DSI file-");
		features->dsi |= braid_scan_word(&line, "DSI braid-");
	}
}

static void draw_conclusions(struct gridftp *remote)
{
	const struct options *options = options_of(&remote->endpoint);
	struct endpoint *self = &remote->endpoint;
	/* dCache answers only with a checksum that it has stored, and this is the usual one. */
	const char *only = options->algorithm ? options->algorithm
			   : remote->features.dcache && self->sums & 1U << BRAID_ADLER32 ? "ADLER32"
											 : nullptr;

	/* A striped Globus server has these, like an old one, and does not say so. */
	if (!self->sums && remote->features.spas)
		self->sums = 1U << BRAID_MD5 | 1U << BRAID_ADLER32;
	if (only)
		self->sums &= 1U << braid_algorithm_find(only, strlen(only));
	self->batches = remote->features.parallel && !remote->features.dcache &&
			options->streams != 0 && !options->relay && !options->source_listens &&
			(self->side == BRAID_SIDE_TARGET || !client_of(self)->passive_only);
}

/* A GSI server is asked all of it at once. Another may not take commands ahead of a login. */
static int log_in(struct gridftp *remote, struct braid_error *err)
{
	const struct braid_url *url = remote->url;
	struct control *control = &remote->control;
	const char *user = url->user	     ? url->user
			   : control->secure ? ":globus-mapping:"
					     : "anonymous";
	struct braid_error ignored;
	int rc = control_send(control, err, "USER %s", user);

	if (rc == 0 && !control->secure)
		rc = control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc == 0 && (control->secure || control->code != 230))
		rc = control_send(control, err, "PASS %s",
				  url->password ? url->password : "braid@");
	if (!control->secure)
		rc = control_finish_all(control, rc, err);
	if (rc == 0)
		rc = control_send(control, err, "FEAT");
	if (rc == 0)
		rc = control_send(control, err, "TYPE I");
	if (rc == 0 && control->secure &&
	    (rc = control_finish(control, CONTROL_LOGIN_MS, err)) == 0) {
		bool admitted = control->code == 230;

		rc = control_finish(control, CONTROL_LOGIN_MS, err);
		rc = admitted && control->fd >= 0 ? 0 : rc;
	}
	if (rc < 0 && err->fault == BRAID_FAULT_FILES)
		err->fault = BRAID_FAULT_CREDENTIALS;
	if (rc < 0 && err->fault == BRAID_FAULT_CREDENTIALS && url->scheme == BRAID_SCHEME_FTP)
		err->remedy = "check the user and password, or use a gsiftp:// URL";
	if (rc < 0)
		return rc;
	remote->features = (struct features){};
	remote->endpoint.sums = 0;
	if (control_finish(control, CONTROL_LOGIN_MS, &ignored) == 0)
		gridftp_parse_features(remote, control->text);
	draw_conclusions(remote);
	return control->fd < 0 ? braid_net_error(err, -ECONNRESET, "log in")
			       : control_finish_all(control, 0, err);
}

static int open_over_ssh(struct gridftp *remote, struct braid_error *err)
{
	const char *shell = options_of(&remote->endpoint)->shell;
	struct control *control = &remote->control;
	int fd = ssh_start(&remote->ssh, shell, remote->url,
			   remote->offers_braid ? SSH_BRAID_OR_GRIDFTP : SSH_GRIDFTP, err);

	if (fd < 0)
		return fd;
	ssh_find_host(&remote->ssh, shell, remote->url);
	control->peer = control->local = (union braid_address){};
	/* Servers under ssh name their data ports in IPv4, if they can. */
	for (int i = remote->ssh.address_count - 1; i >= 0; i--)
		if (control->peer.any.sa_family != AF_INET ||
		    remote->ssh.addresses[i].any.sa_family == AF_INET)
			control->peer = remote->ssh.addresses[i];
	if (control->peer.any.sa_family)
		braid_net_source_for(&control->peer, &control->local);
	return control_adopt(control, fd, err) < 0 ? ssh_failure(&remote->ssh, err) : 0;
}

static int open_control(struct gridftp *remote, struct braid_security *security,
			struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	const char *subject = client->options->sides[remote->endpoint.side].subject;
	bool gsi = remote->url->scheme == BRAID_SCHEME_GSIFTP;
	int rc = remote->tls || (!gsi && !gridftp_shares_cred(remote))
			 ? 0
			 : braid_tls_context_new(&remote->tls, err);

	subject = subject ? subject : client->options->subject;
	const char *at =
		subject && *subject != '/' ? strchr(subject, '@') : nullptr; /* host@NAME */

	*security = (struct braid_security){ .context = remote->tls,
					     .cred = &remote->cred,
					     .trust = &remote->trust,
					     .subject = at ? nullptr : subject,
					     .host = at	       ? at + 1
						     : subject ? nullptr
							       : remote->url->host };
	if (rc == 0 && gsi)
		rc = load_credentials(remote, err);
	if (rc < 0 || remote->url->scheme == BRAID_SCHEME_SSH)
		return rc < 0 ? rc : open_over_ssh(remote, err);
	return control_open(&remote->control, remote->url,
			    (struct control_wishes){ gsi ? security : nullptr, remote->delegation,
						     remote->offers_braid, client->options->mptcp },
			    err);
}

/* On a short path there are no round trips to hide, and each login costs the server a process. */
static void limit_logins(struct gridftp *remote)
{
	struct endpoint *self = &remote->endpoint;

	if (!options_of(self)->logins && braid_net_rtt_us(remote->control.fd) < BRAID_NEAR_US)
		self->lanes = MIN(self->lanes,
				  MAX(NEAR_LOGINS, braid_engine_cores(self->context->engine)));
}

/* Sets *withheld if that login was made without a proxy, on trial. */
static int open_login(struct gridftp *remote, bool *withheld, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	struct braid_security security;
	int rc = open_control(remote, &security, err);

	if (rc < 0 || remote->control.chose_braid)
		return rc;
	if (remote->control.gss.delegate)
		remote->delegation = DELEGATE_ALWAYS;
	*withheld = remote->control.secure && remote->delegation == DELEGATE_TO_UNKNOWN_SERVERS;
	rc = log_in(remote, err);
	limit_logins(remote);
	/* On a data connection the server acts as us. */
	security.subject = remote->identity;
	security.host = nullptr;
	/* What is relayed is paced once, as it comes. */
	bool paced = !client->between_servers || remote->endpoint.side == BRAID_SIDE_SOURCE;

	remote->config =
		(struct braid_link_config){ .policy = options_policy(client->options),
					    .congestion = client->options->congestion,
					    .controls = &client->context.controls,
					    .path.multipath = client->options->mptcp,
					    .security = security,
					    .stall_seconds =
						    (unsigned)client->options->stall_seconds,
					    .share = &client->share,
					    .pace = paced ? &client->context.pace : nullptr };
	remote->extended = false;
	return rc < 0 ? rc : gridftp_agree(remote, err);
}

/* Other storage than plain files, and a server's data nodes, may be reached with the user's proxy.
 * So may a site's rules for who can log in. */
static bool may_need_proxy(const struct gridftp *remote, int rc, const struct braid_error *err)
{
	const struct features *features = &remote->features;

	if (rc < 0)
		return err->fault == BRAID_FAULT_CREDENTIALS;
	return !remote->config.security.vouches ||
	       !(features->file_dsi || features->dsi || features->braid);
}

void gridftp_disconnect(struct gridftp *remote)
{
	struct braid_error ignored;

	gridftp_close_streams(remote);
	if (remote->chose_congestion && remote->control.fd >= 0 && remote->control.owed == 0 &&
	    control_run(&remote->control, &ignored, "SITE CONGESTION") == 0)
		braid_controls_add(&remote->endpoint.context->controls,
				   control_answer(&remote->control));
	remote->chose_congestion = false;
	if (remote->control.fd >= 0)
		control_send(&remote->control, &ignored, "QUIT");
	control_close(&remote->control);
	ssh_stop(&remote->ssh);
	braid_cred_dispose(&remote->cred);
	braid_trust_dispose(&remote->trust);
	remote->unflushed_lost |= remote->unflushed;
	remote->unflushed = remote->logged_in = false;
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
	time_t now = time(nullptr);
	struct braid_error ignored;
	struct braid_cred fresh;

	if (!remote->cred.chain || now == remote->renewal_checked)
		return false;
	remote->renewal_checked = now;
	time_t expiry = braid_cred_expiry(&remote->cred);

	if (expiry - now > RENEW_SECONDS || find_credential(remote, &fresh, &ignored) < 0)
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
	bool sound = remote->control.fd >= 0 && !control_has_input(&remote->control);

	if (sound && !was_renewed(remote))
		return 0;
	self->lost_login |= remote->logged_in && !sound;
	gridftp_disconnect(remote);
	bool withheld = false;
	int rc = open_login(remote, &withheld, err);

	/* Taking a proxy costs a Globus server an RSA key, which is most of a login's time. So one
	 * that greets like Globus is first tried without. */
	if (withheld && may_need_proxy(remote, rc, err)) {
		remote->delegation = DELEGATE_ALWAYS;
		gridftp_disconnect(remote);
		rc = open_login(remote, &withheld, err);
	} else if (withheld && rc == 0) {
		remote->delegation = DELEGATE_NEVER;
	}
	self->unreachable = rc < 0;
	remote->logged_in = rc == 0;
	if (rc < 0)
		gridftp_disconnect(remote);
	return endpoint_blame(self, rc, err);
}

int gridftp_connect_both(struct endpoint *source, struct endpoint *target, struct braid_error *err)
{
	int rc = endpoint_connect_both(source, target, err);

	if (rc < 0)
		return rc;
	bool source_has_proxy = gridftp_of(source)->delegation == DELEGATE_ALWAYS;
	struct gridftp *other = gridftp_of(source_has_proxy ? target : source);

	/* Both must show the same credential to each other. */
	if (source_has_proxy == (gridftp_of(target)->delegation == DELEGATE_ALWAYS) ||
	    other->delegation != DELEGATE_NEVER)
		return 0;
	other->delegation = DELEGATE_ALWAYS;
	gridftp_disconnect(other);
	return gridftp_connect(&other->endpoint, err);
}
