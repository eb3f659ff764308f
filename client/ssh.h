/* The ssh that starts braid on another host. Zeroed is none. */
#pragma once
#include <sys/types.h>

#include "wire/address.h"
#include "wire/url.h"

enum { SSH_ADDRESSES_MAX = 8 };

struct ssh {
	pid_t pid;
	union braid_address addresses[SSH_ADDRESSES_MAX];
	int address_count;
};

/* shell is the user's command, or NULL for ssh. Returns a non-blocking socket to the far braid. */
int ssh_start(struct ssh *ssh, const char *shell, const struct braid_url *url,
	      struct braid_error *err);
/* Finds the host's addresses, if it can, knowing ssh's aliases. */
void ssh_find_host(struct ssh *ssh, const char *shell, const struct braid_url *url);
/* Says why it ended before braid answered. */
int ssh_failure(struct ssh *ssh, struct braid_error *err);
void ssh_stop(struct ssh *ssh);
