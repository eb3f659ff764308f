#include <signal.h>
#include <stdlib.h>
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
