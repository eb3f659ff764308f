/* What braid probe and braid doctor share. */
#pragma once
#include "site.h"
#include "sounding.h"

enum { PROBE_TEXT = 128 };

/* The client must have tries_streams set, so that the address of a host behind ssh is known. */
int probe_site(struct site *site, uint64_t stage_us, struct sounding *found,
	       struct braid_error *err);
/* Returns text. */
char *probe_describe(const struct sounding *found, char text[PROBE_TEXT]);
