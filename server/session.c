#include "session.h"

#include <string.h>
#include <unistd.h>

#include "allocator.h"
#include "commands.h"
#include "engine/inherit.h"
#include "engine/worker.h"
#include "log.h"
#include "privilege.h"
#include "seat.h"
#include "util.h"
#include "wire/ftp.h"

/* Past this much queued, the client's commands wait in the socket. */
static constexpr size_t QUEUE_MAX = 256 * BRAID_KIB;

enum {
	TICK_MS = 250,
	LINGER_MS = 5000,
	/* For a command to wind up after a hang-up. An upload flushes its partial file then. */
	GRACE_SECONDS = 300,
};

static void set_deadline(struct session *session, int seconds)
{
	session->deadline_ms = seconds > 0 ? braid_now_ms() + (uint64_t)seconds * 1000 : UINT64_MAX;
}

static void hang_up(struct session *session)
{
	session->hung_up = session->checksum.stop = true;
}

/* Replaces *line with the command inside it. Returns its length, or a negated reply code. */
static ssize_t unwrap(struct session *session, char **line, char *text)
{
	static const char *const wrappers[] = { "ENC", "MIC", "CONF" };
	const char *token = nullptr;

	for (size_t i = 0; i < BRAID_COUNT(wrappers) && !token; i++)
		token = braid_ftp_match(*line, wrappers[i]);
	if (!token)
		return -533;
	pthread_mutex_lock(&session->reply_lock);
	ssize_t len = braid_gss_unwrap(&session->login.gss, token, text, BRAID_LINE_MAX);

	pthread_mutex_unlock(&session->reply_lock);
	if (len < 0)
		return -535;
	len -= len > 0 && text[len - 1] == '\0';
	len -= len > 0 && text[len - 1] == '\n';
	len -= len > 0 && text[len - 1] == '\r';
	text[len] = '\0';
	*line = text;
	return len;
}

static void enqueue(struct session *session, char *raw, size_t raw_len)
{
	char text[BRAID_LINE_MAX], *line = braid_ftp_skip_telnet(raw);
	ssize_t len = session->wraps_replies ? unwrap(session, &line, text)
					     : (ssize_t)raw_len - (line - raw);
	bool readable = len >= 0 && strcspn(line, "\r\n") == (size_t)len;
	struct request *request = calloc(1, sizeof(*request) + (readable ? (size_t)len : 0) + 1);

	if (!request) {
		session->quitting = true;
		return;
	}
	if (readable) {
		stpcpy(request->line, line);
		request->command = command_find(request->line, &request->arg);
	} else {
		request->refusal_code = len < 0 ? (int)-len : 501;
	}
	if (request->command && request->command->run == command_abor) {
		session->aborts++;
		session->checksum.stop = true;
	}
	session->queued_uploads += request->command && request->command->flags & COMMAND_UPLOADS;
	session->queued_bytes += sizeof(*request) + strlen(request->line);
	STAILQ_INSERT_TAIL(&session->queue, request, entry);
}

static void serve(struct session *session);

static void finish_request(struct session *session)
{
	free(session->running);
	session->running = nullptr;
	if (session->login.done)
		set_deadline(session, session->server->options.control_idle_timeout);
}

static void *run_requests(void *arg)
{
	struct session *session = arg;

	while (true) {
		if (sem_wait(&session->request_due) < 0)
			continue;
		session->running->command->run(session, session->running->arg);
		sem_post(&session->request_done);
		uv_async_send(&session->wakeup);
	}
	return nullptr;
}

static void after_request(uv_async_t *wakeup)
{
	struct session *session = wakeup->data;

	if (sem_trywait(&session->request_done) < 0)
		return;
	seat_set_idle(true);
	finish_request(session);
	serve(session);
}

/* The thread is our own, since libuv aborts if it cannot start one for its pool. */
static bool hand_over(struct session *session)
{
	int rc = session->thread ? 0 : braid_thread_start(&session->thread, run_requests, session);

	if (rc < 0) {
		log_line(LEVEL_ERROR, "cannot serve %s: %s", session->peer_text, strerror(-rc));
		reply_line(session, 421, "The server cannot start a thread: %s.", strerror(-rc));
		session->quitting = true;
		return false;
	}
	seat_set_idle(false);
	sem_post(&session->request_due);
	return true;
}

static void start_request(struct session *session)
{
	struct request *request = session->running = STAILQ_FIRST(&session->queue);

	STAILQ_REMOVE_HEAD(&session->queue, entry);
	session->queued_bytes -= sizeof(*request) + strlen(request->line);
	session->queued_uploads -= request->command && request->command->flags & COMMAND_UPLOADS;
	session->aborts -= request->command && request->command->run == command_abor;
	if (command_admit(session, request) && request->command) {
		if (request->command->flags & COMMAND_STORAGE) {
			session->checksum.stop = session_abandoned(session);
			set_deadline(session, session->hung_up ? GRACE_SECONDS : 0);
			if (hand_over(session))
				return;
		} else {
			request->command->run(session, request->arg);
		}
	}
	finish_request(session);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
	struct session *session = poll->data;
	ssize_t got = status < 0 ? status : braid_net_read_lines(session->fd, &session->input);

	if (got <= 0 && got != -EAGAIN) {
		hang_up(session);
		set_deadline(session, GRACE_SECONDS);
	}
	serve(session);
}

static void on_timer(uv_timer_t *timer)
{
	struct session *session = timer->data;

	if (braid_now_ms() >= session->deadline_ms) {
		reply_line(session, 421, "Timed out; closing the connection.");
		_exit(0);
	}
	reply_marker_if_due(session);
	serve(session);
}

/* Takes in one line. Returns false if there is none to take now. */
static bool take_line(struct session *session)
{
	char *line;
	ssize_t len = session->queued_bytes < QUEUE_MAX ? braid_lines_next(&session->input, &line)
							: -EAGAIN;

	if (len == -EMSGSIZE && !session->running && !session->hung_up)
		reply_line(session, 500, "The line is longer than %d bytes.", BRAID_LINE_MAX);
	if (len == -EMSGSIZE)
		hang_up(session);
	if (len >= 0)
		enqueue(session, line, (size_t)len);
	return len >= 0;
}

/* Lines are decoded one at a time, since a command may change how the next one is read. */
static void serve(struct session *session)
{
	do {
		while (!session->running && !session->quitting && !STAILQ_EMPTY(&session->queue))
			start_request(session);
	} while ((session->running || !session->quitting) && take_line(session));

	if (!session->running && (session->quitting || session->hung_up)) {
		uv_stop(&session->loop);
		return;
	}
	bool reading = !session->hung_up && session->queued_bytes < QUEUE_MAX;
	uint64_t now = braid_now_ms(), left = session->deadline_ms - MIN(session->deadline_ms, now);

	if (reading != uv_is_active((uv_handle_t *)&session->poll))
		uv_poll_start(&session->poll, reading ? UV_READABLE : 0, on_readable);
	uv_timer_start(&session->timer, on_timer, MIN(left, session->running ? TICK_MS : 60000), 0);
}

/* A client may send on without waiting. Closing with that unread would reset the connection,
 * and the client would not learn why it was refused. */
static void linger(struct session *session)
{
	struct pollfd input = { .fd = session->fd, .events = POLLIN };
	uint64_t until_ms = braid_now_ms() + LINGER_MS;
	char unread[16 * BRAID_KIB];

	shutdown(session->fd, SHUT_WR);
	while (braid_now_ms() < until_ms && poll(&input, 1, LINGER_MS) > 0 &&
	       read(session->fd, unread, sizeof(unread)) > 0)
		;
}

static int start(struct session *session, uint64_t accepted_ms)
{
	const struct options *options = &session->server->options;

	braid_allocator_guard(log_no_memory);
	/* The client prepares its handshake while the files are read. */
	login_init(&session->login);
	int rc = options->ssh ? 0 : privilege_confine(options->allow_root);

	if (rc == 0)
		rc = uv_loop_init(&session->loop);
	if (rc == 0)
		rc = uv_async_init(&session->loop, &session->wakeup, after_request);
	if (rc == 0)
		rc = uv_poll_init(&session->loop, &session->poll, session->fd);
	if (rc < 0)
		return rc;
	uv_timer_init(&session->loop, &session->timer);
	set_deadline(session, options->control_preauth_timeout);
	if (options->control_preauth_timeout > 0)
		session->deadline_ms -= braid_now_ms() - accepted_ms;
	serve(session);
	uv_run(&session->loop, UV_RUN_DEFAULT);
	uv_poll_stop(&session->poll);
	if (session->login.chose_braid && session->login.done)
		session_serve_braid(session);
	else if (session->login.chose_braid || session->login.turned_away)
		linger(session);
	return 0;
}

void session_run(const struct server *server, int fd, const union braid_address *local,
		 const union braid_address *peer, uint64_t accepted_ms)
{
	static struct session session = { .reply_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };

	session.server = server;
	session.fd = fd;
	session.local = *local;
	session.peer = *peer;
	session.facts = BRAID_FACTS_ALL;
	session.poll.data = session.timer.data = session.wakeup.data = &session;
	sem_init(&session.request_due, 0, 0);
	sem_init(&session.request_done, 0, 0);
	braid_address_format(peer, session.peer_text);
	STAILQ_INIT(&session.queue);
	data_init(&session.data, &server->options);
	braid_share_init(&session.data.share, &session.data.pace, 0);
	/* Clients mark the Telnet codes before ABOR as urgent. */
	setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){ 1 }, sizeof(int));
	int rc = start(&session, accepted_ms);

	if (rc < 0) {
		log_line(LEVEL_ERROR, "cannot serve %s: %s", session.peer_text, strerror(-rc));
		reply_line(&session, 421, "The server cannot go on; see its log.");
	}
	data_port_disconnect(&session.data.port);
	braid_flush_run(&session.pending);
	braid_inherit_finish(fd);
	_exit(rc < 0);
}
