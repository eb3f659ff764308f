/* PASV, EPSV, PORT and EPRT. */
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "commands.h"

enum { MARKER_SECONDS = 5 };

void data_init(struct data *data, enum braid_policy policy)
{
	*data = (struct data){ .ascii = true,
			       .dcau = true,
			       .streams = 1,
			       .policy = policy,
			       .perf_seconds = MARKER_SECONDS,
			       .restart_seconds = MARKER_SECONDS,
			       .listener = -1 };
}

void data_close_streams(struct data *data)
{
	braid_link_free(data->link);
	data->link = NULL;
}

void data_disconnect(struct data *data)
{
	data_close_streams(data);
	if (data->listener >= 0)
		close(data->listener);
	data->listener = -1;
	data->remote = (union braid_address){ 0 };
}

/* Returns false after replying. */
static bool listen_at(struct session *session, union braid_address *address)
{
	braid_address_set_port(address, 0);
	data_disconnect(&session->data);
	int fd = braid_net_listen_for_data(address, session->server->options.port_range,
					   braid_net_is_multipath(session->fd));

	if (fd < 0) {
		reply_line(session, 425, "Cannot open a data port (see -port-range): %s",
			   strerror(-fd));
		return false;
	}
	session->data.listener = fd;
	return true;
}

static bool old_form_allowed(struct session *session)
{
	if (session->data.epsv_only)
		reply_line(session, 503, "Only EPSV is allowed after EPSV ALL.");
	return !session->data.epsv_only;
}

void command_pasv(struct session *session, const char *arg)
{
	const union braid_address *chosen = &session->server->data_address;
	union braid_address address = chosen->any.sa_family == AF_INET ? *chosen : session->local;
	char text[BRAID_ADDRESS_TEXT];

	if (!old_form_allowed(session))
		return;
	if (address.any.sa_family != AF_INET)
		reply_line(session, 425, "PASV cannot name an IPv6 address; use EPSV.");
	else if (listen_at(session, &address))
		reply_line(session, 227, "Entering Passive Mode (%s)",
			   braid_address_format_port(&address, text));
}

/* Its reply has no host, so the port must be on the address that the client reached. */
void command_epsv(struct session *session, const char *arg)
{
	union braid_address address = session->local;
	const char *family = address.any.sa_family == AF_INET ? "1" : "2";

	if (strcasecmp(arg, "ALL") == 0) {
		session->data.epsv_only = true;
		reply_line(session, 200, "OK.");
	} else if (*arg && strcmp(arg, family) != 0) {
		reply_line(session, 522, "Network protocol not supported, use (%s)", family);
	} else if (listen_at(session, &address)) {
		reply_line(session, 229, "Entering Extended Passive Mode (|||%u|)",
			   braid_address_port(&address));
	}
}

/* Third-party copies need foreign addresses, so only those that no data channel has are refused. */
static const char *objection(const struct session *session, const union braid_address *address)
{
	if (braid_address_port(address) < 1024)
		return "a port below 1024";
	if (braid_address_same_host(address, &session->peer))
		return NULL;
	if (!login_is_secure(&session->login))
		return "another host, for an anonymous login";
	if (!braid_address_is_unicast(address) || braid_address_is_link_local(address))
		return "a link-local, multicast or unspecified address";
	if (braid_address_is_loopback(address) && !braid_address_is_loopback(&session->peer))
		return "its own loopback, for a remote client";
	return NULL;
}

static void set_remote(struct session *session, const char *arg,
		       bool (*scan)(const char **, union braid_address *))
{
	union braid_address address = { 0 };

	if (!old_form_allowed(session))
		return;
	if (!scan(&arg, &address) || *arg || !address.any.sa_family) {
		reply_line(session, 501, "That is not an address and a port.");
		return;
	}
	const char *refused = objection(session, &address);

	if (refused) {
		reply_line(session, 504, "The server does not connect to %s.", refused);
		return;
	}
	if (address.any.sa_family == AF_INET6 && braid_address_is_link_local(&address))
		address.v6.sin6_scope_id = session->peer.v6.sin6_scope_id;
	data_disconnect(&session->data);
	session->data.remote = address;
	reply_line(session, 200, "PORT Command successful.");
}

void command_port(struct session *session, const char *arg)
{
	set_remote(session, arg, braid_address_scan_port);
}

void command_eprt(struct session *session, const char *arg)
{
	set_remote(session, arg, braid_address_scan_eprt);
}
