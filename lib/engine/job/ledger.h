/* How shards that never meet learn which of them is the last. That one makes the closing pass: it
 * copies what is still lacking, deletes, and gives directories their modes and times.
 *
 * The ledger is a hidden directory in the target. Its entries are empty directories, since every
 * kind of endpoint can make one atomically:
 *
 *   TAG.N.K.running   shard K of N is at work, or was killed
 *   TAG.N.K.done      it has been through its share
 *   TAG.0.0.closing   one shard has won the closing pass
 *   made              the target itself is the copy of a directory
 *
 * Only a closing pass without a failure removes it. So whenever all N shards have run and none has
 * failed, one of them has made such a pass. */
#pragma once
#include "engine/job/endpoint.h"

/* With this, a job that has not failed asks for the closing pass. */
enum { LEDGER_CLOSE = EINPROGRESS };

struct ledger {
	struct endpoint *target; /* null until it has been joined */
	char path[PATH_MAX];
	size_t trusted;
	bool made;
};

enum turn {
	TURN_NOT_LAST, /* a shard that is running will see to the directories */
	TURN_ALONE,    /* none is running, but some have yet to */
	TURN_TO_CLOSE,
};

/* Whether a directory that is there was made by shards, as the copy of source. */
bool ledger_tells_of_copy(struct endpoint *target, const char *directory,
			  const struct braid_entry *source);
/* made is for the later calls of that. */
int ledger_join(struct ledger *ledger, struct endpoint *target, const char *directory, bool made,
		struct braid_error *err);
/* Ends a share. complete says that the target lacked nothing of the others'. Returns the turn. */
int ledger_leave(struct ledger *ledger, bool complete, struct braid_error *err);
/* Ends the closing pass. Unless that was clean, the next shard to run will make another. */
int ledger_close(struct ledger *ledger, bool clean, struct braid_error *err);
