#include "options.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "engine/pace.h"
#include "log.h"
#include "util.h"
#include "wire/text.h"

enum kind {
	SWITCH,
	TEXT,
	PATH,
	NUMBER,
	PORT,
	MODE,
	RANGE,
	RATE,
	LEVELS,
	POLICY,
	CONGESTION,
	TRISTATE
};

static const char *const placeholders[] = {
	[SWITCH] = "",	   [TEXT] = "TEXT",	  [PATH] = "PATH",	[NUMBER] = "N",
	[PORT] = "PORT",   [MODE] = "OCTAL",	  [RANGE] = "LOW,HIGH", [LEVELS] = "LIST",
	[POLICY] = "NAME", [CONGESTION] = "NAME", [TRISTATE] = "",	[RATE] = "RATE",
};

/* In place of an offset, for Globus's settings that braid does not have: */
enum {
	HARMLESS = -1,
	VITAL = -2,  /* it affects access or storage, so only turning it off is accepted */
	ALWAYS = -3, /* a switch for what braid does anyway */
};

#define FIELD(name) #name, (int)offsetof(struct options, name)

static const struct setting {
	const char *key; /* the flag is the key with '-' for '_' */
	int offset;
	enum kind kind;
	const char *aliases, *help;
} settings[] = {
	{ FIELD(port), PORT, "p", "port to listen on, or 0 for any (2811)" },
	{ FIELD(config_file), PATH, "c", "settings to read (/etc/gridftp.conf, if it exists)" },
	{ FIELD(config_dir), PATH, "C", "directory of more settings, which are read first" },
	{ FIELD(config_base_path), PATH, "", "where relative paths of settings and logs start" },
	{ FIELD(check), SWITCH, "", "test the settings and credentials, and exit" },
	{ FIELD(transfers), SWITCH, "", "list the running server's transfers, and exit" },
	{ "daemon", ALWAYS, SWITCH, "s", "listen, and fork for each connection (the default)" },
	{ FIELD(detach), SWITCH, "S", "go into the background once listening" },
	{ FIELD(inetd), SWITCH, "i", "serve the one connection on standard input" },
	{ FIELD(ssh), SWITCH, "", "the same under sshd, as the user who logged in there" },
	{ FIELD(single), SWITCH, "1", "exit after one connection" },
	{ FIELD(pidfile), PATH, "", "file for the listener's process id" },
	{ FIELD(chdir), SWITCH, "", "heed -chdir-to (the default)" },
	{ FIELD(chdir_to), PATH, "", "the server's working directory (/ if it detaches)" },
	{ FIELD(connections_max), NUMBER, "", "logins at once, or -1 for no limit (2000)" },
	{ FIELD(user_connections_max), NUMBER, "", "the same for each user (1000)" },
	{ FIELD(preauth_processes_max), NUMBER, "", "connections that are logging in (1024)" },
	{ FIELD(preauth_waiting_max), NUMBER, "", "others that are silent, or in line (4096)" },
	{ FIELD(drain_timeout), NUMBER, "",
	  "seconds that a stop waits for transfers, or -1 (300)" },
	{ FIELD(connections_disabled), SWITCH, "", "turn every connection away" },
	{ FIELD(offline_msg), TEXT, "", "what they are then told" },

	{ FIELD(hostname), TEXT, "", "address for both of the next two" },
	{ FIELD(control_interface), TEXT, "", "address to listen on (all)" },
	{ FIELD(data_interface), TEXT, "", "address for data (the one the client reached)" },
	{ FIELD(port_range), RANGE, "", "ports for data (GLOBUS_TCP_PORT_RANGE, or any)" },
	{ FIELD(allow_from), TEXT, "", "starts of the only addresses to accept, with commas" },
	{ FIELD(deny_from), TEXT, "", "starts of addresses to refuse" },
	{ FIELD(control_idle_timeout), NUMBER, "", "seconds between commands (600)" },
	{ FIELD(control_preauth_timeout), NUMBER, "", "seconds to log in (120)" },
	{ FIELD(epsv_ip), SWITCH, "", "name the address in the reply to EPSV" },
	{ "epsv_match", ALWAYS, SWITCH, "", "keep EPSV in the client's family (always so)" },
	{ FIELD(paths), TEXT, "", "addresses to offer for streams and stripes, with commas" },
	{ FIELD(mptcp), SWITCH, "", "accept multipath TCP" },

	{ FIELD(restrict_paths), TEXT, "rp", "the only paths to serve: RW/data,R~,N/data/keys" },
	{ FIELD(rp_follow_symlinks), SWITCH, "", "let links lead out of those" },
	{ FIELD(chroot_path), PATH, "", "the root directory of logins" },
	{ FIELD(home_dir), PATH, "", "where logins start; may hold $USER and $HOME" },
	{ FIELD(use_home_dirs), SWITCH, "", "start in their home, and not in / (the default)" },
	{ FIELD(encrypt_data), SWITCH, "", "refuse to move data in clear" },
	{ FIELD(allow_anonymous), SWITCH, "aa", "let anyone log in" },
	{ FIELD(anonymous_names_allowed), TEXT, "", "under these names, or * (anonymous,ftp)" },
	{ FIELD(anonymous_user), TEXT, "", "their account, if started by root (nobody)" },
	{ FIELD(anonymous_group), TEXT, "", "their group (that account's)" },
	{ FIELD(process_user), TEXT, "", "one account for all other logins" },
	{ FIELD(process_group), TEXT, "", "its group (that account's)" },
	{ FIELD(allow_root), SWITCH, "", "let a login be mapped to root" },
	{ FIELD(allow_disabled_login), SWITCH, "", "let in accounts that have no login shell" },
	{ FIELD(disable_command_list), TEXT, "", "FTP commands to refuse, with commas" },
	{ FIELD(auth_level), NUMBER, "", "1 to 3; 5 to 7 if not started by root" },
	{ FIELD(cas), TRISTATE, "authz-callouts", "-no-cas starts despite a gsi-authz.conf" },

	{ FIELD(log_level), LEVELS, "d", "of ERROR, WARN, INFO, TRANSFER, DUMP, ALL (ERROR,WARN)" },
	{ FIELD(log_single), PATH, "l,logfile", "file to log to (standard error)" },
	{ FIELD(log_unique), PATH, "L,logdir", "start of the name of a log for each process" },
	{ FIELD(log_transfer), PATH, "Z", "file for a line about each transfer" },
	{ FIELD(log_json), PATH, "", "file for the same as JSON (the log, at TRANSFER)" },
	{ FIELD(metrics_address), TEXT, "", "[HOST:]PORT to serve Prometheus metrics at (none)" },
	{ FIELD(log_module), TEXT, "", "stdio or syslog" },
	{ FIELD(log_filemode), MODE, "", "mode of the logs (0640)" },

	{ FIELD(perms), MODE, "", "mode of new files, less the umask (0644)" },
	{ FIELD(load_dsi_module), TEXT, "dsi", "file or braid, which are the same here" },
	{ "sync_writes", ALWAYS, SWITCH, "", "flush before each restart marker (always so)" },
	{ FIELD(policy), POLICY, "", BRAID_POLICY_NAMES ", unless the client chooses (auto)" },
	{ FIELD(congestion), CONGESTION, "", BRAID_CONGESTION_NAMES },
	{ FIELD(total_rate), RATE, "", "bytes a second in each direction, such as 2G (no limit)" },
	{ FIELD(user_rates), TEXT, "", "the same for each account: alice=1G,*=200M" },
	{ FIELD(user_weights), TEXT, "", "their parts of the total: alice=3,*=1" },
	{ FIELD(ordered), SWITCH, "", "write each file at rising offsets" },
	{ FIELD(stripe_layout), NUMBER, "sl", "1 partitioned, 2 blocked (the policy chooses)" },
	{ FIELD(stripe_blocksize), NUMBER, "sbs", "bytes in a block of that layout (1048576)" },
	{ FIELD(stripe_layout_locked), SWITCH, "", "ignore the client's layout" },
	{ FIELD(stripe_blocksize_locked), SWITCH, "", "ignore the client's block size" },

	{ FIELD(banner), TEXT, "", "the greeting" },
	{ FIELD(banner_file), PATH, "", "file that holds it" },
	{ FIELD(banner_append), SWITCH, "", "add that to the usual greeting" },
	{ FIELD(banner_terse), SWITCH, "", "leave the version out of the greeting" },
	{ FIELD(version_tag), TEXT, "", "text to show with the version" },
	{ FIELD(login_msg), TEXT, "", "message after an FTP login" },
	{ FIELD(login_msg_file), PATH, "", "file that holds it" },
	{ FIELD(help), SWITCH, "h,hh,longhelp", "show this text" },
	{ FIELD(version), SWITCH, "v,V,versions", "show the version" },

	{ "acl", VITAL, TEXT, "em", nullptr },
	{ "pw_file", VITAL, TEXT, "password-file", nullptr },
	{ "sharing_dn", VITAL, TEXT, "", nullptr },
	{ "sharing_state_dir", VITAL, TEXT, "", nullptr },
	{ "sharing_control", VITAL, SWITCH, "", nullptr },
	{ "sharing_rp", VITAL, TEXT, "", nullptr },
	{ "sharing_users_allow", VITAL, TEXT, "", nullptr },
	{ "sharing_users_deny", VITAL, TEXT, "", nullptr },
	{ "sharing_groups_allow", VITAL, TEXT, "", nullptr },
	{ "sharing_groups_deny", VITAL, TEXT, "", nullptr },
	{ "remote_nodes", VITAL, TEXT, "r", nullptr },
	{ "data_node", VITAL, SWITCH, "dn", nullptr },
	{ "hybrid", VITAL, SWITCH, "", nullptr },
	{ "dc_default", VITAL, TEXT, "", nullptr },
	{ "fs_default", VITAL, TEXT, "", nullptr },
	{ "xnetmgr", VITAL, TEXT, "", nullptr },
	{ "extension", VITAL, TEXT, "", nullptr },

	{ "threads", HARMLESS, TEXT, "", nullptr },
	{ "fork", HARMLESS, SWITCH, "f", nullptr },
	{ "exec", HARMLESS, TEXT, "", nullptr },
	{ "debug", HARMLESS, SWITCH, "", nullptr },
	{ "blocksize", HARMLESS, TEXT, "bs", nullptr },
	{ "file_timeout", HARMLESS, TEXT, "", nullptr },
	{ "always_send_markers", HARMLESS, SWITCH, "", nullptr },
	{ "stripe_count", HARMLESS, TEXT, "", nullptr },
	{ "secure_ipc", HARMLESS, SWITCH, "si", nullptr },
	{ "ipc_auth_mode", HARMLESS, TEXT, "ia", nullptr },
	{ "ipc_interface", HARMLESS, TEXT, "", nullptr },
	{ "ipc_port", HARMLESS, TEXT, "", nullptr },
	{ "ipc_allow_from", HARMLESS, TEXT, "", nullptr },
	{ "ipc_deny_from", HARMLESS, TEXT, "", nullptr },
	{ "ipc_idle_timeout", HARMLESS, TEXT, "", nullptr },
	{ "ipc_connect_timeout", HARMLESS, TEXT, "", nullptr },
	{ "disable_usage_stats", HARMLESS, SWITCH, "", nullptr },
	{ "usage_stats_target", HARMLESS, TEXT, "", nullptr },
	{ "usage_stats_id", HARMLESS, TEXT, "", nullptr },
	{ "allow_udt", HARMLESS, SWITCH, "", nullptr },
	{ "allowed_modules", HARMLESS, TEXT, "", nullptr },
	{ "dc_whitelist", HARMLESS, TEXT, "", nullptr },
	{ "fs_whitelist", HARMLESS, TEXT, "", nullptr },
	{ "popen_whitelist", HARMLESS, TEXT, "", nullptr },
};

static const struct setting *const settings_end = settings + BRAID_COUNT(settings);

static char *flag_of(const struct setting *setting, char flag[32])
{
	snprintf(flag, 32, "%s", setting->key);
	for (char *at = flag; (at = strchr(at, '_'));)
		*at = '-';
	return flag;
}

static const struct setting *find_flag(const char *name)
{
	char flag[32];

	for (const struct setting *one = settings; one < settings_end; one++) {
		if (strcmp(name, flag_of(one, flag)) == 0)
			return one;
		for (const char *rest = one->aliases; braid_scan_item(&rest, flag, sizeof(flag));)
			if (strcmp(name, flag) == 0)
				return one;
	}
	return nullptr;
}

static bool is_switch(const struct setting *setting)
{
	return setting->kind == SWITCH || setting->kind == TRISTATE;
}

static bool assign(void *field, enum kind kind, const char *value)
{
	uint64_t number;

	switch (kind) {
	case TEXT:
	case PATH:
		free(*(char **)field);
		return (*(char **)field = *value ? strdup(value) : nullptr);
	case RANGE:
		return braid_port_range_parse(value, field);
	case RATE:
		return braid_rate_parse(value, field);
	case LEVELS:
		return log_parse_levels(value, field);
	case CONGESTION:
		return braid_congestion_parse(value, field);
	case POLICY:
		return braid_policy_parse(value, field) == 0;
	default:
		break;
	}
	if (kind == NUMBER && strcmp(value, "-1") == 0)
		return (*(int *)field = UNSET);
	/* Globus reads "yes" as 0, so no word can be taken for a switch. */
	if (!braid_scan_number(&value, kind == MODE ? 8 : 10,
			       kind == MODE   ? ACCESSPERMS
			       : kind == PORT ? UINT16_MAX
					      : INT32_MAX,
			       &number) ||
	    *value)
		return false;
	if (kind == SWITCH)
		*(bool *)field = number;
	else
		*(int *)field = (int)number;
	return true;
}

static int warn(struct options *options, const struct setting *setting, struct braid_error *err)
{
	char *more;

	if (asprintf(&more, "%s%s has no effect in braid-server\n",
		     options->warnings ? options->warnings : "", setting->key) < 0)
		return braid_no_memory(err);
	free(options->warnings);
	options->warnings = more;
	return 0;
}

/* name is the setting as it was written. */
static int set(struct options *options, const struct setting *setting, const char *name,
	       const char *value, struct braid_error *err)
{
	bool unused;

	if (value && setting->offset == VITAL && (!is_switch(setting) || strcmp(value, "0") != 0))
		return braid_advise(
			err,
			options_refuse(err,
				       "%s affects access or storage, and braid-server lacks it",
				       setting->key),
			"remove it, or " KEEP_GLOBUS);
	if (value && setting->offset < 0 && setting->offset != ALWAYS)
		return setting->offset == HARMLESS ? warn(options, setting, err) : 0;
	if (value && (setting->offset == ALWAYS
			      ? assign(&unused, SWITCH, value)
			      : assign((char *)options + setting->offset, setting->kind, value)))
		return 0;
	return options_refuse(err, "%s takes %s%s%s", name,
			      is_switch(setting) ? "0 or 1" : placeholders[setting->kind],
			      setting->help ? ": " : "", setting->help ? setting->help : "");
}

int options_set_key(struct options *options, const char *key, const char *value,
		    struct braid_error *err)
{
	for (const struct setting *one = settings; one < settings_end; one++) {
		if (strcasecmp(key, one->key) == 0)
			return set(options, one, key, value, err);
	}
	return options_refuse(err, "unknown key '%s'", key);
}

int options_set_flags(struct options *options, int argc, char **argv, struct braid_error *err)
{
	int rc = 0;

	for (int i = 1; i < argc && rc == 0; i++) {
		const char *flag = argv[i], *name = flag + strspn(flag, "-");
		const struct setting *setting = name > flag ? find_flag(name) : nullptr;
		bool negated = !setting && name > flag &&
			       (braid_scan_word(&name, "no-") || braid_scan_word(&name, "n"));

		if (negated)
			setting = find_flag(name);
		if (!setting || (negated && !is_switch(setting)))
			return options_refuse(err, "unknown option '%s'; see braid-server -help",
					      flag);
		rc = set(options, setting, flag,
			 !is_switch(setting) ? argv[++i]
			 : negated	     ? "0"
					     : "1",
			 err);
	}
	return rc;
}

void options_init(struct options *options)
{
	*options = (struct options){ .port = 2811,
				     .chdir = true,
				     .connections_max = 2000,
				     .user_connections_max = 1000,
				     .preauth_processes_max = 1024,
				     .preauth_waiting_max = 4096,
				     .drain_timeout = 300,
				     .control_idle_timeout = 600,
				     .control_preauth_timeout = 120,
				     .use_home_dirs = true,
				     .auth_level = UNSET,
				     .cas = UNSET,
				     .log_level = LEVEL_ERROR | LEVEL_WARN,
				     .log_filemode = UNSET,
				     .perms = 0644,
				     .stripe_blocksize = BRAID_MIB };
}

void options_dispose(struct options *options)
{
	for (const struct setting *one = settings; one < settings_end; one++) {
		if (one->offset >= 0 && (one->kind == TEXT || one->kind == PATH))
			free(*(char **)((char *)options + one->offset));
	}
	free(options->warnings);
	options_init(options);
}

void options_help(FILE *out)
{
	fputs("Usage: braid-server [OPTION...]\n"
	      "Serves files over GridFTP. It takes the options of globus-gridftp-server.\n"
	      "In gridftp.conf, an option is its long name with '_' for '-', and its value.\n"
	      "-no-NAME turns a switch off.\n\n",
	      out);
	for (const struct setting *one = settings; one->help; one++) {
		char flag[32], left[64];
		int short_len = (int)strcspn(one->aliases, ",");

		snprintf(left, sizeof(left), "%s%.*s%s-%s %s", short_len ? "-" : "", short_len,
			 one->aliases, short_len ? ", " : "", flag_of(one, flag),
			 placeholders[one->kind]);
		fprintf(out, "  %-29s %s\n", left, one->help);
	}
	fputs("\nCredentials come from X509_USER_CERT, X509_USER_KEY, X509_CERT_DIR and GRIDMAP,\n"
	      "or from /etc/grid-security. For example:\n"
	      "  braid cred init site && . site/server.env && braid-server -p 2811\n",
	      out);
}
