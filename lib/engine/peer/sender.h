/* Inside the end that has the source. One thread walks, one or a crew sends the small files that
 * were wanted after all, and each request about a large file has one of its own. */
#pragma once
#include "engine/peer/talk.h"

struct sender {
	struct peer *peer;
	struct endpoint *source; /* its threads have clones */
	names_fn *names;
	void *names_arg;
	uint8_t key[BRAID_TLS_SECRET]; /* for tickets */
	_Atomic(enum enclosure) enclosure;
	atomic_bool is_slow; /* small files have kept their readers waiting */

	pthread_mutex_t lock; /* over the requests */
	pthread_cond_t ended;
	LIST_HEAD(, request) requests;
	unsigned request_count;
};

/* One thread's means to send findings. */
struct courier {
	struct sender *sender;
	struct endpoint *source;
	enum braid_pipe_id pipe;
	struct braid_codec message;
	unsigned slow_reads; /* more than quick ones, lately */
	uint8_t content[SMALL_MAX + 1];
};

/* It reads through a clone of the sender's source. Returns null without memory. */
struct courier *courier_new(struct sender *sender, enum braid_pipe_id pipe);
/* Takes null. */
void courier_free(struct courier *courier);
int courier_dispatch(struct courier *courier, struct finding *finding, enum enclosure enclosure);
/* wants.c: a thread's function, which takes a courier for SMALL. */
void *courier_serve_wants(void *arg);

/* The receiver is served only what it has been offered, which it shows by its ticket. Returns
 * false if it cannot. */
bool sender_locate(const struct sender *sender, const struct ask *ask, struct place *place,
		   char path[PATH_MAX]);
void sender_log(const struct sender *sender, const char *path, uint64_t bytes, uint64_t started_us,
		const struct braid_error *err);

/* request.c. Each takes a message of TALK; the first keeps its memory. */
int sender_start_request(struct sender *sender, struct braid_codec *message,
			 struct braid_error *err);
void sender_close_request(struct sender *sender, struct braid_codec *message);
/* After the link has ended. */
void sender_await_requests(struct sender *sender);
