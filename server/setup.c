/* From the options to a server that is ready to listen. All that can be wrong with them shows here.
 */
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "commands.h"
#include "gsi/words.h"
#include "log.h"
#include "login.h"
#include "privilege.h"
#include "rates.h"
#include "server.h"
#include "store/fence.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)
#define KEEP_GLOBUS "keep the Globus server and give it '-dsi braid'"

enum { MESSAGE_MAX = 16384 };

/* A server that nobody could log in to says so at once. Each login reads the files afresh. */
static int check_credentials(const struct server *server, struct braid_error *err)
{
	struct login login;

	login_init(&login);
	*err = login.unusable;
	login_dispose(&login);
	privilege_wipe_stack();
	if (!err->fault || server->options.allow_anonymous || server->options.ssh)
		return 0;
	return braid_advise(err, -err->code,
			    "set X509_USER_CERT, X509_USER_KEY, X509_CERT_DIR and GRIDMAP, which "
			    "'braid cred init' can make");
}

/* Globus asks the modules that this file names who may log in, and as whom. */
static int check_callouts(const struct options *options, struct braid_error *err)
{
	const char *named = getenv("GSI_AUTHZ_CONF");
	const char *path = named ? named : "/etc/grid-security/gsi-authz.conf";
	struct braid_words words = { .file = options->cas && !options->ssh ? fopen(path, "re")
									   : NULL };
	bool any = false;

	while (words.file && braid_words_next_line(&words))
		any |= braid_words_next(&words) != NULL;
	if (words.file)
		fclose(words.file);
	if (options->cas > 0)
		return braid_advise(err,
				    refuse(err, "cas affects access, and braid-server lacks it"),
				    "remove it, or " KEEP_GLOBUS);
	return any ? braid_advise(
			     err,
			     refuse(err, "%s names callouts (cas), which braid-server lacks", path),
			     "set 'cas 0' to use only the grid-mapfile, or " KEEP_GLOBUS)
		   : 0;
}

static bool is_module(const char *value, const char *name)
{
	return braid_scan_word(&value, name) && (!*value || *value == ':');
}

static int check_choices(const struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *dsi = options->load_dsi_module, *log = options->log_module;
	int level = options->auth_level;

	if (dsi && !is_module(dsi, "file") && strcmp(dsi, "braid") != 0)
		return braid_advise(
			err, refuse(err, "load_dsi_module is %s, and braid-server loads none", dsi),
			"remove it, or keep the Globus server for that storage");
	if (log && !is_module(log, "stdio") && !is_module(log, "syslog"))
		return refuse(err, "log_module is %s, and not stdio or syslog", log);
	if (!options->ssh && level != UNSET &&
	    (level == 0 || level > 7 || (level >= 4 && server->started_as_root)))
		return refuse(err, "auth_level %d turns off checks that braid-server always makes",
			      level);
	if (options->stripe_layout < 0 || options->stripe_layout > BRAID_LAYOUT_BLOCKED ||
	    options->stripe_blocksize < 1)
		return refuse(err, "stripe_layout takes 1 or 2, and stripe_blocksize 1 or more");
	return check_callouts(options, err);
}

static int check_accounts(const struct options *options, struct braid_error *err)
{
	const char *const users[] = { options->anonymous_user, options->process_user };
	const char *const groups[] = { options->anonymous_group, options->process_group };

	for (size_t i = 0; i < BRAID_COUNT(users); i++) {
		if (users[i] && !getpwnam(users[i]))
			return refuse(err, "there is no account %s", users[i]);
		if (groups[i] && !getgrnam(groups[i]))
			return refuse(err, "there is no group %s", groups[i]);
	}
	return 0;
}

static int check_paths(const struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	struct braid_fence fence = { 0 };
	struct stat st;
	int rc = options->restrict_paths
			 ? braid_fence_parse(&fence, options->restrict_paths,
					     &(struct braid_whereabouts){ "/", "/", "user" }, err)
			 : 0;

	braid_fence_dispose(&fence);
	if (rc == 0 && options->home_dir && !strchr("/~", *options->home_dir) &&
	    strncmp(options->home_dir, "$HOME", 5) != 0)
		return refuse(err, "home_dir is %s, which is not a full path", options->home_dir);
	if (rc < 0 || !options->chroot_path)
		return rc;
	if (!server->started_as_root || options->ssh)
		return refuse(err, "chroot_path needs a server that root starts, and not -ssh");
	if (stat(options->chroot_path, &st) < 0 || !S_ISDIR(st.st_mode))
		return refuse(err, "chroot_path is %s, which is not a directory",
			      options->chroot_path);
	return 0;
}

static int find_addresses(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *data = options->data_interface ? options->data_interface : options->hostname;
	char name[NI_MAXHOST];

	if (data && braid_net_resolve(data, 0, &server->data_address, 1, err) < 0)
		return -err->code;
	if (data && braid_net_is_own(&server->data_address))
		server->dials_from = server->data_address;
	for (const char *rest = options->paths; options_next_word(&rest, name, sizeof(name));) {
		union braid_address *offer = &server->offers[server->offer_count];

		if (++server->offer_count > BRAID_PATHS_MAX)
			return refuse(err, "-paths takes up to %d addresses", BRAID_PATHS_MAX);
		if (braid_net_resolve_offer(name, offer, err) < 0)
			return -err->code;
	}
	if (braid_congestion_check_for_all(&options->congestion, err) < 0)
		return -err->code;
	return options->mptcp ? braid_net_check_multipath(err) : 0;
}

/* A port alone is on loopback, since the metrics ask for no login. */
static int find_metrics_address(struct server *server, struct braid_error *err)
{
	const char *text = server->options.metrics_address,
		   *colon = text ? strrchr(text, ':') : NULL;
	char host[NI_MAXHOST] = "127.0.0.1";
	uint64_t port;

	if (!text)
		return 0;
	if (!braid_parse_number(colon ? colon + 1 : text, UINT16_MAX, &port))
		return refuse(err, "metrics_address is %s, and not PORT or HOST:PORT", text);
	int bracketed = colon && *text == '[' && colon[-1] == ']';

	if (colon)
		snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * bracketed,
			 text + bracketed);
	return MIN(braid_net_resolve(*host ? host : "::", (uint16_t)port, &server->metrics, 1, err),
		   0);
}

/* Connections that wait must leave the listener descriptors for those that have a process. */
static int settle_limits(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	struct rlimit files = { 0 };

	if (options->preauth_processes_max < 1 || options->preauth_waiting_max < 1)
		return refuse(err, "preauth_processes_max and preauth_waiting_max take 1 or more");
	if (rates_are_limited(options) && options->inetd)
		return refuse(
			err,
			"total_rate and user_rates need a server that listens, and not -inetd");
	if (rates_check(options, err) < 0)
		return -err->code;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	server->waiting_max = MIN((size_t)options->preauth_waiting_max, files.rlim_max / 2);
	return 0;
}

/* Sets *message to a file's text, or else to a copy of text, or else to NULL. */
static int load_message(char **message, const char *path, const char *text, struct braid_error *err)
{
	char bytes[MESSAGE_MAX + 1];
	FILE *file = path ? fopen(path, "re") : NULL;

	if (path && !file)
		return refuse(err, "cannot read %s: %m", path);
	if (file) {
		size_t len = fread(bytes, 1, sizeof(bytes), file);

		fclose(file);
		if (len > MESSAGE_MAX)
			return refuse(err, "%s is longer than %d bytes", path, MESSAGE_MAX);
		bytes[len] = '\0';
		text = bytes;
	}
	return !text || (*message = strdup(text)) ? 0 : braid_no_memory(err);
}

/* A braid/1 stream takes the greeting to end at a line that holds the word "braid". */
static int compose_messages(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *tag = options->version_tag;
	char *banner = NULL, *lines, usual[256] = "braid";
	int rc = load_message(&banner, options->banner_file, options->banner, err);

	if (!options->banner_terse && (!banner || options->banner_append))
		snprintf(usual, sizeof(usual),
			 "GridFTP Server (braid " BRAID_VERSION "%s%s) ready.", tag ? ", " : "",
			 tag ? tag : "");
	if (asprintf(&lines, "%s\n%s", banner && !options->banner_terse ? banner : "", usual) < 0)
		lines = NULL;
	if (rc == 0 && (!lines || !(server->greeting = reply_format(220, lines))))
		rc = braid_no_memory(err);
	free(lines);
	free(banner);
	return rc < 0 ? rc
		      : load_message(&server->login_message, options->login_msg_file,
				     options->login_msg, err);
}

int server_prepare(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *directory = options->chdir_to ? options->chdir_to
				: options->detach ? "/"
						  : NULL;

	server->file_mode = braid_file_mode((mode_t)options->perms);
	server->started_as_root = geteuid() == 0;
	int rc = check_choices(server, err);

	if (rc == 0 && server->started_as_root)
		rc = check_accounts(options, err);
	if (rc == 0)
		rc = check_paths(server, err);
	if (rc == 0)
		rc = find_addresses(server, err);
	if (rc == 0)
		rc = find_metrics_address(server, err);
	if (rc == 0)
		rc = settle_limits(server, err);
	if (rc == 0)
		rc = compose_messages(server, err);
	if (rc == 0 && options->chdir && directory && chdir(directory) < 0)
		rc = refuse(err, "cannot change to the directory %s: %m", directory);
	if (rc == 0)
		rc = braid_tls_context_new(&server->tls, err);
	/* braid/1 has no commands to disable, and would be a way around those that are. Without a
	 * listener, its further streams could not join. */
	if (rc == 0 && (command_disables_storage(options) || options->inetd || options->ssh))
		braid_tls_decline_braid(server->tls);
	return rc < 0 ? rc : check_credentials(server, err);
}

void server_dispose(struct server *server)
{
	SSL_CTX_free(server->tls);
	free(server->greeting);
	free(server->login_message);
	options_dispose(&server->options);
}

void server_tell_warnings(struct server *server, bool logged)
{
	for (char *rest = server->options.warnings, *line; (line = strsep(&rest, "\n")) && *line;)
		if (logged)
			log_line(LEVEL_WARN, "%s", line);
		else
			fprintf(stderr, "braid-server: warning: %s\n", line);
}

static bool is_listed(const char *list, const char *address)
{
	char start[BRAID_ADDRESS_TEXT];

	while (options_next_word(&list, start, sizeof(start)))
		if (strncasecmp(address, start, strlen(start)) == 0)
			return true;
	return false;
}

const char *server_objection(const struct server *server, const union braid_address *peer)
{
	const struct options *options = &server->options;
	char address[BRAID_ADDRESS_TEXT];

	braid_address_format_host(peer, address);
	if ((options->allow_from && !is_listed(options->allow_from, address)) ||
	    is_listed(options->deny_from, address))
		return "Connections from your address are not allowed.";
	if (options->connections_disabled || options->connections_max == 0)
		return options->offline_msg ? options->offline_msg : "The server is offline.";
	return NULL;
}
