/* From the options to a server that is ready to listen. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "log.h"
#include "server.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

enum { MESSAGE_MAX = 16384 };

static int find_addresses(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	const char *data = options->data_interface ? options->data_interface : options->hostname;
	char name[NI_MAXHOST];

	if (data && braid_net_resolve(data, 0, &server->data_address, 1, err) < 0)
		return -err->code;
	if (data && braid_net_is_own(&server->data_address))
		server->dials_from = server->data_address;
	for (const char *rest = options->paths; braid_scan_item(&rest, name, sizeof(name));) {
		union braid_address *offer = &server->offers[server->offer_count];

		if (++server->offer_count > BRAID_PATHS_MAX)
			return options_refuse(err, "-paths takes up to %d addresses",
					      BRAID_PATHS_MAX);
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
	const char *text = server->options.metrics_address;
	char copy[NI_MAXHOST], *host, *digits;
	uint64_t port;

	if (!text)
		return 0;
	snprintf(copy, sizeof(copy), "%s%s", strchr(text, ':') ? "" : "127.0.0.1:", text);
	if (!braid_address_split(copy, &host, &digits) || !digits ||
	    !braid_parse_number(digits, UINT16_MAX, &port))
		return options_refuse(err, "metrics_address is %s, and not PORT or HOST:PORT",
				      text);
	return MIN(braid_net_resolve(*host ? host : "::", (uint16_t)port, &server->metrics, 1, err),
		   0);
}

/* Sets *message to a file's text, or else to a copy of text, or else to null. */
static int load_message(char **message, const char *path, const char *text, struct braid_error *err)
{
	char bytes[MESSAGE_MAX + 1];
	FILE *file = path ? fopen(path, "re") : nullptr;

	if (path && !file)
		return options_refuse(err, "cannot read %s: %m", path);
	if (file) {
		size_t len = fread(bytes, 1, sizeof(bytes), file);

		fclose(file);
		if (len > MESSAGE_MAX)
			return options_refuse(err, "%s is longer than %d bytes", path, MESSAGE_MAX);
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
	char *banner = nullptr, *lines, usual[256] = "braid";
	int rc = load_message(&banner, options->banner_file, options->banner, err);

	if (!options->banner_terse && (!banner || options->banner_append))
		snprintf(usual, sizeof(usual),
			 "GridFTP Server (braid " BRAID_VERSION "%s%s) ready.", tag ? ", " : "",
			 tag ? tag : "");
	if (asprintf(&lines, "%s\n%s", banner && !options->banner_terse ? banner : "", usual) < 0)
		lines = nullptr;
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
						  : nullptr;

	server->file_mode = braid_file_mode((mode_t)options->perms);
	server->started_as_root = geteuid() == 0;
	braid_file_raise_limit();
	/* Connections that wait must leave descriptors for those that have a process. */
	server->waiting_max = (size_t)MIN(options->preauth_waiting_max, sysconf(_SC_OPEN_MAX) / 2);
	int rc = server_check(server, err);

	if (rc == 0)
		rc = find_addresses(server, err);
	if (rc == 0)
		rc = find_metrics_address(server, err);
	if (rc == 0)
		rc = compose_messages(server, err);
	if (rc == 0 && options->chdir && directory && chdir(directory) < 0)
		rc = options_refuse(err, "cannot change to the directory %s: %m", directory);
	if (rc == 0)
		rc = braid_tls_context_new(&server->tls, err);
	/* braid/1 has no commands to disable, and would be a way around those that are. Without a
	 * listener, its further streams could not join. */
	if (rc == 0 && (command_disables_storage(options) || options->inetd || options->ssh))
		braid_tls_decline_braid(server->tls);
	return rc < 0 ? rc : server_check_credentials(server, err);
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
