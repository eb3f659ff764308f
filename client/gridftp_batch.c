/* Many small files at once: down, up, or from one server to another. */
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>

#include "script.h"
#include "util.h"
#include "wire/text.h"

enum { COMMANDS_PER_UPLOAD = 8, WAIT_MS = 100, WINDOW_MIN = 4096 };

/* A file, and the numbers of its commands. */
struct parcel {
	struct item *item;
	uint8_t *bytes;		  /* of a download */
	size_t done;		  /* of the bytes that pass through this host */
	char sum[BRAID_SUM_TEXT]; /* of an upload */
	struct staged_upload *staged;
	struct cues {
		size_t transfer, size, sum, end;
	} source, target;
};

struct batch {
	struct script *source, *target; /* null for this host */
	struct endpoint *here;		/* the source of uploads */
	enum braid_algorithm algorithm;
	size_t count;
	struct parcel parcels[BATCH_FILES];
};

/* Each command costs a server about as much as a small file does. */
static bool sums_cover_size(const struct batch *batch)
{
	return batch->algorithm < BRAID_ADLER32;
}

static int ask_sum(struct batch *batch, struct script *script, const char *path, struct cues *cues,
		   struct braid_error *err)
{
	cues->sum = script_next(script);
	return batch->algorithm == BRAID_ALGORITHMS
		       ? 0
		       : witness_ask_sum(
				 &(struct witness){ .remote = script->remote, .path = path },
				 batch->algorithm, WHOLE_FILE, err);
}

static int ask_source(struct batch *batch, struct parcel *parcel, struct braid_error *err)
{
	const char *path = item_source(parcel->item).path;

	parcel->source.transfer = script_next(batch->source);
	int rc = control_send(&batch->source->remote->control, err, "RETR %s", path);

	return rc < 0 ? rc : ask_sum(batch, batch->source, path, &parcel->source, err);
}

static int ask_target(struct batch *batch, struct parcel *parcel, struct braid_error *err)
{
	struct script *script = batch->target;
	struct gridftp *remote = script->remote;
	const char *path = parcel->staged->path;
	int rc = gridftp_send_box(remote, parcel->staged, err);

	if (rc == 0 && !sums_cover_size(batch))
		rc = gridftp_announce_size(remote, parcel->item->size, err);
	parcel->target.transfer = script_next(script);
	if (rc == 0)
		rc = control_send(&remote->control, err, "STOR %s", path);
	parcel->target.size = script_next(script);
	if (rc == 0 && !sums_cover_size(batch))
		rc = control_send(&remote->control, err, "SIZE %s", path);
	if (rc == 0)
		rc = ask_sum(batch, script, path, &parcel->target, err);
	if (rc == 0)
		rc = gridftp_send_attributes(remote, parcel->item, path, err);
	parcel->target.end = script_next(script);
	return rc;
}

static bool sum_of(const struct batch *batch, const struct script *script, const struct cues *cues,
		   const struct parcel *parcel, char text[BRAID_SUM_TEXT])
{
	if (!script && batch->target)
		return stpcpy(text, parcel->sum) > text;
	if (!script)
		return braid_checksum_bytes(batch->algorithm, parcel->bytes, parcel->item->size,
					    text) == 0;
	return script_went_well(script, cues->sum, cues->sum + 1) &&
	       braid_checksum_normalize(batch->algorithm, script->notes[cues->sum].text, text);
}

static bool was_stored(const struct batch *batch, const struct parcel *parcel)
{
	const struct script *target = batch->target;
	const struct cues *cues = &parcel->target;
	/* Once a server has refused to set modes or times, that has been told. */
	bool lax = target->remote->endpoint.context->losses & 1U << LOSS_ATTRIBUTES;
	uint64_t size;

	if (!script_moved(target, cues->transfer) || target->heard < cues->end ||
	    (!lax && !script_went_well(target, cues->size, cues->end)))
		return false;
	return sums_cover_size(batch) ||
	       (target->notes[cues->size].code == 213 &&
		braid_parse_number(target->notes[cues->size].text, INT64_MAX, &size) &&
		size == parcel->item->size);
}

static bool arrived(const struct batch *batch, const struct parcel *parcel)
{
	char sums[2][BRAID_SUM_TEXT];

	if (parcel->done != parcel->item->size ||
	    (batch->source && !script_moved(batch->source, parcel->source.transfer)) ||
	    (batch->target && !was_stored(batch, parcel)))
		return false;
	return batch->algorithm == BRAID_ALGORITHMS ||
	       (sum_of(batch, batch->source, &parcel->source, parcel, sums[0]) &&
		sum_of(batch, batch->target, &parcel->target, parcel, sums[1]) &&
		strcmp(sums[0], sums[1]) == 0);
}

static int pour_in(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct parcel *parcel = arg;
	size_t room = parcel->item->size - MIN(parcel->item->size, parcel->done);

	if (room > 0)
		memcpy(parcel->bytes + parcel->done, data, MIN(len, room));
	parcel->done += len;
	/* One that has grown a little is fetched again later, and need not end the batch. */
	return braid_file_error(err, parcel->done > 2 * (size_t)BATCH_FILE_BYTES ? -EFBIG : 0,
				"go on");
}

static int receive(struct batch *batch, struct parcel *parcel, struct braid_error *err)
{
	/* Only several streams bring blocks out of order. */
	size_t window = batch->source->remote->config.streams > 1 ? BATCH_FILE_BYTES : BRAID_MIB;
	struct braid_channel channel = { .drain = pour_in,
					 .arg = parcel,
					 .window =
						 MIN(MAX(parcel->item->size, WINDOW_MIN), window) };
	int rc = script_move(batch->source, parcel->source.transfer, &channel, err);

	braid_channel_dispose(&channel);
	return rc;
}

static int transmit(struct batch *batch, struct parcel *parcel, struct braid_error *err)
{
	uint64_t size = parcel->item->size;
	struct local_file file;
	int rc = local_open(batch->here, parcel->item, &file, err);

	if (rc < 0)
		return rc;
	struct braid_channel channel = { .fd = file.fd };

	rc = braid_file_error(err, braid_ranges_add(&channel.ranges, 0, size), "go on");
	if (rc == 0)
		rc = script_move(batch->target, parcel->target.transfer, &channel, err);
	braid_channel_dispose(&channel);
	if (rc >= 0 && batch->algorithm < BRAID_ALGORITHMS)
		rc = braid_file_error(err,
				      braid_checksum_file(file.fd, batch->algorithm, 0, size,
							  nullptr, parcel->sum),
				      "read it");
	rc = local_close(batch->here, &file, MIN(rc, 0), err);
	parcel->done = rc == 0 ? size : SIZE_MAX;
	return rc;
}

static int move_here(struct batch *batch, struct braid_error *err)
{
	int rc = 0;

	for (size_t i = 0; i < batch->count && rc >= 0; i++)
		rc = (batch->source ? receive : transmit)(batch, &batch->parcels[i], err);
	return MIN(rc, 0);
}

static int move_between(struct batch *batch, struct braid_error *err)
{
	struct script *const scripts[] = { batch->source, batch->target };
	struct control *const controls[] = { &batch->source->remote->control,
					     &batch->target->remote->control };
	size_t next[2] = {};
	uint64_t heard_ms = braid_now_ms();
	int rc = 0;

	while (rc == 0 && controls[0]->owed + controls[1]->owed > 0) {
		int end = control_await(controls, 2, WAIT_MS);

		if (end < 0) {
			rc = braid_now_ms() - heard_ms > BRAID_CONNECT_SECONDS * UINT64_C(1000)
				     ? -ETIMEDOUT
				     : context_check(batch->source->remote->endpoint.context, err);
			continue;
		}
		heard_ms = braid_now_ms();
		rc = script_hear(scripts[end], err);
		const struct parcel *parcel = &batch->parcels[MIN(next[end], batch->count - 1)];
		size_t transfer = (end ? parcel->target : parcel->source).transfer;

		/* After a refusal the two no longer mean the same file. */
		if (rc == 0 && transfer < scripts[end]->heard) {
			next[end]++;
			rc = script_moved(scripts[end], transfer) ? 0 : -ECONNABORTED;
		}
	}
	/* A new address makes each close its data connections, which the other may be waiting on.
	 */
	for (int end = 0; rc < 0 && end < 2; end++)
		control_send(controls[end], err, "EPSV");
	return rc;
}

/* Returns an error if the batch was cut short. */
static int run(struct batch *batch)
{
	struct script *const scripts[] = { batch->source, batch->target };
	struct braid_error err;
	int rc = 0;

	for (size_t i = 0; i < BRAID_COUNT(scripts); i++)
		if (scripts[i])
			control_hold(&scripts[i]->remote->control);
	for (size_t i = 0; i < batch->count && rc == 0; i++) {
		if (batch->target)
			rc = ask_target(batch, &batch->parcels[i], &err);
		if (batch->source && rc == 0)
			rc = ask_source(batch, &batch->parcels[i], &err);
	}
	for (size_t i = 0; i < BRAID_COUNT(scripts); i++)
		if (scripts[i])
			rc = control_release(&scripts[i]->remote->control, rc, &err);
	if (rc == 0 && batch->count > 0)
		rc = (batch->source && batch->target ? move_between : move_here)(batch, &err);
	for (size_t i = 0; i < BRAID_COUNT(scripts); i++)
		if (scripts[i])
			script_finish(scripts[i], rc);
	return rc;
}

static void batch_free(struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++) {
		free(batch->parcels[i].bytes);
		free(batch->parcels[i].staged);
	}
	free(batch->source);
	free(batch->target);
	free(batch);
}

/* Either end may be null, for this host; remote is one that is not. Returns null if they are not
 * ready for a batch. */
static struct batch *batch_new(struct gridftp *remote, struct gridftp *source,
			       struct gridftp *target)
{
	struct client *client = client_of(&remote->endpoint);
	unsigned sums =
		remote->endpoint.sums & (source ? source->endpoint.sums : BRAID_ALL_ALGORITHMS);
	struct braid_error ignored;

	/* Whether a server can connect to us is found out with one file. */
	if ((!target && !client->called_back) || (!sums && !client->options->no_verify) ||
	    (source && gridftp_connect(&source->endpoint, &ignored) < 0) ||
	    (target && gridftp_connect(&target->endpoint, &ignored) < 0) ||
	    (source && target ? gridftp_join(source, target, &ignored)
			      : gridftp_open_streams(remote, target, &ignored)) < 0)
		return nullptr;
	struct batch *batch = calloc(1, sizeof(*batch));

	if (!batch)
		return nullptr;
	batch->algorithm = braid_algorithm_best(client->options->no_verify ? 0 : sums);
	batch->source = source ? script_new(source) : nullptr;
	batch->target = target ? script_new(target) : nullptr;
	if (!source == !batch->source && !target == !batch->target)
		return batch;
	batch_free(batch);
	return nullptr;
}

/* Leaves out a file that is bound to fail. */
static void pack(struct batch *batch, struct item *item)
{
	struct parcel parcel = { .item = item,
				 .done = batch->source && batch->target ? item->size
					 : batch->target		? SIZE_MAX
									: 0 };
	struct braid_error ignored;
	bool fit = !batch->source || control_check_name(item_source(item).path, &ignored) == 0;

	if (fit && batch->target)
		fit = control_check_name(item_target(item).path, &ignored) == 0 &&
		      (parcel.staged = gridftp_name_staged(batch->target->remote, item));
	if (fit && !batch->target)
		fit = (parcel.bytes = malloc(item->size + 1));
	if (fit) {
		batch->parcels[batch->count++] = parcel;
	} else {
		free(parcel.bytes);
		free(parcel.staged);
	}
}

static size_t position_of(struct item *const *items, const struct item *item)
{
	size_t position = 0;

	while (items[position] != item)
		position++;
	return position;
}

size_t gridftp_gather(struct endpoint *self, struct item *const *items, size_t count)
{
	struct batch *batch = batch_new(gridftp_of(self), gridftp_of(self), nullptr);

	if (!batch)
		return 0;
	for (size_t i = 0; i < count; i++)
		pack(batch, items[i]);
	int rc = run(batch);

	for (struct parcel *parcel = batch->parcels; parcel < batch->parcels + batch->count;
	     parcel++) {
		struct item *item = parcel->item;

		if (arrived(batch, parcel)) {
			item->content = item->own_content = parcel->bytes;
			item->sum = crc64_ecma_refl(0, item->content, item->size);
			parcel->bytes = nullptr;
		} else if (rc < 0) {
			count = position_of(items, item);
			break;
		}
	}
	batch_free(batch);
	return count;
}

static size_t stage_some(struct gridftp *remote, struct item *const *items, size_t count,
			 struct endpoint *source)
{
	struct batch *batch =
		batch_new(remote, source->is_ftp ? gridftp_of(source) : nullptr, remote);
	struct braid_error ignored;
	size_t good = 0;

	if (!batch)
		return 0;
	batch->here = source;
	for (size_t i = 0; i < count; i++)
		pack(batch, items[i]);
	run(batch);
	/* After a failure, a later file may have got the data of an earlier one. */
	for (; good < batch->count && arrived(batch, &batch->parcels[good]); good++) {
		struct parcel *parcel = &batch->parcels[good];

		parcel->item->staged = parcel->staged;
		parcel->staged = nullptr;
		item_count(source->context, parcel->item, parcel->item->size);
		remote->unflushed = remote->features.braid;
	}
	if (good < batch->count) {
		count = position_of(items, batch->parcels[good].item);
		gridftp_close_streams(remote);
		bool reached = gridftp_connect(&remote->endpoint, &ignored) == 0;

		while (reached && good < batch->count)
			gridftp_send_discard(remote, batch->parcels[good++].staged);
		control_finish_all(&remote->control, 0, &ignored);
	}
	batch_free(batch);
	return count;
}

size_t gridftp_stage_many(struct endpoint *self, struct item *const *items, size_t count,
			  struct endpoint *source)
{
	size_t runs = howmany(count, SCRIPT_MAX / COMMANDS_PER_UPLOAD - 1), good = 0;

	for (size_t left = runs; left > 0; left--) {
		size_t some = howmany(count - good, left),
		       staged = stage_some(gridftp_of(self), items + good, some, source);

		good += staged;
		if (staged < some)
			break;
	}
	return good;
}
