#include "paths.h"

#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "gridftp.h"
#include "report.h"
#include "wire/text.h"

enum { ADDRESSES_MAX = 8 };

/* Returns how many addresses HOST[:PORT] has. */
static int look_up(char *text, union braid_address *found, struct braid_error *err)
{
	char *host, *digits;
	uint64_t port = 0;
	bool whole = braid_address_split(text, &host, &digits);

	if (whole && digits && !braid_parse_number(digits, UINT16_MAX, &port))
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "'%s' is no port", digits);
	if (!whole || !*host)
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "a path is [LOCAL,]REMOTE");
	return braid_net_resolve(host, (uint16_t)port, found, ADDRESSES_MAX, err);
}

static int parse(const char *text, struct braid_path *path, struct braid_error *err)
{
	union braid_address locals[ADDRESSES_MAX] = {}, remotes[ADDRESSES_MAX];
	char copy[2 * NI_MAXHOST];

	snprintf(copy, sizeof(copy), "%s", text);
	char *comma = strchr(copy, ',');
	int local_count = 1, remote_count = look_up(comma ? comma + 1 : copy, remotes, err);

	if (comma && remote_count > 0) {
		*comma = '\0';
		if (if_nametoindex(copy))
			snprintf(path->device, sizeof(path->device), "%s", copy);
		else if ((local_count = look_up(copy, locals, err)) < 0)
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					  "'%s' is no interface or address of this host", copy);
	}
	for (int pair = 0; pair < remote_count * local_count; pair++) {
		path->remote = remotes[pair / local_count];
		path->local = locals[pair % local_count];
		if (!path->local.any.sa_family ||
		    path->local.any.sa_family == path->remote.any.sa_family)
			return 0;
	}
	return remote_count < 0 ? remote_count
				: braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					     "one end is IPv4 and the other IPv6");
}

bool paths_prepare(struct client *client)
{
	const struct options *options = client->options;
	struct braid_error err;

	if (options->mptcp && braid_net_check_multipath(&err) < 0) {
		report_error("", nullptr, &err);
		return false;
	}
	for (size_t i = 0; i < options->path_count; i++) {
		int fd = parse(options->paths[i], &client->paths[i], &err);

		if (fd == 0)
			fd = braid_explain(&err, BRAID_FAULT_USAGE,
					   braid_net_open(&client->paths[i]), "send from there");
		if (fd < 0) {
			report_error("--path ", options->paths[i], &err);
			return false;
		}
		close(fd);
	}
	return true;
}

static struct braid_path named_path(const struct site *site, size_t index)
{
	const struct braid_path *own = &site->config.path;
	struct braid_path path = ((const struct client *)site->peer.context)->paths[index];

	if (braid_address_port(&path.remote) == 0)
		braid_address_set_port(&path.remote, braid_address_port(&own->remote));
	path.multipath = own->multipath;
	return path;
}

size_t paths_find_login(const struct site *site)
{
	const struct client *client = (const struct client *)site->peer.context;
	size_t index = 0, count = client->options->path_count;

	for (; index < count && site->login; index++) {
		const struct control *login = &((const struct gridftp *)site->login)->control;
		struct braid_path path = named_path(site, index);

		if (!*path.device && braid_address_same_host(&path.remote, &login->peer) &&
		    braid_address_port(&path.remote) == braid_address_port(&login->peer) &&
		    (!path.local.any.sa_family ||
		     braid_address_same_host(&path.local, &login->local)))
			return index;
	}
	return count;
}

void paths_add(struct site *site)
{
	const struct client *client = (const struct client *)site->peer.context;
	const struct braid_path *own = &site->config.path;

	if (!own->remote.any.sa_family)
		return;
	if (client->options->path_count == 0)
		braid_mux_add_path(site->peer.link, own, !site->ssh.pid);
	for (size_t i = 0; i < client->options->path_count; i++) {
		struct braid_path path = named_path(site, i);

		braid_mux_add_path(site->peer.link, &path, i == paths_find_login(site));
	}
}

/* The server is not trusted, so it cannot choose the port, or an address that is special here. What
 * answers gets no data unless it has the login's key. */
void paths_take_offers(struct site *site)
{
	const struct client *client = (const struct client *)site->peer.context;
	const struct welcome *welcome = &site->peer.welcome;
	const union braid_address *own = &site->config.path.remote;

	if (client->options->path_count > 0 || !own->any.sa_family)
		return;
	for (size_t i = 0; i < welcome->offer_count; i++) {
		struct braid_path path = site->config.path;

		path.remote = welcome->offers[i];
		braid_address_unmap(&path.remote);
		if (!path.remote.any.sa_family || braid_address_same_host(&path.remote, own) ||
		    !braid_address_is_unicast(&path.remote) ||
		    braid_address_is_link_local(&path.remote) ||
		    (braid_address_is_loopback(&path.remote) && !braid_address_is_loopback(own)))
			continue;
		braid_address_set_port(&path.remote, braid_address_port(own));
		braid_mux_add_path(site->peer.link, &path, false);
	}
	braid_mux_tend(site->peer.link);
}

void paths_warn_of_plain_tcp(struct client *client, const char *hint)
{
	if (!atomic_exchange(&client->warned_of_mptcp, true))
		report_warning("the far end declined multipath TCP, so plain TCP is used; %s",
			       hint);
}

void paths_review(struct site *site)
{
	struct client *client = (struct client *)site->peer.context;
	const struct options *options = client->options;
	struct braid_link *link = site->peer.link;
	struct braid_mux_state state = {};
	struct braid_error err;

	if (link)
		braid_mux_describe(link, &state);
	if (options->mptcp && state.joined > 0 && !state.multipath)
		paths_warn_of_plain_tcp(client, "it needs net.mptcp.enabled=1");
	if (options->path_count == 0 || atomic_exchange(&client->warned_of_paths, true))
		return;
	if (!link || !site->config.path.remote.any.sa_family) {
		report_warning("--path was not used, since it needs streams of braid/1");
		return;
	}
	for (unsigned i = 0; i < options->path_count; i++)
		if (braid_mux_path_error(link, i, &err) < 0)
			report_warning("--path %s was not used: %s", options->paths[i], err.text);
}
