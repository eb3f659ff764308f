/* What the server tells of itself: Prometheus metrics, and the list of live transfers. */
#pragma once
#include "roster.h"

void report_metrics(FILE *out, const struct roster *roster);
/* Those of one account, or with null of all. Nothing at all is written if there are none. */
void report_transfers(FILE *out, const struct roster *roster, const uid_t *uid);
