/* The listener's loop: signals, systemd, and whatever has become readable. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "enquiry.h"
#include "lobby.h"
#include "log.h"
#include "rates.h"
#include "sockets.h"
#include "util.h"

enum {
	TICK_MS = 100,
	/* A GridFTP job is many commands. While draining, it counts as over after such a pause. */
	LULL_MS = 2000,
	ENDING_MS = 10000, /* for the logins to die once they have been told to */
	BURST = 32,	   /* connections or processes in one turn of the loop */
};

/* What is polled: these, then the clients' sockets, then the visitors. */
enum { SIGNALS, METRICS, STATUS, FIXED };

struct listener {
	struct server *server;
	const struct invocation *invocation;
	int signals;
	struct sockets sockets;
	struct roster roster;
	struct enquiries enquiries;
	struct pollfd *polled;
	size_t polled_room;
	enum { SERVING, DRAINING, ENDING, ENDED } phase;
	uint64_t phase_ends_ms;
	uint64_t allotted_us,
		allotted_logins; /* when rates were last given, and EVENT_LOGIN then */
	uint64_t watchdog_ms, watchdog_due_ms; /* 0 without one */
};

/* In a new process. */
static void leave(void *arg)
{
	struct listener *listener = arg;
	sigset_t none;

	roster_close(&listener->roster);
	sockets_close(&listener->sockets);
	close(listener->signals);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, nullptr);
}

static void start_session(struct listener *listener, struct visitor *visitor)
{
	const struct options *options = &listener->server->options;
	union braid_address local;
	struct braid_error err;
	int fd = -1;
	pid_t pid = roster_fork(&listener->roster, visitor, &fd);

	if (pid < 0) {
		snprintf(err.text, sizeof(err.text), "The server cannot start a process: %m.");
		lobby_dismiss(&listener->roster, visitor, err.text);
	}
	if (pid != 0)
		return;
	leave(listener);
	if (options->log_unique && log_open(options, &err) < 0)
		log_line(LEVEL_ERROR, "%s", err.text);
	if (braid_net_local_address(fd, &local) < 0)
		_exit(0);
	session_run(listener->server, fd, &local, &visitor->peer, visitor->accepted_ms);
}

static void allot(struct listener *listener)
{
	uint64_t now_us = braid_now_us();

	rates_allot(&listener->roster, &listener->server->options, now_us - listener->allotted_us);
	listener->allotted_us = now_us;
	listener->allotted_logins = listener->roster.events[EVENT_LOGIN];
}

static void reload(struct listener *listener)
{
	struct server *server = listener->server, fresh;
	struct braid_error err;

	sd_notify(false, "RELOADING=1");
	if (server_load_again(&fresh, listener->invocation, &err) < 0) {
		struct braid_error cause = err;

		/* The logs may have been rotated all the same. */
		if (log_open(&server->options, &err) < 0)
			log_line(LEVEL_ERROR, "%s", err.text);
		log_line(LEVEL_ERROR, "kept the old settings: %s", cause.text);
		listener->roster.events[EVENT_BAD_RELOAD]++;
		server_dispose(&fresh);
	} else {
		if (sockets_differ(&server->options, &fresh.options))
			log_line(LEVEL_WARN, "the addresses to listen at change only at a restart");
		server_dispose(server);
		*server = fresh;
		allot(listener);
		server_tell_warnings(server, true);
		log_line(LEVEL_INFO, "reloaded the settings");
		listener->roster.events[EVENT_RELOAD]++;
	}
	sd_notify(false, "READY=1");
}

/* Each request to stop, like each time that runs out, moves on by one phase. */
static void advance(struct listener *listener)
{
	int seconds = listener->server->options.drain_timeout;
	size_t logins = listener->roster.counts[STAGE_LOGGED_IN];

	if (++listener->phase == DRAINING) {
		sd_notifyf(false, "STOPPING=1\nSTATUS=Waiting for %zu logins to finish", logins);
		log_line(LEVEL_INFO, "stopping, once %zu logins have finished", logins);
		sockets_close_clients(&listener->sockets);
		lobby_clear(&listener->roster, "The server is stopping.");
		listener->phase_ends_ms =
			seconds == UNSET ? UINT64_MAX : braid_now_ms() + (uint64_t)seconds * 1000;
		return;
	}
	if (listener->phase == ENDING && roster_is_busy(&listener->roster, 0))
		log_line(LEVEL_WARN, "stopping in the middle of transfers, which can be resumed");
	roster_signal_all(&listener->roster, listener->phase == ENDING ? SIGTERM : SIGKILL);
	listener->phase_ends_ms = braid_now_ms() + ENDING_MS;
}

static void reap(struct listener *listener)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		enum stage stage = roster_bury(&listener->roster, pid);
		bool enquired = enquiry_bury(&listener->enquiries, pid);

		/* An enquiry that was ended to make room is in neither list. */
		if (!WIFSIGNALED(status) || listener->phase >= ENDING ||
		    (stage >= STAGE_KILLED && !enquired))
			continue;
		log_line(LEVEL_ERROR, "process %d died: %s", pid, strsignal(WTERMSIG(status)));
		listener->roster.events[EVENT_CRASH]++;
	}
}

static void take_signals(struct listener *listener)
{
	struct signalfd_siginfo info;

	while (read(listener->signals, &info, sizeof(info)) > 0)
		if (info.ssi_signo == SIGCHLD)
			reap(listener);
		else if (info.ssi_signo == SIGHUP && listener->phase == SERVING)
			reload(listener);
		else if (info.ssi_signo != SIGHUP && listener->phase < ENDED)
			advance(listener);
}

/* The stages whose descriptors are polled, in that order. */
static const enum stage heard[] = { STAGE_SILENT, STAGE_LOGGING_IN };

/* Returns how many there are to poll, or 0 without memory. */
static size_t list_polled(struct listener *listener)
{
	const struct sockets *sockets = &listener->sockets;
	const struct roster *roster = &listener->roster;
	size_t count = FIXED + sockets->count + roster_size(roster);
	const struct visitor *visitor;

	if (count > listener->polled_room) {
		free(listener->polled);
		listener->polled = calloc(2 * count, sizeof(*listener->polled));
		listener->polled_room = listener->polled ? 2 * count : 0;
	}
	struct pollfd *at = listener->polled;

	if (!at)
		return 0;
	*at++ = (struct pollfd){ listener->signals, POLLIN, 0 };
	*at++ = (struct pollfd){ sockets->metrics, POLLIN, 0 };
	*at++ = (struct pollfd){ sockets->status, POLLIN, 0 };
	for (size_t i = 0; i < sockets->count; i++)
		*at++ = (struct pollfd){ sockets->clients[i], POLLIN, 0 };
	for (size_t i = 0; i < BRAID_COUNT(heard); i++)
		TAILQ_FOREACH (visitor, &roster->stages[heard[i]], entry)
			*at++ = (struct pollfd){ visitor->fd, POLLIN, 0 };
	return (size_t)(at - listener->polled);
}

/* This comes first after polling, while the lists are in the order that was polled. Hearing one
 * visitor moves no other. */
static void hear_visitors(struct listener *listener)
{
	const struct pollfd *at = listener->polled + FIXED + listener->sockets.count;
	struct roster *roster = &listener->roster;

	for (size_t i = 0; i < BRAID_COUNT(heard); i++) {
		for (struct visitor *one = TAILQ_FIRST(&roster->stages[heard[i]]), *next; one;
		     one = next, at++) {
			next = TAILQ_NEXT(one, entry);
			if (at->revents && heard[i] == STAGE_SILENT)
				lobby_hear(roster, one);
			else if (at->revents)
				roster_hear(roster, one, &listener->server->options);
		}
	}
}

static void accept_all(struct listener *listener)
{
	const struct pollfd *polled = listener->polled;
	struct sockets *sockets = &listener->sockets;

	for (size_t i = 0; i < sockets->count; i++) {
		for (unsigned n = 0;
		     polled[FIXED + i].revents && n < BURST && sockets->count > 0 &&
		     lobby_accept(&listener->roster, listener->server, sockets->clients[i]);
		     n++)
			if (listener->server->options.single)
				sockets_close_clients(sockets);
	}
	for (size_t i = METRICS; i <= STATUS; i++)
		if (polled[i].revents)
			enquiry_accept(&listener->enquiries, &listener->roster, polled[i].fd,
				       i == METRICS, leave, listener);
}

/* Does what is due, and returns how long the loop may sleep. */
static int keep_time(struct listener *listener)
{
	const struct options *options = &listener->server->options;
	struct roster *roster = &listener->roster;
	uint64_t now_ms = braid_now_ms();
	bool paces = options_limit_rates(options) && roster->counts[STAGE_LOGGED_IN] > 0;
	struct visitor *next = nullptr;

	if (listener->watchdog_ms && now_ms >= listener->watchdog_due_ms) {
		sd_notify(false, "WATCHDOG=1");
		listener->watchdog_due_ms = now_ms + listener->watchdog_ms;
	}
	if (listener->phase != SERVING &&
	    (now_ms >= listener->phase_ends_ms ||
	     (listener->phase == DRAINING && !roster_is_busy(roster, LULL_MS))))
		advance(listener);
	if (paces && (now_ms >= listener->allotted_us / 1000 + RATES_PERIOD_MS ||
		      listener->allotted_logins != roster->events[EVENT_LOGIN]))
		allot(listener);
	lobby_expire(roster, options);
	for (unsigned i = 0; i < BURST && (next = lobby_next(roster, options)); i++)
		start_session(listener, next);
	if (next)
		return 0;
	if (paces)
		return RATES_PERIOD_MS;
	if (listener->phase != SERVING || roster_size(roster) > roster->counts[STAGE_LOGGED_IN])
		return TICK_MS;
	return listener->watchdog_ms ? (int)(listener->watchdog_due_ms - now_ms) : -1;
}

/* What a busy spell took goes back to the system. */
static void rest(struct listener *listener)
{
	if (roster_size(&listener->roster) > 0 || listener->polled_room <= 4 * (size_t)BURST)
		return;
	free(listener->polled);
	listener->polled = nullptr;
	listener->polled_room = 0;
	malloc_trim(0);
}

static int loop(struct listener *listener, struct braid_error *err)
{
	for (;;) {
		int timeout_ms = keep_time(listener);

		if (listener->phase == ENDED ||
		    (listener->sockets.count == 0 && roster_size(&listener->roster) == 0))
			return 0;
		rest(listener);
		size_t count = list_polled(listener);

		if (count == 0)
			return braid_no_memory(err);
		if (poll(listener->polled, count, timeout_ms) <= 0)
			continue;
		/* A login that has ended makes room for the next, so the dead go first. */
		if (listener->polled[SIGNALS].revents) {
			take_signals(listener);
			count = list_polled(listener);
			if (count == 0 || poll(listener->polled, count, 0) <= 0)
				continue;
		}
		hear_visitors(listener);
		accept_all(listener);
	}
}

static int watch_signals(struct braid_error *err)
{
	sigset_t handled;

	sigemptyset(&handled);
	sigaddset(&handled, SIGCHLD);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGHUP);
	sigprocmask(SIG_BLOCK, &handled, nullptr);
	int fd = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);

	return braid_net_error(err, fd < 0 ? braid_errno() : fd, "watch for signals");
}

int listener_run(struct server *server, const struct invocation *invocation,
		 struct braid_error *err)
{
	struct listener listener = { .server = server, .invocation = invocation };
	char pidfile[PATH_MAX];
	uint64_t watchdog_us;

	snprintf(pidfile, sizeof(pidfile), "%s",
		 server->options.pidfile ? server->options.pidfile : "");
	if (sd_watchdog_enabled(false, &watchdog_us) > 0)
		listener.watchdog_ms = watchdog_us / 4000 + 1;
	roster_init(&listener.roster);
	listener.signals = watch_signals(err);
	if (listener.signals < 0)
		return listener.signals;
	int rc = sockets_open(&listener.sockets, server, err);

	if (rc == 0)
		rc = background_enter(&server->options, err);
	if (rc == 0) {
		sd_notify(false, "READY=1");
		rc = loop(&listener, err);
		if (*pidfile)
			unlink(pidfile);
	}
	roster_dispose(&listener.roster);
	sockets_close(&listener.sockets);
	close(listener.signals);
	free(listener.polled);
	return rc;
}
