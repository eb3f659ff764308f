/* How the TCP jobs of one host split each path by weight. Pure: the caller keeps the time.
 *
 * The kernel finds what a path can carry. The job that is furthest behind is never held back, so it
 * fills the path, and what all of them get delivered is the estimate. The others are held to their
 * part of that, less the further ahead they are. docs/shares.md has the reasons. */
#pragma once
#include <stdint.h>
#include <sys/queue.h>

#define BRAID_SHARE_SOCKET "@braid-share"

enum {
	BRAID_SHARE_VERSION = 1,
	BRAID_SHARE_PERIOD_MS = 100,
	BRAID_SHARE_WEIGHT_MAX = 1000,
};

/* Each of these two is one packet on a Unix socket. A job reports first, and then answers each
 * grant. */
struct braid_share_report {
	uint32_t version, weight;
	uint64_t rate;	  /* bytes a second that the peer has acknowledged, since the last report */
	uint32_t rtt_us;  /* the least seen */
	uint32_t streams; /* that have proved enough for the path, or 0 */
	uint32_t hungry;  /* only the network, or its grant, keeps it from sending more */
	uint32_t held;	  /* its grant has, since the last report */
	uint8_t host[16]; /* the destination; an IPv4 address is followed by zeros */
};

struct braid_share_grant {
	uint64_t rate; /* 0 for no limit */
	/* What the host knows of the path, or 0: */
	uint64_t path_rate;
	uint32_t rtt_us, streams;
};

/* Set the first two in a zeroed one. */
struct braid_share_job {
	uint32_t user;
	uint32_t allowed; /* weight, for all of that user's jobs on a path together */
	struct braid_share_grant grant;

	struct braid_share_path *path; /* null until it has reported */
	LIST_ENTRY(braid_share_job) entry;
	struct braid_share_report report;
	unsigned silent_periods;
	double rate;   /* smoothed */
	double weight; /* as far as it is allowed */
	double lead;   /* over the job that is furthest behind, in bytes for each weight */
	double pulse;  /* the part of its grant that only tries the path */
};

/* Zeroed is empty. */
struct braid_shares {
	LIST_HEAD(, braid_share_path) paths;
};

/* A job's first report gives it its first grant. Returns 0, -EPROTO or -ENOMEM. */
int braid_shares_report(struct braid_shares *shares, struct braid_share_job *job,
			const struct braid_share_report *report);
void braid_shares_leave(struct braid_share_job *job, uint64_t now_ms);
/* Call it once a period. It renews every job's grant. */
void braid_shares_step(struct braid_shares *shares, uint64_t now_ms);
/* Every job must have left. */
void braid_shares_dispose(struct braid_shares *shares);
