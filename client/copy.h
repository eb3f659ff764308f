/* Inside braid cp and braid sync. */
#pragma once
#include "client.h"
#include "lists.h"
#include "progress.h"

struct copy {
	struct client client;
	struct braid_url *urls; /* the sources, and then the target */
	size_t count;
	const struct braid_url *source, *target; /* of the job in hand */
	struct name_list selection;
	FILE *trace; /* or null */
	uint64_t trace_started_us;
	FILE *failures;		/* or null */
	atomic_bool unfinished; /* a job stopped before it had tried every name */
	struct progress progress;
};

/* order.c: returns false, having said why, if the command makes no sense. */
bool copy_prepare(struct copy *copy);
/* Why that source cannot go to that target, or null. */
const char *copy_objection(const struct order *order, const struct braid_url *source,
			   const struct braid_url *target);
/* The name that a source keeps inside a directory; empty if it stands for its contents. */
const char *copy_own_name(const struct braid_url *source);

/* attempts.c: runs a job for each site among the sources, each until it is done or hopeless. */
void copy_run(struct copy *copy);
/* One of them, from copy->source to copy->target. Returns whether it got to try every name. */
bool copy_run_job(struct copy *copy);

/* copy.c: calls run on a thread, while this one takes signals and calls tick a few times a second.
 */
void copy_supervise(struct copy *copy, void (*run)(struct copy *copy),
		    void (*tick)(struct copy *copy));

/* trace.c: the first returns false, having said why, if the file cannot be made. */
bool copy_open_trace(struct copy *copy);
void copy_close_trace(struct copy *copy);

/* outcomes.c */
void copy_tell(struct context *context, const struct outcome *outcome);
void copy_close_failures(struct copy *copy);
void copy_tell_losses(const struct copy *copy);
