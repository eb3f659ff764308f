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
#include "report.h"
#include "wire/text.h"

enum { NOT_THERE = 97, NO_COMMAND = 127, SSH_FAILED = 255, EXIT_WAIT_MS = 2000, WORDS_MAX = 16 };

/* The far end's login shell may be of any kind, so it only starts sh. A command of ssh's gets a
 * PATH without the usual place for a user's own programs. */
#define FIRST_OF(tries) "sh -c '" tries "exit 97'" /* NOT_THERE */
#define TRY_BRAID "PATH=$PATH:$HOME/.local/bin; command -v braid >/dev/null && exec braid remote; "
/* Globus's sites enable sshftp:// by putting a script in one of these places. */
#define TRY_GRIDFTP                                                                                \
	"for s in .globus/sshftp /etc/grid-security/sshftp; do test -x $s && exec $s; done; "

/* Fills in up to two words. */
static void choose_far_command(enum ssh_command command, const char *words[2])
{
	const char *braid = getenv("BRAID_REMOTE"), *gridftp = getenv("GLOBUS_REMOTE_SSHFTP");

	if (command == SSH_DESCRIBE)
		return;
	if (command != SSH_BRAID && gridftp && *gridftp) {
		words[0] = gridftp;
	} else if (command == SSH_GRIDFTP) {
		words[0] = FIRST_OF(TRY_GRIDFTP);
	} else if (braid && *braid) {
		words[0] = braid;
		words[1] = "remote";
	} else {
		words[0] = command == SSH_BRAID ? FIRST_OF(TRY_BRAID)
						: FIRST_OF(TRY_BRAID TRY_GRIDFTP);
	}
}

/* The user's command is a line for the shell. All else is added to it as arguments, and so stays
 * text. fd becomes its standard input and output. */
static int spawn(pid_t *pid, const char *shell, const struct braid_url *url,
		 enum ssh_command command, int fd)
{
	bool describe = command == SSH_DESCRIBE;
	char port[8], *script = nullptr;
	const char *words[WORDS_MAX] = { "sh", "-c", nullptr, "braid" }, **next = words + 4;
	const char *far[2] = {};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;

	if (asprintf(&script, "exec %s \"$@\"", shell ? shell : "ssh") < 0)
		return -ENOMEM;
	words[2] = script;
	snprintf(port, sizeof(port), "%u", url->port);
	choose_far_command(command, far);
	const char *const added[] = { describe ? "-G" : nullptr,
				      url->port ? "-p" : nullptr,
				      url->port ? port : nullptr,
				      url->user ? "-l" : nullptr,
				      url->user,
				      url->host,
				      far[0],
				      far[1] };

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
	report_lend_terminal();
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
	FILE *settings = fd < 0 ? nullptr : fdopen(fd, "r");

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
		waitpid(pid, nullptr, 0);
	int count = braid_net_resolve(host, 0, ssh->addresses, SSH_ADDRESSES_MAX, &ignored);

	ssh->address_count = count < 0 ? 0 : count;
}

static int explain_exit(enum ssh_command command, int status, struct braid_error *err)
{
	static const char *const sought[] = { [SSH_BRAID] = "braid",
					      [SSH_BRAID_OR_GRIDFTP] = "braid or a GridFTP server",
					      [SSH_GRIDFTP] = "a GridFTP server" };

	if (status == NOT_THERE)
		return braid_advise(
			err,
			braid_fail(err, BRAID_FAULT_NETWORK, EPROTO, "%s was not found there",
				   sought[command]),
			command != SSH_BRAID
				? "put a script at ~/.globus/sshftp there that runs 'braid-server "
				  "-ssh', or globus-gridftp-server's"
				: "install braid on that host, in the PATH or ~/.local/bin, or set "
				  "BRAID_REMOTE to its path there");
	if (status == NO_COMMAND)
		return braid_advise(
			err,
			braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				   "ssh, or the command that it was to run, was not found"),
			"install it, or correct its name");
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_NETWORK, ECONNREFUSED,
				       "ssh ended with status %d before braid answered", status),
			    status == SSH_FAILED
				    ? "check that you can log in there with ssh"
				    : "check that 'braid --version' works on that host");
}

int ssh_failure(struct ssh *ssh, struct braid_error *err)
{
	int status = 0;

	for (int waited_ms = 0; ssh->pid && waited_ms < EXIT_WAIT_MS; waited_ms++) {
		if (waitpid(ssh->pid, &status, WNOHANG) != 0)
			ssh->pid = 0;
		usleep(1000);
	}
	return explain_exit(ssh->command, WEXITSTATUS(status), err);
}

void ssh_stop(struct ssh *ssh)
{
	if (ssh->pid) {
		kill(ssh->pid, SIGTERM);
		waitpid(ssh->pid, nullptr, 0);
	}
	ssh->pid = 0;
}
