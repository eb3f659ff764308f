/* The server's settings. Names and defaults are those of globus-gridftp-server. */
#pragma once
#include <stdio.h>

#include "engine/congestion.h"
#include "engine/net.h"
#include "error.h"
#include "sched/policy.h"

enum { UNSET = -1 };

#define options_refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)
#define KEEP_GLOBUS "keep the Globus server and give it '-dsi braid'"

/* It owns its strings, which are null unless they were given. */
struct options {
	/* Process: */
	bool detach, inetd, ssh, single, chdir, connections_disabled;
	char *chdir_to, *pidfile, *offline_msg, *config_file, *config_dir, *config_base_path;
	int connections_max, user_connections_max, preauth_processes_max, preauth_waiting_max;
	int drain_timeout;
	/* Network: */
	int port, control_idle_timeout, control_preauth_timeout;
	char *hostname, *control_interface, *data_interface, *allow_from, *deny_from, *paths;
	struct braid_port_range port_range;
	bool epsv_ip, mptcp;
	/* Access: */
	bool allow_anonymous, allow_root, allow_disabled_login, encrypt_data;
	bool use_home_dirs, rp_follow_symlinks;
	char *anonymous_user, *anonymous_group, *anonymous_names_allowed;
	char *process_user, *process_group;
	char *home_dir, *chroot_path, *restrict_paths, *disable_command_list;
	int auth_level, cas;
	/* Logs: */
	char *log_single, *log_unique, *log_transfer, *log_json, *log_module, *metrics_address;
	unsigned log_level;
	int log_filemode;
	/* Data: */
	char *load_dsi_module;
	uint64_t total_rate;
	char *user_rates, *user_weights;
	int perms, stripe_blocksize, stripe_layout;
	bool stripe_blocksize_locked, stripe_layout_locked, ordered;
	enum braid_policy policy;
	struct braid_congestion congestion;
	/* Messages: */
	char *banner, *banner_file, *login_msg, *login_msg_file, *version_tag;
	bool banner_terse, banner_append;

	bool check, transfers, help, version;
	char *warnings; /* a line for each setting that has no effect */
};

/* Reads the configuration files and then the command line. Dispose of the options either way. */
int options_load(struct options *options, int argc, char **argv, struct braid_error *err);
void options_dispose(struct options *options);
void options_help(FILE *out);

static inline bool options_limit_rates(const struct options *options)
{
	return options->total_rate || options->user_rates;
}

/* Between options.c, which knows the settings, and config.c, which knows where they come from: */
void options_init(struct options *options);
/* value is null if the key has none. */
int options_set_key(struct options *options, const char *key, const char *value,
		    struct braid_error *err);
int options_set_flags(struct options *options, int argc, char **argv, struct braid_error *err);
