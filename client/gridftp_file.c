/* Moves one file to or from a server, and checks it end to end. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "engine/job/local.h"
#include "gridftp.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

/* Our side of the check. CRC-64 comes from the engine, in flight. Other checksums need the bytes in
 * order: a pipe's are summed as they pass, and a file is read again while the server reads its. */
struct check {
	struct gridftp *remote;
	const struct local_file *file;
	enum braid_algorithm algorithm; /* BRAID_ALGORITHMS for none */
	bool summing;
	struct braid_checksum sum;
	char ours[BRAID_SUM_TEXT];
	struct exchange exchange;
};

static ssize_t fill(void *arg, void *data, size_t size, struct braid_error *err)
{
	struct check *check = arg;
	struct pollfd input = { .fd = check->file->fd, .events = POLLIN };

	while (poll(&input, 1, 100) == 0)
		if (check->remote->endpoint.context->cancelled)
			return braid_file_error(err, -ECANCELED, "go on");
	ssize_t got = read(input.fd, data, size);

	if (got < 0)
		return braid_file_error(err, braid_errno(), "read it");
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

/* special says that the server's file is a device or a pipe. */
static int move(struct check *check, bool special, struct braid_error *err)
{
	struct gridftp *remote = check->remote;
	struct braid_channel *channel = &check->exchange.channel;
	bool verify = !options_of(&remote->endpoint)->no_verify;

	if (verify && special && !remote->features.braid)
		return endpoint_blame(
			&remote->endpoint,
			braid_advise(err,
				     braid_fail(err, BRAID_FAULT_INTEGRITY, ENOTSUP,
						"this server cannot sum a device or a pipe"),
				     "give --no-verify"),
			err);
	check->algorithm = verify ? remote->features.check : BRAID_ALGORITHMS;
	channel->fd = check->file->fd;
	channel->arg = check;
	channel->digest = check->algorithm == BRAID_CRC64 && !check->exchange.held;
	check->summing = verify && !channel->digest && check->file->in_order;
	if (check->summing && braid_checksum_init(&check->sum, check->algorithm) < 0)
		return braid_file_error(err, -ENOTSUP, "compute the checksum");
	int rc = gridftp_exchange(remote, &check->exchange, err);

	if (check->summing)
		braid_checksum_finish(&check->sum, check->ours);
	return rc;
}

int gridftp_read_sum(struct gridftp *remote, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct control *control = &remote->control;
	int rc = control_finish(control, CONTROL_FOREVER, err);

	if (rc < 0)
		return rc;
	control->text[control->len - 1] = '\0';
	if (control->len > 4 && braid_checksum_normalize(algorithm, control->text + 4, text))
		return 0;
	return braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO, "the server gave no checksum: %s",
			  control->text);
}

static int sum_ours(struct check *check, struct braid_error *err)
{
	const struct braid_channel *channel = &check->exchange.channel;

	if (channel->digest)
		braid_checksum_format_crc64(braid_channel_crc64(channel), check->ours);
	if (channel->digest || check->summing)
		return 0;
	return braid_file_error(err,
				braid_checksum_file(check->file->fd, check->algorithm, 0, INT64_MAX,
						    NULL, check->ours),
				"read the file for its checksum");
}

static int compare_sums(struct check *check, struct braid_error *err)
{
	struct gridftp *remote = check->remote;
	char theirs[BRAID_SUM_TEXT];

	if (check->algorithm == BRAID_ALGORITHMS)
		return 0;
	const char *name = braid_algorithm_name(check->algorithm);
	int rc = control_send(&remote->control, err, "CKSM %s 0 -1 %s", name, check->exchange.path);

	if (rc == 0 && (rc = sum_ours(check, err)) < 0)
		return control_finish_all(&remote->control, rc, err);
	if (rc == 0)
		rc = gridftp_read_sum(remote, check->algorithm, theirs, err);
	if (rc < 0)
		return endpoint_blame(&remote->endpoint, rc, err);
	if (strcmp(check->ours, theirs) == 0)
		return 0;
	return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
			  "the %s checksums differ: %s here and %s at the server", name,
			  check->ours, theirs);
}

static int compare_sizes(struct check *check, uint64_t theirs, struct braid_error *err)
{
	uint64_t ours = braid_channel_size(&check->exchange.channel);

	if (theirs == ours || theirs == BRAID_SIZE_UNKNOWN)
		return 0;
	return endpoint_blame(&check->remote->endpoint,
			      braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
					 "%" PRIu64
					 " bytes were moved, but the server has %" PRIu64,
					 ours, theirs),
			      err);
}

int gridftp_ask_size(struct gridftp *remote, const char *path, uint64_t *size,
		     struct braid_error *err)
{
	struct control *control = &remote->control;
	int rc = control_finish_all(control, control_send(control, err, "SIZE %s", path), err);
	const char *digits = control->text + 4;

	if (rc == 0 && (control->len <= 4 || !braid_scan_number(&digits, 10, INT64_MAX, size)))
		rc = braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO, "the server gave no size");
	return endpoint_blame(&remote->endpoint, rc, err);
}

int gridftp_fetch(struct endpoint *self, struct item *item, struct sink *to,
		  struct braid_error *err)
{
	const struct local_file file = { .fd = to->fd, .in_order = to->put };
	struct check check = {
		.remote = (struct gridftp *)self,
		.file = &file,
		.exchange = { .verb = "RETR",
			      .path = item_source(item).path,
			      .size = item->size,
			      .item = item,
			      .sink = to,
			      .held = to->held.count ? &to->held : NULL },
	};
	struct braid_channel *channel = &check.exchange.channel;
	bool regular = S_ISREG(item->mode);
	uint64_t size = item->size;
	int rc = endpoint_blame(self, control_check_name(check.exchange.path, err), err);

	if (rc == 0)
		rc = gridftp_connect(self, err);
	if (rc == 0 && regular && size == BRAID_SIZE_UNKNOWN)
		rc = gridftp_ask_size(check.remote, check.exchange.path, &size, err);
	channel->drain = to->put ? drain : NULL;
	channel->window = self->context->order.ordered ? BRAID_WINDOW_DEFAULT : 0;
	channel->limit = size == BRAID_SIZE_UNKNOWN ? 0 : MAX(size, 1);
	if (rc == 0)
		rc = move(&check, !regular, err);
	if (rc == 0)
		rc = endpoint_blame(self, braid_channel_check_whole(channel, 0, err), err);
	if (rc == 0)
		rc = compare_sizes(&check, size, err);
	if (rc == 0)
		rc = compare_sums(&check, err);
	if (!to->put)
		braid_ranges_merge(&to->held, &channel->ranges);
	braid_channel_dispose(channel);
	return rc;
}

int gridftp_put(struct gridftp *remote, struct item *item, struct endpoint *source,
		const char *path, struct braid_error *err)
{
	struct local_file file;
	int rc = local_open(source, item, &file, err);

	if (rc < 0)
		return rc;
	struct check check = { .remote = remote,
			       .file = &file,
			       .exchange = { .verb = "STOR",
					     .path = path,
					     .sending = true,
					     .size = item->size,
					     .item = item } };
	struct braid_channel *channel = &check.exchange.channel;
	/* braid-server has held the upload to its ALLO, and its checksum covers the size anyway. */
	bool size_is_checked = remote->features.braid && !file.in_order;
	uint64_t size = BRAID_SIZE_UNKNOWN;
	struct braid_ranges held = { 0 };

	channel->fill = file.in_order ? fill : NULL;
	gridftp_find_held(remote, item, file.fd, path, &held);
	check.exchange.held = held.count ? &held : NULL;
	rc = move(&check, item->in_place, err);
	if (gridftp_can_resume(remote, item) && channel->moved >= RESUMABLE_SIZE)
		source->context->counts[COUNT_GAINS]++;
	braid_ranges_dispose(&held);
	if (rc == 0 && !item->in_place && !size_is_checked)
		rc = gridftp_ask_size(check.remote, check.exchange.path, &size, err);
	if (rc == 0)
		rc = compare_sizes(&check, size, err);
	if (rc == 0)
		rc = compare_sums(&check, err);
	braid_channel_dispose(channel);
	if (rc < 0 && err->fault == BRAID_FAULT_FILES)
		endpoint_blame(source, rc, err);
	return local_close(source, &file, rc, err);
}
