/* Inside the end that has the target. One thread takes in the findings, one the small files that
 * were wanted after all, and one the answers to the lanes' requests. */
#pragma once
#include "engine/job/intake.h"
#include "engine/peer/talk.h"

struct receiver {
	struct peer *peer;
	struct intake intake;

	/* The intake's thread: */
	enum enclosure enclosure; /* that the sender was last asked for */
	unsigned misfits;	  /* small files in a row for which that was wrong */
	struct braid_codec want;
	pthread_t collector;
	bool collecting;
	_Atomic uint64_t wanted;

	pthread_mutex_t lock; /* over the rest */
	LIST_HEAD(, question) questions;
	uint32_t last_number;
	pthread_cond_t landed;
};

/* The job's source. Returns null without memory. */
struct endpoint *receiver_source(struct receiver *receiver);
bool receiver_foresee(struct receiver *receiver, const struct item *item);
void receiver_take_answer(struct receiver *receiver, struct braid_codec *message);
