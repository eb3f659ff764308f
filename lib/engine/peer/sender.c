/* The end that has the source: what it finds, with small files enclosed. */
#include "engine/peer/sender.h"

#include <isa-l/crc64.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

#include "engine/job/local.h"
#include "engine/worker.h"
#include "store/file.h"
#include "util.h"

/* A read from memory takes no longer than this, and one byte for each nanosecond. */
enum { QUICK_US = 40, QUICK_BYTES_PER_US = 1000, SLOW_READS = 16 };

static uint64_t ticket_for(const struct sender *sender, unsigned root, const char *path)
{
	uint8_t text[sizeof(sender->key) + sizeof(root) + PATH_MAX], hash[BRAID_SHA256_SIZE];
	uint8_t *end =
		mempcpy(mempcpy(text, sender->key, sizeof(sender->key)), &root, sizeof(root));
	uint64_t ticket;

	end = mempcpy(end, path, strnlen(path, PATH_MAX));
	braid_sha256(text, (size_t)(end - text), hash);
	memcpy(&ticket, hash, sizeof(ticket));
	return ticket;
}

static bool locate(const struct sender *sender, unsigned root, const char *below,
		   struct place *place, char path[PATH_MAX])
{
	const struct order *order = &sender->peer->context->order;
	struct braid_error ignored;

	return place_join(place, path, place_of(order->roots[root].path), below, &ignored) == 0;
}

bool sender_locate(const struct sender *sender, const struct ask *ask, struct place *place,
		   char path[PATH_MAX])
{
	return ask->ticket == ticket_for(sender, ask->root, ask->path) &&
	       locate(sender, ask->root, ask->path, place, path);
}

void sender_log(const struct sender *sender, const char *path, uint64_t bytes, uint64_t started_us,
		const struct braid_error *err)
{
	const struct host *host = sender->peer->host;

	if (host && host->log)
		host->log(host->arg, true,
			  &(struct outcome){ .source = path,
					     .type = S_IFREG,
					     .bytes = bytes,
					     .started_us = started_us,
					     .err = err });
}

/* It counts reads, and not their time, since any one may have waited for a core. */
static void time_read(struct courier *courier, uint64_t started_us, uint64_t size)
{
	if (braid_now_us() - started_us > QUICK_US + size / QUICK_BYTES_PER_US)
		courier->slow_reads++;
	else if (courier->slow_reads > 0)
		courier->slow_reads--;
	if (courier->slow_reads >= SLOW_READS)
		courier->sender->is_slow = true;
}

/* A file that cannot be read in one go is sent bare, and the receiver's request finds out why. */
static void enclose(struct courier *courier, struct finding *finding, enum enclosure enclosure)
{
	const struct braid_entry *entry = &finding->entry;
	struct sender *sender = courier->sender;
	char path[PATH_MAX];
	struct place place;

	if (!enclosure || !is_small(entry->mode, entry->size, entry->holes) ||
	    !locate(sender, finding->root, finding->path, &place, path))
		return;
	uint64_t started_us = braid_now_us();

	if (!local_read_small(courier->source, place, entry, courier->content))
		return;
	time_read(courier, started_us, entry->size);
	finding->enclosure = enclosure;
	finding->content = (struct braid_blob){ courier->content, entry->size };
	finding->sum = crc64_ecma_refl(0, courier->content, entry->size);
	if (enclosure == ENCLOSE_CONTENT)
		sender_log(sender, path, entry->size, 0, nullptr);
}

struct courier *courier_new(struct sender *sender, enum braid_pipe_id pipe)
{
	struct courier *courier = calloc(1, sizeof(*courier));

	if (!courier || !(courier->source = sender->source->ops->clone(sender->source))) {
		free(courier);
		return nullptr;
	}
	courier->sender = sender;
	courier->pipe = pipe;
	return courier;
}

void courier_free(struct courier *courier)
{
	if (!courier)
		return;
	endpoint_close(courier->source);
	braid_codec_dispose(&courier->message);
	free(courier);
}

int courier_dispatch(struct courier *courier, struct finding *finding, enum enclosure enclosure)
{
	struct sender *sender = courier->sender;
	struct braid_error ignored;

	/* The job may be over before the next NEWS. */
	if (finding->step == STEP_END && sender->peer->host && sender->peer->context->losses)
		peer_say_number(sender->peer, courier->pipe, MESSAGE_LOSSES,
				sender->peer->context->losses, &ignored);
	if (finding->step == STEP_ROOT ||
	    (finding->step == STEP_NAME && S_ISREG(finding->entry.mode))) {
		finding->ticket = ticket_for(sender, finding->root, finding->path);
		enclose(courier, finding, enclosure);
	}
	braid_codec_begin(&courier->message, finding->step);
	finding_code(&courier->message, finding, sender->peer->context->order.root_count);
	return braid_pipe_send(sender->peer->link, courier->pipe, &courier->message,
			       finding->step != STEP_END, &ignored);
}

static int send_found(void *arg, struct finding *finding)
{
	struct courier *courier = arg;
	struct sender *sender = courier->sender;
	const struct braid_entry *entry = &finding->entry;

	if (finding->step == STEP_ROOT && !S_ISDIR(entry->mode) && finding->claim == CLAIM_OURS)
		braid_mux_expect(sender->peer->link,
				 S_ISREG(entry->mode) ? entry->size : BRAID_SIZE_UNKNOWN);
	const struct order *order = &sender->peer->context->order;
	enum enclosure enclosure = sender->enclosure;

	/* The listing runs ahead: with weights to find the heavy files, and on slow storage so that
	 * many are read at once. The receiver then wants the light ones. */
	if (enclosure == ENCLOSE_CONTENT && (order->weight_count || sender->is_slow) &&
	    finding->step == STEP_NAME && order_weight(order, finding->root, finding->path) == 1)
		enclosure = ENCLOSE_NOTHING;
	if (finding->claim != CLAIM_OURS)
		enclosure = ENCLOSE_NOTHING;
	/* Only one of a file's names needs its content. */
	return courier_dispatch(courier, finding,
				entry->links > 1 ? MIN(enclosure, ENCLOSE_SUM) : enclosure);
}

static void *walk(void *arg)
{
	struct courier *courier = arg;
	struct sender *sender = courier->sender;

	if (walk_run(courier->source, send_found, courier, sender->names, sender->names_arg) == 0)
		courier_dispatch(courier, &(struct finding){ .step = STEP_END }, ENCLOSE_NOTHING);
	return nullptr;
}

/* Returns once the server has given its result, or the link has ended. */
static int listen_to_receiver(struct sender *sender, struct braid_error *err)
{
	struct peer *peer = sender->peer;
	struct braid_codec message = {};
	int rc = 0, type = 0;

	while (rc == 0 && type != MESSAGE_RESULT) {
		type = peer_hear(peer, &message, 0, err);
		if (type == MESSAGE_ASK) {
			rc = sender_start_request(sender, &message, err);
		} else if (type == MESSAGE_CLOSE) {
			sender_close_request(sender, &message);
		} else if (type == MESSAGE_ENCLOSE) {
			sender->enclosure =
				(enum enclosure)braid_code_number(&message, 0, ENCLOSE_CONTENT);
		} else if (type == MESSAGE_RESULT && !peer->host) {
			news_code(&message, peer);
			rc = braid_code_error(&message, err);
		} else {
			rc = type < 0 ? type : peer_violation(peer, err);
		}
		if (type >= 0 && message.failed)
			rc = peer_violation(peer, err);
	}
	braid_codec_dispose(&message);
	return rc;
}

int peer_send(struct peer *peer, struct endpoint *source, names_fn *names, void *names_arg,
	      struct braid_error *err)
{
	static void *(*const duties[])(void *) = { walk, courier_serve_wants };
	struct sender sender = { .peer = peer,
				 .source = source,
				 .names = names,
				 .names_arg = names_arg,
				 .enclosure = first_enclosure(&peer->context->order),
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .ended = PTHREAD_COND_INITIALIZER };
	struct courier *couriers[] = { courier_new(&sender, BRAID_PIPE_TREE),
				       courier_new(&sender, BRAID_PIPE_SMALL) };
	pthread_t threads[BRAID_COUNT(duties)];
	struct braid_error over;
	size_t started = 0;
	int rc = couriers[0] && couriers[1] && RAND_bytes(sender.key, sizeof(sender.key)) == 1
			 ? 0
			 : -ENOMEM;

	peer->surveys = peer->context->order.traces;
	if (peer->context->order.weight_count)
		braid_pipe_demote(peer->link, BRAID_PIPE_SMALL);
	while (rc == 0 && started < BRAID_COUNT(duties)) {
		rc = braid_thread_start(&threads[started], duties[started], couriers[started]);
		started += rc == 0;
	}
	rc = rc < 0 ? braid_file_error(err, rc, "start the copy")
		    : listen_to_receiver(&sender, err);
	peer_survey(peer, true);
	braid_file_error(&over, -ECANCELED, "go on");
	braid_mux_abort(peer->link, &over);
	for (size_t i = 0; i < started; i++)
		pthread_join(threads[i], nullptr);
	sender_await_requests(&sender);
	for (size_t i = 0; i < BRAID_COUNT(couriers); i++)
		courier_free(couriers[i]);
	return rc;
}
