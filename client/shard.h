/* --shard: which part of a copy this process makes. */
#pragma once
#include "copy.h"

/* Returns false, having said why, if the command cannot be split. */
bool shard_find(const struct copy *copy, struct shard *shard);
/* Tells the job in hand from others that may be sharded into the same directory. */
uint64_t shard_tag(struct copy *copy);
