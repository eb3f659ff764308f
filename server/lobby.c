#include "lobby.h"

#include <signal.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "log.h"
#include "reply.h"
#include "util.h"
#include "wire/text.h"

enum {
	/* While there are fewer processes before login, one is started without waiting for the
	 * peer, and reads the host's files meanwhile. */
	EAGER = 8,
	/* A process is safe from being displaced for so long, or, with the lobby half full: */
	GRACE_MS = 5000,
	SHORT_GRACE_MS = 1000,
	/* A process keeps to the login time by itself, unless its peer holds up a reply. */
	OVERTIME_MS = 10000,
	COMPLAINT_PAUSE_MS = 1000,
};

static size_t waiting(const struct roster *roster)
{
	return roster->counts[STAGE_SILENT] + roster->counts[STAGE_QUEUED];
}

/* A flood of connections must not fill the log's disk. */
static void complain(const union braid_address *peer, const char *text)
{
	static uint64_t next_ms, unlogged;
	char address[BRAID_ADDRESS_TEXT], others[64] = "";

	if (braid_now_ms() < next_ms) {
		unlogged++;
		return;
	}
	if (unlogged)
		snprintf(others, sizeof(others), " (and %ju others)", (uintmax_t)unlogged);
	log_line(LEVEL_WARN, "turned %s%s away: %s", braid_address_format_host(peer, address),
		 others, text);
	next_ms = braid_now_ms() + COMPLAINT_PAUSE_MS;
	unlogged = 0;
}

void lobby_dismiss(struct roster *roster, struct visitor *visitor, const char *text)
{
	complain(&visitor->peer, text);
	if (visitor->pid) {
		kill(visitor->pid, SIGKILL);
		roster_move(roster, visitor, STAGE_KILLED);
	} else {
		reply_turn_away(visitor->fd, text);
		roster_remove(roster, visitor);
	}
}

/* The oldest in a stage from the address that has the most connections. It must have more than
 * best, which may be null and is returned otherwise. */
static struct visitor *most_crowded(const struct roster *roster, enum stage stage,
				    struct visitor *best)
{
	struct visitor *one;

	TAILQ_FOREACH (one, &roster->stages[stage], entry)
		if (!best || roster->crowds[one->crowd] > roster->crowds[best->crowd])
			best = one;
	return best;
}

static bool displace(struct roster *roster, struct visitor *visitor)
{
	if (!visitor)
		return false;
	roster->events[EVENT_DISPLACED]++;
	lobby_dismiss(roster, visitor, "Too many connections are waiting to log in.");
	return true;
}

static bool displace_waiting(struct roster *roster)
{
	return displace(roster, most_crowded(roster, STAGE_QUEUED,
					     most_crowded(roster, STAGE_SILENT, nullptr)));
}

static bool is_listed(const char *list, const char *address)
{
	char start[BRAID_ADDRESS_TEXT];

	while (braid_scan_item(&list, start, sizeof(start)))
		if (strncasecmp(address, start, strlen(start)) == 0)
			return true;
	return false;
}

const char *lobby_objection(const struct options *options, const union braid_address *peer)
{
	char address[BRAID_ADDRESS_TEXT];

	braid_address_format_host(peer, address);
	if ((options->allow_from && !is_listed(options->allow_from, address)) ||
	    is_listed(options->deny_from, address))
		return "Connections from your address are not allowed.";
	if (options->connections_disabled || options->connections_max == 0)
		return options->offline_msg ? options->offline_msg : "The server is offline.";
	return nullptr;
}

static const char *objection(struct roster *roster, const struct server *server,
			     const union braid_address *peer)
{
	const char *text = lobby_objection(&server->options, peer);
	bool full = !text && roster_is_full(roster, &server->options);

	roster->events[EVENT_DENIED] += text != nullptr;
	roster->events[EVENT_FULL] += full;
	return full ? verdict_text(VERDICT_FULL) : text;
}

bool lobby_accept(struct roster *roster, const struct server *server, int socket)
{
	union braid_address peer;
	int fd = braid_net_accept(socket, &peer);

	if ((fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS) &&
	    !displace_waiting(roster)) {
		log_line(LEVEL_ERROR, "cannot accept a connection: %s", strerror(-fd));
		sleep(1);
	}
	if (fd < 0)
		return false;
	roster->events[EVENT_ACCEPTED]++;
	const char *text = objection(roster, server, &peer);

	if (text) {
		complain(&peer, text);
		reply_turn_away(fd, text);
	}
	while (!text && waiting(roster) >= server->waiting_max && displace_waiting(roster))
		;
	if (!text && braid_net_send(fd, server->greeting, strlen(server->greeting), 0) == 0 &&
	    roster_add(roster, fd, &peer))
		return true;
	close(fd);
	return false;
}

/* A health check leaves without a word. */
void lobby_hear(struct roster *roster, struct visitor *visitor)
{
	int unread = 0;

	ioctl(visitor->fd, FIONREAD, &unread);
	if (unread > 0)
		roster_move(roster, visitor, STAGE_QUEUED);
	else
		roster_remove(roster, visitor);
}

struct visitor *lobby_next(struct roster *roster, const struct options *options)
{
	size_t running = roster->counts[STAGE_LOGGING_IN];
	size_t most = (size_t)options->preauth_processes_max;
	bool pressed = 2 * roster->counts[STAGE_QUEUED] >= (size_t)options->preauth_waiting_max;
	struct visitor *best = nullptr, *one;

	TAILQ_FOREACH (one, &roster->stages[STAGE_QUEUED], entry)
		if (!best || roster->crowds[one->crowd] < roster->crowds[best->crowd])
			best = one;
	if (!best)
		return running < MIN(EAGER, most / 2)
			       ? TAILQ_LAST(&roster->stages[STAGE_SILENT], visitors)
			       : nullptr;
	if (running < most)
		return best;
	one = most_crowded(roster, STAGE_LOGGING_IN, nullptr);
	bool yields =
		one && braid_now_ms() - one->since_ms >= (pressed ? SHORT_GRACE_MS : GRACE_MS);

	return yields && displace(roster, one) ? best : nullptr;
}

void lobby_expire(struct roster *roster, const struct options *options)
{
	uint64_t now_ms = braid_now_ms();

	for (enum stage stage = 0; options->control_preauth_timeout > 0 && stage < STAGE_LOGGED_IN;
	     stage++) {
		uint64_t limit_ms = (uint64_t)options->control_preauth_timeout * 1000 +
				    (stage == STAGE_LOGGING_IN ? OVERTIME_MS : 0);

		for (struct visitor *one = TAILQ_FIRST(&roster->stages[stage]), *next; one;
		     one = next) {
			next = TAILQ_NEXT(one, entry);
			if (one->accepted_ms + limit_ms > now_ms)
				continue;
			roster->events[EVENT_TIMED_OUT]++;
			lobby_dismiss(roster, one, "Timed out; closing the connection.");
		}
	}
}

void lobby_clear(struct roster *roster, const char *text)
{
	for (enum stage stage = 0; stage < STAGE_LOGGED_IN; stage++)
		while (!TAILQ_EMPTY(&roster->stages[stage]))
			lobby_dismiss(roster, TAILQ_FIRST(&roster->stages[stage]), text);
}
