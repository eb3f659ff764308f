/* The ssh that starts braid on another host. Zeroed is none. */
#pragma once
#include <sys/types.h>

#include "wire/address.h"
#include "wire/url.h"

enum { SSH_ADDRESSES_MAX = 8 };

enum ssh_command { SSH_BRAID, SSH_BRAID_OR_GRIDFTP, SSH_GRIDFTP, SSH_DESCRIBE };

struct ssh {
	pid_t pid;
	enum ssh_command command;
	union braid_address addresses[SSH_ADDRESSES_MAX];
	int address_count;
};

/* shell is the user's command, or null for ssh. Returns a non-blocking socket to the far end. */
int ssh_start(struct ssh *ssh, const char *shell, const struct braid_url *url,
	      enum ssh_command command, struct braid_error *err);
/* Finds the host's addresses, if it can, knowing ssh's aliases. */
void ssh_find_host(struct ssh *ssh, const char *shell, const struct braid_url *url);
/* Says why it ended before braid answered. */
int ssh_failure(struct ssh *ssh, struct braid_error *err);
void ssh_stop(struct ssh *ssh);
