/* braid-net share: the daemon that the host's jobs report to. lib/cm/shares.h does the deciding. */
#include <poll.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "engine/door.h"
#include "engine/net.h"
#include "engine/share.h"
#include "net.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

enum { JOBS_MAX = 8192, USER_JOBS_MAX = 2048, USUAL_WEIGHT = 10, ALLOWANCES_MAX = 1024 };

struct member {
	struct braid_share_job job;
	bool answered; /* it has reported since its last grant */
};

struct daemon {
	struct braid_shares shares;
	struct {
		uid_t user; /* -1 for all others */
		uint32_t weight;
	} allowances[ALLOWANCES_MAX];
	size_t allowance_count;
	/* The listener, and then a descriptor for each member. */
	struct pollfd polled[1 + JOBS_MAX];
	struct member *members[JOBS_MAX];
	size_t count;
};

/* Each operand is USER=WEIGHT, where * stands for all others. */
static int take_allowance(struct daemon *daemon, char *operand, struct braid_error *err)
{
	char *equals = strrchr(operand, '=');
	uint64_t weight;

	if (!equals || !braid_parse_number(equals + 1, BRAID_SHARE_WEIGHT_MAX, &weight) ||
	    !weight || daemon->allowance_count == ALLOWANCES_MAX)
		return net_refuse(err,
				  "share takes up to %d of USER=WEIGHT, from 1 to %d, and not %s",
				  ALLOWANCES_MAX, BRAID_SHARE_WEIGHT_MAX, operand);
	*equals = '\0';
	bool all = strcmp(operand, "*") == 0;
	const struct passwd *account = all ? nullptr : getpwnam(operand);

	if (!all && !account)
		return net_refuse(err, "there is no account %s", operand);
	daemon->allowances[daemon->allowance_count].user = all ? (uid_t)-1 : account->pw_uid;
	daemon->allowances[daemon->allowance_count++].weight = (uint32_t)weight;
	return 0;
}

static uint32_t allowance_of(const struct daemon *daemon, uid_t user)
{
	uint32_t others = USUAL_WEIGHT;

	for (size_t i = 0; i < daemon->allowance_count; i++) {
		if (daemon->allowances[i].user == user)
			return daemon->allowances[i].weight;
		if (daemon->allowances[i].user == (uid_t)-1)
			others = daemon->allowances[i].weight;
	}
	return others;
}

/* A socket's file outlives its daemon. It is removed if nobody answers there. */
static void clear_away(const struct sockaddr_un *address, socklen_t len, int spare)
{
	struct stat st;

	if (*address->sun_path && lstat(address->sun_path, &st) == 0 && S_ISSOCK(st.st_mode) &&
	    connect(spare, (const struct sockaddr *)address, len) < 0 && errno == ECONNREFUSED)
		unlink(address->sun_path);
	close(spare);
}

static int open_listener(struct braid_error *err)
{
	const int type = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC;
	struct sockaddr_un address;
	socklen_t len = braid_share_address(&address);

	if (len == 0)
		return net_refuse(err, "BRAID_SHARE must be a path or @NAME, of 1 to %zu bytes",
				  sizeof(address.sun_path) - 1);
	clear_away(&address, len, socket(AF_UNIX, type, 0));
	umask(0); /* every user's jobs take part */
	int fd = socket(AF_UNIX, type, 0);
	bool bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, len) == 0 &&
		     listen(fd, SOMAXCONN) == 0;

	if (!*address.sun_path)
		*address.sun_path = '@';
	if (!bound)
		return braid_fail(err, BRAID_FAULT_NETWORK, EADDRINUSE, "cannot listen at %s: %m",
				  address.sun_path);
	printf("Sharing at %s\n", address.sun_path);
	fflush(stdout);
	return fd;
}

/* A job that is not taken goes on by itself. */
static void admit(struct daemon *daemon)
{
	int fd = accept4(daemon->polled->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
	size_t theirs = 0;

	if (fd < 0) {
		daemon->polled->events = 0; /* until the next period, lest it spin */
		return;
	}
	uid_t user = braid_door_peer_user(fd);

	for (size_t i = 0; i < daemon->count; i++)
		theirs += daemon->members[i]->job.user == user;
	struct member *member = daemon->count < JOBS_MAX && theirs < USER_JOBS_MAX
					? calloc(1, sizeof(*member))
					: nullptr;

	if (!member) {
		close(fd);
		return;
	}
	member->job.user = user;
	member->job.allowed = allowance_of(daemon, user);
	daemon->members[daemon->count++] = member;
	daemon->polled[daemon->count] = (struct pollfd){ .fd = fd, .events = POLLIN };
}

/* The last member takes its place. */
static void dismiss(struct daemon *daemon, size_t index)
{
	braid_shares_leave(&daemon->members[index]->job, braid_now_ms());
	free(daemon->members[index]);
	close(daemon->polled[1 + index].fd);
	daemon->polled[1 + index] = daemon->polled[daemon->count--];
	daemon->members[index] = daemon->members[daemon->count];
}

static bool grant(struct member *member, int fd)
{
	const struct braid_share_grant *granted = &member->job.grant;

	member->answered = false;
	return send(fd, granted, sizeof(*granted), MSG_NOSIGNAL) == sizeof(*granted);
}

/* A job that reports out of turn is dropped, so none can keep the daemon busy. */
static bool hear(struct daemon *daemon, struct member *member, int fd)
{
	struct braid_share_report report;
	bool first = !member->job.path;

	if (recv(fd, &report, sizeof(report), MSG_TRUNC) != sizeof(report) || member->answered ||
	    braid_shares_report(&daemon->shares, &member->job, &report) < 0)
		return false;
	member->answered = true;
	return !first || grant(member, fd);
}

static void step(struct daemon *daemon)
{
	braid_shares_step(&daemon->shares, braid_now_ms());
	for (size_t i = daemon->count; i-- > 0;)
		if (daemon->members[i]->answered &&
		    !grant(daemon->members[i], daemon->polled[1 + i].fd))
			dismiss(daemon, i);
	daemon->polled->events = POLLIN;
}

int share_run(const struct request *request, struct braid_error *err)
{
	static struct daemon daemon;

	for (int i = 0; i < request->count; i++)
		if (take_allowance(&daemon, request->operands[i], err) < 0)
			return -err->code;
	braid_file_raise_limit();
	*daemon.polled = (struct pollfd){ .fd = open_listener(err), .events = POLLIN };
	if (daemon.polled->fd < 0)
		return daemon.polled->fd;
	sd_notify(false, "READY=1");
	for (uint64_t due_ms = 0;;) {
		if (braid_now_ms() >= due_ms) {
			step(&daemon);
			due_ms = braid_now_ms() + BRAID_SHARE_PERIOD_MS;
		}
		bool idle = daemon.count == 0 && daemon.polled->events;
		int left_ms = (int)(due_ms - MIN(due_ms, braid_now_ms()));

		if (poll(daemon.polled, 1 + daemon.count, idle ? -1 : left_ms) <= 0)
			continue;
		for (size_t i = daemon.count; i-- > 0;)
			if (daemon.polled[1 + i].revents &&
			    !hear(&daemon, daemon.members[i], daemon.polled[1 + i].fd))
				dismiss(&daemon, i);
		if (daemon.polled->revents)
			admit(&daemon);
	}
}
