/* Settings that the server could not honour. */
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "gsi/words.h"
#include "login.h"
#include "privilege.h"
#include "rates.h"
#include "server.h"
#include "util.h"
#include "wire/text.h"

/* A server that nobody could log in to says so at once. Each login reads the files afresh. */
int server_check_credentials(const struct server *server, struct braid_error *err)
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
									   : nullptr };
	bool any = false;

	while (words.file && braid_words_next_line(&words))
		any |= braid_words_next(&words) != nullptr;
	if (words.file)
		fclose(words.file);
	if (options->cas > 0)
		return braid_advise(
			err, options_refuse(err, "cas affects access, and braid-server lacks it"),
			"remove it, or " KEEP_GLOBUS);
	return any ? braid_advise(err,
				  options_refuse(
					  err, "%s names callouts (cas), which braid-server lacks",
					  path),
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
			err,
			options_refuse(err, "load_dsi_module is %s, and braid-server loads none",
				       dsi),
			"remove it, or keep the Globus server for that storage");
	if (log && !is_module(log, "stdio") && !is_module(log, "syslog"))
		return options_refuse(err, "log_module is %s, and not stdio or syslog", log);
	if (!options->ssh && level != UNSET &&
	    (level == 0 || level > 7 || (level >= 4 && server->started_as_root)))
		return options_refuse(
			err, "auth_level %d turns off checks that braid-server always makes",
			level);
	if (options->stripe_layout < 0 || options->stripe_layout > BRAID_LAYOUT_BLOCKED ||
	    options->stripe_blocksize < 1)
		return options_refuse(err,
				      "stripe_layout takes 1 or 2, and stripe_blocksize 1 or more");
	return check_callouts(options, err);
}

static int check_accounts(const struct options *options, struct braid_error *err)
{
	const char *const users[] = { options->anonymous_user, options->process_user };
	const char *const groups[] = { options->anonymous_group, options->process_group };

	for (size_t i = 0; i < BRAID_COUNT(users); i++) {
		if (users[i] && !getpwnam(users[i]))
			return options_refuse(err, "there is no account %s", users[i]);
		if (groups[i] && !getgrnam(groups[i]))
			return options_refuse(err, "there is no group %s", groups[i]);
	}
	return 0;
}

static int check_paths(const struct server *server, struct braid_error *err)
{
	const struct options *options = &server->options;
	struct braid_fence fence = {};
	struct stat st;
	int rc = options->restrict_paths
			 ? braid_fence_parse(&fence, options->restrict_paths,
					     &(struct braid_whereabouts){ "/", "/", "user" }, err)
			 : 0;

	braid_fence_dispose(&fence);
	if (rc == 0 && options->home_dir && !strchr("/~", *options->home_dir) &&
	    strncmp(options->home_dir, "$HOME", 5) != 0)
		return options_refuse(err, "home_dir is %s, which is not a full path",
				      options->home_dir);
	if (rc < 0 || !options->chroot_path)
		return rc;
	if (!server->started_as_root || options->ssh)
		return options_refuse(err,
				      "chroot_path needs a server that root starts, and not -ssh");
	if (stat(options->chroot_path, &st) < 0 || !S_ISDIR(st.st_mode))
		return options_refuse(err, "chroot_path is %s, which is not a directory",
				      options->chroot_path);
	return 0;
}

static int check_limits(const struct options *options, struct braid_error *err)
{
	if (options->preauth_processes_max < 1 || options->preauth_waiting_max < 1)
		return options_refuse(
			err, "preauth_processes_max and preauth_waiting_max take 1 or more");
	if (options_limit_rates(options) && options->inetd)
		return options_refuse(
			err,
			"total_rate and user_rates need a server that listens, and not -inetd");
	return rates_check(options, err);
}

int server_check(const struct server *server, struct braid_error *err)
{
	int rc = check_choices(server, err);

	if (rc == 0 && server->started_as_root)
		rc = check_accounts(&server->options, err);
	if (rc == 0)
		rc = check_paths(server, err);
	return rc < 0 ? rc : check_limits(&server->options, err);
}
