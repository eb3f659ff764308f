/* braid remote: the far end of an ssh connection. It serves the user's own files, as ssh would. */
#include <fcntl.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine/peer/peer.h"
#include "report.h"
#include "store/dir.h"
#include "store/file.h"
#include "util.h"

struct remote {
	SSL_CTX *tls;
	uint8_t key[BRAID_TLS_SECRET];
	int listener;
};

/* sshd may give a command two pipes, and a stream needs one socket. */
struct relay {
	int from, to;
};

static void *relay(void *arg)
{
	const struct relay *way = arg;
	char bytes[64 * BRAID_KIB];
	ssize_t got;

	while ((got = read(way->from, bytes, sizeof(bytes))) > 0 &&
	       braid_file_write(way->to, bytes, (size_t)got, -1) == 0)
		;
	shutdown(way->to, SHUT_WR);
	return NULL;
}

/* Returns the socket. Afterwards no path, such as /dev/stdout, leads to the connection. */
static int connect_to_ssh(void)
{
	static const char greeting[] = "\n220 braid/1 follows.\n";
	static struct relay ways[2];
	int pair[2] = { -1, -1 }, null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int rc = braid_file_write(STDOUT_FILENO, greeting, strlen(greeting), -1);

	if (rc == 0 && (null < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0))
		rc = braid_errno();
	if (rc < 0)
		return rc;
	ways[0] = (struct relay){ dup(STDIN_FILENO), pair[1] };
	ways[1] = (struct relay){ pair[1], dup(STDOUT_FILENO) };
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	close(null);
	for (size_t i = 0; i < BRAID_COUNT(ways) && rc == 0; i++) {
		pthread_t thread;

		if ((rc = -pthread_create(&thread, NULL, relay, &ways[i])) == 0)
			pthread_detach(thread);
	}
	fcntl(pair[0], F_SETFL, O_NONBLOCK);
	return rc < 0 ? rc : pair[0];
}

/* The address that ssh reached, or else all of this host's. */
static union braid_address own_address(bool all)
{
	union braid_address address = { .v6.sin6_family = AF_INET6 };
	const char *connection = getenv("SSH_CONNECTION");
	char host[BRAID_ADDRESS_TEXT];
	struct braid_error ignored;

	if (!all && connection && sscanf(connection, "%*s %*s %63s", host) == 1)
		braid_net_resolve(host, 0, &address, 1, &ignored);
	return address;
}

/* Without a port the data stays on ssh, so no failure here is one of the copy. */
static int admit(void *arg, const struct hello *hello, struct braid_link_config *config,
		 struct welcome *welcome, struct braid_error *err)
{
	struct remote *remote = arg;
	struct braid_port_range range = hello->ports;
	union braid_address address = own_address(hello->other_paths);

	if (hello->key.len != sizeof(remote->key) || braid_port_range_from_env(&range, err) < 0 ||
	    braid_tls_context_new(&remote->tls, err) < 0)
		return 0;
	memcpy(remote->key, hello->key.bytes, sizeof(remote->key));
	remote->listener = braid_net_listen_for_data(
		&address, range, hello->multipath && braid_net_check_multipath(err) == 0);
	if (remote->listener < 0)
		return 0;
	config->security = (struct braid_security){ .context = remote->tls, .key = remote->key };
	config->listener = remote->listener;
	welcome->listening = address;
	return 0;
}

static int expand(void *arg, const char *text, char path[PATH_MAX], struct braid_error *err)
{
	const char *home = getenv("HOME");

	return braid_file_error(err, braid_path_expand(path, text, home ? home : ".", ""),
				"use the path");
}

void command_remote(const struct options *options)
{
	struct remote remote = { .listener = -1 };
	mode_t mask = umask(0);
	const struct host host = {
		.arg = &remote, .file_mode = DEFFILEMODE & ~mask, .admit = admit, .expand = expand
	};
	struct braid_error err;

	umask(mask);
	if (isatty(STDIN_FILENO)) {
		report_usage("remote is what braid runs through ssh; see 'braid remote --help'");
		return;
	}
	signal(SIGPIPE, SIG_IGN);
	int fd = braid_net_error(&err, connect_to_ssh(), "answer ssh");

	/* The client is told of what goes wrong later, and says it once. */
	if (fd < 0)
		report_error("", NULL, &err);
	else
		peer_serve(&host, &(struct braid_first_stream){ .fd = fd, .vital = true }, &err);
	if (remote.listener >= 0)
		close(remote.listener);
	SSL_CTX_free(remote.tls);
}
