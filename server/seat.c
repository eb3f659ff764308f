#include "seat.h"

#include <poll.h>
#include <unistd.h>

#include "engine/door.h"
#include "engine/net.h"
#include "util.h"

enum {
	ANSWER_MS = 30000,
	/* A stream may overtake the login that it joins. */
	JOIN_TRIES = 8,
	JOIN_PAUSE_US = 2000, /* doubles */
};

static struct seat own_seat, *seat = &own_seat;
static int door = -1;

const char *verdict_text(enum verdict verdict)
{
	return verdict == VERDICT_USER_FULL  ? "Too many connections of yours; try again later."
	       : verdict == VERDICT_NO_LOGIN ? "No such login."
					     : "Too many connections; try again later.";
}

void seat_take(struct seat *shared, int to_listener)
{
	seat = shared;
	door = to_listener;
}

/* *fd becomes the descriptor that came with the answer, or is negative. */
static enum verdict plead(const struct plea *plea, int *fd)
{
	struct pollfd answer = { .fd = door, .events = POLLIN };
	uint8_t verdict = VERDICT_FULL;
	size_t len;

	*fd = -1;
	if (braid_door_hand_over(door, -1, plea, sizeof(*plea)) == 0 &&
	    poll(&answer, 1, ANSWER_MS) > 0)
		*fd = braid_door_take_over(door, &verdict, sizeof(verdict), &len);
	return verdict;
}

enum verdict seat_plead_login(const struct passwd *account, const char *subject, const char *id)
{
	struct plea plea = { .uid = account->pw_uid };
	int none;

	if (door < 0)
		return VERDICT_GRANTED;
	snprintf(plea.user, sizeof(plea.user), "%s", account->pw_name);
	snprintf(plea.subject, sizeof(plea.subject), "%s", subject);
	snprintf(plea.id, sizeof(plea.id), "%s", id ? id : "");
	enum verdict verdict = plead(&plea, &none);

	if (!id) {
		close(door);
		door = -1;
	}
	return verdict;
}

int seat_door(void)
{
	return door;
}

enum verdict seat_plead_join(const char *id, int fd, struct braid_blob early)
{
	struct plea plea = { .joins = true };
	enum verdict verdict = VERDICT_NO_LOGIN;
	int theirs = -1;

	snprintf(plea.id, sizeof(plea.id), "%s", id);
	for (unsigned i = 0; door >= 0 && verdict == VERDICT_NO_LOGIN && i < JOIN_TRIES; i++) {
		if (i > 0)
			usleep((unsigned)JOIN_PAUSE_US << (i - 1));
		verdict = plead(&plea, &theirs);
	}
	if (verdict != VERDICT_GRANTED)
		return verdict;
	int rc = braid_door_hand_over(theirs, fd, early.bytes, early.len);

	close(theirs);
	return rc < 0 ? VERDICT_NO_LOGIN : VERDICT_GRANTED;
}

struct braid_quota *seat_quotas(void)
{
	return seat->quotas;
}

void seat_count(enum tally tally)
{
	seat->tallies[tally]++;
	if (tally == TALLY_FILES_SENT || tally == TALLY_FILES_RECEIVED)
		seat->files++;
}

void seat_set_idle(bool idle)
{
	seat->idle_since_ms = idle ? braid_now_ms() : 0;
}

void seat_begin_transfer(bool receives, const char *path)
{
	snprintf(seat->path, sizeof(seat->path), "%s", path);
	seat->bytes = seat->files = 0;
	seat->receives = receives;
	seat->began_ms = braid_now_ms();
}

/* The count of a file that is begun again goes back, and a counter must not. */
void seat_moved(uint64_t bytes)
{
	if (!seat->began_ms || bytes <= seat->bytes)
		return;
	seat->tallies[TALLY_BYTES_SENT + seat->receives] += bytes - seat->bytes;
	seat->bytes = bytes;
}

void seat_end_transfer(void)
{
	seat->began_ms = 0;
}
