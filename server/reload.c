/* Reading the settings again. They can set variables and the working directory, so those first go
 * back to what the server was started with, and return to what they were if the settings are bad.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log.h"
#include "server.h"

/* The C library never frees a variable's text, so the pointers are enough. */
int surroundings_save(struct surroundings *saved, struct braid_error *err)
{
	size_t count = 0;

	while (environ && environ[count])
		count++;
	saved->directory = getcwd(nullptr, 0);
	saved->variables = (char **)calloc(count + 1, sizeof(char *));
	if (!saved->variables)
		return braid_no_memory(err);
	while (count-- > 0)
		saved->variables[count] = environ[count];
	return 0;
}

void surroundings_dispose(struct surroundings *saved)
{
	free(saved->directory);
	free((void *)saved->variables);
}

/* A directory that is gone matters only to a relative path, which then fails by itself. */
static void restore(const struct surroundings *saved)
{
	clearenv();
	for (char **one = saved->variables; *one; one++)
		putenv(*one);
	if (saved->directory && chdir(saved->directory) < 0)
		log_line(LEVEL_WARN, "cannot return to %s: %s", saved->directory, strerror(errno));
}

int server_load_again(struct server *fresh, const struct invocation *invocation,
		      struct braid_error *err)
{
	struct surroundings current;
	int rc = surroundings_save(&current, err);

	*fresh = (struct server){};
	if (rc == 0) {
		restore(&invocation->surroundings);
		rc = options_load(&fresh->options, invocation->argc, invocation->argv, err);
		if (rc == 0)
			rc = server_prepare(fresh, err);
		if (rc == 0)
			rc = log_open(&fresh->options, err);
		if (rc < 0)
			restore(&current);
	}
	surroundings_dispose(&current);
	return rc;
}
