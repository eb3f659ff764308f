#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "log.h"
#include "login.h"
#include "privilege.h"
#include "server.h"
#include "wire/text.h"

/* A server that nobody could log in to says so at once. Each login reads the files afresh. */
static int check_credentials(const struct server *server, struct braid_error *err)
{
	struct login login;

	login_init(&login);
	*err = login.unusable;
	login_dispose(&login);
	privilege_wipe_stack();
	if (!err->fault || server->options.allow_anonymous)
		return 0;
	return braid_advise(err, -err->code,
			    "set X509_USER_CERT, X509_USER_KEY, X509_CERT_DIR and GRIDMAP, which "
			    "'braid cred init' can make");
}

static int find_offers(struct server *server, struct braid_error *err)
{
	for (const char *rest = server->options.paths; rest && *(rest += strspn(rest, ", "));) {
		union braid_address *offer = &server->offers[server->offer_count];
		size_t len = strcspn(rest, ", ");
		char name[NI_MAXHOST];

		snprintf(name, sizeof(name), "%.*s", (int)len, rest);
		rest += len;
		if (++server->offer_count > BRAID_PATHS_MAX)
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					  "-paths takes up to %d addresses", BRAID_PATHS_MAX);
		if (braid_net_resolve(name, 0, offer, 1, err) < 0)
			return -err->code;
		if (!braid_address_is_unicast(offer) || braid_address_is_link_local(offer))
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					  "-paths names %s, which no client could dial", name);
	}
	return 0;
}

static int serve(struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	mode_t mask = umask(0);

	umask(mask);
	server->file_mode = 0644 & ~mask;
	server->started_as_root = geteuid() == 0;
	int rc = braid_file_error(err, log_open(options->log_single, options->log_level),
				  "open the log file");

	if (rc == 0 && options->data_interface)
		rc = braid_net_resolve(options->data_interface, 0, &server->data_address, 1, err);
	if (rc >= 0)
		rc = find_offers(server, err);
	if (rc == 0 && options->mptcp)
		rc = braid_net_check_multipath(err);
	if (rc == 0)
		rc = braid_tls_context_new(&server->tls, err);
	if (rc == 0)
		rc = check_credentials(server, err);
	if (rc == 0)
		rc = listener_run(server, err);
	SSL_CTX_free(server->tls);
	return rc;
}

int main(int argc, char **argv)
{
	struct server server = { 0 };
	struct braid_error err;

	privilege_wipe_on_free();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	setenv("UV_THREADPOOL_SIZE", "1", 1); /* a login runs one command at a time */
	int rc = options_parse(&server.options, argc, argv, &err);

	if (rc == 0 && server.options.help)
		options_help(stdout);
	else if (rc == 0 && server.options.version)
		puts("braid-server " BRAID_VERSION);
	else if (rc == 0)
		rc = serve(&server, &err);
	if (rc == 0)
		return 0;
	fputs("braid-server: ", stderr);
	braid_put_printable(stderr, err.text);
	fprintf(stderr, "%s%s\n", err.remedy ? "; " : "", err.remedy ? err.remedy : "");
	return (int)err.fault;
}
