#include "engine/share.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/door.h"
#include "engine/net.h"
#include "engine/worker.h"
#include "util.h"

#define VARIABLE "BRAID_SHARE"
static constexpr double HUNGRY = 0.4;

enum {
	PATIENCE_MS = 1000, /* with a daemon that has stopped answering */
	RETRY_MS = 1000,
};

socklen_t braid_share_address(struct sockaddr_un *address)
{
	const char *name = getenv(VARIABLE);
	size_t len = strlen(name = name ? name : BRAID_SHARE_SOCKET);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (len == 0 || len >= sizeof(address->sun_path))
		return 0;
	memcpy(address->sun_path, name, len);
	if (*name == '@')
		*address->sun_path = '\0';
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
}

/* Anyone could take the usual name, and so it counts only if root or this user has. */
static int dial(void)
{
	struct sockaddr_un address;
	socklen_t len = braid_share_address(&address);
	int fd = len ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;

	if (fd < 0)
		return -1;
	if (connect(fd, (struct sockaddr *)&address, len) == 0) {
		uid_t owner = braid_door_peer_user(fd);

		if (getenv(VARIABLE) || owner == 0 || owner == geteuid())
			return fd;
	}
	close(fd);
	return -1;
}

bool braid_share_is_served(void)
{
	int fd = dial();

	return fd >= 0 && close(fd) == 0;
}

/* What a stream has done since it was last looked at. */
static struct braid_delivery look_at(struct braid_share_member *member)
{
	struct braid_delivery now = braid_net_delivery(member->fd, member->multipath), news = now;

	now.bytes = MAX(now.bytes, member->seen.bytes);
	news.bytes = now.bytes - member->seen.bytes;
	news.stalled_us -= MIN(now.stalled_us, member->seen.stalled_us);
	member->seen = now;
	return news;
}

static bool held_otherwise(struct braid_pace *pace)
{
	const struct braid_quota *servers = pace->quotas[BRAID_BY_SERVER];

	return atomic_exchange(&pace->own.held, false) || (servers && servers->held);
}

/* Needs the lock. */
static struct braid_share_report compose(struct braid_share *share)
{
	uint64_t now_us = braid_now_us(), elapsed_us = now_us - share->sampled_us + 1;
	struct braid_share_report report = { .version = BRAID_SHARE_VERSION,
					     .weight = MAX(share->weight, 1),
					     .streams = share->proved_streams,
					     .held = atomic_exchange(&share->quota.held, false) };
	struct braid_share_member *member;
	unsigned streams = 0, waiting = 0;
	size_t len;

	LIST_FOREACH (member, &share->members, entry) {
		struct braid_delivery news = look_at(member);

		share->delivered += news.bytes;
		streams++;
		waiting += news.unsent > 0 && news.stalled_us < elapsed_us / 2;
		if (news.min_rtt_us && (!report.rtt_us || news.min_rtt_us < report.rtt_us))
			report.rtt_us = news.min_rtt_us;
	}
	double backlog = report.held				   ? 1
			 : !streams || held_otherwise(share->pace) ? 0
								   : (double)waiting / streams;
	const uint8_t *host = braid_address_host(&share->destination, &len);

	share->backlog += (backlog - share->backlog) / 3;
	report.hungry = share->backlog > HUNGRY;
	memcpy(report.host, host, len);
	/* A job's first grants come too soon for a rate to mean anything. */
	if (elapsed_us < BRAID_SHARE_PERIOD_MS * UINT64_C(1000) / 4)
		return report;
	report.rate = (uint64_t)((double)share->delivered * 1e6 / (double)elapsed_us);
	share->delivered = 0;
	share->sampled_us = now_us;
	return report;
}

static void pause_for(struct braid_share *share, int timeout_ms)
{
	struct timespec deadline = braid_deadline(timeout_ms);

	if (!share->closing)
		pthread_cond_clockwait(&share->changed, &share->lock, CLOCK_MONOTONIC, &deadline);
}

/* One report and its grant. Needs the lock, and lets go of it meanwhile. */
static bool trade(struct braid_share *share)
{
	struct braid_share_report report = compose(share);
	struct pollfd answer = { .fd = share->fd, .events = POLLIN };
	struct braid_share_grant grant;

	pthread_mutex_unlock(&share->lock);
	bool granted = send(answer.fd, &report, sizeof(report), MSG_NOSIGNAL) == sizeof(report) &&
		       poll(&answer, 1, PATIENCE_MS) > 0 &&
		       recv(answer.fd, &grant, sizeof(grant), 0) == sizeof(grant);

	pthread_mutex_lock(&share->lock);
	if (granted) {
		share->quota.rate = MIN(grant.rate, BRAID_RATE_MAX);
		share->known_streams = MIN(grant.streams, BRAID_GROWTH_MAX);
	}
	return granted;
}

/* The daemon knows a job by its connection, which lasts while there are streams to one host. */
static void converse(struct braid_share *share)
{
	union braid_address destination = share->destination;
	struct braid_share_member *member;
	bool answered = true;

	LIST_FOREACH (member, &share->members, entry)
		look_at(member);
	share->delivered = 0;
	share->sampled_us = braid_now_us();
	share->backlog = 1;
	while (answered && !share->closing && !LIST_EMPTY(&share->members) &&
	       braid_address_same_host(&destination, &share->destination))
		answered = trade(share);
	share->quota.rate = 0;
	close(share->fd);
	share->fd = -1;
	if (!answered)
		pause_for(share, RETRY_MS);
}

static void *run(void *arg)
{
	struct braid_share *share = arg;

	pthread_mutex_lock(&share->lock);
	while (!share->closing) {
		if (share->fd < 0 && LIST_EMPTY(&share->members))
			pthread_cond_wait(&share->changed, &share->lock);
		else if (share->fd >= 0 || (share->fd = dial()) >= 0)
			converse(share);
		else
			pause_for(share, RETRY_MS);
	}
	pthread_mutex_unlock(&share->lock);
	return nullptr;
}

void braid_share_init(struct braid_share *share, struct braid_pace *pace, uint32_t weight)
{
	*share = (struct braid_share){ .weight = weight,
				       .pace = pace,
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .changed = PTHREAD_COND_INITIALIZER,
				       .fd = -1 };
	pace->quotas[BRAID_BY_HOST] = &share->quota;
}

void braid_share_dispose(struct braid_share *share)
{
	pthread_mutex_lock(&share->lock);
	share->closing = true;
	if (share->fd >= 0)
		shutdown(share->fd, SHUT_RDWR);
	pthread_cond_signal(&share->changed);
	pthread_mutex_unlock(&share->lock);
	if (share->has_thread)
		pthread_join(share->thread, nullptr);
	if (share->fd >= 0)
		close(share->fd);
	share->pace->quotas[BRAID_BY_HOST] = nullptr;
}

/* A host without the daemon costs a job no thread. */
static void start(struct braid_share *share)
{
	if (share->tried_ms && braid_now_ms() - share->tried_ms < RETRY_MS)
		return;
	share->tried_ms = braid_now_ms();
	share->fd = dial();
	share->has_thread = share->fd >= 0 && braid_thread_start(&share->thread, run, share) == 0;
	if (share->fd >= 0 && !share->has_thread) {
		close(share->fd);
		share->fd = -1;
	}
}

void braid_share_add(struct braid_share *share, struct braid_share_member *member, int fd,
		     bool multipath, const union braid_address *remote)
{
	if (!share || !remote->any.sa_family)
		return;
	*member = (struct braid_share_member){ .fd = fd, .multipath = multipath, .listed = true };
	pthread_mutex_lock(&share->lock);
	if (LIST_EMPTY(&share->members)) {
		share->destination = *remote;
		pthread_cond_signal(&share->changed);
	}
	LIST_INSERT_HEAD(&share->members, member, entry);
	if (!share->has_thread)
		start(share);
	pthread_mutex_unlock(&share->lock);
}

void braid_share_remove(struct braid_share *share, struct braid_share_member *member)
{
	if (!share || !member->listed)
		return;
	pthread_mutex_lock(&share->lock);
	if (share->fd >= 0)
		share->delivered += look_at(member).bytes;
	LIST_REMOVE(member, entry);
	member->listed = false;
	pthread_mutex_unlock(&share->lock);
}

void braid_share_guide(struct braid_share *share, struct braid_growth *growth, uint64_t now_us)
{
	if (!share)
		return;
	pthread_mutex_lock(&share->lock);
	if (share->known_streams > growth->streams && !growth->best_rate)
		*growth = (struct braid_growth){ .streams = share->known_streams,
						 .since_us = now_us };
	share->proved_streams = growth->proved;
	pthread_mutex_unlock(&share->lock);
}
