#include <fcntl.h>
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
	struct pollfd fds[2 + BRAID_PATHS_MAX]; /* signals, and then the sockets */
	size_t count;
	int children;
	bool accepts;
};

static int listen_at(struct listener *listener, union braid_address *address, uint16_t port,
		     struct braid_error *err)
{
	char text[BRAID_ADDRESS_TEXT];

	braid_address_set_port(address, port);
	int fd = braid_net_listen(address, (struct braid_port_range){ 0 },
				  listener->server->options.mptcp);

	if (fd < 0)
		return braid_fail(err, BRAID_FAULT_NETWORK, -fd, "cannot listen at %s: %s",
				  braid_address_format(address, text), strerror(-fd));
	listener->fds[listener->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

/* A server that keeps to one address must still listen at those that it offers. */
static int open_sockets(struct listener *listener, struct braid_error *err)
{
	const struct server *server = listener->server;
	const struct options *options = &server->options;
	const char *interface =
		options->control_interface ? options->control_interface : options->hostname;
	union braid_address address = { .v6.sin6_family = AF_INET6 };
	char text[BRAID_ADDRESS_TEXT];
	int rc = interface ? braid_net_resolve(interface, 0, &address, 1, err) : 0;

	if (rc >= 0)
		rc = listen_at(listener, &address, (uint16_t)server->options.port, err);
	for (size_t i = 0; rc == 0 && braid_address_is_unicast(&address) && i < server->offer_count;
	     i++) {
		union braid_address offer = server->offers[i];

		if (!braid_address_same_host(&offer, &address))
			rc = listen_at(listener, &offer, braid_address_port(&address), err);
	}
	if (rc == 0)
		printf("Server listening at %s\n", braid_address_format(&address, text));
	fflush(stdout);
	return rc;
}

static void close_all(struct listener *listener)
{
	for (size_t i = 0; i < listener->count; i++)
		close(listener->fds[i].fd);
}

static void turn_away(int fd)
{
	static const char busy[] = "421 Too many connections; try again later.\r\n";

	braid_net_send(fd, busy, strlen(busy), 0);
	log_line(LEVEL_WARN, "turned a connection away: too many at once");
}

static void accept_one(struct listener *listener, int socket)
{
	int most = listener->server->options.connections_max;
	union braid_address peer, local;
	struct braid_error err;
	int fd = braid_net_accept(socket, &peer);

	if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS) {
		log_line(LEVEL_ERROR, "cannot accept a connection: %s", strerror(-fd));
		sleep(1);
	}
	if (fd < 0)
		return;
	if (braid_net_local_address(fd, &local) < 0 ||
	    !server_admits(listener->server, fd, &peer)) {
		close(fd);
		return;
	}
	listener->accepts = !listener->server->options.single;
	pid_t child = most != UNSET && listener->children >= most ? -1 : fork();

	if (child == 0) {
		sigset_t none;

		close_all(listener);
		sigemptyset(&none);
		sigprocmask(SIG_SETMASK, &none, NULL);
		if (listener->server->options.log_unique &&
		    log_open(&listener->server->options, &err) < 0)
			log_line(LEVEL_ERROR, "%s", err.text);
		session_run(listener->server, fd, &local, &peer);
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
	struct braid_error err;
	int status;

	if (read(listener->fds->fd, &info, sizeof(info)) <= 0)
		return true;
	if (info.ssi_signo == SIGHUP && log_open(&listener->server->options, &err) < 0)
		log_line(LEVEL_ERROR, "%s", err.text);
	for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0; listener->children--)
		if (WIFSIGNALED(status))
			log_line(LEVEL_ERROR, "process %d died: %s", child,
				 strsignal(WTERMSIG(status)));
	return (info.ssi_signo == SIGCHLD || info.ssi_signo == SIGHUP) &&
	       (listener->accepts || listener->children > 0);
}

static int write_pid(const char *path, pid_t pid, struct braid_error *err)
{
	FILE *file = path ? fopen(path, "we") : NULL;

	if (file)
		fprintf(file, "%d\n", pid);
	return braid_file_error(err, path && (!file || fclose(file) != 0) ? braid_errno() : 0,
				"write the pidfile");
}

/* Whoever started the server finds the pidfile written, and the port open, when that returns. */
static int detach(const struct options *options, struct braid_error *err)
{
	pid_t child = options->detach ? fork() : getpid();

	if (child < 0)
		return braid_file_error(err, braid_errno(), "go into the background");
	if (child == 0) {
		int null = open("/dev/null", O_RDWR | O_CLOEXEC);

		setsid();
		for (int fd = 0; null >= 0 && fd <= STDERR_FILENO; fd++)
			dup2(null, fd);
		return braid_file_error(err, null < 0 ? braid_errno() : close(null),
					"open /dev/null");
	}
	int rc = write_pid(options->pidfile, child, err);

	if (options->detach && rc == 0)
		_exit(0);
	if (options->detach)
		kill(child, SIGTERM);
	return rc;
}

int listener_run(const struct server *server, struct braid_error *err)
{
	struct listener listener = { .server = server, .accepts = true };
	sigset_t handled;

	sigemptyset(&handled);
	sigaddset(&handled, SIGCHLD);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGHUP);
	sigprocmask(SIG_BLOCK, &handled, NULL);
	int signals = signalfd(-1, &handled, SFD_CLOEXEC);

	if (signals < 0)
		return braid_net_error(err, braid_errno(), "watch for signals");
	listener.fds[listener.count++] = (struct pollfd){ .fd = signals, .events = POLLIN };
	int rc = open_sockets(&listener, err);

	if (rc == 0)
		rc = detach(&server->options, err);
	for (bool running = rc == 0; running;) {
		poll(listener.fds, listener.accepts ? listener.count : 1, -1);
		if (listener.fds->revents)
			running = take_signal(&listener);
		for (size_t i = 1; running && listener.accepts && i < listener.count; i++)
			if (listener.fds[i].revents)
				accept_one(&listener, listener.fds[i].fd);
	}
	close_all(&listener);
	if (rc == 0 && server->options.pidfile)
		unlink(server->options.pidfile);
	return rc;
}
