/* AUTH, ADAT, USER and PASS: from a stranger to a process that is the mapped user. */
#include "login.h"

#include <grp.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "commands.h"
#include "gsi/gridmap.h"
#include "gsi/proxy.h"
#include "log.h"
#include "privilege.h"
#include "seat.h"
#include "wire/text.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES, __VA_ARGS__)

#define MAPPED ":globus-mapping:"

enum { FAILURES_MAX = 3 };

void login_init(struct login *login)
{
	char path[PATH_MAX];

	*login = (struct login){};
	struct braid_error err;

	braid_gridmap_path(path);
	int rc = braid_cred_find(&login->host, &err);

	if (rc == 0)
		rc = braid_trust_init(&login->trust, &err);
	if (rc == 0 && !(login->gridmap = fopen(path, "re")))
		rc = refuse(&err, "cannot read the grid-mapfile %s: %m", path);
	if (rc < 0)
		login->unusable = err;
}

static void forget_host_files(struct login *login)
{
	braid_cred_dispose(&login->host);
	if (login->gridmap)
		fclose(login->gridmap);
	login->gridmap = nullptr;
}

void login_dispose(struct login *login)
{
	forget_host_files(login);
	braid_gss_dispose(&login->gss);
	braid_trust_dispose(&login->trust);
}

static void turn_down(struct session *session, const char *summary, const struct braid_error *err)
{
	log_line(LEVEL_WARN, "login from %s refused: %s", session->peer_text, err->text);
	seat_count(TALLY_BAD_LOGINS);
	reply_line(session, 530, "%s: %s", summary, err->text);
	if (++session->login.failures >= FAILURES_MAX)
		session->quitting = true;
}

void command_auth(struct session *session, const char *arg)
{
	struct login *login = &session->login;
	const struct braid_security security = { .context = session->server->tls,
						 .cred = &login->host,
						 .trust = &login->trust };
	struct braid_error err = login->unusable;

	if (strcasecmp(arg, "GSSAPI") != 0) {
		reply_line(session, 504, "Only AUTH GSSAPI is supported.");
	} else if (login->gss.tls.ssl) {
		reply_line(session, 503, "Authentication has begun already.");
	} else if (err.fault || braid_gss_init(&login->gss, &security, false, &err) < 0) {
		log_line(LEVEL_ERROR, "cannot offer GSI: %s", err.text);
		reply_line(session, 431, "The server's credentials are unusable; see its log.");
	} else {
		login->user[0] = '\0';
		reply_line(session, 334, "Using authentication type; ADAT must follow.");
	}
}

static bool log_in(struct session *session);

void command_adat(struct session *session, const char *arg)
{
	struct login *login = &session->login;
	struct braid_error err;
	char *answer;

	if (!login->gss.tls.ssl || login_is_secure(login)) {
		reply_line(session, 503, "ADAT is out of turn.");
		return;
	}
	/* It is known from the first token, and what follows the second is no longer FTP. */
	session->quitting = login->chose_braid = braid_tls_chose_braid(&login->gss.tls);
	if (braid_gss_step(&login->gss, arg, &answer, &err) < 0) {
		braid_gss_dispose(&login->gss);
		turn_down(session, "Authentication failed", &err);
		return;
	}
	if (login_is_secure(login))
		braid_proxy_subject(login->gss.tls.peer_chain, login->subject);
	if (!login_is_secure(login)) {
		session->quitting = false;
		reply_line(session, 335, "ADAT=%s", answer);
	} else if (login->chose_braid) {
		stpcpy(login->user, *login->gss.account ? login->gss.account : MAPPED);
		log_in(session);
	} else {
		reply_line(session, 235, "GSSAPI Authentication successful.");
		session->wraps_replies = true;
	}
	free(answer);
}

/* Under -ssh, sshd has settled who it is, and any name will do. */
static bool needs_no_certificate(const struct session *session, const char *name)
{
	const struct options *options = &session->server->options;
	const char *names = options->anonymous_names_allowed;
	bool listed = false;
	char word[LOGIN_NAME_MAX];

	for (names = names ? names : "anonymous,ftp"; braid_scan_item(&names, word, sizeof(word));)
		listed |= strcmp(word, "*") == 0 || strcasecmp(word, name) == 0;
	return !session->login.gss.tls.ssl &&
	       (options->ssh || (options->allow_anonymous && listed));
}

void command_user(struct session *session, const char *arg)
{
	struct login *login = &session->login;

	login->user[0] = '\0';
	if (!login_is_secure(login) && !needs_no_certificate(session, arg)) {
		reply_line(session, 530, "Must perform GSSAPI authentication.");
	} else if (strlen(arg) >= sizeof(login->user)) {
		reply_line(session, 501, "The user name is too long.");
	} else {
		stpcpy(login->user, arg);
		reply_line(session, 331, "Any password will do.");
	}
}

static bool can_log_in(const struct passwd *account)
{
	const char *shell = basename(account->pw_shell);

	return strcmp(shell, "nologin") != 0 && strcmp(shell, "false") != 0;
}

static bool changes_user(const struct server *server)
{
	return server->started_as_root && !server->options.ssh;
}

static int find_account(struct session *session, struct passwd **account, struct braid_error *err)
{
	const struct options *options = &session->server->options;
	struct login *login = &session->login;
	bool anonymous = !login_is_secure(login);
	const char *wanted = strcmp(login->user, MAPPED) == 0 ? nullptr : login->user;
	char mapped[LOGIN_NAME_MAX];
	int rc = anonymous ? 0
			   : braid_gridmap_lookup(login->gridmap, login->subject, wanted, mapped,
						  err);

	if (rc < 0)
		return rc;
	if (!changes_user(session->server)) {
		*account = getpwuid(geteuid());
		return *account ? 0 : refuse(err, "the server's own user has no account");
	}
	const char *fixed = anonymous ? options->anonymous_user : options->process_user;
	const char *name = fixed ? fixed : anonymous ? "nobody" : mapped;
	const char *group_name = anonymous ? options->anonymous_group : options->process_group;
	const struct group *group = group_name ? getgrnam(group_name) : nullptr;

	*account = getpwnam(name);
	if (!*account || (group_name && !group))
		return refuse(err, "the server has no account %s", *account ? group_name : name);
	if ((*account)->pw_uid == 0 && !options->allow_root)
		return refuse(err, "%s is root, and the server runs without -allow-root", name);
	if (name == mapped && !options->allow_disabled_login && !can_log_in(*account))
		return refuse(err, "the account %s is disabled", name);
	if (group)
		(*account)->pw_gid = group->gr_gid;
	return 0;
}

/* Becomes the account, and settles where it starts and where it may go. */
static int move_in(struct session *session, const struct passwd *account, struct braid_error *err)
{
	const struct options *options = &session->server->options;
	struct login *login = &session->login;
	char home[PATH_MAX];
	struct braid_whereabouts where = { home, home, login->user };

	snprintf(login->user, sizeof(login->user), "%s", account->pw_name);
	snprintf(home, sizeof(home), "%s", account->pw_dir);
	int rc = braid_path_substitute(login->home,
				       options->home_dir	? options->home_dir
				       : options->use_home_dirs ? "~"
								: "/",
				       &where);

	if (rc == 0 && !options->ssh)
		rc = privilege_drop(changes_user(session->server) ? account : nullptr,
				    options->chroot_path);
	if (braid_explain(err, BRAID_FAULT_CREDENTIALS, rc, "change user") < 0)
		return rc;
	where.start = login->home;
	login->fence.trusts_links = options->rp_follow_symlinks && options->restrict_paths;
	if (options->restrict_paths)
		rc = braid_fence_parse(&login->fence, options->restrict_paths, &where, err);
	/* This comes last, so that a rule for a home that is missing does not become one for "/".
	 */
	if (options->chroot_path && access(login->home, X_OK) < 0)
		stpcpy(login->home, "/");
	return rc;
}

/* Returns false after replying. */
static bool find_room(struct session *session, const struct passwd *account)
{
	struct login *login = &session->login;
	bool joinable = login->chose_braid && braid_tls_export_join(&login->gss.tls, &login->join);
	enum verdict verdict =
		seat_plead_login(account, login->subject, joinable ? login->join.id : nullptr);

	if (verdict == VERDICT_GRANTED)
		return true;
	log_line(LEVEL_WARN, "turned %s at %s away: %s", account->pw_name, session->peer_text,
		 verdict_text(verdict));
	reply_line(session, 421, "%s", verdict_text(verdict));
	session->quitting = login->turned_away = true;
	return false;
}

/* The one way in, for FTP and for braid/1. Returns false after replying. */
static bool log_in(struct session *session)
{
	const struct server *server = session->server;
	struct login *login = &session->login;
	struct passwd *account = nullptr;
	struct braid_error err;

	if (find_account(session, &account, &err) < 0) {
		login->user[0] = '\0';
		turn_down(session, "Login incorrect", &err);
		return false;
	}
	forget_host_files(login);
	privilege_wipe_stack();
	if (!find_room(session, account))
		return false;
	if (move_in(session, account, &err) < 0) {
		turn_down(session, "Login incorrect", &err);
		session->quitting = true;
		return false;
	}
	login->done = true;
	seat_set_idle(!login->chose_braid);
	login->anonymous = !login_is_secure(login) && !server->options.ssh;
	log_line(LEVEL_INFO, "%s logged in from %s as %s",
		 login->subject[0] ? login->subject : "anonymous", session->peer_text, login->user);
	return true;
}

void command_pass(struct session *session, const char *arg)
{
	const char *message = session->server->login_message;
	char *text;

	if (!session->login.user[0]) {
		reply_line(session, 503, "Send USER first.");
	} else if (log_in(session)) {
		if (asprintf(&text, "%s\nUser %s logged in.", message ? message : "",
			     session->login.user) < 0)
			text = nullptr;
		reply_text(session, 230, text ? text : "Logged in.");
		free(text);
	}
}
