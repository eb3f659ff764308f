#include "engine/net.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel/host.h"
#include "util.h"
#include "wire/text.h"

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

static bool set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* Keep-alives hold a quiet control connection open through firewalls during a long transfer, and
 * find a peer that vanished within two minutes. */
void braid_net_tune(int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, BRAID_KEEP_IDLE_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, BRAID_KEEP_INTERVAL_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

static int tuned(int fd)
{
	if (fd < 0)
		return braid_errno();
	braid_net_tune(fd);
	return fd;
}

static int new_socket(int family, int protocol)
{
	return socket(family, (protocol == IPPROTO_UDP ? SOCK_DGRAM : SOCK_STREAM) | SOCKET_FLAGS,
		      protocol);
}

int braid_net_check_multipath(struct braid_error *err)
{
	int fd = new_socket(AF_INET, IPPROTO_MPTCP);

	return braid_advise(err,
			    braid_explain(err, BRAID_FAULT_USAGE,
					  fd < 0 ? braid_errno() : close(fd), "use multipath TCP"),
			    "it needs a kernel with MPTCP, and 'sysctl net.mptcp.enabled=1'");
}

static int abandon(int fd)
{
	int rc = braid_errno();

	close(fd);
	return rc;
}

bool braid_port_range_parse(const char *text, struct braid_port_range *range)
{
	uint64_t low, high;

	if (!braid_scan_number(&text, 10, 65535, &low) ||
	    !braid_parse_number(text + strspn(text, ", "), 65535, &high) || low == 0 || low > high)
		return false;
	*range = (struct braid_port_range){ (uint16_t)low, (uint16_t)high };
	return true;
}

static int range_from(const char *variable, struct braid_port_range *range, struct braid_error *err)
{
	const char *text = getenv(variable);

	if (!text || !*text || braid_port_range_parse(text, range))
		return 0;
	return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
			  "%s is '%s', not two ports such as 50000,51000", variable, text);
}

int braid_port_range_from_env(struct braid_port_range *range, struct braid_error *err)
{
	int rc = range_from("GLOBUS_TCP_SOURCE_RANGE", &(struct braid_port_range){}, err);

	return rc < 0 ? rc : range_from("GLOBUS_TCP_PORT_RANGE", range, err);
}

int braid_net_resolve(const char *host, uint16_t port, union braid_address *found, int max,
		      struct braid_error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
	int rc = getaddrinfo(host, nullptr, &hints, &list), count = 0;

	if (rc != 0)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_NETWORK, EHOSTUNREACH,
					       "cannot look up %s: %s", host, gai_strerror(rc)),
				    "check the host name");
	for (const struct addrinfo *one = list; one && count < max; one = one->ai_next, count++) {
		found[count] = (union braid_address){};
		memcpy(&found[count], one->ai_addr, MIN(one->ai_addrlen, sizeof(*found)));
		braid_address_set_port(&found[count], port);
	}
	freeaddrinfo(list);
	return count;
}

int braid_net_resolve_offer(const char *host, union braid_address *found, struct braid_error *err)
{
	if (braid_net_resolve(host, 0, found, 1, err) < 0)
		return -err->code;
	if (braid_address_is_unicast(found) && !braid_address_is_link_local(found))
		return 0;
	return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "%s is a path that no client could dial",
			  host);
}

int braid_net_source_for(const union braid_address *remote, union braid_address *local)
{
	union braid_address to = *remote;
	int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	braid_address_set_port(&to, 1);
	if (fd < 0)
		return braid_errno();
	if (connect(fd, &to.any, sizeof(to)) < 0 || braid_net_local_address(fd, local) < 0)
		return abandon(fd);
	return close(fd);
}

static int listen_at(union braid_address *address, int protocol)
{
	bool stream = protocol != IPPROTO_UDP;
	int fd = new_socket(address->any.sa_family, protocol);

	if (fd < 0 && errno == EAFNOSUPPORT && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)) {
		*address = (union braid_address){ .v4 = { .sin_family = AF_INET,
							  .sin_port = address->v6.sin6_port } };
		fd = new_socket(AF_INET, protocol);
	}
	if (fd < 0)
		return braid_errno();
	if (stream)
		braid_net_tune(fd); /* RCP's shim looks for these as listening begins */
	/* Ports in TIME_WAIT would soon use up a narrow range. */
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, stream);
	if (address->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (bind(fd, &address->any, sizeof(*address)) < 0 ||
	    (stream && listen(fd, SOMAXCONN) < 0) || braid_net_local_address(fd, address) < 0)
		return abandon(fd);
	return fd;
}

static int listen_within(union braid_address *address, struct braid_port_range range, int protocol)
{
	if (braid_address_port(address) != 0 || range.low == 0)
		return listen_at(address, protocol);
	unsigned span = range.high - range.low + 1U, first = (unsigned)(braid_now_us() % span);
	int fd = -EADDRINUSE;

	for (unsigned i = 0; i < span && fd == -EADDRINUSE; i++) {
		braid_address_set_port(address, (uint16_t)(range.low + (first + i) % span));
		fd = listen_at(address, protocol);
	}
	return fd;
}

int braid_net_listen(union braid_address *address, struct braid_port_range range, bool multipath)
{
	return listen_within(address, range, multipath ? IPPROTO_MPTCP : 0);
}

int braid_net_bind_udp(union braid_address *address, struct braid_port_range range)
{
	return listen_within(address, range, IPPROTO_UDP);
}

int braid_net_listen_for_data(union braid_address *address, struct braid_port_range range,
			      bool multipath)
{
	if (!braid_address_is_unicast(address) || (!multipath && braid_net_is_own(address)))
		return braid_net_listen(address, range, multipath);
	union braid_address all = { .v6.sin6_family = address->any.sa_family };
	int fd = braid_net_listen(&all, range, multipath);

	braid_address_set_port(address, braid_address_port(&all));
	return fd;
}

int braid_net_accept(int listener, union braid_address *peer)
{
	socklen_t len = sizeof(*peer);

	*peer = (union braid_address){};
	int fd = tuned(accept4(listener, &peer->any, &len, SOCKET_FLAGS));

	braid_address_unmap(peer);
	return fd;
}

static int open_from(const struct braid_path *path, uint16_t port)
{
	union braid_address source = path->local;
	int fd = tuned(new_socket(path->remote.any.sa_family, path->multipath ? IPPROTO_MPTCP : 0));

	if (fd < 0)
		return fd;
	if (*path->device &&
	    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, path->device, sizeof(path->device)) < 0)
		return abandon(fd);
	if (source.any.sa_family != path->remote.any.sa_family) {
		if (port == 0)
			return fd;
		source = (union braid_address){ .v6.sin6_family = path->remote.any.sa_family };
	}
	braid_address_set_port(&source, port);
	set_option(fd, port ? SOL_SOCKET : IPPROTO_IP,
		   port ? SO_REUSEADDR : IP_BIND_ADDRESS_NO_PORT, 1);
	return bind(fd, &source.any, sizeof(source)) < 0 ? abandon(fd) : fd;
}

int braid_net_open(const struct braid_path *path)
{
	return open_from(path, 0);
}

bool braid_net_is_own(const union braid_address *address)
{
	int fd = braid_net_open(&(struct braid_path){ .remote = *address, .local = *address });

	return fd >= 0 && close(fd) == 0;
}

static int dial_from(const struct braid_path *path, uint16_t port)
{
	int fd = open_from(path, port);

	if (fd >= 0 && connect(fd, &path->remote.any, sizeof(path->remote)) < 0 &&
	    errno != EINPROGRESS)
		return abandon(fd);
	return fd;
}

int braid_net_dial(const struct braid_path *path)
{
	struct braid_port_range range = {};
	struct braid_error ignored;
	int fd = -EADDRINUSE;

	range_from("GLOBUS_TCP_SOURCE_RANGE", &range, &ignored);
	unsigned span = range.high - range.low + 1U, first = (unsigned)(braid_now_us() % span);

	for (unsigned i = 0; i < span && (fd == -EADDRINUSE || fd == -EADDRNOTAVAIL); i++)
		fd = dial_from(path, (uint16_t)(range.low + (first + i) % span));
	return fd;
}

int braid_net_pending_error(int fd)
{
	int error = 0;
	socklen_t len = sizeof(error);

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) < 0 ? braid_errno() : -error;
}

static int address_of(int fd, union braid_address *address, bool remote)
{
	socklen_t len = sizeof(*address);

	if ((remote ? getpeername : getsockname)(fd, &address->any, &len) < 0)
		return braid_errno();
	braid_address_unmap(address);
	return 0;
}

int braid_net_local_address(int fd, union braid_address *address)
{
	return address_of(fd, address, false);
}

int braid_net_remote_address(int fd, union braid_address *address)
{
	return address_of(fd, address, true);
}

int braid_net_send(int fd, const void *data, size_t len, int timeout_ms)
{
	for (size_t done = 0; done < len;) {
		ssize_t sent = send(fd, (const char *)data + done, len - done, MSG_NOSIGNAL);

		if (sent >= 0)
			done += (size_t)sent;
		else if (errno != EAGAIN)
			return braid_errno();
		else if (poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, timeout_ms) == 0)
			return -ETIMEDOUT;
	}
	return 0;
}

ssize_t braid_net_read_lines(int fd, struct braid_lines *lines)
{
	size_t room;
	char *space = braid_lines_space(lines, &room);
	ssize_t got = read(fd, space, room);

	if (got < 0)
		return braid_errno();
	braid_lines_added(lines, (size_t)got);
	/* A peer that leaves Nagle's algorithm on would hold its next line for our delayed ACK. */
	set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
	return got;
}

void braid_net_reset_on_close(int fd, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

bool braid_net_limit_unsent(int fd, uint64_t bytes)
{
	/* poll reports the socket writable at half of this option's value. */
	return set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, (int)MIN(2 * bytes, INT32_MAX));
}
