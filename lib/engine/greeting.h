/* Inside the engine: the FTP reply that a server sends ahead of a braid/1 stream's own bytes, after
 * whatever a remote shell prints. Zeroed is the start. */
#pragma once
#include <sys/types.h>

struct braid_greeting {
	char line[1024];
	size_t len, total;
	bool heeds_refusals; /* a shell's line may start with any number */
	bool refused;	     /* by what is in line */
};

/* Returns 1 once braid has said yes, having read nothing further; -ECONNREFUSED; or as a read of
 * the non-blocking fd does. */
ssize_t braid_greeting_await(struct braid_greeting *greeting, int fd);
