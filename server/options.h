/* The server's settings. Names and defaults are those of globus-gridftp-server. */
#pragma once
#include <stdio.h>

#include "engine/net.h"
#include "sched/policy.h"

struct options {
	unsigned port, connections_max, control_idle_timeout, control_preauth_timeout;
	const char *control_interface, *data_interface;
	struct braid_port_range port_range;
	bool allow_anonymous, allow_root, allow_disabled_login, encrypt_data;
	const char *anonymous_user, *home_dir;
	const char *log_single;
	unsigned log_level;
	enum braid_policy policy;
	const char *paths;
	bool ordered, mptcp;
	bool help, version;
};

/* The options borrow from argv. */
int options_parse(struct options *options, int argc, char **argv, struct braid_error *err);
void options_help(FILE *out);
