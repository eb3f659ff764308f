#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/inherit.h"
#include "log.h"
#include "privilege.h"
#include "server.h"
#include "wire/text.h"

static void tell_warnings(struct options *options, bool logged)
{
	for (char *rest = options->warnings, *line; (line = strsep(&rest, "\n")) && *line;)
		if (logged)
			log_line(LEVEL_WARN, "%s", line);
		else
			fprintf(stderr, "braid-server: warning: %s\n", line);
}

/* Returns only if the connection cannot be had, or is not wanted. */
static int serve_inherited(const struct server *server, struct braid_error *err)
{
	union braid_address local = { .v4 = { .sin_family = AF_INET,
					      .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
	union braid_address peer = local, far = { 0 };
	int fd = braid_net_error(err, braid_inherit_connection(), "take over the connection");

	if (fd < 0)
		return fd;
	braid_net_remote_address(fd, &far);
	if (far.any.sa_family == AF_INET || far.any.sa_family == AF_INET6) {
		peer = far;
		braid_net_local_address(fd, &local);
		dup2(STDOUT_FILENO, STDERR_FILENO); /* inetd gives it the socket too */
	} else if (!server->options.ssh) {
		/* The threads that carry it would keep root's privileges. */
		return braid_fail(err, BRAID_FAULT_USAGE, ENOTSOCK,
				  "-inetd needs a TCP connection as standard input");
	}
	if (server->options.ssh)
		braid_inherit_ssh_ends(&local, &peer);
	if (server_admits(server, fd, &peer))
		session_run(server, fd, &local, &peer);
	braid_inherit_finish(fd);
	return 0;
}

static int serve(struct server *server, struct braid_error *err)
{
	struct options *options = &server->options;
	bool inherits = (options->inetd || options->ssh) && !options->check;

	if (!inherits)
		tell_warnings(options, false);
	int rc = server_prepare(server, err);

	if (rc == 0 && options->check)
		puts("The configuration is good.");
	if (rc < 0 || options->check)
		return rc;
	rc = log_open(options, err);
	/* An ssh user cannot write to the logs that the site's configuration names. */
	if (rc < 0 && !options->ssh)
		return rc;
	if (!inherits)
		return listener_run(server, err);
	tell_warnings(options, true);
	return serve_inherited(server, err);
}

int main(int argc, char **argv)
{
	struct server server = { 0 };
	struct braid_error err;

	privilege_wipe_on_free();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	setenv("UV_THREADPOOL_SIZE", "1", 1); /* a login runs one command at a time */
	int rc = options_load(&server.options, argc, argv, &err);

	if (rc == 0 && server.options.help)
		options_help(stdout);
	else if (rc == 0 && server.options.version)
		puts("braid-server " BRAID_VERSION);
	else if (rc == 0)
		rc = serve(&server, &err);
	server_dispose(&server);
	if (rc == 0)
		return 0;
	fputs("braid-server: ", stderr);
	braid_put_printable(stderr, err.text);
	fprintf(stderr, "%s%s\n", err.remedy ? "; " : "", err.remedy ? err.remedy : "");
	return (int)err.fault;
}
