#include "sockets.h"

#include <fcntl.h>
#include <string.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "log.h"

static int listen_at(union braid_address *address, bool multipath, struct braid_error *err)
{
	char text[BRAID_ADDRESS_TEXT];
	int fd = braid_net_listen(address, (struct braid_port_range){}, multipath);

	if (fd >= 0)
		return fd;
	return braid_fail(
		err, BRAID_FAULT_NETWORK, -fd, "cannot listen at %s: %s%s",
		braid_address_format(address, text), strerror(-fd),
		fd == -EADDRINUSE
			? "; stop the server that has that port, or choose another with -p"
			: "");
}

static int add(struct sockets *sockets, union braid_address *address, uint16_t port, bool multipath,
	       struct braid_error *err)
{
	braid_address_set_port(address, port);
	int fd = listen_at(address, multipath, err);

	if (fd >= 0)
		sockets->clients[sockets->count++] = fd;
	return fd < 0 ? fd : 0;
}

static const char *interface_of(const struct options *options)
{
	return options->control_interface ? options->control_interface : options->hostname;
}

/* A server that keeps to one address must still listen at those that it offers. */
static int open_own(struct sockets *sockets, const struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *interface = interface_of(options);
	union braid_address address = { .v6.sin6_family = AF_INET6 };
	int rc = interface ? braid_net_resolve(interface, 0, &address, 1, err) : 0;

	if (rc >= 0)
		rc = add(sockets, &address, (uint16_t)options->port, options->mptcp, err);
	for (size_t i = 0; rc == 0 && braid_address_is_unicast(&address) && i < server->offer_count;
	     i++) {
		union braid_address offer = server->offers[i];

		if (!braid_address_same_host(&offer, &address))
			rc = add(sockets, &offer, braid_address_port(&address), options->mptcp,
				 err);
	}
	return rc;
}

static int protocol_of(int fd)
{
	int protocol = 0;

	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
	return protocol;
}

static int adopt(struct sockets *sockets, int count, struct braid_error *err)
{
	for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
		if (sockets->count == SOCKETS_MAX ||
		    sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, true, 0) <= 0)
			return braid_fail(err, BRAID_FAULT_USAGE, ENOTSOCK,
					  "the socket unit must have Accept=no, and only up to %d "
					  "TCP ports as ListenStream",
					  SOCKETS_MAX);
		fcntl(fd, F_SETFL, O_NONBLOCK);
		sockets->clients[sockets->count++] = fd;
	}
	return 0;
}

/* It is in the abstract namespace, so that it needs no directory and leaves nothing behind. */
static struct sockaddr_un status_address(const struct options *options, int port)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *interface = interface_of(options);

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "braid-server/%d/%s", port,
		 interface ? interface : "");
	return address;
}

/* Any local user could take the name first, so that must not keep the server from starting. */
static int open_status(const struct options *options, int port)
{
	struct sockaddr_un address = status_address(options, port);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return fd;
	log_line(LEVEL_WARN, "--transfers will not work: cannot listen at @%s: %s",
		 address.sun_path + 1, strerror(errno));
	close(fd);
	return -1;
}

int sockets_open(struct sockets *sockets, const struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	union braid_address address = server->metrics;
	char text[BRAID_ADDRESS_TEXT];
	int passed = sd_listen_fds(true);

	*sockets = (struct sockets){ .metrics = -1, .status = -1 };
	int rc = passed > 0 ? adopt(sockets, passed, err) : open_own(sockets, server, err);

	if (rc < 0)
		return rc;
	if (options->mptcp && protocol_of(*sockets->clients) != IPPROTO_MPTCP)
		log_line(LEVEL_WARN,
			 "mptcp has no effect on a socket that systemd made without it");
	if (address.any.sa_family) {
		sockets->metrics = listen_at(&address, false, err);
		if (sockets->metrics < 0)
			return sockets->metrics;
		printf("Metrics at http://%s/metrics\n", braid_address_format(&address, text));
	}
	getsockname(*sockets->clients, &address.any, &(socklen_t){ sizeof(address) });
	sockets->status =
		open_status(options, options->port ? options->port : braid_address_port(&address));
	printf("Server listening at %s\n", braid_address_format(&address, text));
	fflush(stdout);
	return 0;
}

void sockets_close_clients(struct sockets *sockets)
{
	while (sockets->count > 0)
		close(sockets->clients[--sockets->count]);
}

void sockets_close(struct sockets *sockets)
{
	sockets_close_clients(sockets);
	if (sockets->metrics >= 0)
		close(sockets->metrics);
	if (sockets->status >= 0)
		close(sockets->status);
}

static bool differs(const char *old, const char *new)
{
	return strcmp(old ? old : "", new ? new : "") != 0;
}

bool sockets_differ(const struct options *old, const struct options *new)
{
	return old->port != new->port || old->mptcp != new->mptcp ||
	       differs(interface_of(old), interface_of(new)) ||
	       (interface_of(old) && differs(old->paths, new->paths)) ||
	       differs(old->metrics_address, new->metrics_address);
}

int sockets_dial_status(const struct options *options, struct braid_error *err)
{
	struct sockaddr_un address = status_address(options, options->port);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	braid_error_set(err, BRAID_FAULT_NETWORK, errno, "found no server on port %d: %m",
			options->port);
	close(fd);
	return braid_advise(err, -err->code, "give the -c, -p and -control-interface that it has");
}
