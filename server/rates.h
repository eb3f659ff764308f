/* The server's own limits: a rate for each direction, split among users by weight, and each user's
 * rate. */
#pragma once
#include "roster.h"

enum { RATES_PERIOD_MS = 50 };

/* Refuses a user_rates or a user_weights that cannot be read. */
int rates_check(const struct options *options, struct braid_error *err);
uint32_t rates_weight_of(const struct options *options, const char *user);

/* Gives each login its rates, by what it has used since the last call. Without limits it lifts
 * them. */
void rates_allot(struct roster *roster, const struct options *options, uint64_t elapsed_us);
