/* The end that has the source: one request about one file. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/job/job.h"
#include "engine/job/local.h"
#include "engine/peer/sender.h"
#include "engine/worker.h"
#include "store/crc64.h"
#include "store/file.h"
#include "util.h"

/* A lane has one at a time, but its last may still be winding up. */
enum { REQUESTS_MAX = 4 * LANES_MAX };
static constexpr size_t WINDOWS_MAX = 512 * BRAID_MIB;

struct request {
	struct sink sink; /* for a pipe or a device */
	struct sender *sender;
	LIST_ENTRY(request) entry;
	struct braid_codec message;
	struct braid_channel channel;
	struct ask ask;
	char path[PATH_MAX];
	struct place place;
	sem_t bell;
	atomic_bool closed; /* by the receiver, which has all that it wants */
	bool answered;
	struct answer answer;
};

static void send_answer(struct request *request, int rc)
{
	struct braid_codec message = {};
	struct braid_error ignored;

	if (rc == 0)
		request->answer.err.fault = BRAID_FAULT_NONE;
	request->answer.err.side = BRAID_SIDE_SOURCE;
	request->answered = rc == 0;
	braid_codec_begin(&message, MESSAGE_ANSWER);
	braid_code_number(&message, request->ask.number, UINT32_MAX);
	answer_code(&message, &request->answer);
	peer_say(request->sender->peer, &message, &ignored);
}

static int check_wanted(struct sink *sink, struct braid_error *err)
{
	struct request *request = (struct request *)sink;

	return braid_mux_check(request->sender->peer->link, &request->channel, err);
}

static int put_bytes(struct sink *sink, const void *data, size_t len, struct braid_error *err)
{
	struct request *request = (struct request *)sink;

	return braid_mux_write(request->sender->peer->link, &request->channel, data, len, false,
			       err);
}

/* Returns once every block has been read. kept is what the receiver has, which is only summed. */
static int await_blocks(struct request *request, struct braid_ranges *kept, struct braid_error *err)
{
	struct braid_channel *channel = &request->channel;
	int rc = 0;

	while (rc == 0 && (channel->moved < channel->goal || kept->count > 0)) {
		if (kept->count > 0)
			rc = braid_channel_recall(channel, kept, err);
		else
			braid_bell_await(&request->bell, TICK_MS);
		if (rc == 0)
			rc = check_wanted(&request->sink, err);
	}
	return rc;
}

/* Answers, unless rc is negative, and closes the channel once the receiver has all of it. Until
 * then any block may have to be sent again. */
static int conclude(struct request *request, uint64_t size, int rc, struct braid_error *err)
{
	request->answer.bytes = request->channel.moved;
	request->answer.sum = braid_crc64_finish(request->channel.terms, size);
	if (rc == 0)
		send_answer(request, 0);
	while (rc == 0 && (rc = check_wanted(&request->sink, err)) == 0)
		braid_bell_await(&request->bell, TICK_MS);
	braid_mux_close(request->sender->peer->link, &request->channel);
	return request->answered && request->closed ? 0 : rc;
}

/* A receiver that writes in order could not tell a hole from bytes that are late. */
static int find_missing(struct request *request, const struct local_file *file,
			struct braid_ranges *kept)
{
	struct braid_channel *channel = &request->channel;
	const struct braid_ranges *held = &request->ask.held;
	uint64_t size = (uint64_t)file->st.st_size;

	if (!channel->window)
		return braid_file_missing(file->fd, &file->st, held, &channel->ranges, kept);
	int rc = braid_ranges_add_missing(&channel->ranges, held, 0, size);

	return rc < 0 || !kept ? rc : braid_ranges_add_missing(kept, &channel->ranges, 0, size);
}

static int send_blocks(struct request *request, const struct local_file *file,
		       struct braid_error *err)
{
	struct braid_channel *channel = &request->channel;
	struct braid_ranges kept = {};
	int found = find_missing(request, file, channel->digest ? &kept : nullptr);

	channel->fd = file->fd;
	channel->goal = braid_ranges_bytes(&channel->ranges);
	posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	int rc = braid_mux_open(request->sender->peer->link, channel, true, err);

	if (rc == 0)
		rc = braid_file_error(err, found, "find the file's holes");
	if (rc == 0)
		rc = await_blocks(request, &kept, err);
	if (rc == 0)
		rc = braid_file_check_unchanged(file->fd, &file->st, err);
	braid_ranges_dispose(&kept);
	return conclude(request, (uint64_t)file->st.st_size, rc, err);
}

static int send_pipe(struct request *request, struct endpoint *source, struct item *item,
		     struct braid_error *err)
{
	request->channel.buffered = true;
	request->channel.goal = UINT64_MAX;
	int rc = braid_mux_open(request->sender->peer->link, &request->channel, true, err);

	if (rc == 0)
		rc = source->ops->fetch(source, item, &request->sink, err);
	return conclude(request, request->channel.moved, rc, err);
}

static int send_file(struct request *request, struct endpoint *source, struct braid_error *err)
{
	struct braid_entry entry;
	struct local_file file;
	struct item *item = nullptr;
	uint64_t started_us = braid_now_us();
	int rc = source->ops->look(source, request->place, &entry, err);

	/* Only what the user named may be a pipe or a device. */
	if (rc == 0 &&
	    (S_ISREG(entry.mode) ? entry.stamp != request->ask.stamp
				 : !request->ask.window || !place_is_named(request->place)))
		rc = braid_file_changed(err);
	if (rc == 0)
		rc = item_new(&item, request->place, request->place, &entry, err);
	if (rc == 0 && !S_ISREG(entry.mode)) {
		rc = send_pipe(request, source, item, err);
	} else if (rc == 0 && (rc = local_open(source, item, &file, err)) == 0) {
		rc = send_blocks(request, &file, err);
		close(file.fd);
	}
	item_free(item);
	/* The client leaves as soon as it has all, so its last word may never come. */
	bool failed = rc < 0 && (!request->answered || err->fault != BRAID_FAULT_NETWORK);

	sender_log(request->sender, request->path, request->answer.bytes, started_us,
		   failed ? err : nullptr);
	return rc;
}

static int perform(struct request *request, struct endpoint *source, struct braid_error *err)
{
	char text[BRAID_SUM_TEXT] = "";

	if (!source)
		return braid_no_memory(err);
	if (request->ask.kind == ASK_FACTS)
		return source->ops->look(source, request->place, &request->answer.entry, err);
	if (request->ask.kind != ASK_SUM)
		return send_file(request, source, err);
	int rc = source->ops->sum(source, request->place, BRAID_CRC64, text, err);

	request->answer.sum = strtoull(text, nullptr, 16);
	return rc;
}

static void free_request(struct request *request)
{
	braid_codec_dispose(&request->message);
	braid_channel_dispose(&request->channel);
	braid_ranges_dispose(&request->ask.held);
	free(request);
}

static void *serve(void *arg)
{
	struct request *request = arg;
	struct sender *sender = request->sender;
	struct endpoint *source = sender->source->ops->clone(sender->source);
	int rc = perform(request, source, &request->answer.err);

	if (rc < 0 || !request->answered)
		send_answer(request, rc);
	endpoint_close(source);
	pthread_mutex_lock(&sender->lock);
	LIST_REMOVE(request, entry);
	free_request(request);
	sender->request_count--;
	pthread_cond_signal(&sender->ended);
	pthread_mutex_unlock(&sender->lock);
	return nullptr;
}

/* Needs the sender's lock. */
static bool admits(struct sender *sender, struct request *request)
{
	size_t windows = request->ask.window;
	const struct request *other;

	LIST_FOREACH (other, &sender->requests, entry)
		windows += other->closed ? 0 : other->ask.window;
	return !request->message.failed && request->ask.number >= BRAID_PIPES &&
	       sender->request_count < REQUESTS_MAX && windows <= WINDOWS_MAX &&
	       sender_locate(sender, &request->ask, &request->place, request->path);
}

int sender_start_request(struct sender *sender, struct braid_codec *message,
			 struct braid_error *err)
{
	const struct order *order = &sender->peer->context->order;
	struct request *request = calloc(1, sizeof(*request));
	pthread_t thread;

	if (!request)
		return braid_no_memory(err);
	request->sink = (struct sink){ .put = put_bytes, .is_paced = true, .tick = check_wanted };
	request->sender = sender;
	request->message = *message;
	*message = (struct braid_codec){};
	sem_init(&request->bell, 0, 0);
	ask_code(&request->message, &request->ask, order->root_count);
	request->channel = (struct braid_channel){
		.digest = !order->no_verify,
		.window = request->ask.window,
		.number = request->ask.number,
		.bell = &request->bell,
		.flow.weight = order_weight(order, request->ask.root, request->ask.path),
	};
	pthread_mutex_lock(&sender->lock);
	bool allowed = admits(sender, request);
	int rc = allowed ? braid_thread_start(&thread, serve, request) : -EPROTO;

	if (rc == 0) {
		pthread_detach(thread);
		LIST_INSERT_HEAD(&sender->requests, request, entry);
		sender->request_count++;
	}
	pthread_mutex_unlock(&sender->lock);
	if (rc < 0)
		free_request(request);
	return allowed ? braid_file_error(err, rc, "start a thread")
		       : peer_violation(sender->peer, err);
}

void sender_close_request(struct sender *sender, struct braid_codec *message)
{
	uint64_t number = braid_code_number(message, 0, UINT32_MAX);
	struct braid_error err;

	braid_error_set(&err, BRAID_FAULT_NETWORK, ECANCELED, "the receiver gave it up");
	pthread_mutex_lock(&sender->lock);
	for (struct request *request = LIST_FIRST(&sender->requests); request;
	     request = LIST_NEXT(request, entry)) {
		if (request->ask.number == number) {
			request->closed = true;
			braid_mux_fail(sender->peer->link, &request->channel, &err);
		}
	}
	pthread_mutex_unlock(&sender->lock);
}

void sender_await_requests(struct sender *sender)
{
	pthread_mutex_lock(&sender->lock);
	while (sender->request_count > 0)
		pthread_cond_wait(&sender->ended, &sender->lock);
	pthread_mutex_unlock(&sender->lock);
}
