/* The pidfile, and going into the background. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "server.h"

static int write_pid(const char *path, pid_t pid, struct braid_error *err)
{
	FILE *file = path ? fopen(path, "we") : nullptr;

	if (file)
		fprintf(file, "%d\n", pid);
	return braid_file_error(err, path && (!file || fclose(file) != 0) ? braid_errno() : 0,
				"write the pidfile");
}

int background_enter(const struct options *options, struct braid_error *err)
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
