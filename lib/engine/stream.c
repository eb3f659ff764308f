/* The life of a stream on its worker: accepting or dialling, the handshake, waiting and closing. */
#include "engine/stream.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/door.h"

/* Steps, of a chunk or a block each, before the worker's other streams get their turn. */
enum { STEPS_PER_TURN = 8 };

static unsigned load_of(const struct braid_stream *stream)
{
	return stream->phase != BRAID_LISTENING;
}

int braid_stream_lost(const struct braid_stream *stream, int rc, struct braid_error *err)
{
	const char *refusal = braid_transport_refusal(&stream->transport);

	if (refusal)
		return braid_fail(err,
				  strncmp(refusal, "530", 3) == 0 ? BRAID_FAULT_CREDENTIALS
								  : BRAID_FAULT_NETWORK,
				  EACCES, "the server says: %s", refusal);
	if (stream->link->mux)
		return braid_fail(err, BRAID_FAULT_NETWORK, ECONNRESET,
				  "the connection was lost: %s",
				  rc == -EBADMSG ? "a record was damaged" : strerror(-rc));
	if (rc == -EBADMSG)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
				  "a data connection brought a TLS alert or a damaged record");
	return braid_fail(err, BRAID_FAULT_NETWORK, -rc, "a data connection was lost: %s",
			  strerror(-rc));
}

static void on_closed(uv_handle_t *handle)
{
	struct braid_stream *stream = handle->data;

	if (--stream->handles == 0)
		free(stream);
}

/* Closing with unread input would reset the connection, and the peer would lose what is still on
 * its way. The input is TLS tickets, from peers that send them. */
static void close_gently(int fd)
{
	char unread[4096];

	// NOLINTNEXTLINE(*.BlockInCriticalSection): no stream blocks
	for (int reads = 0; reads < 16 && read(fd, unread, sizeof(unread)) > 0;)
		reads++;
}

void braid_stream_enrol(struct braid_stream *stream)
{
	static _Atomic uint32_t last_number;
	int fd = stream->transport.fd;
	union braid_address *const ends[] = { &stream->local, &stream->remote };

	braid_net_local_address(fd, &stream->local);
	braid_net_remote_address(fd, &stream->remote);
	for (size_t i = 0, len; i < BRAID_COUNT(ends); i++) {
		if (ends[i]->any.sa_family == AF_UNIX)
			*ends[i] = (union braid_address){};
		const uint8_t *host = braid_address_host(ends[i], &len);

		stream->strand.path = crc32_gzip_refl(stream->strand.path, host, len);
	}
	stream->multipath = braid_net_is_multipath(fd);
	if (stream->link->mux || stream->link->config.sending)
		braid_share_add(stream->link->config.share, &stream->member, fd, stream->multipath,
				&stream->remote);
	stream->number = ++last_number;
	stream->open = true;
	braid_sched_join(braid_stream_sched(stream), &stream->strand);
	braid_link_assign_controls(stream->link);
	braid_stream_note_control(stream);
}

/* Needs the link's lock. err is null for an orderly end. */
static void account_for_loss(struct braid_stream *stream, const struct braid_error *err)
{
	struct braid_link *link = stream->link;

	link->stream_count -= load_of(stream);
	braid_share_remove(link->config.share, &stream->member);
	braid_stream_note_control(stream);
	if (stream->open)
		braid_sched_leave(braid_stream_sched(stream), &stream->strand);
	stream->open = false;
	if (!link->closing)
		braid_link_assign_controls(link);
	if (link->mux)
		return;
	/* Anyone can connect to a data port, so a stranger's failure is not the transfer's. But
	 * junk on the only connection there is must be the peer's. */
	if (err && (stream->proved || (stream->heard && link->stream_count == 0)))
		braid_link_fail(link, err);
	else if (err && link->refusal.code != EACCES) /* the peer then hangs up on the others */
		link->refusal = *err;
}

static void close_stream(struct braid_stream *stream, const struct braid_error *err)
{
	struct braid_link *link = stream->link;

	if (stream->handles == 2)
		uv_close((uv_handle_t *)&stream->poll, on_closed);
	uv_close((uv_handle_t *)&stream->timer, on_closed);
	if (link->mux && err)
		link->hooks->failed(stream, err);
	pthread_mutex_lock(&link->lock);
	/* Before the peer can notice, so that the cause is known ahead of the peer's reaction. */
	account_for_loss(stream, err);
	bool reset = link->reset || (err && stream->phase == BRAID_OPEN);

	pthread_mutex_unlock(&link->lock);
	if (stream->phase == BRAID_SHAKING)
		braid_transport_flush(&stream->transport);
	if (stream->phase == BRAID_OPEN) {
		if (!reset)
			close_gently(stream->transport.fd);
		braid_net_reset_on_close(stream->transport.fd, reset);
	}
	braid_transport_dispose(&stream->transport);

	pthread_mutex_lock(&link->lock);
	LIST_REMOVE(stream, entry);
	braid_task_retire(&stream->task, load_of(stream));
	pthread_cond_broadcast(&link->quiet);
	pthread_mutex_unlock(&link->lock);
}

static int accept_streams(struct braid_stream *listener, struct braid_error *err)
{
	struct braid_link *link = listener->link;
	const union braid_address *only = &link->config.only_from;
	uint8_t *chunk = listener->task.worker->chunk;
	struct braid_blob early = { chunk, 0 };
	union braid_address peer = {};
	int fd = link->config.handed_over ? braid_door_take_over(listener->transport.fd, chunk,
								 BRAID_CHUNK, &early.len)
					  : braid_net_accept(listener->transport.fd, &peer);

	if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS)
		return braid_net_error(err, fd, "accept a data connection");
	if (fd < 0)
		return BRAID_WANT_READ;
	pthread_mutex_lock(&link->lock);
	bool full = link->stream_count >= BRAID_ACCEPTED_MAX;

	pthread_mutex_unlock(&link->lock);
	if (full || (only->any.sa_family && !braid_address_same_host(only, &peer))) {
		close(fd);
		return BRAID_WANT_AGAIN;
	}
	struct braid_stream *stream = braid_stream_new(link, fd, BRAID_SHAKING);
	int rc = braid_stream_start(
		stream, stream ? braid_transport_prime(&stream->transport, early, false) : 0);

	return rc < 0 ? braid_net_error(err, rc, "accept a data connection") : BRAID_WANT_AGAIN;
}

int braid_stream_dial_error(const union braid_address *to, int rc, struct braid_error *err)
{
	char text[BRAID_ADDRESS_TEXT];

	return braid_fail(err, BRAID_FAULT_NETWORK, -rc, "cannot open a data connection to %s: %s",
			  braid_address_format(to, text), strerror(-rc));
}

static void on_deadline(uv_timer_t *timer)
{
	struct braid_stream *stream = timer->data;
	struct braid_error err;

	if (stream->phase == BRAID_DIALLING)
		braid_stream_dial_error(&stream->remote, -ETIMEDOUT, &err);
	else
		braid_net_error(&err, -ETIMEDOUT, "secure a data connection");
	close_stream(stream, &err);
}

static int begin_handshake(struct braid_stream *stream, struct braid_error *err)
{
	const struct braid_link_config *config = &stream->link->config;

	stream->phase = BRAID_SHAKING;
	uv_timer_start(&stream->timer, on_deadline, BRAID_CONNECT_SECONDS * UINT64_C(1000), 0);
	return braid_transport_secure(&stream->transport, config->protection, &config->security,
				      stream->dialled, err);
}

static int finish_dialling(struct braid_stream *stream, struct braid_error *err)
{
	struct pollfd connected = { .fd = stream->transport.fd, .events = POLLOUT };

	if (poll(&connected, 1, 0) <= 0)
		return BRAID_WANT_WRITE;
	int rc = braid_net_pending_error(stream->transport.fd);

	if (rc == 0 && stream->link->mux && !stream->link->hooks->keeps(stream))
		return BRAID_WANT_CLOSE;
	rc = rc < 0 ? braid_stream_dial_error(&stream->remote, rc, err)
		    : begin_handshake(stream, err);
	return rc < 0 ? rc : BRAID_WANT_AGAIN;
}

static int shake_hands(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_link *link = stream->link;
	bool bare = !link->config.framing->header_len;
	int rc = braid_transport_handshake(&stream->transport, err);

	if (rc == -EAGAIN || (rc == 0 && braid_transport_flush(&stream->transport) == -EAGAIN))
		return braid_transport_is_blocked(&stream->transport) ? BRAID_WANT_WRITE
								      : BRAID_WANT_READ;
	if (rc < 0)
		return braid_transport_refusal(&stream->transport)
			       ? braid_stream_lost(stream, rc, err)
			       : rc;
	pthread_mutex_lock(&link->lock);
	bool surplus = bare && link->connected;

	link->connected = true;
	if (!surplus && !link->mux)
		braid_stream_enrol(stream);
	pthread_mutex_unlock(&link->lock);
	if (surplus)
		return BRAID_WANT_CLOSE;
	uv_timer_stop(&stream->timer);
	stream->phase = BRAID_OPEN;
	stream->proved |= bare || link->config.protection != BRAID_PROTECT_NONE;
	if (bare && link->config.sending)
		braid_net_reset_on_close(stream->transport.fd, true);
	if (link->mux)
		link->hooks->opened(stream);
	braid_link_notify(link);
	return BRAID_WANT_AGAIN;
}

/* Joins the link's current round, and keeps its channel from being taken back meanwhile. */
static struct braid_channel *borrow_channel(struct braid_stream *stream)
{
	struct braid_link *link = stream->link;

	pthread_mutex_lock(&link->lock);
	struct braid_channel *channel = link->error.fault ? nullptr : link->channel;

	if (channel && stream->round != link->round) {
		stream->round = link->round;
		stream->turn = (struct braid_turn){};
	}
	link->busy += channel != nullptr;
	pthread_mutex_unlock(&link->lock);
	return channel;
}

static int move_data(struct braid_stream *stream, struct braid_error *err)
{
	struct braid_link *link = stream->link;
	struct braid_channel *channel = borrow_channel(stream);

	if (!channel)
		return BRAID_WANT_WAKE;
	int want = stream->turn.ended	  ? BRAID_WANT_WAKE
		   : link->config.sending ? braid_stream_send(stream, channel, err)
					  : braid_stream_receive(stream, channel, err);

	pthread_mutex_lock(&link->lock);
	/* Recorded before the channel can be taken back, so that it never passes for done. */
	if (want < 0 && stream->proved)
		braid_link_fail(link, err);
	if (--link->busy == 0 && !link->channel)
		pthread_cond_broadcast(&link->quiet);
	pthread_mutex_unlock(&link->lock);
	return want;
}

static int step(struct braid_stream *stream, struct braid_error *err)
{
	switch (stream->phase) {
	case BRAID_LISTENING:
		return accept_streams(stream, err);
	case BRAID_DIALLING:
		return finish_dialling(stream, err);
	case BRAID_SHAKING:
		return shake_hands(stream, err);
	default:
		return stream->link->mux ? stream->link->hooks->step(stream, err)
					 : move_data(stream, err);
	}
}

static void run(struct braid_task *task);

static void on_poll(uv_poll_t *poll, int status, int events)
{
	struct braid_stream *stream = poll->data;

	if (status < 0) /* libuv has stopped polling; the next call on the socket tells why */
		stream->events = 0;
	stream->ready |= status < 0 ? UV_READABLE | UV_WRITABLE : events;
	run(&stream->task);
}

static void on_tick(uv_timer_t *timer)
{
	run(timer->data);
}

static void wait_for(struct braid_stream *stream, int want)
{
	int events = (want & BRAID_WANT_READ ? UV_READABLE : 0) |
		     (want & BRAID_WANT_WRITE ? UV_WRITABLE : 0);
	unsigned wake_ms = want & BRAID_WANT_TICK ? 1 : stream->wake_ms;

	if (want & BRAID_WANT_AGAIN)
		braid_task_wake(&stream->task);
	else if (wake_ms)
		uv_timer_start(&stream->timer, on_tick, wake_ms, 0);
	if (want != BRAID_WANT_AGAIN && events != stream->events) {
		uv_poll_start(&stream->poll, events, on_poll);
		stream->events = events;
	}
}

static int attach(struct braid_stream *stream, struct braid_error *err)
{
	uv_loop_t *loop = &stream->task.worker->loop;

	stream->timer.data = stream->poll.data = stream;
	uv_timer_init(loop, &stream->timer);
	int rc = uv_poll_init(loop, &stream->poll, stream->transport.fd);

	stream->handles = rc < 0 ? 1 : 2;
	if (rc < 0)
		return braid_net_error(err, rc, "watch a data connection");
	if (stream->phase == BRAID_DIALLING)
		uv_timer_start(&stream->timer, on_deadline, BRAID_DIAL_SECONDS * UINT64_C(1000), 0);
	return stream->phase == BRAID_SHAKING ? begin_handshake(stream, err) : 0;
}

static int take_turn(struct braid_stream *stream, struct braid_error *err)
{
	pthread_mutex_lock(&stream->link->lock);
	int want = stream->link->closing ? BRAID_WANT_CLOSE : BRAID_WANT_AGAIN;

	pthread_mutex_unlock(&stream->link->lock);
	for (int steps = 0; want > 0 && want & BRAID_WANT_AGAIN && steps < STEPS_PER_TURN; steps++)
		want = step(stream, err);
	return want;
}

static void run(struct braid_task *task)
{
	struct braid_stream *stream = (struct braid_stream *)task;
	struct braid_error err;

	pthread_mutex_lock(&task->worker->running);
	int want = stream->handles ? 0 : attach(stream, &err);

	if (want == 0)
		want = take_turn(stream, &err);
	if (want < 0 || want == BRAID_WANT_CLOSE)
		close_stream(stream, want < 0 ? &err : nullptr);
	else
		wait_for(stream, want);
	pthread_mutex_unlock(&task->worker->running);
}

/* A sender is proved, so a failure here has failed the link, whose end closes the stream. */
void braid_stream_hasten(struct braid_stream *stream)
{
	pthread_mutex_t *running = &stream->task.worker->running;
	struct braid_error err;

	if (stream->open && pthread_mutex_trylock(running) == 0) {
		pthread_mutex_unlock(&stream->link->lock);
		take_turn(stream, &err);
		bool ended = stream->turn.ended;

		pthread_mutex_lock(&stream->link->lock);
		pthread_mutex_unlock(running);
		if (ended)
			return;
	}
	braid_task_wake(&stream->task);
}

struct braid_stream *braid_stream_new(struct braid_link *link, int fd, enum braid_phase phase)
{
	struct braid_stream *stream = calloc(1, sizeof(*stream));

	if (!stream) {
		close(fd);
		return nullptr;
	}
	stream->task.run = run;
	stream->link = link;
	stream->phase = phase;
	stream->proved = phase != BRAID_SHAKING;
	stream->dialled = phase == BRAID_DIALLING;
	stream->transport.fd = fd;
	return stream;
}

int braid_stream_start(struct braid_stream *stream, int rc)
{
	if (!stream)
		return rc < 0 ? rc : -ENOMEM;
	struct braid_link *link = stream->link;

	if (rc == 0)
		rc = braid_task_assign(&stream->task, link->engine, load_of(stream));
	if (rc < 0) {
		braid_transport_dispose(&stream->transport);
		free(stream);
		return rc;
	}
	pthread_mutex_lock(&link->lock);
	LIST_INSERT_HEAD(&link->streams, stream, entry);
	link->stream_count += load_of(stream);
	if (link->mux && stream->phase != BRAID_LISTENING)
		link->hooks->starting(stream);
	braid_task_wake(&stream->task);
	pthread_mutex_unlock(&link->lock);
	return 0;
}
