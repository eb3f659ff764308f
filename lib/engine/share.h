/* A job's side of 'braid-net share': it reports what the kernel says of its streams, and keeps to
 * the rate that it is granted. With no such daemon, or once that has gone, the job is on its own.
 */
#pragma once
#include <pthread.h>
#include <sys/un.h>

#include "cm/shares.h"
#include "engine/pace.h"
#include "engine/sample.h"
#include "sched/growth.h"
#include "wire/address.h"

/* A stream, as the share sees it. */
struct braid_share_member {
	LIST_ENTRY(braid_share_member) entry;
	int fd;
	bool multipath, listed;
	struct braid_delivery seen;
};

struct braid_share {
	_Atomic uint32_t weight; /* 0 counts as 1 */
	struct braid_pace *pace;
	struct braid_quota quota;

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t changed;
	LIST_HEAD(, braid_share_member) members;
	union braid_address destination; /* of the oldest of them */
	pthread_t thread;
	int fd; /* or -1 */
	bool has_thread, closing;
	uint64_t tried_ms, sampled_us;
	uint64_t delivered; /* by streams that have left since the last report */
	double backlog;	    /* how many of the streams have had to wait for the network, of late */
	uint32_t known_streams, proved_streams;
};

/* Nothing is tried until there is a stream. The pace must outlive the share. */
void braid_share_init(struct braid_share *share, struct braid_pace *pace, uint32_t weight);
/* Every member must have left. */
void braid_share_dispose(struct braid_share *share);

/* Any thread may call these three, and they take a null share. */
void braid_share_add(struct braid_share *share, struct braid_share_member *member, int fd,
		     bool multipath, const union braid_address *remote);
/* Before its descriptor is closed. It need not have been added. */
void braid_share_remove(struct braid_share *share, struct braid_share_member *member);
/* Starts a path's growth at the streams that other jobs have needed, and tells the host its result.
 */
void braid_share_guide(struct braid_share *share, struct braid_growth *growth, uint64_t now_us);

/* Whether a daemon would answer. */
bool braid_share_is_served(void);
/* Where the daemon listens: at BRAID_SHARE, which is a path or @NAME, or else at the usual name.
 * Returns the address's length, or 0 if the variable is empty or too long. */
socklen_t braid_share_address(struct sockaddr_un *address);
