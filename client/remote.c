/* braid remote: the far end of an ssh connection. It serves the user's own files, as ssh would. */
#include <fcntl.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine/inherit.h"
#include "engine/peer/peer.h"
#include "report.h"
#include "store/dir.h"
#include "store/file.h"
#include "util.h"

struct remote {
	SSL_CTX *tls;
	uint8_t key[BRAID_TLS_SECRET];
	int listener;
	struct probe_ends probes;
};

static int connect_to_ssh(void)
{
	static const char greeting[] = "\n220 braid/1 follows.\n";
	int rc = braid_file_write(STDOUT_FILENO, greeting, strlen(greeting), -1);

	return rc < 0 ? rc : braid_inherit_connection();
}

/* Without a port the data stays on ssh, so no failure here is one of the copy. */
static int admit(void *arg, const struct hello *hello, struct braid_link_config *config,
		 struct welcome *welcome, struct braid_error *err)
{
	struct remote *remote = arg;
	struct braid_port_range range = hello->ports;
	union braid_address address = { .v6.sin6_family = AF_INET6 }, client;

	/* The address that ssh reached, or else all of this host's. */
	if (!hello->other_paths)
		braid_inherit_ssh_ends(&address, &client);
	int rc = braid_port_range_from_env(&range, err);

	braid_inherit_ssh_ends(&remote->probes.local, &remote->probes.client);
	remote->probes.ports = range;
	if (hello->key.len != sizeof(remote->key) || rc < 0 ||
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
	const struct host host = { .arg = &remote,
				   .file_mode = braid_file_mode(DEFFILEMODE),
				   .probes = &remote.probes,
				   .admit = admit,
				   .expand = expand };
	struct braid_error err;

	if (isatty(STDIN_FILENO)) {
		report_usage("remote is what braid runs through ssh; see 'braid remote --help'");
		return;
	}
	signal(SIGPIPE, SIG_IGN);
	int fd = braid_net_error(&err, connect_to_ssh(), "answer ssh");

	/* The client is told of what goes wrong later, and says it once. */
	if (fd < 0)
		report_error("", nullptr, &err);
	else
		peer_serve(&host, &(struct braid_first_stream){ .fd = fd, .vital = true }, &err);
	if (remote.listener >= 0)
		close(remote.listener);
	SSL_CTX_free(remote.tls);
}
