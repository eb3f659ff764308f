/* The local endpoint as the target of a copy: files. */
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/job/local.h"
#include "engine/load.h"
#include "store/file.h"
#include "store/partial.h"
#include "store/reach.h"
#include "util.h"

enum { CHECKPOINT_MS = 500 };

struct staged {
	struct braid_partial partial;
	mode_t allowed;
};

struct landing {
	struct sink sink;
	struct endpoint *self;
	struct item *item;
	struct braid_partial *partial; /* null unless another attempt could resume it */
	uint64_t journalled, checkpoint_ms;
};

static int put_in_order(struct sink *sink, const void *data, size_t len, struct braid_error *err)
{
	braid_storage_enter();
	int rc = braid_file_write(sink->fd, data, len, -1);

	braid_storage_leave();
	return braid_file_error(err, rc, "write the file");
}

static int checkpoint(struct landing *landing, struct braid_error *err)
{
	struct item *item = landing->item;
	const struct braid_journal journal = { item->size, item->stamp, landing->sink.held };
	uint64_t held = braid_ranges_bytes(&journal.held);
	int rc = held > landing->journalled ? braid_partial_checkpoint(landing->partial, &journal)
					    : 0;

	if (rc == 0 && held > landing->journalled) {
		landing->journalled = held;
		landing->self->context->counts[COUNT_GAINS]++;
		item->gains++;
	}
	landing->checkpoint_ms = braid_now_ms();
	return braid_file_error(err, rc, "flush the file");
}

static int tick(struct sink *sink, struct braid_error *err)
{
	struct landing *landing = (struct landing *)sink;
	struct endpoint *self = landing->self;
	int rc = context_check(self->context, err);

	if (self->meanwhile)
		self->meanwhile(self->meanwhile_arg);
	if (rc == 0 && landing->partial && braid_now_ms() - landing->checkpoint_ms >= CHECKPOINT_MS)
		rc = checkpoint(landing, err);
	return endpoint_blame(self, rc, err);
}

static int fill(struct landing *landing, struct endpoint *source, struct braid_error *err)
{
	struct item *item = landing->item;

	if (!item->content)
		return source->ops->fetch(source, item, &landing->sink, err);
	if (!landing->self->context->order.no_verify &&
	    crc64_ecma_refl(0, item->content, item->size) != item->sum)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
				  "the CRC64 checksums differ");
	item_count(landing->self->context, item, item->size);
	return put_in_order(&landing->sink, item->content, item->size, err);
}

static int write_in_place(struct local *local, struct landing *landing, struct endpoint *source,
			  struct braid_error *err)
{
	const char *path = item_target(landing->item).path;
	bool is_part = landing->item->is_part;
	struct stat st;
	int fd = local->standard ? dup(STDOUT_FILENO)
				 : braid_reach_open(local->endpoint.context->fence, path,
						    BRAID_MAY_WRITE | BRAID_THROUGH,
						    O_WRONLY | O_NOCTTY | (is_part ? O_CREAT : 0));

	if (fd < 0)
		return braid_file_error(err, local->standard ? braid_errno() : fd, "open it");
	/* Opening /dev/stdout anew starts at 0, even if the shell was told to append. */
	if (!local->standard && fstat(fd, &st) == 0 && S_ISREG(st.st_mode))
		lseek(fd, (off_t)local->endpoint.context->order.part.start,
		      is_part ? SEEK_SET : SEEK_END);
	braid_file_widen_pipe(fd);
	landing->sink.fd = fd;
	landing->sink.put = put_in_order;
	int rc = fill(landing, source, err);

	if (rc == 0 && fsync(fd) < 0 && errno != EINVAL && errno != EROFS)
		rc = braid_file_error(err, braid_errno(), "flush it");
	if (close(fd) < 0 && rc == 0)
		rc = braid_file_error(err, braid_errno(), "close it");
	return rc;
}

/* Takes up what an earlier run left of the same source, or starts afresh. */
static int open_partial(struct local *local, struct landing *landing, struct braid_partial *partial,
			const char *name, struct braid_error *err)
{
	const struct item *item = landing->item;
	struct braid_journal journal = {};

	if (item->content)
		return braid_partial_create_unjournalled(partial, local->dir, name, err);
	bool resumable = S_ISREG(item->mode) && item->stamp && item->size > SMALL_MAX;
	int rc = resumable ? braid_partial_resume(partial, local->dir, name, &journal, err)
			   : -ENOENT;

	landing->partial = resumable ? partial : nullptr;
	if (rc == 0 && journal.stamp == item->stamp && journal.size == item->size &&
	    journal.held.count > 0 && braid_ranges_end(&journal.held) <= item->size) {
		landing->sink.held = journal.held;
		landing->journalled = braid_ranges_bytes(&journal.held);
		return 0;
	}
	braid_ranges_dispose(&journal.held);
	braid_partial_close(partial);
	return rc == 0 || rc == -ENOENT ? braid_partial_create(partial, local->dir, name, err) : rc;
}

static int fill_partial(struct landing *landing, struct staged *staged, struct endpoint *source,
			struct braid_error *err)
{
	struct item *item = landing->item;
	int fd = landing->sink.fd = staged->partial.fd;
	uint64_t lacking = item_size(item) - MIN(item_size(item), landing->journalled);
	int rc = item->content ? 0
			       : braid_file_error(err, braid_file_check_space(fd, lacking),
						  "fit the file");

	item_expect(landing->self->context, item, lacking);
	if (!S_ISREG(item->mode))
		landing->sink.put = put_in_order;
	if (rc == 0)
		rc = fill(landing, source, err);
	/* The file may end in a hole. */
	if (rc == 0 && !item->content && item->size != BRAID_SIZE_UNKNOWN &&
	    ftruncate(fd, (off_t)item->size) < 0)
		rc = braid_file_error(err, braid_errno(), "write the file");
	if (rc == 0)
		rc = local_set_attributes(landing->self, item, fd, err);
	staged->allowed = (mode_t)rc;
	return MIN(rc, 0);
}

/* What is there stays for another attempt, unless it is in doubt or it filled the disk. */
static void set_aside(struct landing *landing, struct braid_partial *partial,
		      const struct braid_error *cause)
{
	bool storage_failed = cause->fault == BRAID_FAULT_FILES && cause->code != ECANCELED &&
			      landing->item->moved > 0;
	struct braid_error ignored;

	if (landing->partial && partial->dir && landing->sink.held.count > 0 && !storage_failed &&
	    cause->fault != BRAID_FAULT_INTEGRITY && checkpoint(landing, &ignored) == 0)
		braid_partial_close(partial);
	braid_partial_discard(partial);
}

static int stage_file(struct local *local, struct landing *landing, struct endpoint *source,
		      const char *name, struct braid_error *err)
{
	struct staged *staged = malloc(sizeof(*staged));

	if (!staged)
		return braid_no_memory(err);
	staged->partial.dir = nullptr;
	braid_storage_enter();
	int rc = open_partial(local, landing, &staged->partial, name, err);

	braid_storage_leave();
	if (rc == 0)
		rc = fill_partial(landing, staged, source, err);
	if (rc == 0) {
		braid_flush_add_known(&local->pending, staged->partial.fd, staged->partial.device,
				      staged->partial.inode);
		landing->item->staged = staged;
	} else {
		set_aside(landing, &staged->partial, err);
		free(staged);
	}
	braid_ranges_dispose(&landing->sink.held);
	return rc;
}

int local_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		struct braid_error *err)
{
	struct local *local = (struct local *)self;
	struct landing landing = {
		.sink.tick = tick, .self = self, .item = item, .checkpoint_ms = braid_now_ms()
	};
	const char *name;

	if (item->in_place)
		return write_in_place(local, &landing, source, err);
	int rc = local_locate(local, item_target(item), BRAID_MAY_WRITE, &name);

	if (rc < 0)
		return braid_file_error(err, rc, "open its directory");
	rc = S_ISLNK(item->mode) || item->is_alias ? local_make_link(local, item, name, err) : 1;
	return rc > 0 ? stage_file(local, &landing, source, name, err) : rc;
}

/* A source without a mode must not open up a private file. */
static mode_t final_mode(const struct endpoint *self, const struct item *item)
{
	const struct staged *staged = item->staged;
	struct stat old;

	if (item->has_permissions)
		return endpoint_mode_for(self, item) & staged->allowed;
	if (fstatat(staged->partial.dir->fd, staged->partial.name, &old, AT_SYMLINK_NOFOLLOW) ==
		    0 &&
	    S_ISREG(old.st_mode))
		return old.st_mode & ACCESSPERMS;
	return self->context->file_mode;
}

/* Gives a staged file its name, unless rc is negative, and lets go of it. */
static int publish(struct local *local, struct item *item, int rc, struct braid_dir **last_dir,
		   struct braid_error *err)
{
	struct staged *staged = item->staged;

	if (!staged)
		return rc;
	if (rc == 0)
		rc = braid_file_error(
			err,
			braid_partial_publish(&staged->partial, final_mode(&local->endpoint, item)),
			"give the file its name");
	if (rc == 0 && staged->partial.dir != *last_dir) {
		braid_dir_release(*last_dir);
		*last_dir = braid_dir_hold(staged->partial.dir);
		braid_flush_add_dir(&local->pending, (*last_dir)->fd, ".");
	}
	if (rc == 0)
		rc = braid_file_error(err, braid_partial_close(&staged->partial), "close the file");
	braid_partial_discard(&staged->partial);
	free(staged);
	return rc;
}

int local_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		 struct braid_error *err)
{
	struct local *local = (struct local *)self;
	struct items named = STAILQ_HEAD_INITIALIZER(named);
	struct braid_dir *last_dir = nullptr;
	bool any = !STAILQ_EMPTY(items);

	braid_storage_enter();
	int flushed = braid_flush_run(&local->pending);

	while (!STAILQ_EMPTY(items)) {
		struct item *item = STAILQ_FIRST(items);
		int rc = braid_file_error(err, flushed, "flush the file");

		STAILQ_REMOVE_HEAD(items, entry);
		if (endpoint_blame(self, publish(local, item, rc, &last_dir, err), err) < 0)
			settle(arg, item, err);
		else
			STAILQ_INSERT_TAIL(&named, item, entry);
	}
	braid_dir_release(last_dir);
	int rc = braid_file_error(err, any ? braid_flush_run(&local->pending) : flushed,
				  "flush the directory");

	braid_storage_leave();
	items_settle(&named, settle, arg, endpoint_blame(self, rc, err) < 0 ? err : nullptr);
	return any ? 0 : rc;
}
