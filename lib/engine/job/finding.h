/* What a walk of the source comes upon, in the order that it does:
 *
 *   ROOT, and then for each directory from that one down, depth first: ENTER, NAME..., LEAVE
 *
 * With a list of names, the directories that lead to one are only entered. A PROBLEM may come at
 * any point. Everything in a finding is borrowed. */
#pragma once
#include "engine/job/context.h"
#include "wire/facts.h"

/* A file up to this size may travel inside its finding. */
enum { SMALL_MAX = 256 << 10 };

enum step { STEP_ROOT, STEP_ENTER, STEP_NAME, STEP_LEAVE, STEP_PROBLEM, STEP_END };

enum enclosure { ENCLOSE_NOTHING, ENCLOSE_SUM, ENCLOSE_CONTENT };

/* Whether a name is for this shard to copy; see shard.h. */
enum claim { CLAIM_OURS, CLAIM_IF_LACKING, CLAIM_IF_THERE, CLAIM_THEIRS };

struct finding {
	enum step step;
	unsigned root;
	const char *path; /* below the root; empty for the root itself */
	struct braid_entry entry;
	enum claim claim;
	bool whole;		     /* ENTER: all of the directory's names will follow */
	struct braid_error *problem; /* PROBLEM; reading one needs this set */

	/* Under braid/1: */
	uint64_t ticket;    /* with which the receiver may ask for the file */
	enum change change; /* given back, if it did ask */
	enum enclosure enclosure;
	uint64_t sum; /* CRC-64 of what is enclosed, or stands for it */
	struct braid_blob content;
};

/* Returns 0 to go on, SKIP to leave out the root or directory in hand, or an error to stop. */
typedef int finding_fn(void *arg, struct finding *finding);
enum { SKIP = 1 };

/* The step is the message's type, so the caller sets it. Reading refuses a path that could lead
 * out of the root. */
void finding_code(struct braid_codec *codec, struct finding *finding, size_t root_count);
void entry_code(struct braid_codec *codec, struct braid_entry *entry);
