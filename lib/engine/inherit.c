#include "engine/inherit.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/net.h"
#include "engine/worker.h"
#include "store/file.h"

/* sshd may give a command two pipes, and a stream needs one socket. */
static struct relay {
	int from, to;
	sem_t ended;
	bool runs;
} inward, outward;

static void *relay(void *arg)
{
	struct relay *way = arg;
	char bytes[64 * BRAID_KIB];
	ssize_t got;

	while ((got = read(way->from, bytes, sizeof(bytes))) > 0 &&
	       braid_file_write(way->to, bytes, (size_t)got, -1) == 0)
		;
	shutdown(way->to, SHUT_WR);
	sem_post(&way->ended);
	return nullptr;
}

static int start_relay(struct relay *way, int from, int to)
{
	pthread_t thread;

	if (from < 0 || to < 0)
		return braid_errno();
	*way = (struct relay){ .from = from, .to = to };
	sem_init(&way->ended, 0, 0);
	int rc = braid_thread_start(&thread, relay, way);

	/* Its end is the peer's to decide, so there may be no time to join it. */
	if (rc == 0)
		pthread_detach(thread);
	way->runs = rc == 0;
	return rc;
}

static int through_relays(void)
{
	int pair[2], rc = braid_checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));

	if (rc == 0)
		rc = start_relay(&inward, dup(STDIN_FILENO), pair[1]);
	if (rc == 0)
		rc = start_relay(&outward, pair[1], dup(STDOUT_FILENO));
	return rc < 0 ? rc : pair[0];
}

int braid_inherit_connection(void)
{
	union braid_address peer = {};
	bool tcp = braid_net_remote_address(STDIN_FILENO, &peer) == 0 &&
		   (peer.any.sa_family == AF_INET || peer.any.sa_family == AF_INET6);
	int fd = tcp ? dup(STDIN_FILENO) : through_relays();
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (null < 0 || (tcp && fd < 0))
		return braid_errno();
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	close(null);
	if (tcp)
		braid_net_tune(fd);
	if (fd >= 0)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

void braid_inherit_finish(int fd)
{
	if (outward.runs && shutdown(fd, SHUT_WR) == 0)
		sem_wait(&outward.ended);
}

bool braid_inherit_ssh_ends(union braid_address *local, union braid_address *remote)
{
	const char *connection = getenv("SSH_CONNECTION");
	char near[BRAID_ADDRESS_TEXT], far[BRAID_ADDRESS_TEXT];
	struct braid_error ignored;

	return connection && sscanf(connection, "%63s %*s %63s", far, near) == 2 &&
	       braid_net_resolve(far, 0, remote, 1, &ignored) > 0 &&
	       braid_net_resolve(near, 0, local, 1, &ignored) > 0;
}
