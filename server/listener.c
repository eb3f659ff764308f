#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "log.h"
#include "server.h"

struct listener {
	const struct server *server;
	int socket, signals;
	unsigned children;
};

static int open_socket(const struct options *options, struct braid_error *err)
{
	union braid_address address = { .v6.sin6_family = AF_INET6 };
	uint16_t port = (uint16_t)options->port;
	char text[BRAID_ADDRESS_TEXT];
	int fd = options->control_interface
			 ? braid_net_resolve(options->control_interface, port, &address, 1, err)
			 : 0;

	if (fd < 0)
		return fd;
	braid_address_set_port(&address, port);
	fd = braid_net_listen(&address, (struct braid_port_range){ 0 });
	if (fd == -EAFNOSUPPORT && !options->control_interface) {
		address = (union braid_address){ .v4 = { .sin_family = AF_INET,
							 .sin_port = htons(port) } };
		fd = braid_net_listen(&address, (struct braid_port_range){ 0 });
	}
	braid_address_format(&address, text);
	if (fd < 0)
		return braid_fail(err, BRAID_FAULT_NETWORK, -fd, "cannot listen at %s: %s", text,
				  strerror(-fd));
	printf("Server listening at %s\n", text);
	fflush(stdout);
	return fd;
}

static void turn_away(int fd)
{
	static const char busy[] = "421 Too many connections; try again later.\r\n";

	braid_net_send(fd, busy, strlen(busy), 0);
	log_line(LOG_WARN, "turned a connection away: too many at once");
}

static void accept_one(struct listener *listener)
{
	unsigned most = listener->server->options.connections_max;
	union braid_address peer;
	int fd = braid_net_accept(listener->socket, &peer);

	if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS) {
		log_line(LOG_ERROR, "cannot accept a connection: %s", strerror(-fd));
		sleep(1);
	}
	if (fd < 0)
		return;
	pid_t child = most && listener->children >= most ? -1 : fork();

	if (child == 0) {
		sigset_t none;

		close(listener->socket);
		close(listener->signals);
		sigemptyset(&none);
		sigprocmask(SIG_SETMASK, &none, NULL);
		session_run(listener->server, fd, &peer);
	}
	if (child < 0)
		turn_away(fd);
	else
		listener->children++;
	close(fd);
}

/* Returns whether to go on. */
static bool take_signal(struct listener *listener)
{
	struct signalfd_siginfo info;
	int status;

	if (read(listener->signals, &info, sizeof(info)) > 0 && info.ssi_signo != SIGCHLD)
		return false;
	for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0; listener->children--)
		if (WIFSIGNALED(status))
			log_line(LOG_ERROR, "process %d died: %s", child,
				 strsignal(WTERMSIG(status)));
	return true;
}

int listener_run(const struct server *server, struct braid_error *err)
{
	struct listener listener = { .server = server };
	sigset_t handled;

	sigemptyset(&handled);
	sigaddset(&handled, SIGCHLD);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigprocmask(SIG_BLOCK, &handled, NULL);
	listener.signals = signalfd(-1, &handled, SFD_CLOEXEC);
	if (listener.signals < 0)
		return braid_net_error(err, braid_errno(), "watch for signals");
	listener.socket = open_socket(&server->options, err);
	for (bool running = listener.socket >= 0; running;) {
		struct pollfd fds[] = { { .fd = listener.signals, .events = POLLIN },
					{ .fd = listener.socket, .events = POLLIN } };

		poll(fds, 2, -1);
		if (fds[0].revents)
			running = take_signal(&listener);
		else if (fds[1].revents)
			accept_one(&listener);
	}
	close(listener.signals);
	if (listener.socket < 0)
		return listener.socket;
	close(listener.socket);
	return 0;
}
