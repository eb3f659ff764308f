/* The options of braid's commands. */
#pragma once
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
	struct braid_congestion congestion;
	bool ordered, mptcp, relay, stripes;
	const char *paths[BRAID_PATHS_MAX];
	struct weighting weights[ORDER_WEIGHTS_MAX];
	size_t path_count, weight_count;
	enum protocol protocol;
	uint64_t rate, retry_seconds;
	uint64_t job_weight; /* 0 unless one was given */
	struct rule *rules;  /* which the caller frees */
	size_t rule_count;
	const char *subject, *algorithm, *shell, *files_from, *failures, *trace, *shard;
	/* braid-url-copy: */
	struct side_options {
		const char *cred, *subject;
	} sides[BRAID_SIDE_TARGET + 1];
	const char *data_cred; /* a file, or "auto" */
	bool lenient; /* data that cannot be encrypted goes in clear, and devices are not summed */
	bool delegate, must_encrypt, no_dcau, no_allo, no_getput, source_listens, debug;
	bool persists; /* a server that was never reached is tried again too */
	uint64_t logins, stall_seconds, retries, retry_pause_seconds, stripe_block;
	enum braid_layout layout;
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

/* No option is given. */
struct options options_default(void);
/* accepted lists the long names of the options that the command takes, each with a blank before
 * and after. argv[0] is the command's last word. */
int options_parse(struct options *options, const char *accepted, int argc, char **argv,
		  struct braid_error *err);
void options_help(FILE *out, const char *accepted);
