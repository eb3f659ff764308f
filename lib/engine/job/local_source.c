/* The local endpoint as the source of a copy. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/job/local.h"
#include "engine/load.h"
#include "store/file.h"
#include "store/reach.h"
#include "util.h"

static constexpr size_t COPY_SIZE = 256 * BRAID_KIB;

enum { WAIT_MS = 100 };

static int open_source(struct local *local, const struct item *item, struct stat *st)
{
	struct place place = item_source(item);
	const char *name;

	if (local->standard) {
		int fd = dup(STDIN_FILENO);

		return fd < 0 ? braid_errno() : fd;
	}
	/* A pipe that the user named is read like standard input, once it has a writer. */
	if (!S_ISREG(item->mode))
		return braid_reach_open(local->endpoint.context->fence, place.path,
					BRAID_MAY_READ | BRAID_THROUGH,
					O_RDONLY | O_NONBLOCK | O_NOCTTY);
	int flags = local_locate_source(local, place, &name);

	return flags < 0 ? flags : braid_file_open(local->dir->fd, name, flags, st);
}

int local_open(struct endpoint *self, const struct item *item, struct local_file *file,
	       struct braid_error *err)
{
	struct braid_range part = self->context->order.part;

	*file = (struct local_file){ .in_order = !S_ISREG(item->mode),
				     .limit = item->is_part ? part.end - part.start : UINT64_MAX };
	file->fd = open_source((struct local *)self, item, &file->st);
	if (file->fd < 0)
		return endpoint_blame(self, braid_file_error(err, file->fd, "open the file"), err);
	if (file->in_order)
		braid_file_widen_pipe(file->fd);
	if (item->is_part && !file->in_order)
		lseek(file->fd, (off_t)part.start, SEEK_SET);
	if (file->in_order ||
	    (S_ISREG(file->st.st_mode) && braid_file_stamp(&file->st) == item->stamp))
		return 0;
	close(file->fd);
	return endpoint_blame(self, braid_file_changed(err), err);
}

int local_close(struct endpoint *self, struct local_file *file, int rc, struct braid_error *err)
{
	/* A change also explains a checksum that differs. */
	if (!file->in_order && (rc == 0 || err->fault == BRAID_FAULT_INTEGRITY)) {
		int changed = braid_file_check_unchanged(file->fd, &file->st, err);

		rc = changed < 0 ? endpoint_blame(self, changed, err) : rc;
	}
	close(file->fd);
	return rc;
}

bool local_read_small(struct endpoint *self, struct place place, const struct braid_entry *entry,
		      uint8_t *data)
{
	const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	struct local *local = (struct local *)self;
	const char *name;
	struct stat st;
	int follow = local_locate_source(local, place, &name);

	if (follow < 0)
		return false;
	braid_storage_enter();
	int fd = openat(local->dir->fd, name, flags | follow);
	bool whole = fd >= 0 && pread(fd, data, entry->size + 1, 0) == (ssize_t)entry->size &&
		     fstat(fd, &st) == 0 && braid_file_stamp(&st) == entry->stamp;

	if (fd >= 0)
		close(fd);
	braid_storage_leave();
	return whole;
}

struct copy {
	struct endpoint *self;
	struct item *item;
	struct local_file from;
	struct sink *to;
	uint8_t *buffer;
	uint64_t written_back, refused_us;
};

/* Returns how much may be read now, after waiting a little if that is nothing. */
static size_t allowance(struct copy *copy)
{
	uint64_t paced = copy->to->is_paced ? UINT64_MAX
					    : braid_pace_allowance(&copy->self->context->pace,
								   &copy->refused_us);

	if (paced == 0)
		usleep(1000);
	return MIN(paced, COPY_SIZE);
}

static int count(struct copy *copy, size_t len, struct braid_error *err)
{
	if (!copy->to->is_paced) {
		braid_pace_spend(&copy->self->context->pace, len);
		item_count(copy->self->context, copy->item, copy->item->moved + len);
	}
	return copy->to->tick(copy->to, err);
}

static int copy_in_order(struct copy *copy, struct braid_error *err)
{
	struct pollfd input = { .fd = copy->from.fd, .events = POLLIN };
	uint64_t left = copy->from.limit;
	int rc = 0;

	while (rc == 0 && left > 0) {
		size_t most = MIN(allowance(copy), left);

		braid_storage_enter();
		bool ready = most > 0 && poll(&input, 1, WAIT_MS) > 0;
		ssize_t got = ready ? read(input.fd, copy->buffer, most) : 0;

		braid_storage_leave();
		if (got < 0 && errno != EAGAIN)
			return endpoint_blame(copy->self,
					      braid_file_error(err, braid_errno(), "read it"), err);
		if (got == 0 && ready)
			break;
		if (got > 0)
			rc = copy->to->put(copy->to, copy->buffer, (size_t)got, err);
		if (rc == 0)
			rc = count(copy, (size_t)MAX(got, 0), err);
		left -= (uint64_t)MAX(got, 0);
	}
	return rc;
}

static int copy_piece(struct copy *copy, struct braid_range piece, struct braid_error *err)
{
	size_t len = piece.end - piece.start;
	int rc = endpoint_blame(copy->self,
				braid_file_read(copy->from.fd, copy->buffer, len, piece.start, err),
				err);

	if (rc < 0)
		return rc;
	braid_storage_enter();
	rc = braid_file_write(copy->to->fd, copy->buffer, len, (int64_t)piece.start);
	braid_file_write_back(copy->to->fd, copy->item->moved, &copy->written_back);
	braid_storage_leave();
	if (rc == 0)
		rc = braid_ranges_add(&copy->to->held, piece.start, piece.end);
	return rc < 0 ? braid_file_error(err, rc, "write the file") : count(copy, len, err);
}

/* Between two local files there is no stream to schedule, and nothing on the way to check. What an
 * earlier run left is compared instead. */
static int check_held(struct copy *copy, struct braid_error *err)
{
	struct braid_ranges left = {};
	uint8_t *kept = copy->buffer + COPY_SIZE / 2;
	int rc = braid_file_error(err, braid_ranges_merge(&left, &copy->to->held), "go on");

	while (rc == 0 && left.count > 0) {
		struct braid_range piece = braid_ranges_take(&left, COPY_SIZE / 2);
		size_t len = piece.end - piece.start;

		rc = braid_file_read(copy->from.fd, copy->buffer, len, piece.start, err);
		if (rc == 0)
			rc = braid_file_read(copy->to->fd, kept, len, piece.start, err);
		if (rc == 0 && memcmp(copy->buffer, kept, len) != 0)
			rc = braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
					"the partial file is damaged");
		if (rc == 0)
			rc = copy->to->tick(copy->to, err);
	}
	braid_ranges_dispose(&left);
	return rc;
}

static int copy_ranges(struct copy *copy, struct braid_error *err)
{
	struct braid_ranges missing = {};
	int rc = copy->self->context->order.no_verify ? 0 : check_held(copy, err);

	if (rc == 0)
		rc = braid_file_error(err,
				      braid_file_missing(copy->from.fd, &copy->from.st,
							 &copy->to->held, &missing, nullptr),
				      "find the file's holes");
	while (rc == 0 && missing.count > 0) {
		size_t most = allowance(copy);

		if (most > 0)
			rc = copy_piece(copy, braid_ranges_take(&missing, most), err);
	}
	braid_ranges_dispose(&missing);
	return rc;
}

int local_fetch(struct endpoint *self, struct item *item, struct sink *to, struct braid_error *err)
{
	struct local *local = (struct local *)self;
	struct copy copy = { .self = self, .item = item, .to = to };
	int rc = local_open(self, item, &copy.from, err);

	if (rc < 0)
		return rc;
	if (!local->buffer)
		local->buffer = braid_file_buffer(COPY_SIZE);
	copy.buffer = local->buffer;
	rc = !copy.buffer ? braid_no_memory(err)
			  : (to->put ? copy_in_order : copy_ranges)(&copy, err);
	return local_close(self, &copy.from, rc, err);
}
