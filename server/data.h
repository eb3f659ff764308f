/* A login's data channel: its settings, and its address. */
#pragma once
#include "engine/ftp/transfer.h"
#include "gsi/names.h"
#include "options.h"

struct data {
	bool ascii, extended; /* TYPE A; MODE E */
	bool dcau, encrypted; /* DCAU A or S; PROT S or P */
	bool epsv_only, delays_passive;
	char dcau_subject[BRAID_DN_SIZE]; /* empty for the user's own */
	struct braid_cred cred;		  /* from DCSC */
	char cred_subject[BRAID_DN_SIZE];
	unsigned streams;
	enum braid_policy policy;
	struct braid_congestion congestion;
	struct braid_controls controls;
	uint32_t weight; /* from OPTS RETR, or 0 */
	struct braid_pace pace;
	struct braid_share share;
	enum braid_layout layout;
	uint64_t stripe_block;
	unsigned perf_seconds, restart_seconds, sender_perf_seconds;

	/* For the next transfer only: */
	struct braid_ranges restart;
	struct upload_terms terms; /* from ALLO and SCKS */
	char *passive_reply;	   /* that was delayed */
	int passive_code;

	struct data_port port;
};

void data_init(struct data *data, const struct options *options);
