/* The options of braid's commands. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

#include "engine/job/order.h"
#include "engine/link.h"

enum { STREAMS_AUTOMATIC = -1 };

enum protocol { PROTOCOL_AUTOMATIC, PROTOCOL_BRAID, PROTOCOL_GRIDFTP };

struct options {
	bool recursive, parents, long_form;
	bool clear, no_verify, allow_other_host;
	bool checksum, deletes, dry_run, owners, xattrs, set_id;
	bool json, quiet, verbose, help;
	int streams;		  /* 0 for stream mode */
	enum braid_policy policy; /* BRAID_POLICIES unless one was chosen */
	bool ordered, mptcp;
	const char *paths[BRAID_PATHS_MAX];
	struct weighting weights[ORDER_WEIGHTS_MAX];
	size_t path_count, weight_count;
	enum protocol protocol;
	uint64_t rate, retry_seconds;
	struct rule *rules; /* which the caller frees */
	size_t rule_count;
	const char *subject, *algorithm, *shell, *files_from, *failures, *trace;
	/* braid cred: */
	const char *host, *user, *cert, *key, *out, *valid, *bits, *days;
	bool limited, phrase_from_stdin;

	int count; /* of the operands */
	char **operands;
};

static inline enum braid_policy options_policy(const struct options *options)
{
	return options->policy < BRAID_POLICIES ? options->policy : BRAID_POLICY_AUTO;
}

/* accepted lists the long names of the options that the command takes, each with a blank before
 * and after. argv[0] is the command's last word. */
int options_parse(struct options *options, const char *accepted, int argc, char **argv,
		  struct braid_error *err);
void options_help(FILE *out, const char *accepted);
