#include "site.h"

#include <openssl/rand.h>
#include <string.h>
#include <unistd.h>

#include "engine/job/local.h"
#include "gridftp.h"
#include "gsi/proxy.h"
#include "paths.h"
#include "report.h"
#include "store/file.h"

void client_init(struct client *client, const struct options *options)
{
	*client = (struct client){ .context = { .engine = braid_engine_new(),
						.pace.own.rate = options->rate,
						.file_mode = braid_file_mode(DEFFILEMODE) },
				   .options = options,
				   .data_cred_lock = PTHREAD_MUTEX_INITIALIZER };
	braid_share_init(&client->share, &client->context.pace, (uint32_t)options->job_weight);
}

void client_dispose(struct client *client)
{
	braid_engine_free(client->context.engine);
	braid_share_dispose(&client->share);
	braid_cred_dispose(&client->data_cred);
}

int client_load_data_cred(struct client *client, struct braid_error *err)
{
	const char *path = client->options->data_cred;
	int rc = 0;

	pthread_mutex_lock(&client->data_cred_lock);
	if (!client->data_cred.chain) {
		rc = path && strcmp(path, "auto") != 0
			     ? braid_cred_load(&client->data_cred, path, path, nullptr, err)
			     : braid_cred_improvise(&client->data_cred, err);
		braid_proxy_subject(client->data_cred.chain, client->data_subject);
	}
	pthread_mutex_unlock(&client->data_cred_lock);
	return rc;
}

static int start_braid(struct site *site, const struct braid_first_stream *first,
		       struct hello hello, struct braid_error *err)
{
	struct client *client = (struct client *)site->peer.context;
	const struct options *options = client->options;
	struct braid_link_config *config = &site->config;

	config->framing = &braid_framing_braid;
	config->policy = options_policy(options);
	config->spares_first = hello.other_paths =
		paths_find_login(site) == options->path_count && options->path_count > 0;
	config->path.multipath = hello.multipath = options->mptcp;
	config->protection = options->clear ? BRAID_PROTECT_IDENTITY : BRAID_PROTECT_PRIVATE;
	config->security.key = site->join.key;
	config->pace = &client->context.pace;
	config->share = &client->share;
	config->listener = -1;
	config->streams = options->streams > 0	  ? (unsigned)options->streams
			  : client->tries_streams ? 2
						  : 0;
	if (site->peer.downloads) {
		hello.congestion = options->congestion;
	} else {
		config->congestion = options->congestion;
		config->controls = &client->context.controls;
	}
	hello.policy = options->policy;
	hello.clear = options->clear;
	hello.rate = options->rate;
	hello.weight = (uint32_t)options->job_weight;
	int rc = braid_mux_new(&site->peer.link, client->context.engine, config, first, err);

	if (rc == 0)
		paths_add(site);
	if (rc == 0)
		rc = peer_greet(&site->peer, &hello, err);
	if (rc == 0 && !(site->endpoint = peer_endpoint(&site->peer)))
		rc = braid_no_memory(err);
	return rc;
}

static void take_offers(struct peer *peer)
{
	paths_take_offers((struct site *)peer);
}

/* Streams go only to the host that the user named, whatever address the far end gives. */
static void join_over_ssh(struct peer *peer)
{
	struct site *site = (struct site *)peer;
	const union braid_address *listening = &peer->welcome.listening;
	const struct ssh *ssh = &site->ssh;

	for (int i = ssh->address_count - 1; i >= 0 && listening->any.sa_family; i--) {
		site->config.path.remote = ssh->addresses[i];
		if (braid_address_same_host(listening, &ssh->addresses[i]))
			break;
	}
	/* With paths of its own, the user's name for the host need not be one that can be looked
	 * up. */
	if (!site->config.path.remote.any.sa_family && site->config.spares_first)
		site->config.path.remote = *listening;
	if (site->config.path.remote.any.sa_family)
		braid_address_set_port(&site->config.path.remote, braid_address_port(listening));
	paths_add(site);
	braid_mux_tend(peer->link);
}

static int start_over_ssh(struct site *site, int fd, bool greeted, struct braid_error *err)
{
	const struct client *client = (const struct client *)site->peer.context;
	const struct options *options = client->options;
	struct hello hello = {};
	bool joins = (client->copies || client->tries_streams) && options->streams != 0;
	int rc = braid_port_range_from_env(&hello.ports, err);

	if (rc < 0) {
		close(fd);
		return rc;
	}
	if (joins && braid_tls_context_new(&site->tls, err) == 0 &&
	    RAND_priv_bytes(site->join.key, sizeof(site->join.key)) == 1) {
		if (greeted)
			ssh_find_host(&site->ssh, options->shell, site->url);
		site->config.security.context = site->tls;
		hello.key = (struct braid_blob){ site->join.key, sizeof(site->join.key) };
	}
	site->peer.on_welcome = join_over_ssh;
	return start_braid(
		site, &(struct braid_first_stream){ .fd = fd, .greeted = greeted, .vital = true },
		hello, err);
}

static int open_ftp(struct site *site, enum braid_side side, struct braid_error *err)
{
	struct client *client = (struct client *)site->peer.context;
	const struct options *options = client->options;
	struct gridftp *remote = (struct gridftp *)gridftp_new(client, site->url, side);

	if (!remote)
		return braid_no_memory(err);
	site->login = &remote->endpoint;
	remote->offers_braid = options->protocol != PROTOCOL_GRIDFTP &&
			       client->context.order.part.end == 0 &&
			       (options->streams != 0 || site->url->is_sshftp);
	int rc = gridftp_connect(site->login, err);
	struct control *control = &remote->control;

	remote->offers_braid = false;
	if (rc == 0 && !control->chose_braid && options->protocol == PROTOCOL_BRAID)
		rc = braid_advise(err,
				  braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
					     "the server does not speak braid/1 here"),
				  "leave out --protocol");
	if (rc < 0)
		return rc;
	if (options->mptcp && !site->url->is_sshftp && !braid_net_is_multipath(control->fd))
		paths_warn_of_plain_tcp(client, "braid-server needs -mptcp");
	if (!control->chose_braid) {
		site->endpoint = site->login;
		site->login = nullptr;
		return 0;
	}
	struct braid_first_stream first = { .fd = control->fd,
					    .tls = &control->gss.tls,
					    .greeted = true };

	control->fd = -1;
	if (site->url->is_sshftp) {
		site->ssh = remote->ssh;
		remote->ssh.pid = 0;
		return start_over_ssh(site, first.fd, false, err);
	}
	site->config.security.context = remote->tls;
	if (braid_tls_export_join(first.tls, &site->join))
		site->config.path.remote = control->peer;
	snprintf(site->config.preface, sizeof(site->config.preface), "BRAID %s\r\n", site->join.id);
	site->peer.on_welcome = take_offers;
	return start_braid(site, &first, (struct hello){}, err);
}

static int open_ssh(struct site *site, struct braid_error *err)
{
	const struct options *options = ((const struct client *)site->peer.context)->options;

	if (options->protocol == PROTOCOL_GRIDFTP)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					       "to HOST:PATH, braid speaks only braid/1"),
				    "leave out --protocol, or use an sshftp:// URL");
	int fd = ssh_start(&site->ssh, options->shell, site->url, SSH_BRAID, err);

	return fd < 0 ? fd : start_over_ssh(site, fd, true, err);
}

int site_open(struct site *site, struct client *client, const struct braid_url *url,
	      enum braid_side side, struct braid_error *err)
{
	int rc = 0;

	*site = (struct site){ .peer = { .context = &client->context,
					 .downloads = side == BRAID_SIDE_SOURCE },
			       .url = url };
	if (!client->context.engine)
		return braid_no_memory(err);
	if (url->scheme == BRAID_SCHEME_SSH && !url->is_sshftp)
		rc = open_ssh(site, err);
	else if (braid_url_is_remote(url))
		rc = open_ftp(site, side, err);
	else if (!(site->endpoint =
			   local_new(&client->context, side, url->scheme == BRAID_SCHEME_STDIO)))
		rc = braid_no_memory(err);
	if (rc < 0)
		err->side = side;
	return site_explain(site, rc, err);
}

int site_log_in(struct site *site, struct client *client, const struct braid_url *url,
		struct braid_error *err)
{
	int rc = site_open(site, client, url, BRAID_SIDE_UNKNOWN, err);

	return rc == 0 && site->peer.link
		       ? site_explain(site, peer_await_welcome(&site->peer, err), err)
		       : rc;
}

static bool have_no_common_proxy(const struct options *options, const struct braid_url *from,
				 const struct braid_url *to)
{
	return from->scheme == BRAID_SCHEME_SSH || to->scheme == BRAID_SCHEME_SSH ||
	       (!options->relay &&
		options->sides[BRAID_SIDE_SOURCE].cred != options->sides[BRAID_SIDE_TARGET].cred);
}

static int open_two_servers(struct site *source, struct site *target, struct client *client,
			    struct braid_error *err)
{
	source->peer.context = target->peer.context = &client->context;
	source->login = gridftp_new(client, source->url, BRAID_SIDE_SOURCE);
	target->login = gridftp_new(client, target->url, BRAID_SIDE_TARGET);
	int rc = gridftp_connect_both(source->login, target->login, err);

	for (struct site *site = source; rc == 0 && site;
	     site = site == source ? target : nullptr) {
		site->endpoint = site->login;
		site->login = nullptr;
	}
	return rc;
}

int site_open_both(struct site *source, struct site *target, struct client *client,
		   const struct braid_url *from, const struct braid_url *to,
		   struct braid_error *err)
{
	bool sends =
		braid_url_is_remote(to) && (!client->between_servers || client->options->relay);
	int rc = sends ? braid_congestion_check(&client->options->congestion, err) : 0;

	*source = (struct site){ .url = from };
	*target = (struct site){ .url = to };
	client->shares_cred =
		client->between_servers && have_no_common_proxy(client->options, from, to);
	if (sends && client->options->job_weight && !braid_share_is_served() &&
	    !atomic_exchange(&client->warned_of_weight, true))
		report_warning(
			"--job-weight has no effect unless 'braid-net share' runs on this host");
	if (rc < 0)
		return rc;
	if (client->between_servers)
		return open_two_servers(source, target, client, err);
	rc = site_open(source, client, from, BRAID_SIDE_SOURCE, err);
	return rc < 0 ? rc : site_open(target, client, to, BRAID_SIDE_TARGET, err);
}

void site_close(struct site *site)
{
	endpoint_close(site->endpoint);
	braid_link_free(site->peer.link);
	endpoint_close(site->login);
	ssh_stop(&site->ssh);
	SSL_CTX_free(site->tls);
	explicit_bzero(site, sizeof(*site));
}

bool site_was_reached(const struct site *site, const struct braid_error *err)
{
	if (!site->peer.link)
		return site->endpoint != nullptr;
	return site->peer.welcomed || (!site->ssh.pid && err && error_is_loss(err));
}

int site_explain(struct site *site, int rc, struct braid_error *err)
{
	if (rc == 0 || !site->ssh.pid || site->peer.welcomed || !error_is_loss(err))
		return rc;
	enum braid_side side = err->side;

	rc = ssh_failure(&site->ssh, err);
	err->side = side;
	return rc;
}
