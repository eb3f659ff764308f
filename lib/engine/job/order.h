/* What the user asked of a copy. Under braid/1 both ends have it. */
#pragma once
#include <time.h>

#include "wire/codec.h"

enum { ORDER_ROOTS_MAX = 200000, ORDER_RULES_MAX = 4096 };
enum { ORDER_WEIGHTS_MAX = 16, ORDER_WEIGHT_MAX = 1000 };

/* A source that the user named. */
struct root {
	const char *path;
	const char
		*name; /* that it keeps inside a directory; empty if it stands for its contents */
	const char *target; /* one of its own, in place of the order's; or null or empty */
};

struct rule {
	bool includes;
	const char *pattern;
};

struct weighting {
	const char *pattern;
	uint32_t weight;
};

/* When a file that the target has is copied again. All but the first are globus-url-copy's. */
enum renewal {
	RENEW_IF_CHANGED,
	RENEW_NEVER,
	RENEW_IF_RESIZED,
	RENEW_IF_NEWER, /* or resized */
	RENEW_IF_DIFFERENT,
	RENEW_ALWAYS,
};

enum { SHARDS_MAX = 4096 };

/* One of several processes that share a copy. */
struct shard {
	unsigned index, count; /* count is 0 if the copy is not shared */
	uint64_t tag;	       /* the same for all that run one command */
	bool closes;	       /* this is the closing pass, and not its share */
};

/* The strings are borrowed. */
struct order {
	bool recursive, sync, checksum, deletes, dry_run, no_verify;
	bool owners, xattrs, set_id;
	bool selects;  /* only names from a list are taken */
	bool itemises; /* the user is told of each name, and not only of failures */
	bool alone;    /* the command has one source */
	bool from_stdin, to_stdout;
	bool ordered; /* each file is written at rising offsets */
	bool follows; /* a link to a file is copied as that file */
	bool traces;  /* the user wants readings of the streams */
	bool parents; /* missing directories above a target are made */
	enum renewal renewal;
	/* If it is not empty, only this is copied, to the same offsets. Not under braid/1. */
	struct braid_range part;
	/* After a lost connection: when the first attempt began, by the target's clock. Else 0. */
	time_t began;
	struct shard shard;

	struct weighting weights[ORDER_WEIGHTS_MAX];
	size_t weight_count;
	struct rule *rules;
	struct root *roots;
	size_t rule_count, root_count;
	const char *target;
};

static inline bool root_has_target(const struct root *root)
{
	return root->target && *root->target;
}

static inline const char *order_target(const struct order *order, const struct root *root)
{
	return root_has_target(root) ? root->target : order->target;
}

/* Reading allocates the two arrays, which the caller frees. */
void order_code(struct braid_codec *codec, struct order *order);

/* Whether the first rule to match a path below a root leaves it out. */
bool order_excludes(const struct order *order, unsigned root, const char *path, bool directory);
/* That of the first pattern to match a file or a directory above it, or else 1. */
uint32_t order_weight(const struct order *order, unsigned root, const char *path);
