/* A command's operands, as URLs. */
#pragma once
#include "client.h"

/* Returns null, having said why, if one cannot be parsed. */
struct braid_url *operands_parse(const struct options *options);
void operands_free(struct braid_url *urls, const struct options *options); /* takes null */

typedef int operand_fn(struct endpoint *endpoint, const struct braid_url *url,
		       struct braid_error *err);

/* Calls act for each operand and reports its error. Neighbours at one site share a login, which
 * lists says must be fit for listings. */
void operands_each(const struct options *options, bool lists, operand_fn *act);
