#include "commands.h"

#include <string.h>

#include "log.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum { COMMANDS_BEFORE_LOGIN = 64 };

static command_fn command_feat, command_help;

static void command_ok(struct session *session, const char *arg)
{
	reply_line(session, 200, "OK.");
}

static void command_noted(struct session *session, const char *arg)
{
	reply_line(session, 250, "OK.");
}

static void command_superfluous(struct session *session, const char *arg)
{
	reply_line(session, 202, "Not needed here.");
}

static void command_unknown_option(struct session *session, const char *arg)
{
	reply_line(session, 501, "Unknown option.");
}

static void command_quit(struct session *session, const char *arg)
{
	reply_line(session, 221, "Goodbye.");
	session->quitting = true;
}

static void command_syst(struct session *session, const char *arg)
{
	reply_line(session, 215, "UNIX Type: L8");
}

static void command_whoami(struct session *session, const char *arg)
{
	reply_line(session, 200, "%s", session->login.user);
}

static void command_taskid(struct session *session, const char *arg)
{
	snprintf(session->task, sizeof(session->task), "%s", arg);
	reply_line(session, 250, "OK.");
}

static void command_version(struct session *session, const char *arg)
{
	const char *tag = session->server->options.version_tag;

	reply_line(session, 200, "braid " BRAID_VERSION "%s%s", tag ? ", " : "", tag ? tag : "");
}

/* The transfer before it has seen the count of aborts, and has replied 426. */
void command_abor(struct session *session, const char *arg)
{
	data_port_disconnect(&session->data.port);
	reply_line(session, 226, "Abort successful.");
}

enum {
	ANY_TIME = COMMAND_ANY_TIME,
	LOGIN = COMMAND_LOGS_IN,
	ARG = COMMAND_NEEDS_ARG,
	STORAGE = COMMAND_STORAGE,
	PATH = COMMAND_STORAGE | COMMAND_NEEDS_ARG,
	UPLOAD = PATH | COMMAND_UPLOADS,
};

/* The first row that matches wins. */
static const struct command commands[] = {
	{ "AUTH", command_auth, LOGIN | ARG, "AUTH GSSAPI" },
	{ "ADAT", command_adat, LOGIN | ARG | COMMAND_SECRET, nullptr },
	{ "USER", command_user, LOGIN | ARG, nullptr },
	{ "PASS", command_pass, LOGIN | COMMAND_SECRET, nullptr },
	{ "BRAID", command_braid, LOGIN | ARG, nullptr },
	{ "ACCT", command_superfluous, COMMAND_SECRET, nullptr },
	{ "QUIT", command_quit, ANY_TIME, nullptr },
	{ "NOOP", command_ok, ANY_TIME, nullptr },
	{ "SYST", command_syst, ANY_TIME, nullptr },
	{ "FEAT", command_feat, ANY_TIME, nullptr },
	{ "HELP", command_help, ANY_TIME, nullptr },

	{ "TYPE", command_type, ARG, nullptr },
	{ "MODE", command_mode, ARG, nullptr },
	{ "STRU", command_stru, ARG, nullptr },
	{ "DCAU", command_dcau, ARG, "DCAU" },
	{ "DCSC", command_dcsc, ARG | COMMAND_SECRET, "DCSC P,D" },
	{ "PBSZ", command_pbsz, ARG, "PBSZ" },
	{ "PROT", command_prot, ARG, "PROT" },
	{ "REST", command_rest, ARG, "REST STREAM" },
	{ "ALLO", command_allo, ARG, nullptr },
	{ "SCKS", command_scks, ARG, nullptr },
	{ "TREV", command_trev, ARG, nullptr },
	{ "SBUF", command_buffer_size, ARG, nullptr },
	{ "OPTS RETR", command_opts_retr, ARG, "PARALLEL" },
	{ "OPTS STOR", command_opts_stor, ARG, "BRAID Staged;InFlight;Links;Policy;Held;" },
	{ "OPTS CKSM", command_opts_cksm, ARG, nullptr },
	{ "OPTS MLST", command_opts_mlst, 0, nullptr },
	{ "OPTS PASV", command_opts_pasv, ARG, "PASV AllowDelayed;" },
	{ "OPTS UTF8", command_ok, ANY_TIME, "UTF8" },
	{ "OPTS", command_unknown_option, 0, nullptr },

	{ "PASV", command_pasv, 0, nullptr },
	{ "EPSV", command_epsv, 0, "EPSV" },
	{ "PORT", command_port, ARG, nullptr },
	{ "EPRT", command_eprt, ARG, "EPRT" },
	{ "SPAS", command_spas, 0, "SPAS" },
	{ "SPOR", command_spor, ARG, "SPOR" },
	{ "ABOR", command_abor, 0, nullptr },
	{ "RETR", command_retr, PATH, nullptr },
	{ "ERET", command_eret, PATH, "ERET" },
	{ "STOR", command_stor, UPLOAD, nullptr },
	{ "ESTO", command_esto, UPLOAD, "ESTO" },
	{ "APPE", command_appe, UPLOAD, nullptr },

	{ "LIST", command_list, STORAGE, nullptr },
	{ "NLST", command_nlst, STORAGE, nullptr },
	{ "MLSD", command_mlsd, STORAGE, nullptr },
	{ "MLSR", command_mlsr, STORAGE, "MLSR" },
	{ "MLSC", command_mlsc, STORAGE, "MLSC" },
	{ "MLST", command_mlst, STORAGE, "MLST " },
	{ "STAT", command_stat, STORAGE, nullptr },
	{ "SIZE", command_size, PATH, "SIZE" },
	{ "MDTM", command_mdtm, PATH, "MDTM" },
	{ "MFMT", command_mfmt, PATH, "MFMT" },
	{ "CKSM", command_cksm, PATH,
	  "CKSM MD5:10;ADLER32:10;SHA1:10;SHA256:11;SHA512:12;CRC64:10;" },
	{ "PWD", command_pwd, 0, "TVFS" },
	{ "XPWD", command_pwd, 0, nullptr },
	{ "CWD", command_cwd, PATH, nullptr },
	{ "XCWD", command_cwd, PATH, nullptr },
	{ "CDUP", command_cdup, STORAGE, nullptr },
	{ "XCUP", command_cdup, STORAGE, nullptr },
	{ "MKD", command_mkd, PATH, nullptr },
	{ "XMKD", command_mkd, PATH, nullptr },
	{ "RMD", command_rmd, PATH, nullptr },
	{ "XRMD", command_rmd, PATH, nullptr },
	{ "DELE", command_dele, PATH, nullptr },
	{ "RNFR", command_rnfr, PATH, nullptr },
	{ "RNTO", command_rnto, PATH, nullptr },

	{ "SITE HELP", command_help, 0, nullptr },
	{ "SITE CHMOD", command_chmod, PATH, nullptr },
	{ "SITE CHGRP", command_chgrp, PATH, nullptr },
	{ "SITE UTIME", command_mfmt, PATH, nullptr },
	{ "SITE SYMLINKFROM", command_symlinkfrom, ARG, nullptr },
	{ "SITE SYMLINKTO", command_symlinkto, PATH, nullptr },
	{ "SITE SYNC", command_sync, STORAGE, nullptr },
	{ "SITE HELD", command_held, PATH, nullptr },
	{ "SITE CONGESTION", command_congestion, 0, nullptr },
	{ "SITE CLIENTINFO", command_noted, 0, nullptr },
	{ "SITE TASKID", command_taskid, 0, nullptr },
	{ "SITE WHOAMI", command_whoami, 0, "WHOAMI" },
	{ "SITE VERSION", command_version, 0, nullptr },
	{ "SITE RETRBUFSIZE", command_buffer_size, ARG, nullptr },
	{ "SITE STORBUFSIZE", command_buffer_size, ARG, nullptr },
};

/* Another name for a command that touches files, such as XRMD, is disabled with it. */
static bool is_disabled(const struct options *options, const struct command *command)
{
	char verb[32];

	for (const char *rest = options->disable_command_list, *arg;
	     braid_scan_item(&rest, verb, sizeof(verb));) {
		const struct command *named = command_find(verb, &arg);

		if (braid_ftp_match(command->verb, verb) ||
		    (named && named->run == command->run && named->flags & STORAGE))
			return true;
	}
	return false;
}

bool command_disables_storage(const struct options *options)
{
	for (size_t i = 0; i < BRAID_COUNT(commands); i++)
		if ((commands[i].flags & STORAGE || commands[i].run == command_symlinkfrom) &&
		    is_disabled(options, &commands[i]))
			return true;
	return false;
}

static void command_feat(struct session *session, const char *arg)
{
	struct reply reply;

	fputs("211-Extensions supported\n", reply_begin(&reply));
	for (const struct command *one = commands; one < commands + BRAID_COUNT(commands); one++) {
		if (!one->feature || is_disabled(&session->server->options, one))
			continue;
		fprintf(reply.out, " %s", one->feature);
		if (one->run == command_mlst)
			braid_facts_put_names(reply.out, session->facts, true);
		fputc('\n', reply.out);
	}
	fputs("211 End.\n", reply.out);
	reply_send(session, &reply);
}

static void command_help(struct session *session, const char *arg)
{
	struct reply reply;

	fputs("214-The following commands are recognized:", reply_begin(&reply));
	for (size_t i = 0; i < BRAID_COUNT(commands); i++)
		fprintf(reply.out, "%s %-17s", i % 4 ? "" : "\n", commands[i].verb);
	fputs("\n214 End.\n", reply.out);
	reply_send(session, &reply);
}

const struct command *command_find(const char *line, const char **arg)
{
	for (size_t i = 0; i < BRAID_COUNT(commands); i++)
		if ((*arg = braid_ftp_match(line, commands[i].verb)))
			return &commands[i];
	return nullptr;
}

static const char *unreadable(int code)
{
	return code == 533   ? "Commands must be protected after authentication."
	       : code == 535 ? "The command failed its security check."
			     : "A command cannot hold NUL, CR or LF.";
}

bool command_admit(struct session *session, const struct request *request)
{
	const struct command *command = request->command;
	unsigned flags = command ? command->flags : 0;

	if (command)
		log_line(LEVEL_DUMP, "%s %s", command->verb,
			 flags & COMMAND_SECRET ? "..." : request->arg);
	session->quitting |= request->refusal_code == 535; /* TLS cannot go on after a bad record */
	if (!session->login.done && ++session->commands_before_login > COMMANDS_BEFORE_LOGIN) {
		session->quitting = true;
		reply_line(session, 421, "Too many commands before login.");
		return false;
	}
	if (request->refusal_code)
		reply_line(session, request->refusal_code, "%s", unreadable(request->refusal_code));
	else if (!command || is_disabled(&session->server->options, command))
		reply_line(session, 500, "Operation not supported%s.",
			   command ? ": it is disabled" : "");
	else if (!session->login.done && !(flags & (ANY_TIME | LOGIN)))
		reply_line(session, 530, "Log in first.");
	else if (session->login.done && flags & LOGIN)
		reply_line(session, 503, "You are logged in already.");
	else if (flags & ARG && !*request->arg)
		reply_line(session, 501, "%s needs an argument.", command->verb);
	else
		return true;
	return false;
}
