/* Agreeing with a server on where data connections go. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gridftp.h"
#include "util.h"

bool gridftp_stripes(const struct gridftp *remote, uint64_t size)
{
	return options_of(&remote->endpoint)->stripes && remote->features.spas && size >= BRAID_MIB;
}

int gridftp_set_mode(struct gridftp *remote, bool extended, bool striped, struct braid_error *err)
{
	int rc = extended == remote->extended
			 ? 0
			 : control_send(&remote->control, err, extended ? "MODE E" : "MODE S");

	remote->extended = extended;
	remote->striped = extended && striped;
	return rc;
}

int gridftp_read_ports(struct gridftp *remote, struct braid_striping *ports,
		       struct braid_error *err)
{
	const struct options *options = options_of(&remote->endpoint);
	const struct control *control = &remote->control;
	const char *at = control->text + 3, *parenthesis = strstr(at, "(|");

	*ports = (struct braid_striping){ .remotes[0] = control->peer,
					  .layout = options->layout,
					  .block = options->stripe_block };
	if (*at == '-' && control->code % 100 == 29 && !parenthesis) {
		while ((at = strchr(at, '\n')) && ports->count < BRAID_STRIPES_MAX) {
			at += 1 + strspn(at + 1, " ");
			ports->count +=
				braid_address_scan_stripe(&at, &ports->remotes[ports->count]);
		}
	} else {
		at = parenthesis ? parenthesis + 1 : at + strcspn(at, "0123456789");
		ports->count = braid_address_scan_stripe(&at, ports->remotes);
	}
	return ports->count ? 0
			    : braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
					 "the server named no data port");
}

int gridftp_ask_for_ports(struct gridftp *remote, struct braid_striping *ports,
			  struct braid_error *err)
{
	bool v6 = remote->control.peer.any.sa_family == AF_INET6;
	int rc = control_run(&remote->control, err,
			     remote->striped ? "SPAS"
			     : v6	     ? "EPSV"
					     : "PASV");

	return rc < 0 ? rc : gridftp_read_ports(remote, ports, err);
}

/* A server behind NAT names an address that is no use, and a hostile one could aim us at any host
 * that we can reach. */
void gridftp_screen_ports(const struct gridftp *remote, struct braid_striping *ports,
			  bool other_hosts)
{
	const union braid_address *peer = &remote->control.peer;

	for (union braid_address *one = ports->remotes; one < ports->remotes + ports->count;
	     one++) {
		uint16_t port = braid_address_port(one);

		if (peer->any.sa_family && (!other_hosts || braid_address_objection(one, peer)))
			*one = *peer;
		braid_address_set_port(one, port);
	}
}

static int send_layout(struct gridftp *remote, unsigned streams, struct braid_error *err)
{
	const struct options *options = options_of(&remote->endpoint);
	char layout[64] = "";

	if (options->layout == BRAID_LAYOUT_PARTITIONED && remote->striped)
		stpcpy(layout, "StripeLayout=Partitioned;");
	else if (options->layout == BRAID_LAYOUT_BLOCKED && remote->striped)
		snprintf(layout, sizeof(layout), "StripeLayout=Blocked;BlockSize=%" PRIu64 ";",
			 options->stripe_block);
	return control_send(&remote->control, err, "OPTS RETR %sParallelism=%u,%u,%u;", layout,
			    streams, streams, streams);
}

int gridftp_give_ports(struct gridftp *remote, const struct braid_striping *ports, unsigned streams,
		       struct braid_error *err)
{
	char list[BRAID_STRIPES_MAX * BRAID_ADDRESS_TEXT] = "", text[BRAID_ADDRESS_TEXT],
				      *end = list;
	const char *verb = ports->count > 1 || remote->striped	      ? "SPOR"
			   : ports->remotes->any.sa_family == AF_INET ? "PORT"
								      : "EPRT";
	int rc = remote->extended ? send_layout(remote, streams, err) : 0;

	for (unsigned i = 0; i < ports->count; i++)
		end += sprintf(end, " %s", braid_address_format_stripe(&ports->remotes[i], text));
	return rc < 0 ? rc : control_send(&remote->control, err, "%s%s", verb, list);
}

/* Behind a NAT that forwards ports, the user tells what the server is to dial. */
static int find_own_address(const struct control *control, union braid_address *address,
			    struct braid_error *err)
{
	const char *name = getenv("GLOBUS_FTP_CLIENT_DATA_IP");
	union braid_address found[8];

	name = name && *name ? name : getenv("GLOBUS_HOSTNAME");
	int count = name && *name ? braid_net_resolve(name, 0, found, 8, err) : 0;

	*address = control->local;
	for (int i = count - 1; i >= 0; i--)
		if (found[i].any.sa_family == control->local.any.sa_family)
			*address = found[i];
	braid_address_set_port(address, 0);
	return count < 0 ? count : 0;
}

int gridftp_offer_port(struct gridftp *remote, struct braid_error *err)
{
	const struct options *options = options_of(&remote->endpoint);
	struct braid_link_config *config = &remote->config;
	struct braid_striping ours = { .count = 1 };
	struct braid_port_range range = {};
	int rc = braid_port_range_from_env(&range, err);

	if (rc == 0)
		rc = find_own_address(&remote->control, ours.remotes, err);
	if (rc == 0)
		rc = config->listener = braid_net_error(
			err, braid_net_listen_for_data(ours.remotes, range, config->path.multipath),
			"open a data port");
	/* A striped server uses as many nodes as it is given addresses, and has as many as it
	 * names. */
	if (rc >= 0 && remote->striped)
		rc = gridftp_ask_for_ports(remote, &config->striping, err);
	while (ours.count < config->striping.count)
		ours.remotes[ours.count++] = ours.remotes[0];
	if (rc >= 0)
		rc = gridftp_give_ports(remote, &ours,
					MIN(config->streams, BRAID_STREAMS_MAX / ours.count), err);
	if (config->protection == BRAID_PROTECT_NONE && !options->allow_other_host &&
	    !options->stripes)
		config->only_from = remote->control.peer;
	return control_finish_all(&remote->control, rc, err);
}
