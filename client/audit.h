/* Compares the two ends of a copy by their checksums. */
#pragma once
#include <pthread.h>

#include "engine/job/endpoint.h"

struct gridftp;

struct witness {
	struct gridftp *remote; /* or null for this host */
	const char *path;	/* at the server */
	int fd;			/* here, */
	const char *sum;	/* unless the bytes were summed as they passed */
};

struct comparison {
	struct witness source, target;
	enum braid_algorithm algorithm; /* BRAID_ALGORITHMS for none */
};

#define WHOLE_FILE ((struct braid_range){ 0, INT64_MAX })

/* Both ends read at the same time. -EBADMSG if they differ. */
int compare_sums(const struct comparison *comparison, struct braid_range range,
		 struct braid_error *err);
int witness_ask_sum(const struct witness *witness, enum braid_algorithm algorithm,
		    struct braid_range range, struct braid_error *err);
int witness_hear_sum(const struct witness *witness, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err);
int witness_size(const struct witness *witness, uint64_t *size, struct braid_error *err);

/* A server sums a file only after it has moved it, which can take as long again. So while a large
 * one moves, a thread with logins of its own compares the stretches that have arrived. */
struct audit {
	struct comparison comparison;
	const struct item *item;
	uint64_t started_ms;
	struct braid_ranges arrived;
	bool running;

	pthread_t thread;
	struct comparison aside; /* the thread's */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t ready, next; /* it has arrived up to here, and is taken up to there */
	bool ending, failed;
};

void audit_init(struct audit *audit, const struct comparison *comparison, const struct item *item);
/* More has arrived. These two take a null audit. */
void audit_note(struct audit *audit, const struct braid_ranges *arrived);
/* The same from a 111. */
void audit_note_marker(struct audit *audit, const char *text);
/* Compares what is left of the range, unless rc is negative, and disposes of the audit. */
int audit_finish(struct audit *audit, struct braid_range range, int rc, struct braid_error *err);
