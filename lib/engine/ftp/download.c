/* RETR and ERET. */
#include <fcntl.h>
#include <unistd.h>

#include "engine/ftp/transfer.h"
#include "store/file.h"
#include "store/reach.h"
#include "util.h"
#include "wire/ftp.h"

struct download {
	struct transfer *transfer;
	int fd;
	struct stat st;
	uint64_t left; /* for a source that is read in order */
};

/* Devices, pipes and TYPE A. Text is read into the upper half of data and expanded from there. */
static ssize_t read_in_order(void *arg, void *data, size_t size, struct braid_error *err)
{
	struct download *download = arg;
	struct pollfd source = { .fd = download->fd, .events = POLLIN };
	bool ascii = download->transfer->ascii;
	size_t skip = ascii ? size / 2 : 0;
	char *in = (char *)data + skip;

	while (poll(&source, 1, 100) == 0)
		if (transfer_check_wanted(download->transfer) < 0)
			return -ECANCELED;
	ssize_t got = read(download->fd, in, MIN(size - skip, download->left));

	if (got < 0)
		return braid_file_error(err, braid_errno(), "read the file");
	download->left -= (uint64_t)got;
	return ascii ? (ssize_t)braid_ftp_to_ascii(data, in, (size_t)got) : got;
}

static int plan_in_order(struct download *download, uint64_t start, uint64_t len)
{
	struct transfer *transfer = download->transfer;
	uint64_t held = braid_ranges_end(&transfer->restart);

	if (held > 0 && transfer_is_extended(transfer))
		return transfer_refuse(transfer, 554, "This transfer can only restart in MODE S.");
	if (start + held > 0 && lseek(download->fd, (off_t)(start + held), SEEK_SET) < 0)
		return braid_file_error(&transfer->err, braid_errno(), "seek in the file");
	download->left = len - MIN(len, held);
	transfer->channel.fill = read_in_order;
	transfer->channel.arg = download;
	return 0;
}

/* Offsets on the wire, and those of REST, count from start. */
static int plan_ranges(struct download *download, uint64_t start, uint64_t len)
{
	struct transfer *transfer = download->transfer;
	struct braid_channel *channel = &transfer->channel;
	uint64_t size = (uint64_t)download->st.st_size;

	len = MIN(len, size - MIN(size, start));
	if (braid_ranges_end(&transfer->restart) > len)
		return transfer_refuse(transfer, 554, "The restart marker is past the end.");
	channel->fd = download->fd;
	channel->base = start;
	int rc = braid_ranges_add_missing(&channel->ranges, &transfer->restart, 0, len);

	braid_ranges_shift(&channel->ranges, (int64_t)start);
	posix_fadvise(download->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	return braid_file_error(&transfer->err, rc, "plan the transfer");
}

static int send_file(struct download *download, uint64_t start, uint64_t len)
{
	struct transfer *transfer = download->transfer;
	bool regular = S_ISREG(download->st.st_mode), ascii = transfer->ascii;
	int rc = (regular && !ascii ? plan_ranges : plan_in_order)(download, start, len);

	transfer->channel.digest = transfer->wants_digest && !ascii && start == 0 &&
				   len == INT64_MAX && transfer->restart.count == 0;
	if (rc == 0)
		rc = transfer_run(transfer);
	/* In this order, the digest cannot be kept for a later state of the file. */
	if (rc == 0)
		transfer_keep_digest(transfer, download->fd);
	if (rc == 0 && regular)
		rc = braid_file_check_unchanged(download->fd, &download->st, &transfer->err);
	return rc;
}

int transfer_send(struct transfer *transfer, uint64_t start, uint64_t len)
{
	struct download download = { .transfer = transfer };

	download.fd =
		braid_reach_file(transfer->fence, transfer->path, BRAID_MAY_READ, &download.st);
	if (download.fd < 0)
		return braid_file_error(&transfer->err, download.fd, "open the file");
	int rc = send_file(&download, start, len);

	close(download.fd);
	transfer->channel.arg = nullptr;
	return rc;
}
