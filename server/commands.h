/* The command table, and the handlers in it. A handler always sends one final reply. */
#pragma once
#include "reply.h"

typedef void command_fn(struct session *session, const char *arg);

enum {
	COMMAND_ANY_TIME = 1 << 0, /* the default is only after login */
	COMMAND_LOGS_IN = 1 << 1,  /* only before login */
	COMMAND_NEEDS_ARG = 1 << 2,
	COMMAND_STORAGE = 1 << 3, /* may block, so it runs off the loop */
	COMMAND_SECRET = 1 << 4,  /* its argument is never logged */
	COMMAND_UPLOADS = 1 << 5,
};

struct command {
	const char *verb; /* "SITE CHMOD" counts as one verb */
	command_fn *run;
	unsigned flags;
	const char *feature; /* its line in FEAT, or null */
};

/* The command that a line starts with, or null. */
const struct command *command_find(const char *line, const char **arg);
/* The one gate before any handler. Returns false after replying. */
bool command_admit(struct session *session, const struct request *request);

/* Whether disable_command_list names one that touches files. */
bool command_disables_storage(const struct options *options);

command_fn command_abor;
/* login.c */
command_fn command_auth, command_adat, command_user, command_pass;
/* native.c */
command_fn command_braid;
/* ports.c */
command_fn command_pasv, command_epsv, command_spas, command_port, command_eprt, command_spor;

/* data.c */
command_fn command_type, command_mode, command_stru, command_dcau, command_dcsc, command_pbsz,
	command_prot, command_rest, command_allo, command_buffer_size, command_congestion;

/* opts.c */
command_fn command_opts_retr, command_opts_stor, command_opts_cksm, command_opts_mlst,
	command_opts_pasv, command_trev;

/* exchange.c */
command_fn command_retr, command_eret, command_stor, command_esto, command_appe;
/* listing.c */
command_fn command_list, command_nlst, command_mlsd, command_mlsr, command_mlsc, command_mlst,
	command_stat;
/* files.c */
command_fn command_pwd, command_cwd, command_cdup, command_size, command_mdtm, command_mfmt,
	command_mkd, command_rmd, command_dele, command_rnfr, command_rnto, command_chmod,
	command_chgrp, command_symlinkfrom, command_symlinkto, command_sync, command_held;

/* sums.c */
command_fn command_cksm, command_scks;
