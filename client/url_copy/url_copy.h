/* braid-url-copy: globus-url-copy's command line and files, in front of braid's jobs. */
#pragma once
#include <pthread.h>
#include <stdio.h>

#include "copy.h"

struct flags {
	struct options options;
	bool recurse, create_dest, sync, verbose, shows_rate, restart, relative, version;
	uint64_t sync_level, offset, length, seconds, streams, restart_seconds;
	const char *cred, *pairs_file, *dump_file, *dump_only, *list, *alias_file;
	const char *urls[2];
	int url_count;
};

/* flags.c */
int flags_parse(struct flags *flags, int argc, char **argv, struct braid_error *err);
void flags_help(FILE *out);

/* What one source and one target ask for. */
struct pair {
	struct braid_range part; /* empty for all of it */
	char text[];		 /* the two URLs, each with a NUL */
};

static inline const char *pair_target(const struct pair *pair)
{
	return pair->text + strlen(pair->text) + 1;
}

/* pairs.c. Local paths become file:// URLs. A length of INT64_MAX is to the end. */
int pairs_add(struct braid_spool *pairs, const char *source, const char *target, uint64_t offset,
	      uint64_t length, struct braid_error *err);
/* Reads a file of -f, or one of -df. path may be "-". */
int pairs_load(struct braid_spool *pairs, const char *path, const struct flags *flags, bool is_dump,
	       struct braid_error *err);
/* Adds the pair for a name below a pair of directories, or with null, that pair itself. */
int pairs_add_below(struct braid_spool *pairs, const struct pair *top, const char *name,
		    struct braid_error *err);
/* Replaces the file in one step. */
int pairs_save(struct braid_spool *pairs, const char *path, struct braid_error *err);

/* operand.c: a URL, taken apart. */
struct operand {
	struct braid_url url;
	char *pattern; /* as a rule, if its last name is one; the URL is then its directory's */
};

/* Dispose of it either way. */
int operand_parse(struct operand *operand, const char *text, bool is_source,
		  const struct flags *flags, struct braid_error *err);
void operand_dispose(struct operand *operand);
/* Returns the URL for a URL or a local path, which the caller frees, or null. */
char *operand_normalize(const char *text, bool is_source);
/* With %XX for all but letters, digits, "/-._~" and what is spared. */
void operand_put_escaped(FILE *out, const char *text, const char *spared);

/* aliases.c: names that stand for several hosts. Zeroed is none. */
struct aliases {
	struct alias {
		char *name;
		struct braid_url host;
	} *hosts;
	size_t count, turn;
};

int aliases_load(struct aliases *aliases, const char *path, struct braid_error *err);
/* Gives the URL one of the hosts that its own stands for, or else of that role's, by turn. */
void aliases_apply(struct aliases *aliases, struct braid_url *url, const char *role);
void aliases_dispose(struct aliases *aliases);

struct url_copy {
	struct copy copy;
	const struct flags *flags;
	struct aliases aliases;
	struct braid_spool pairs;
	uint64_t started_ms, shown_ms, shown_bytes;
	atomic_bool writes_stdout;

	/* The job in hand: */
	struct errand *errands;
	size_t count;
	pthread_mutex_t lock;
	struct braid_spool left; /* what -df or -do will hold */
	bool matched;		 /* it has found a name */
	bool spoiled;		 /* it has failed in a way that belongs to no one pair */
};

/* jobs.c */
void url_copy_run(struct copy *copy);
/* list.c */
void url_copy_list(const struct flags *flags, struct aliases *aliases);
