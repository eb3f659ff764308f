/* PORT, PASV and their striped forms. */
#include <openssl/crypto.h>
#include <string.h>

#include "dsi.h"
#include "gsi/proxy.h"
#include "util.h"
#include "wire/text.h"

static int import_credential(struct channel *channel, gss_cred_id_t theirs, struct braid_error *err)
{
	gss_buffer_desc pem = GSS_C_EMPTY_BUFFER;
	OM_uint32 minor;

	if (gss_export_cred(&minor, theirs, GSS_C_NO_OID, 0, &pem) != GSS_S_COMPLETE)
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EINVAL,
				  "the delegated credential cannot be read");
	int rc = braid_cred_parse(&channel->cred, pem.value, pem.length, err);

	OPENSSL_cleanse(pem.value, pem.length);
	gss_release_buffer(&minor, &pem);
	return rc;
}

/* A credential in info has come by DCSC. Without any, each transfer is refused. */
static int secure(struct channel *channel, struct session *session, globus_gfs_operation_t op,
		  const globus_gfs_data_info_t *info, struct braid_error *err)
{
	gss_cred_id_t theirs = info->del_cred;

	if (!theirs)
		globus_gridftp_server_get_delegated_cred(op, &theirs);
	int rc = theirs ? import_credential(channel, theirs, err) : 0;

	if (rc == 0 && !session->tls)
		rc = braid_tls_context_new(&session->tls, err);
	if (rc == 0 && !session->trust.store && braid_trust_init(&session->trust, err) < 0 &&
	    !info->del_cred)
		rc = -err->code;
	if (info->dcau == 'S' && info->subject)
		snprintf(channel->subject, sizeof(channel->subject), "%s", info->subject);
	else
		braid_proxy_subject(channel->cred.chain, channel->subject);
	channel->config.protection =
		info->prot == 'C' ? BRAID_PROTECT_IDENTITY : BRAID_PROTECT_PRIVATE;
	channel->config.security = (struct braid_security){ .context = session->tls,
							    .cred = &channel->cred,
							    .trust = &session->trust,
							    .vouches = info->del_cred,
							    .subject = channel->subject };
	return rc;
}

static int channel_new(struct channel **out, struct session *session, globus_gfs_operation_t op,
		       const globus_gfs_data_info_t *info, struct braid_error *err)
{
	struct channel *channel = *out = calloc(1, sizeof(*channel));

	if (!channel)
		return braid_no_memory(err);
	channel->port = (struct data_port){ .engine = session->engine, .listener = -1 };
	channel->ascii = info->type == 'A';
	channel->config = (struct braid_link_config){
		.framing = info->mode == 'E' ? &braid_framing_eblock : &braid_framing_stream,
		.streams = (unsigned)MAX(info->nstreams, 1),
		.path.multipath = session->settings.mptcp,
	};
	if (info->dcau != 'N')
		return secure(channel, session, op, info, err);
	return info->prot == 'C'
		       ? 0
		       : braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "PROT S and P need DCAU");
}

void channel_destroy(void *channel, void *session)
{
	struct channel *own = channel;

	if (!own)
		return;
	data_port_disconnect(&own->port);
	braid_cred_dispose(&own->cred);
	free(own);
}

/* The server's reply hands its key for the channel back in place of ours. */
static void answer(globus_gfs_operation_t op, globus_gfs_finished_info_t *reply,
		   struct channel *channel, const struct braid_error *err)
{
	if (err)
		channel_destroy(channel, nullptr);
	reply->info.data.data_arg = err ? nullptr : channel;
	reply->info.data.bi_directional = GLOBUS_TRUE;
	globus_gridftp_server_operation_finished(op, err ? result_of(err) : GLOBUS_SUCCESS, reply);
	if (!err)
		channel->key = reply->info.data.data_arg;
}

static int resolve(const char *host, uint16_t port, union braid_address *address,
		   struct braid_error *err)
{
	int rc = braid_net_resolve(host, port, address, 1, err);

	braid_address_unmap(address);
	return MIN(rc, 0);
}

static int parse_contact(const char *contact, union braid_address *address, struct braid_error *err)
{
	char copy[256], *host, *digits;
	uint64_t port;

	snprintf(copy, sizeof(copy), "%s", contact);
	if (!braid_address_split(copy, &host, &digits) || !digits ||
	    !braid_parse_number(digits, UINT16_MAX, &port))
		return braid_net_error(err, -EINVAL, "read the address");
	return resolve(host, (uint16_t)port, address, err);
}

/* The server does not tell whether the client asked for a layout. Its own default is taken for
 * none, and the stripes are then paths. */
static enum braid_layout layout_of(const globus_gfs_data_info_t *info)
{
	if (info->stripe_layout == GLOBUS_GFS_LAYOUT_PARTITIONED)
		return BRAID_LAYOUT_PARTITIONED;
	return info->stripe_blocksize == (size_t)globus_gfs_config_get_int("stripe_blocksize") &&
			       !globus_gfs_config_get_bool("stripe_layout_locked")
		       ? BRAID_LAYOUT_FREE
		       : BRAID_LAYOUT_BLOCKED;
}

static int aim(struct channel *channel, const globus_gfs_data_info_t *info, struct braid_error *err)
{
	struct braid_striping *peers = &channel->port.peers;
	const char *interface = globus_gfs_config_get_string("data_interface");
	union braid_address local;
	int rc = braid_net_error(err, info->cs_count > BRAID_STRIPES_MAX ? -E2BIG : 0,
				 "take so many stripes");

	peers->layout = layout_of(info);
	peers->block = MAX(info->stripe_blocksize, 1);
	for (; rc == 0 && peers->count < (unsigned)info->cs_count; peers->count++)
		rc = parse_contact(info->contact_strings[peers->count],
				   &peers->remotes[peers->count], err);
	if (rc == 0 && interface && (rc = resolve(interface, 0, &local, err)) == 0 &&
	    braid_net_is_own(&local))
		channel->config.path.local = local;
	return rc;
}

void channel_active(globus_gfs_operation_t op, globus_gfs_data_info_t *info, void *session)
{
	struct channel *channel;
	struct braid_error err;
	int rc = channel_new(&channel, session, op, info, &err);

	if (rc == 0)
		rc = aim(channel, info, &err);
	answer(op, &(globus_gfs_finished_info_t){ .type = GLOBUS_GFS_OP_ACTIVE }, channel,
	       rc < 0 ? &err : nullptr);
}

void channel_passive(globus_gfs_operation_t op, globus_gfs_data_info_t *info, void *session)
{
	const struct session *own = session;
	char texts[BRAID_PATHS_MAX][BRAID_ADDRESS_TEXT];
	const char *contacts[BRAID_PATHS_MAX];
	globus_gfs_finished_info_t reply = { .type = GLOBUS_GFS_OP_PASSIVE,
					     .info.data.contact_strings = contacts };
	union braid_address address;
	struct channel *channel;
	struct braid_error err;
	int rc = channel_new(&channel, session, op, info, &err);

	if (rc == 0)
		rc = resolve(info->interface ? info->interface : "localhost", 0, &address, &err);
	if (rc == 0)
		rc = braid_net_error(
			&err,
			data_port_listen(&channel->port, &address, own->settings.paths,
					 info->max_cs == 1 ? 0 : own->settings.path_count,
					 own->ports, own->settings.mptcp),
			"open a data port");
	reply.info.data.cs_count = rc == 0 ? (int)channel->port.peers.count : 0;
	for (int i = 0; i < reply.info.data.cs_count; i++)
		contacts[i] = braid_address_format(&channel->port.peers.remotes[i], texts[i]);
	answer(op, &reply, channel, rc < 0 ? &err : nullptr);
}
