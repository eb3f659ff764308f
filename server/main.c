#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/inherit.h"
#include "enquiry.h"
#include "lobby.h"
#include "log.h"
#include "privilege.h"
#include "reply.h"
#include "server.h"
#include "util.h"
#include "wire/text.h"

enum { GREETING_MS = 10000 };

/* Returns only if the connection cannot be had, or is not wanted. */
static int serve_inherited(const struct server *server, struct braid_error *err)
{
	union braid_address local = { .v4 = { .sin_family = AF_INET,
					      .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
	union braid_address peer = local, far = {};
	char text[BRAID_ADDRESS_TEXT];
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
	const char *objection = lobby_objection(&server->options, &peer);

	if (objection) {
		reply_turn_away(fd, objection);
		log_line(LEVEL_WARN, "turned %s away: %s", braid_address_format_host(&peer, text),
			 objection);
	} else if (braid_net_send(fd, server->greeting, strlen(server->greeting), GREETING_MS) ==
		   0) {
		session_run(server, fd, &local, &peer, braid_now_ms());
	}
	braid_inherit_finish(fd);
	return 0;
}

static int serve(struct server *server, const struct invocation *invocation,
		 struct braid_error *err)
{
	struct options *options = &server->options;
	bool inherits = (options->inetd || options->ssh) && !options->check;

	if (!inherits)
		server_tell_warnings(server, false);
	int rc = server_prepare(server, err);

	if (rc == 0 && options->check)
		puts("The configuration is good.");
	if (rc < 0 || options->check)
		return rc;
	rc = log_open(options, err);
	if (rc < 0)
		return rc;
	if (!inherits)
		return listener_run(server, invocation, err);
	server_tell_warnings(server, true);
	return serve_inherited(server, err);
}

int main(int argc, char **argv)
{
	struct server server = {};
	struct invocation invocation = { .argc = argc, .argv = argv };
	struct braid_error err;

	privilege_wipe_on_free();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	int rc = surroundings_save(&invocation.surroundings, &err);

	if (rc == 0)
		rc = options_load(&server.options, argc, argv, &err);
	if (rc == 0 && server.options.help)
		options_help(stdout);
	else if (rc == 0 && server.options.version)
		puts("braid-server " BRAID_VERSION);
	else if (rc == 0 && server.options.transfers)
		rc = enquiry_show_transfers(&server.options, &err);
	else if (rc == 0)
		rc = serve(&server, &invocation, &err);
	surroundings_dispose(&invocation.surroundings);
	server_dispose(&server);
	if (rc == 0)
		return 0;
	braid_put_error(stderr, "braid-server", &err);
	return (int)err.fault;
}
