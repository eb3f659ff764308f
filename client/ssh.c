#include "ssh.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/net.h"
#include "wire/text.h"

enum { NOT_FOUND = 127, EXIT_WAIT_MS = 2000, WORDS_MAX = 16 };

/* Globus's sites enable sshftp:// by putting a script in one of these places. */
#define FIND_GRIDFTP                                                                               \
	"for s in .globus/sshftp /etc/grid-security/sshftp; do test -x $s && exec $s; done; exit " \
	"127"

static const char *far_command(enum ssh_command command)
{
	const char *named = getenv("GLOBUS_REMOTE_SSHFTP");

	if (command == SSH_BRAID || command == SSH_DESCRIBE)
		return command == SSH_BRAID ? "braid" : NULL;
	if (named && *named)
		return named;
	return command == SSH_GRIDFTP
		       ? "sh -c '" FIND_GRIDFTP "'"
		       : "sh -c 'command -v braid >/dev/null && exec braid remote; " FIND_GRIDFTP
			 "'";
}

/* The user's command is a line for the shell. All else is added to it as arguments, and so stays
 * text. fd becomes its standard input and output. */
static int spawn(pid_t *pid, const char *shell, const struct braid_url *url,
		 enum ssh_command command, int fd)
{
	bool describe = command == SSH_DESCRIBE;
	char port[8], *script = NULL;
	const char *words[WORDS_MAX] = { "sh", "-c", NULL, "braid" }, **next = words + 4;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;

	if (asprintf(&script, "exec %s \"$@\"", shell ? shell : "ssh") < 0)
		return -ENOMEM;
	words[2] = script;
	snprintf(port, sizeof(port), "%u", url->port);
	const char *const added[] = { describe ? "-G" : NULL,
				      url->port ? "-p" : NULL,
				      url->port ? port : NULL,
				      url->user ? "-l" : NULL,
				      url->user,
				      url->host,
				      far_command(command),
				      command == SSH_BRAID ? "remote" : NULL };

	for (size_t i = 0; i < sizeof(added) / sizeof(*added); i++)
		if (added[i])
			*next++ = added[i];
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
	if (describe)
		posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawnattr_init(&attributes);
	sigemptyset(&signals);
	posix_spawnattr_setsigmask(&attributes, &signals);
	sigaddset(&signals, SIGPIPE);
	posix_spawnattr_setsigdefault(&attributes, &signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	int rc = -posix_spawn(pid, "/bin/sh", &actions, &attributes, (char **)words, environ);

	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	free(script);
	return rc;
}

/* Returns our end of the socket to it. */
static int run(pid_t *pid, const char *shell, const struct braid_url *url, enum ssh_command command)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return braid_errno();
	int rc = spawn(pid, shell, url, command, pair[1]);

	close(pair[1]);
	if (rc < 0)
		close(pair[0]);
	return rc < 0 ? rc : pair[0];
}

int ssh_start(struct ssh *ssh, const char *shell, const struct braid_url *url,
	      enum ssh_command command, struct braid_error *err)
{
	int fd = run(&ssh->pid, shell, url, command);

	ssh->command = command;
	if (fd >= 0)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return braid_net_error(err, fd, "run ssh");
}

static bool is_ssh(const char *shell)
{
	size_t len = shell ? strcspn(shell, " \t") : 0;

	return !shell || (len >= 3 && strncmp(shell + len - 3, "ssh", 3) == 0 &&
			  (len == 3 || shell[len - 4] == '/'));
}

void ssh_find_host(struct ssh *ssh, const char *shell, const struct braid_url *url)
{
	char line[512], host[sizeof(line)];
	struct braid_error ignored;
	pid_t pid = 0;
	int fd = is_ssh(shell) ? run(&pid, shell, url, SSH_DESCRIBE) : -1;
	FILE *settings = fd < 0 ? NULL : fdopen(fd, "r");

	snprintf(host, sizeof(host), "%s", url->host);
	while (settings && fgets(line, sizeof(line), settings)) {
		const char *value = line;

		if (braid_scan_word(&value, "hostname "))
			snprintf(host, sizeof(host), "%.*s", (int)strcspn(value, "\n"), value);
	}
	if (settings)
		fclose(settings);
	else if (fd >= 0)
		close(fd);
	if (fd >= 0)
		waitpid(pid, NULL, 0);
	int count = braid_net_resolve(host, 0, ssh->addresses, SSH_ADDRESSES_MAX, &ignored);

	ssh->address_count = count < 0 ? 0 : count;
}

int ssh_failure(struct ssh *ssh, struct braid_error *err)
{
	int status = 0;

	for (int waited_ms = 0; ssh->pid && waited_ms < EXIT_WAIT_MS; waited_ms++) {
		if (waitpid(ssh->pid, &status, WNOHANG) != 0)
			ssh->pid = 0;
		usleep(1000);
	}
	if (WEXITSTATUS(status) == NOT_FOUND && ssh->command != SSH_BRAID)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
					       "%s was not found there, or ssh here",
					       ssh->command == SSH_GRIDFTP
						       ? "a GridFTP server"
						       : "braid or a GridFTP server"),
				    "put a script at ~/.globus/sshftp there that runs "
				    "'braid-server -ssh', or globus-gridftp-server's");
	if (WEXITSTATUS(status) == NOT_FOUND)
		return braid_advise(
			err,
			braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				   "braid was not found there, or ssh here"),
			"install braid on that host, in the PATH that ssh commands get");
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_NETWORK, ECONNREFUSED,
				       "ssh ended with status %d before braid answered",
				       WEXITSTATUS(status)),
			    "check that 'ssh HOST braid --version' works");
}

void ssh_stop(struct ssh *ssh)
{
	if (ssh->pid) {
		kill(ssh->pid, SIGTERM);
		waitpid(ssh->pid, NULL, 0);
	}
	ssh->pid = 0;
}
