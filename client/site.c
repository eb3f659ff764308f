#include "site.h"

#include <openssl/rand.h>
#include <string.h>

#include "engine/job/local.h"
#include "gridftp.h"
#include "paths.h"
#include "store/file.h"

void client_init(struct client *client, const struct options *options)
{
	*client = (struct client){ .context = { .engine = braid_engine_new(),
						.pace.rate = options->rate,
						.file_mode = braid_file_mode(DEFFILEMODE) },
				   .options = options };
}

void client_dispose(struct client *client)
{
	braid_engine_free(client->context.engine);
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
	config->listener = -1;
	config->streams = options->streams > 0	  ? (unsigned)options->streams
			  : client->tries_streams ? 2
						  : 0;
	hello.policy = options->policy;
	hello.clear = options->clear;
	hello.rate = options->rate;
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

static int open_ftp(struct site *site, enum braid_side side, struct braid_error *err)
{
	struct client *client = (struct client *)site->peer.context;
	const struct options *options = client->options;
	struct gridftp *remote = (struct gridftp *)gridftp_new(client, site->url, side);

	if (!remote)
		return braid_no_memory(err);
	site->login = &remote->endpoint;
	remote->offers_braid = options->protocol != PROTOCOL_GRIDFTP && options->streams != 0;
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
	if (options->mptcp && !braid_net_is_multipath(control->fd))
		paths_warn_of_plain_tcp(client, "braid-server needs -mptcp");
	if (!control->chose_braid) {
		site->endpoint = site->login;
		site->login = NULL;
		return 0;
	}
	struct braid_first_stream first = { .fd = control->fd,
					    .tls = &control->gss.tls,
					    .greeted = true };

	site->config.security.context = remote->tls;
	if (braid_tls_export_join(first.tls, &site->join))
		site->config.path.remote = control->peer;
	snprintf(site->config.preface, sizeof(site->config.preface), "BRAID %s\r\n", site->join.id);
	control->fd = -1;
	site->peer.on_welcome = take_offers;
	return start_braid(site, &first, (struct hello){ 0 }, err);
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

static int open_ssh(struct site *site, struct braid_error *err)
{
	const struct client *client = (const struct client *)site->peer.context;
	const struct options *options = client->options;
	struct hello hello = { 0 };
	bool joins = (client->copies || client->tries_streams) && options->streams != 0;

	if (options->protocol == PROTOCOL_GRIDFTP)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					       "over ssh, braid speaks only braid/1"),
				    "leave out --protocol");
	int fd = braid_port_range_from_env(&hello.ports, err);

	if (fd == 0)
		fd = ssh_start(&site->ssh, options->shell, site->url, err);
	if (fd < 0)
		return fd;
	if (joins && braid_tls_context_new(&site->tls, err) == 0 &&
	    RAND_priv_bytes(site->join.key, sizeof(site->join.key)) == 1) {
		ssh_find_host(&site->ssh, options->shell, site->url);
		site->config.security.context = site->tls;
		hello.key = (struct braid_blob){ site->join.key, sizeof(site->join.key) };
	}
	site->peer.on_welcome = join_over_ssh;
	return start_braid(site,
			   &(struct braid_first_stream){ .fd = fd, .greeted = true, .vital = true },
			   hello, err);
}

int site_open(struct site *site, struct client *client, const struct braid_url *url,
	      enum braid_side side, struct braid_error *err)
{
	int rc = 0;

	*site = (struct site){ .peer.context = &client->context, .url = url };
	if (!client->context.engine)
		return braid_no_memory(err);
	if (url->scheme == BRAID_SCHEME_SSH)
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

void site_close(struct site *site)
{
	endpoint_close(site->endpoint);
	braid_link_free(site->peer.link);
	endpoint_close(site->login);
	ssh_stop(&site->ssh);
	SSL_CTX_free(site->tls);
	explicit_bzero(site, sizeof(*site));
}

bool site_was_reached(const struct site *site)
{
	return site->peer.link ? site->peer.welcomed : site->endpoint != NULL;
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
