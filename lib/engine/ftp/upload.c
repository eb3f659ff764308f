/* STOR, ESTO and APPE. A new file goes through a partial file. A write that the client aims into an
 * existing file, a device or a pipe is done in place. */
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "engine/ftp/transfer.h"
#include "store/file.h"
#include "store/partial.h"
#include "store/reach.h"
#include "util.h"
#include "wire/ftp.h"

struct upload {
	struct transfer *transfer;
	const struct upload_terms *terms;
	struct braid_dir *dir;
	struct braid_partial partial; /* closed when writing in place */
	int fd;
	bool exists, resumed, held_cr;
	struct stat old;	      /* if it exists */
	uint64_t size;		      /* that the file must reach */
	struct braid_ranges reported; /* what the client knows to be here */
};

static int file_error(struct upload *upload, int rc, const char *action)
{
	return braid_file_error(&upload->transfer->err, rc, action);
}

/* Pipes, most devices and TYPE A. */
static int write_in_order(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct upload *upload = arg;
	char text[16 * BRAID_KIB + 1];
	int rc = 0;

	if (!upload->transfer->ascii)
		return file_error(upload, braid_file_write(upload->fd, data, len, -1), "write");
	for (size_t done = 0, step; done < len && rc == 0; done += step) {
		step = MIN(len - done, sizeof(text) - 1);
		rc = braid_file_write(upload->fd, text,
				      braid_ftp_from_ascii(text, (const char *)data + done, step,
							   &upload->held_cr),
				      -1);
	}
	return file_error(upload, rc, "write the file");
}

/* 111 markers hold only news, in the wire's offsets. */
static void report(struct upload *upload, const struct braid_ranges *safe)
{
	struct transfer *transfer = upload->transfer;
	struct braid_ranges news = {};

	for (size_t i = 0; transfer_is_extended(transfer) && i < safe->count; i++)
		braid_ranges_add_missing(&news, &upload->reported, safe->items[i].start,
					 safe->items[i].end);
	braid_ranges_merge(&upload->reported, &news);
	braid_ranges_shift(&news, -(int64_t)transfer->channel.base);
	if (news.count > 0)
		transfer->host->stored(transfer, &news);
	braid_ranges_dispose(&news);
}

/* A client may restart from any range that it was told of, so it is told only what is stable. */
static int checkpoint(struct transfer *transfer, void *arg)
{
	struct upload *upload = arg;
	struct braid_journal journal = { .size = upload->size };
	int rc = braid_channel_stored(&transfer->channel, &journal.held);

	if (rc == 0 && upload->partial.dir)
		rc = braid_partial_checkpoint(&upload->partial, &journal);
	else if (rc == 0 && fdatasync(upload->fd) < 0 && errno != EINVAL)
		rc = braid_errno();
	if (rc == 0 && transfer->began)
		report(upload, &journal.held);
	braid_ranges_dispose(&journal.held);
	return file_error(upload, rc, "flush the file");
}

static int refuse_restart(struct upload *upload)
{
	return transfer_refuse(upload->transfer, 554,
			       "The server does not have all that comes before this restart; "
			       "send the file from its start.");
}

/* Returns -ENOENT if the name has no partial file. */
static int resume(struct upload *upload, const char *name)
{
	struct transfer *transfer = upload->transfer;
	struct braid_journal journal;
	int rc =
		braid_partial_resume(&upload->partial, upload->dir, name, &journal, &transfer->err);

	upload->resumed = rc == 0;
	upload->size = MAX(upload->size, journal.size);
	if (rc == 0 && !braid_ranges_covers(&journal.held, &transfer->channel.ranges))
		rc = refuse_restart(upload);
	braid_ranges_dispose(&journal.held);
	return rc;
}

static int open_in_place(struct upload *upload, const char *name)
{
	uint64_t implied = braid_ranges_end(&upload->transfer->channel.ranges);

	if (S_ISREG(upload->old.st_mode) && implied > (uint64_t)upload->old.st_size)
		return refuse_restart(upload);
	upload->fd = openat(upload->dir->fd, name,
			    O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	return upload->fd < 0 ? file_error(upload, braid_errno(), "open the file") : 0;
}

static int open_target(struct upload *upload, const char *name, enum upload_aim aim)
{
	struct transfer *transfer = upload->transfer;
	bool continues = transfer->channel.ranges.count > 0;

	if (upload->exists && (!S_ISREG(upload->old.st_mode) || aim == UPLOAD_APPEND))
		return open_in_place(upload, name);
	int rc = continues || aim == UPLOAD_AT_OFFSET ? resume(upload, name) : -ENOENT;

	if (rc == -ENOENT && upload->exists && (continues || aim == UPLOAD_AT_OFFSET))
		return open_in_place(upload, name);
	if (rc == -ENOENT)
		rc = continues ? refuse_restart(upload)
			       : braid_partial_create(&upload->partial, upload->dir, name,
						      &transfer->err);
	if (rc == 0)
		upload->fd = upload->partial.fd;
	return rc;
}

/* Looks at what has the name now. A rename would replace even a file that is not writable. */
static int examine(struct upload *upload, struct braid_spot *spot)
{
	const struct transfer *transfer = upload->transfer;

	if (!*basename(transfer->path))
		return -EISDIR;
	int rc = braid_reach_spot(transfer->fence, transfer->path, BRAID_MAY_WRITE | BRAID_THROUGH,
				  spot);

	if (rc < 0)
		return rc;
	upload->dir = spot->dir;
	upload->exists = fstatat(spot->dir->fd, spot->name, &upload->old, AT_SYMLINK_NOFOLLOW) == 0;
	if (!upload->exists)
		return errno == ENOENT ? 0 : braid_errno();
	if (S_ISDIR(upload->old.st_mode))
		return -EISDIR;
	return faccessat(spot->dir->fd, spot->name, W_OK, AT_EACCESS) < 0 ? braid_errno() : 0;
}

/* Sets the channel's base, and its ranges to what the command implies is here already. */
static int place(struct upload *upload, uint64_t offset)
{
	struct transfer *transfer = upload->transfer;
	struct braid_channel *channel = &transfer->channel;
	uint64_t held = braid_ranges_end(&transfer->restart);

	if (held > INT64_MAX - offset)
		return -EFBIG;
	channel->base = transfer_is_extended(transfer) ? offset : offset + held;
	int rc = braid_ranges_merge(&channel->ranges, &transfer->restart);

	braid_ranges_shift(&channel->ranges, (int64_t)offset);
	if (rc == 0)
		rc = braid_ranges_add(&channel->ranges, 0, offset);
	return rc < 0 ? rc : braid_ranges_merge(&upload->reported, &channel->ranges);
}

static int choose_sink(struct upload *upload)
{
	struct transfer *transfer = upload->transfer;
	struct braid_channel *channel = &transfer->channel;
	mode_t mode = upload->exists ? upload->old.st_mode : S_IFREG;
	bool seekable = S_ISREG(mode) || S_ISBLK(mode) ||
			(S_ISCHR(mode) && upload->old.st_rdev == makedev(1, 3)); /* /dev/null */

	channel->digest = transfer->wants_digest && !transfer->ascii &&
			  channel->ranges.count == 0 && (upload->partial.dir || !S_ISREG(mode));
	channel->arg = upload;
	if (seekable && !transfer->ascii) {
		channel->fd = upload->fd;
		if (upload->terms->ordered)
			channel->window = BRAID_WINDOW_DEFAULT;
		transfer->checkpoint = checkpoint;
		return 0;
	}
	if (transfer_is_extended(transfer) && transfer->restart.count > 0)
		return transfer_refuse(transfer, 554, "This transfer can only restart in MODE S.");
	if (channel->base > 0 && lseek(upload->fd, (off_t)channel->base, SEEK_SET) < 0)
		return file_error(upload, braid_errno(), "seek in the file");
	braid_ranges_dispose(&channel->ranges);
	upload->size = transfer->ascii ? 0 : upload->size - MIN(upload->size, channel->base);
	channel->base = 0;
	channel->drain = write_in_order;
	return 0;
}

static int prepare(struct upload *upload)
{
	uint64_t offset = upload->terms->offset, announced = upload->terms->announced_size;
	enum upload_aim aim = upload->terms->aim;
	struct transfer *transfer = upload->transfer;
	struct braid_spot spot;
	int rc = examine(upload, &spot);

	if (rc == 0 && aim == UPLOAD_APPEND && upload->exists && S_ISREG(upload->old.st_mode))
		offset = (uint64_t)upload->old.st_size;
	if (rc == 0)
		rc = place(upload, offset);
	/* ALLO counts what is about to be sent, from the offset on. */
	upload->size = announced ? offset + announced : 0;
	rc = rc < 0 ? file_error(upload, rc, "create the file")
		    : open_target(upload, spot.name, aim);
	uint64_t held = braid_ranges_end(&transfer->channel.ranges);

	if (rc == 0 && upload->partial.dir && upload->size > held)
		rc = file_error(upload, braid_file_check_space(upload->fd, upload->size - held),
				"fit the file");
	return rc < 0 ? rc : choose_sink(upload);
}

static int check_whole(struct upload *upload)
{
	struct transfer *transfer = upload->transfer;
	struct braid_channel *channel = &transfer->channel;
	uint64_t size = braid_channel_size(channel);

	if (upload->held_cr && write(upload->fd, "\r", 1) < 0)
		return file_error(upload, braid_errno(), "write the file");
	if (size < upload->size)
		return braid_fail(&transfer->err, BRAID_FAULT_INTEGRITY, EBADMSG,
				  "the data ended at byte %ju of %ju", (uintmax_t)size,
				  (uintmax_t)upload->size);
	return braid_channel_check_whole(
		channel, upload->partial.dir ? 0 : (uint64_t)upload->old.st_size, &transfer->err);
}

static int check_sum(struct upload *upload)
{
	const struct upload_terms *terms = upload->terms;
	struct transfer *transfer = upload->transfer;
	char ours[BRAID_SUM_TEXT];
	struct stat st;

	if (!*terms->sum)
		return 0;
	int fd = upload->partial.dir
			 ? upload->fd
			 : braid_reach_file(transfer->fence, transfer->path, BRAID_MAY_WRITE, &st);
	int rc = fd < 0 ? fd
			: braid_checksum_file(fd, terms->algorithm, 0, INT64_MAX, nullptr, ours);

	if (fd >= 0 && fd != upload->fd)
		close(fd);
	if (rc < 0 || strcmp(ours, terms->sum) == 0)
		return file_error(upload, rc, "read the file for its checksum");
	/* Nothing of it is worth a restart. */
	transfer->checkpoint = nullptr;
	upload->resumed = false;
	transfer->reply_code = 550;
	return braid_fail(&transfer->err, BRAID_FAULT_INTEGRITY, EBADMSG,
			  "the checksum is %s, and not %s", ours, terms->sum);
}

static mode_t final_mode(struct upload *upload)
{
	if (upload->terms->staged)
		return 0600;
	if (!upload->exists)
		return upload->terms->file_mode;
	/* The old group's rights must not pass to another group. */
	bool same_group = fchown(upload->fd, (uid_t)-1, upload->old.st_gid) == 0;

	return upload->old.st_mode & (same_group ? ACCESSPERMS : S_IRWXU | S_IRWXO);
}

static int flush_unless_staged(struct upload *upload)
{
	return upload->terms->staged ? 0
				     : file_error(upload, braid_flush_run(upload->terms->pending),
						  "flush the file");
}

static int commit(struct upload *upload)
{
	struct transfer *transfer = upload->transfer;
	struct braid_channel *channel = &transfer->channel;
	struct braid_flush *pending = upload->terms->pending;
	off_t end = channel->drain ? lseek(upload->fd, 0, SEEK_CUR)
				   : (off_t)braid_channel_size(channel);

	if (upload->resumed && ftruncate(upload->fd, end) < 0)
		return file_error(upload, braid_errno(), "write the file");
	int rc = check_sum(upload);

	if (rc == 0 && upload->terms->mtime &&
	    futimens(upload->fd, (struct timespec[]){ { 0, UTIME_OMIT }, *upload->terms->mtime }) <
		    0)
		rc = file_error(upload, braid_errno(), "set the time");
	if (rc < 0)
		return rc;
	if (!upload->exists || S_ISREG(upload->old.st_mode) || S_ISBLK(upload->old.st_mode))
		braid_flush_add(pending, upload->fd);
	rc = flush_unless_staged(upload);
	if (rc < 0 || !upload->partial.dir)
		return rc;
	/* A stream-mode sender that died looks like one that finished, except for this. */
	rc = transfer_check_wanted(transfer);
	if (rc == 0)
		rc = file_error(upload, braid_partial_publish(&upload->partial, final_mode(upload)),
				"give the file its name");
	if (rc < 0)
		return rc;
	braid_flush_add_dir(pending, upload->dir->fd, ".");
	return flush_unless_staged(upload);
}

/* After a failure, a partial file stays if the client could restart it. It also stays, if empty,
 * while an old file has the name: without it, a restart would be written into that file. */
static void set_aside(struct upload *upload)
{
	struct transfer *transfer = upload->transfer;
	bool storage_failed = transfer->err.fault == BRAID_FAULT_FILES;
	bool moved = transfer->channel.moved > 0;
	bool restartable = moved && transfer->checkpoint && !storage_failed;
	/* Without a handshake, the client may have written into a socket that was never read. */
	bool was_open = transfer->began || transfer->config.protection == BRAID_PROTECT_NONE;
	bool guards = upload->exists && was_open && !upload->terms->staged;
	struct braid_error cause = transfer->err;

	if (!upload->partial.dir || !upload->partial.hidden[0])
		return;
	if (restartable)
		checkpoint(transfer, upload);
	else if (!upload->resumed && (!guards || ftruncate(upload->fd, 0) < 0))
		braid_partial_discard(&upload->partial);
	transfer->err = cause;
}

int transfer_store(struct transfer *transfer, const struct upload_terms *terms)
{
	struct upload upload = { .transfer = transfer, .terms = terms, .fd = -1 };
	int rc = prepare(&upload);
	bool in_place = !upload.partial.dir;

	if (rc == 0)
		rc = transfer_run(transfer);
	if (rc == 0)
		rc = check_whole(&upload);
	if (rc == 0)
		rc = commit(&upload);
	if (rc == 0) {
		transfer_keep_digest(transfer, upload.fd);
		report(&upload, &transfer->channel.ranges);
	} else {
		set_aside(&upload);
	}
	int closed = in_place && upload.fd >= 0 ? braid_checked(close(upload.fd))
						: braid_partial_close(&upload.partial);

	if (rc == 0)
		rc = file_error(&upload, closed, "close the file");
	braid_dir_release(upload.dir);
	braid_ranges_dispose(&upload.reported);
	transfer->channel.arg = nullptr;
	return rc;
}
