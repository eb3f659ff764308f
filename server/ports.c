/* Where the data channel is: PASV, EPSV, SPAS, PORT, EPRT and SPOR. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "reply.h"

static void forget_address(struct data *data)
{
	data_port_disconnect(&data->port);
	free(data->passive_reply);
	data->passive_reply = nullptr;
}

/* Gives *address its port. Returns false after replying. */
static bool listen_at(struct session *session, union braid_address *address, bool striped)
{
	const struct server *server = session->server;
	struct data_port *port = &session->data.port;

	forget_address(&session->data);
	int rc = data_port_listen(port, address, server->offers, striped ? server->offer_count : 0,
				  server->options.port_range, braid_net_is_multipath(session->fd));

	if (rc < 0)
		reply_line(session, 425, "Cannot open a data port (see -port-range): %s",
			   strerror(-rc));
	else
		*address = port->peers.remotes[0];
	return rc == 0;
}

/* A client that allows it is told the address only once it has named the file. */
static void name_address(struct session *session, int code, const char *text)
{
	struct data *data = &session->data;

	data->passive_code = code - 100;
	if (data->delays_passive && (data->passive_reply = strdup(text)))
		reply_line(session, 200, "Passive delayed.");
	else
		reply_text(session, code, text);
}

static bool old_form_allowed(struct session *session)
{
	if (session->data.epsv_only)
		reply_line(session, 503, "Only EPSV is allowed after EPSV ALL.");
	return !session->data.epsv_only;
}

static union braid_address own_address(const struct session *session, int family)
{
	const union braid_address *chosen = &session->server->data_address;

	return chosen->any.sa_family == family ? *chosen : session->local;
}

void command_pasv(struct session *session, const char *arg)
{
	union braid_address address = own_address(session, AF_INET);
	char text[BRAID_ADDRESS_TEXT], reply[128];

	if (!old_form_allowed(session))
		return;
	if (address.any.sa_family != AF_INET) {
		reply_line(session, 425, "PASV cannot name an IPv6 address; use EPSV.");
	} else if (listen_at(session, &address, false)) {
		snprintf(reply, sizeof(reply), "Entering Passive Mode (%s)",
			 braid_address_format_port(&address, text));
		name_address(session, 227, reply);
	}
}

/* Without a host in the reply, the port must be on the address that the client reached. */
void command_epsv(struct session *session, const char *arg)
{
	bool names_host = session->server->options.epsv_ip;
	union braid_address address =
		names_host ? own_address(session, session->local.any.sa_family) : session->local;
	const char *family = address.any.sa_family == AF_INET ? "1" : "2";
	char text[BRAID_ADDRESS_TEXT], reply[128];

	if (strcasecmp(arg, "ALL") == 0) {
		session->data.epsv_only = true;
		reply_line(session, 200, "OK.");
	} else if (*arg && strcmp(arg, family) != 0) {
		reply_line(session, 522, "Network protocol not supported, use (%s)", family);
	} else if (listen_at(session, &address, false)) {
		snprintf(text, sizeof(text), "|||%u|", braid_address_port(&address));
		snprintf(reply, sizeof(reply), "Entering Extended Passive Mode (%s)",
			 names_host ? braid_address_format_eprt(&address, text) : text);
		name_address(session, 229, reply);
	}
}

void command_spas(struct session *session, const char *arg)
{
	union braid_address address = own_address(session, session->local.any.sa_family);
	const struct braid_striping *stripes = &session->data.port.peers;
	char text[BRAID_ADDRESS_TEXT], reply[(BRAID_PATHS_MAX + 1) * BRAID_ADDRESS_TEXT];

	if (!old_form_allowed(session) || !listen_at(session, &address, true))
		return;
	char *end = stpcpy(reply, "Entering Striped Passive Mode.\n");

	for (unsigned i = 0; i < stripes->count; i++)
		end += sprintf(end, " %s\n",
			       braid_address_format_stripe(&stripes->remotes[i], text));
	stpcpy(end, "End");
	name_address(session, 229, reply);
}

/* Returns false after replying. */
static bool may_dial(struct session *session, union braid_address *address)
{
	const char *refused = braid_address_objection(address, &session->peer);

	if (!refused && session->login.anonymous &&
	    !braid_address_same_host(address, &session->peer))
		refused = "another host, for an anonymous login";
	if (refused)
		reply_line(session, 504, "The server does not connect to %s.", refused);
	if (address->any.sa_family == AF_INET6 && braid_address_is_link_local(address))
		address->v6.sin6_scope_id = session->peer.v6.sin6_scope_id;
	return !refused;
}

static void set_remotes(struct session *session, const char *arg, unsigned most,
			bool (*scan)(const char **, union braid_address *))
{
	struct braid_striping peers = {};

	if (!old_form_allowed(session))
		return;
	do {
		union braid_address *address = &peers.remotes[peers.count];

		if (peers.count++ == most || !scan(&arg, address) || !address->any.sa_family) {
			reply_line(session, 501, "Give an address and a port; for SPOR, up to %d.",
				   BRAID_STRIPES_MAX);
			return;
		}
		if (!may_dial(session, address))
			return;
	} while (*(arg += strspn(arg, " ")));
	forget_address(&session->data);
	session->data.port.peers = peers;
	reply_line(session, 200, "PORT Command successful.");
}

void command_port(struct session *session, const char *arg)
{
	set_remotes(session, arg, 1, braid_address_scan_port);
}

void command_eprt(struct session *session, const char *arg)
{
	set_remotes(session, arg, 1, braid_address_scan_eprt);
}

void command_spor(struct session *session, const char *arg)
{
	set_remotes(session, arg, BRAID_STRIPES_MAX, braid_address_scan_stripe);
}
