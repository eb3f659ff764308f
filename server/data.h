/* A login's data channel: its settings, its address, and the streams kept between transfers. */
#pragma once
#include "engine/link.h"

struct data {
	bool ascii, extended; /* TYPE A; MODE E */
	bool dcau, encrypted; /* DCAU A or S; PROT S or P */
	bool epsv_only;
	char dcau_subject[BRAID_DN_SIZE]; /* empty for the user's own */
	unsigned streams;
	enum braid_policy policy;
	unsigned perf_seconds, restart_seconds, sender_perf_seconds;

	/* For the next transfer only: */
	struct braid_ranges restart;
	uint64_t announced_size;

	int listener;		    /* after PASV, else -1 */
	union braid_address remote; /* after PORT, else zeroed */
	struct braid_engine *engine;
	struct braid_link *link;
};

void data_init(struct data *data, enum braid_policy policy);
/* Closes the streams, so that the next transfer makes new ones at the same address. */
void data_close_streams(struct data *data);
/* Forgets the address too. */
void data_disconnect(struct data *data);
