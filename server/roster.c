#include "roster.h"

#include <isa-l/crc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/door.h"
#include "log.h"
#include "util.h"

void roster_init(struct roster *roster)
{
	*roster = (struct roster){};
	for (enum stage stage = 0; stage < STAGES; stage++)
		TAILQ_INIT(&roster->stages[stage]);
}

static void close_fd(struct visitor *visitor)
{
	if (visitor->fd >= 0)
		close(visitor->fd);
	visitor->fd = -1;
}

void roster_close(const struct roster *roster)
{
	const struct visitor *visitor;

	for (enum stage stage = 0; stage < STAGES; stage++)
		TAILQ_FOREACH (visitor, &roster->stages[stage], entry)
			if (visitor->fd >= 0)
				close(visitor->fd);
}

size_t roster_size(const struct roster *roster)
{
	size_t size = 0;

	for (enum stage stage = 0; stage < STAGES; stage++)
		size += roster->counts[stage];
	return size;
}

static void enter(struct roster *roster, struct visitor *visitor, enum stage stage)
{
	visitor->stage = stage;
	visitor->since_ms = braid_now_ms();
	TAILQ_INSERT_TAIL(&roster->stages[stage], visitor, entry);
	roster->counts[stage]++;
	roster->crowds[visitor->crowd] += stage <= STAGE_LOGGING_IN;
}

static void leave(struct roster *roster, struct visitor *visitor)
{
	TAILQ_REMOVE(&roster->stages[visitor->stage], visitor, entry);
	roster->counts[visitor->stage]--;
	roster->crowds[visitor->crowd] -= visitor->stage <= STAGE_LOGGING_IN;
}

struct visitor *roster_add(struct roster *roster, int fd, const union braid_address *peer)
{
	struct visitor *visitor = malloc(sizeof(*visitor));
	size_t len;
	const uint8_t *host = braid_address_host(peer, &len);

	if (!visitor) {
		log_no_memory();
		return nullptr;
	}
	/* One IPv6 host may have a whole /64. */
	*visitor = (struct visitor){ .peer = *peer,
				     .fd = fd,
				     .accepted_ms = braid_now_ms(),
				     .crowd = crc32_gzip_refl(0, host, MIN(len, 8)) % CROWDS };
	enter(roster, visitor, STAGE_SILENT);
	return visitor;
}

void roster_move(struct roster *roster, struct visitor *visitor, enum stage stage)
{
	leave(roster, visitor);
	enter(roster, visitor, stage);
}

void roster_remove(struct roster *roster, struct visitor *visitor)
{
	for (enum tally i = 0; visitor->seat && i < TALLIES; i++)
		roster->tallies[i] += visitor->seat->tallies[i];
	if (visitor->seat)
		munmap(visitor->seat, sizeof(*visitor->seat));
	close_fd(visitor);
	leave(roster, visitor);
	free(visitor);
}

void roster_dispose(struct roster *roster)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		for (struct visitor *one = TAILQ_FIRST(&roster->stages[stage]), *next; one;
		     one = next) {
			next = TAILQ_NEXT(one, entry);
			roster_remove(roster, one);
		}
	}
}

enum stage roster_bury(struct roster *roster, pid_t pid)
{
	struct visitor *visitor;

	for (enum stage stage = STAGE_LOGGING_IN; stage < STAGES; stage++)
		TAILQ_FOREACH (visitor, &roster->stages[stage], entry) {
			if (visitor->pid == pid) {
				roster_remove(roster, visitor);
				return stage;
			}
		}
	return STAGES;
}

pid_t roster_fork(struct roster *roster, struct visitor *visitor, int *fd)
{
	struct seat *seat = mmap(nullptr, sizeof(*seat), PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int doors[2] = { -1, -1 };

	if (seat == MAP_FAILED)
		return -1;
	pid_t pid = socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, doors) < 0 ? -1 : fork();

	if (pid == 0) {
		*fd = visitor->fd;
		visitor->fd = doors[0];
		seat_take(seat, doors[1]);
		return 0;
	}
	if (pid < 0) {
		int cause = errno;

		munmap(seat, sizeof(*seat));
		close(doors[0]);
		close(doors[1]);
		errno = cause;
		return -1;
	}
	close(doors[1]);
	close(visitor->fd);
	visitor->fd = doors[0];
	visitor->pid = pid;
	/* No later process may see this one's seat. */
	if (madvise(seat, sizeof(*seat), MADV_DONTFORK) < 0)
		kill(pid, SIGKILL);
	visitor->seat = seat;
	roster_move(roster, visitor, STAGE_LOGGING_IN);
	return pid;
}

static bool reaches(size_t count, int limit)
{
	return limit != UNSET && count >= (size_t)limit;
}

bool roster_is_full(const struct roster *roster, const struct options *options)
{
	return reaches(roster->counts[STAGE_LOGGED_IN], options->connections_max);
}

/* A new login has the least, until the listener next allots the rates. */
static void ration(struct seat *seat)
{
	for (size_t way = 0; way < BRAID_COUNT(seat->quotas); way++) {
		seat->quotas[way].rate = SEAT_LEAST_RATE;
		seat->quotas[way].held = true;
	}
}

/* A user is a certificate's subject, since many may share one account. */
static enum verdict judge_login(struct roster *roster, struct visitor *visitor,
				const struct plea *plea, const struct options *options)
{
	const struct visitor *other;
	size_t same = 0;

	braid_sha256(plea->subject, strnlen(plea->subject, sizeof(plea->subject)),
		     visitor->identity);
	TAILQ_FOREACH (other, &roster->stages[STAGE_LOGGED_IN], entry)
		same += memcmp(other->identity, visitor->identity, sizeof(other->identity)) == 0;
	if (reaches(same, options->user_connections_max))
		return VERDICT_USER_FULL;
	memcpy(visitor->user, plea->user, sizeof(visitor->user) - 1);
	visitor->uid = plea->uid;
	memcpy(visitor->id, plea->id, sizeof(visitor->id) - 1);
	if (options_limit_rates(options))
		ration(visitor->seat);
	roster_move(roster, visitor, STAGE_LOGGED_IN);
	roster->events[EVENT_LOGIN]++;
	return VERDICT_GRANTED;
}

static int door_of_login(const struct roster *roster, const struct plea *plea)
{
	const struct visitor *login;

	TAILQ_FOREACH (login, &roster->stages[STAGE_LOGGED_IN], entry)
		if (strncmp(login->id, plea->id, sizeof(plea->id)) == 0)
			return login->fd;
	return -1;
}

void roster_hear(struct roster *roster, struct visitor *visitor, const struct options *options)
{
	struct plea plea;
	uint8_t verdict;
	int door = -1;

	if (recv(visitor->fd, &plea, sizeof(plea), MSG_DONTWAIT) != sizeof(plea))
		return;
	if (roster_is_full(roster, options))
		verdict = VERDICT_FULL;
	else if (plea.joins)
		verdict = (door = door_of_login(roster, &plea)) < 0 ? VERDICT_NO_LOGIN
								    : VERDICT_GRANTED;
	else
		verdict = (uint8_t)judge_login(roster, visitor, &plea, options);
	roster->events[EVENT_FULL] += verdict == VERDICT_FULL;
	roster->events[EVENT_USER_FULL] += verdict == VERDICT_USER_FULL;
	braid_door_hand_over(visitor->fd, door, &verdict, sizeof(verdict));
	if (visitor->stage == STAGE_LOGGED_IN && !*visitor->id)
		close_fd(visitor);
}

bool roster_is_busy(const struct roster *roster, uint64_t lull_ms)
{
	uint64_t now_ms = braid_now_ms();
	const struct visitor *login;

	TAILQ_FOREACH (login, &roster->stages[STAGE_LOGGED_IN], entry) {
		uint64_t since_ms = login->seat->idle_since_ms;

		if (since_ms == 0 || since_ms + lull_ms > now_ms)
			return true;
	}
	return false;
}

void roster_signal_all(const struct roster *roster, int signal_number)
{
	const struct visitor *visitor;

	for (enum stage stage = STAGE_LOGGING_IN; stage < STAGES; stage++)
		TAILQ_FOREACH (visitor, &roster->stages[stage], entry)
			kill(visitor->pid, signal_number);
}

uint64_t roster_tally(const struct roster *roster, enum tally tally)
{
	uint64_t sum = roster->tallies[tally];
	const struct visitor *visitor;

	for (enum stage stage = STAGE_LOGGING_IN; stage < STAGES; stage++)
		TAILQ_FOREACH (visitor, &roster->stages[stage], entry)
			sum += visitor->seat->tallies[tally];
	return sum;
}
