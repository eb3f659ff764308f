/* What the parts of one command share, and how they tell the user. Any thread may use it. */
#pragma once
#include <limits.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "engine/congestion.h"
#include "engine/engine.h"
#include "engine/job/order.h"
#include "engine/pace.h"
#include "store/fence.h"

enum change { CHANGE_NONE, CHANGE_NEW, CHANGE_CONTENT, CHANGE_ATTRIBUTES, CHANGE_DELETE };

/* What a source had and its copy lacks. */
enum loss {
	LOSS_ATTRIBUTES,
	LOSS_OWNERS,
	LOSS_XATTRS,
	LOSS_HARD_LINKS,
	LOSS_HOLES,
	LOSS_RELATIVE_LINKS,
	LOSS_FRACTIONS,
	LOSS_DELETIONS, /* they were not made, after an error at the source */
	LOSSES,
};

enum count {
	COUNT_BYTES,
	COUNT_BYTES_TOTAL,
	COUNT_FILES,
	COUNT_FILES_TOTAL,
	COUNT_UNCHANGED,
	COUNT_DELETED,
	COUNT_GAINS, /* rises whenever there is less left for another attempt to do */
	COUNTS,
};

/* What became of one name. Its strings last for the call. */
struct outcome {
	const char *source, *target;
	const char *name; /* below its root, or "." */
	unsigned root;	  /* its number and 1, or 0 if it is of the whole job */
	mode_t type;
	enum change change;
	uint64_t bytes;
	uint64_t started_us;	       /* when its bytes began to move, or 0 */
	const struct braid_error *err; /* null unless it failed */
	bool cut_off; /* it failed only because the job stopped, which is told once */
};

struct braid_reading;

struct context {
	struct order order; /* zeroed unless the command copies */
	struct braid_engine *engine;
	struct braid_pace pace;
	const struct braid_fence *fence; /* around the local files, or null */
	mode_t file_mode;		 /* for a file whose source has none */
	atomic_bool cancelled;

	_Atomic uint64_t counts[COUNTS];
	atomic_bool total_known;	/* the walk is over, and no source is a pipe */
	struct braid_controls controls; /* at the end that sends */
	atomic_uint losses;		/* a bit for each */

	void (*tell)(struct context *context, const struct outcome *outcome);
	/* At a client whose order traces. Its argument is the context. */
	void (*trace)(void *arg, struct braid_reading *reading);
};

static inline void context_lose(struct context *context, enum loss loss)
{
	context->losses |= 1U << loss;
}

/* -ECANCELED once the command has been interrupted. */
static inline int context_check(const struct context *context, struct braid_error *err)
{
	return braid_file_error(err, context->cancelled ? -ECANCELED : 0, "go on");
}
