/* tc owns the syntax of every queue discipline's parameters, so it is run and not imitated. */
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net.h"

enum { WORDS_MAX = 48 };

static int spawn(const char **argv, int out, int errors)
{
	posix_spawn_file_actions_t actions;
	int status = 0;
	pid_t pid;

	setenv("TC_LIB_DIR", BRAID_TC_DIRECTORY, false);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
	int rc = -posix_spawnp(&pid, *argv, &actions, nullptr, (char **)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	return rc < 0 ? rc : waitpid(pid, &status, 0) < 0 ? braid_errno() : status;
}

int tc_run(const char *const *words, json_t **answer, struct braid_error *err)
{
	const char *argv[WORDS_MAX] = { "tc", "-json", "-stats" };
	char text[512] = "";

	for (size_t i = 3; *words; i++) {
		if (i + 1 == WORDS_MAX)
			return net_refuse(err, "there are too many parameters");
		argv[i] = *words++;
	}
	int out = memfd_create("out", MFD_CLOEXEC), errors = memfd_create("errors", MFD_CLOEXEC);
	int rc = braid_advise(err, braid_net_error(err, spawn(argv, out, errors), "run tc"),
			      "install iproute2, and have its directory in PATH");

	if (rc > 0 && pread(errors, text, sizeof(text) - 1, 0) >= 0)
		text[strcspn(text, "\n")] = '\0';
	if (rc > 0)
		rc = braid_fail(err, BRAID_FAULT_NETWORK,
				strstr(text, "kind is unknown") ? ENOTSUP : EINVAL, "tc says: %s",
				text);
	if (answer)
		*answer = rc == 0 && lseek(out, 0, SEEK_SET) == 0 ? json_loadfd(out, 0, nullptr)
								  : nullptr;
	close(out);
	close(errors);
	return rc;
}
