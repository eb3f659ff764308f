/* Moves one file to or from a server, and checks it end to end. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "gridftp.h"
#include "store/file.h"
#include "util.h"

/* Our side of the check. CRC-64 comes from the engine, in flight. Other checksums need the bytes in
 * order: a pipe's are summed as they pass, and a file is read again while the server reads its. */
struct check {
	struct gridftp *remote;
	struct local_file file;
	struct comparison comparison;
	struct audit audit;
	bool summing;
	struct braid_checksum sum;
	char ours[BRAID_SUM_TEXT], verb[VERB_SIZE];
	struct exchange exchange;
};

static ssize_t fill(void *arg, void *data, size_t size, struct braid_error *err)
{
	struct check *check = arg;
	struct pollfd input = { .fd = check->file.fd, .events = POLLIN };

	while (check->file.limit > 0 && poll(&input, 1, 100) == 0)
		if (check->remote->endpoint.context->cancelled)
			return braid_file_error(err, -ECANCELED, "go on");
	ssize_t got = read(input.fd, data, MIN(size, check->file.limit));

	if (got < 0)
		return braid_file_error(err, braid_errno(), "read it");
	check->file.limit -= (uint64_t)got;
	if (check->summing)
		braid_checksum_add(&check->sum, data, (size_t)got);
	return got;
}

static int drain(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct check *check = arg;

	if (check->summing)
		braid_checksum_add(&check->sum, data, len);
	return check->exchange.sink->put(check->exchange.sink, data, len, err);
}

const char *gridftp_verb(const struct gridftp *remote, const struct item *item, bool sending,
			 char verb[VERB_SIZE])
{
	struct braid_range part = remote->endpoint.context->order.part;

	if (!item->is_part)
		return sending ? "STOR" : "RETR";
	if (sending)
		snprintf(verb, VERB_SIZE, "ESTO A %" PRIu64, part.start);
	else
		snprintf(verb, VERB_SIZE, "ERET P %" PRIu64 " %" PRIu64, part.start,
			 MIN(item->size, part.end - part.start));
	return verb;
}

/* What a file that has moved so many bytes is to be summed over. */
static struct braid_range range_of(const struct gridftp *remote, const struct item *item,
				   uint64_t bytes)
{
	uint64_t start = remote->endpoint.context->order.part.start;

	return item->is_part ? (struct braid_range){ start, start + bytes } : WHOLE_FILE;
}

/* Only braid-server sums what passes through a device or a pipe. */
static int choose_algorithm(struct comparison *comparison, const struct item *item,
			    struct braid_error *err)
{
	struct gridftp *ends[] = { comparison->source.remote, comparison->target.remote };
	const bool special[] = { !S_ISREG(item->mode), item->in_place && !item->is_part };
	const struct options *options = options_of(&(ends[0] ? ends[0] : ends[1])->endpoint);
	unsigned sums = options->no_verify ? 0 : BRAID_ALL_ALGORITHMS;
	const char *cause = "the servers have no checksum in common";

	for (int i = 0; i < 2 && sums; i++) {
		sums &= ends[i] ? ends[i]->endpoint.sums : BRAID_ALL_ALGORITHMS;
		if (ends[i] && special[i] &&
		    !(ends[i]->features.braid && sums & 1U << BRAID_CRC64)) {
			cause = options->lenient ? nullptr
						 : "this server cannot sum a device or a pipe";
			sums = 0;
		}
	}
	comparison->algorithm = braid_algorithm_best(sums);
	if (sums || !cause || options->no_verify)
		return 0;
	enum braid_side side = ends[0] && special[0] ? BRAID_SIDE_SOURCE : BRAID_SIDE_TARGET;

	braid_error_set(err, BRAID_FAULT_INTEGRITY, ENOTSUP, "%s", cause);
	err->side = side;
	return braid_advise(err, -ENOTSUP, "give --no-verify");
}

static void begin_audit(struct check *check)
{
	struct exchange *exchange = &check->exchange;

	audit_init(exchange->audit = &check->audit, &check->comparison, exchange->item);
	if (exchange->held)
		audit_note(&check->audit, exchange->held);
}

/* Whatever this returns, the audit must be finished. */
static int move(struct check *check, struct witness *here, struct braid_error *err)
{
	struct exchange *exchange = &check->exchange;
	struct braid_channel *channel = &exchange->channel;
	enum braid_algorithm algorithm = check->comparison.algorithm;

	channel->fd = here->fd = check->file.fd;
	channel->arg = check;
	channel->digest = algorithm == BRAID_CRC64 && !exchange->held && !exchange->item->is_part;
	check->summing = algorithm < BRAID_ALGORITHMS && !channel->digest && check->file.in_order;
	here->sum = channel->digest || check->summing ? check->ours : nullptr;
	begin_audit(check);
	if (check->summing && braid_checksum_init(&check->sum, algorithm) < 0)
		return braid_file_error(err, -ENOTSUP, "compute the checksum");
	int rc = gridftp_exchange(check->remote, exchange, err);

	if (check->summing)
		braid_checksum_finish(&check->sum, check->ours);
	if (channel->digest && rc == 0)
		braid_checksum_format_crc64(braid_channel_crc64(channel), check->ours);
	return rc;
}

static int compare_sizes(struct gridftp *remote, uint64_t moved, uint64_t theirs,
			 struct braid_error *err)
{
	if (theirs == moved || theirs == BRAID_SIZE_UNKNOWN || moved == BRAID_SIZE_UNKNOWN)
		return 0;
	return endpoint_blame(&remote->endpoint,
			      braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
					 "%" PRIu64
					 " bytes were moved, but the server has %" PRIu64,
					 moved, theirs),
			      err);
}

/* Gives -EAGAIN if the file is to come by ranges. */
static int fetch_whole(struct check *check, uint64_t size, struct braid_error *err)
{
	struct gridftp *remote = check->remote;
	struct exchange *exchange = &check->exchange;
	struct braid_channel *channel = &exchange->channel;
	struct sink *to = exchange->sink;

	if (exchange->can_split && client_of(&remote->endpoint)->passive_only)
		return -EAGAIN;
	channel->drain = to->put ? drain : nullptr;
	channel->window = remote->endpoint.context->order.ordered ? BRAID_WINDOW_DEFAULT : 0;
	channel->limit = size == BRAID_SIZE_UNKNOWN ? 0 : MAX(size, 1);
	int rc = move(check, &check->comparison.target, err);

	if (rc == 0)
		rc = endpoint_blame(&remote->endpoint, braid_channel_check_whole(channel, 0, err),
				    err);
	if (rc == 0)
		rc = compare_sizes(remote, braid_channel_size(channel), size, err);
	rc = audit_finish(&check->audit, range_of(remote, exchange->item, channel->moved), rc, err);
	if (!to->put)
		braid_ranges_merge(&to->held, &channel->ranges);
	braid_channel_dispose(channel);
	return rc;
}

int gridftp_fetch(struct endpoint *self, struct item *item, struct sink *to,
		  struct braid_error *err)
{
	struct gridftp *remote = gridftp_of(self);
	const char *path = item_source(item).path;
	struct check check = {
		.remote = remote,
		.file = { .fd = to->fd, .in_order = to->put },
		.comparison.source = { .remote = remote, .path = path },
		.exchange = { .verb = gridftp_verb(remote, item, false, check.verb),
			      .path = path,
			      .size = item->size,
			      .item = item,
			      .sink = to,
			      .held = to->held.count ? &to->held : nullptr },
	};
	uint64_t size = item->size;
	int rc = endpoint_blame(self, control_check_name(path, err), err);

	if (rc == 0)
		rc = gridftp_connect(self, err);
	if (rc == 0)
		rc = choose_algorithm(&check.comparison, item, err);
	if (rc == 0 && S_ISREG(item->mode) && size == BRAID_SIZE_UNKNOWN && !item->is_part)
		rc = witness_size(&check.comparison.source, &size, err);
	check.exchange.can_split = gridftp_can_split(remote, item, to);
	if (rc == 0)
		rc = fetch_whole(&check, size, err);
	if (rc != -EAGAIN || !check.exchange.can_split)
		return rc;
	check.comparison.target = (struct witness){ .fd = to->fd };
	rc = gridftp_fetch_ranges(remote, item, to, err);
	return rc < 0 ? rc : compare_sums(&check.comparison, WHOLE_FILE, err);
}

/* Uploads check->file, or has the source's server do it. */
static int upload(struct check *check, struct braid_error *err)
{
	struct gridftp *remote = check->remote, *source = check->comparison.source.remote;
	struct exchange *exchange = &check->exchange;
	struct braid_channel *channel = &exchange->channel;
	struct item *item = exchange->item;
	/* braid-server has held the upload to its ALLO, and its checksum covers the size anyway. */
	bool size_is_checked =
		item->in_place || (remote->features.braid && !source && !check->file.in_order);
	uint64_t size = BRAID_SIZE_UNKNOWN;
	struct braid_ranges held = {};
	int rc = choose_algorithm(&check->comparison, item, err);

	if (rc < 0)
		return rc;
	channel->fill = check->file.in_order ? fill : nullptr;
	channel->base = item->is_part && !channel->fill ? range_of(remote, item, 0).start : 0;
	check->comparison.source.fd = check->file.fd;
	if (!check->file.in_order)
		gridftp_find_held(&check->comparison, item, &held);
	exchange->held = held.count ? &held : nullptr;
	if (source)
		begin_audit(check);
	rc = source ? gridftp_pass(source, remote, exchange, err)
		    : move(check, &check->comparison.source, err);
	if (gridftp_can_resume(remote, item) && item->moved >= RESUMABLE_SIZE)
		remote->endpoint.context->counts[COUNT_GAINS]++;
	braid_ranges_dispose(&held);
	if (rc == 0 && !size_is_checked)
		rc = witness_size(&check->comparison.target, &size, err);
	if (rc == 0)
		rc = compare_sizes(remote, source ? item->size : braid_channel_size(channel), size,
				   err);
	rc = audit_finish(&check->audit, range_of(remote, item, item->moved), rc, err);
	braid_channel_dispose(channel);
	return rc;
}

struct relay {
	struct sink sink;
	struct endpoint *source;
	struct item *item;
	int rc;
	struct braid_error err;
};

static int relay_put(struct sink *sink, const void *data, size_t len, struct braid_error *err)
{
	return braid_file_error(err, braid_file_write(sink->fd, data, len, -1), "relay the file");
}

static int relay_tick(struct sink *sink, struct braid_error *err)
{
	return context_check(((struct relay *)sink)->source->context, err);
}

static void *relay_fetch(void *arg)
{
	struct relay *relay = arg;

	relay->rc = gridftp_fetch(relay->source, relay->item, &relay->sink, &relay->err);
	close(relay->sink.fd);
	return nullptr;
}

/* A download feeds the upload through a pipe, and each is checked by itself. */
static int upload_relayed(struct check *check, struct endpoint *source, struct braid_error *err)
{
	struct relay relay = { .sink = { .put = relay_put, .tick = relay_tick, .is_paced = true },
			       .source = source,
			       .item = check->exchange.item };
	pthread_t thread;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return braid_file_error(err, braid_errno(), "relay the file");
	braid_file_widen_pipe(ends[0]);
	relay.sink.fd = ends[1];
	check->file = (struct local_file){ .fd = ends[0], .in_order = true, .limit = UINT64_MAX };
	int started = -pthread_create(&thread, nullptr, relay_fetch, &relay);
	int rc =
		started < 0 ? braid_file_error(err, started, "relay the file") : upload(check, err);

	close(ends[0]);
	if (started < 0)
		close(ends[1]);
	else
		pthread_join(thread, nullptr);
	if (relay.rc == 0 || (rc < 0 && relay.rc == -EPIPE))
		return rc;
	*err = relay.err;
	return endpoint_blame(source, relay.rc, err);
}

int gridftp_put(struct gridftp *remote, struct item *item, struct endpoint *source,
		const char *path, struct braid_error *err)
{
	struct check check = { .remote = remote,
			       .comparison.target = { .remote = remote, .path = path },
			       .exchange = { .verb = gridftp_verb(remote, item, true, check.verb),
					     .path = path,
					     .sending = true,
					     .size = item->size,
					     .item = item } };
	int rc;

	if (source->is_ftp && options_of(source)->relay)
		return upload_relayed(&check, source, err);
	if (source->is_ftp) {
		check.comparison.source = (struct witness){ .remote = gridftp_of(source),
							    .path = item_source(item).path };
		rc = endpoint_blame(source, control_check_name(item_source(item).path, err), err);
		if (rc == 0)
			rc = gridftp_connect(source, err);
		return rc < 0 ? rc : upload(&check, err);
	}
	if ((rc = local_open(source, item, &check.file, err)) < 0)
		return rc;
	rc = upload(&check, err);
	if (rc < 0 && err->fault == BRAID_FAULT_FILES)
		endpoint_blame(source, rc, err);
	return local_close(source, &check.file, rc, err);
}
