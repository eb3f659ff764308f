/* Decides where each source of 'braid cp' goes, and runs the jobs. */
#pragma once
#include "endpoint.h"

/* The last URL is the target. Returns false, having said why, if they make no sense together. */
bool plan_check(const struct braid_url *urls, size_t count);
void plan_run(struct context *context, const struct braid_url *urls, size_t count);
