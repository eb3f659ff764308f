/* A server as the target of a copy. A file is uploaded under a hidden name and then renamed. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gridftp.h"
#include "store/partial.h"

/* Renames sent ahead of their replies: well within any server's queue, and any socket buffer. */
enum { RENAMES_AHEAD = 256 };

/* The same copy gets the same name, so a second run replaces what a killed one left. Another copy
 * to the same target gets another. */
struct staged_upload *gridftp_name_staged(const struct gridftp *remote, const struct item *item)
{
	bool boxed = !S_ISLNK(item->mode) && !remote->features.braid && !(item->mode & S_IROTH);
	const char *target = item_target(item).path;
	int dir_len = (int)braid_path_dir_length(target);
	char host[HOST_NAME_MAX + 1] = "", hidden[BRAID_HIDDEN_SIZE], *key;
	char *cwd = getcwd(nullptr, 0);

	gethostname(host, sizeof(host) - 1);
	/* Nothing tells two pipes apart but the processes that read them. */
	pid_t reader = item->size == BRAID_SIZE_UNKNOWN && !S_ISLNK(item->mode) ? getpid() : 0;
	int len = asprintf(&key, "%s\n%s\n%s\n%s\n%d\n%u", target + dir_len, host, cwd ? cwd : "",
			   item_source(item).path, reader,
			   remote->endpoint.context->order.shard.index);

	free(cwd);
	if (len < 0)
		return nullptr;
	braid_hidden_name(hidden, key, BRAID_UPLOAD_SUFFIX);
	free(key);
	struct staged_upload *staged =
		malloc(sizeof(*staged) + (size_t)dir_len + sizeof(hidden) + 8);

	if (staged) {
		staged->box_len = boxed ? (size_t)dir_len + strlen(hidden) : 0;
		sprintf(staged->path, "%.*s%s%s", dir_len, target, hidden, boxed ? "/data" : "");
	}
	return staged;
}

static void send_unbox(struct control *control, const struct staged_upload *staged)
{
	struct braid_error ignored;

	if (staged->box_len)
		control_send(control, &ignored, "RMD %.*s", (int)staged->box_len, staged->path);
}

/* Other servers create files that all can read, so a private one is kept in a private directory. */
int gridftp_send_box(struct gridftp *remote, const struct staged_upload *staged,
		     struct braid_error *err)
{
	int len = (int)staged->box_len;
	int rc = len ? control_send(&remote->control, err, "MKD %.*s", len, staged->path) : 0;

	return rc == 0 && len ? control_send(&remote->control, err, "SITE CHMOD 0700 %.*s", len,
					     staged->path)
			      : rc;
}

static int make_box(struct gridftp *remote, const struct staged_upload *staged,
		    struct braid_error *err)
{
	int rc = gridftp_send_box(remote, staged, err);

	if (rc == 0)
		rc = control_finish(&remote->control, CONTROL_REPLY_MS, err);
	return gridftp_finish_attributes(remote, rc == -EEXIST || rc == -EREMOTEIO ? 0 : rc, err);
}

void gridftp_send_discard(struct gridftp *remote, const struct staged_upload *staged)
{
	struct braid_error ignored;

	control_send(&remote->control, &ignored, "DELE %s", staged->path);
	send_unbox(&remote->control, staged);
}

static void discard(struct gridftp *remote, const struct staged_upload *staged)
{
	struct braid_error ignored;

	if (remote->endpoint.unreachable || gridftp_connect(&remote->endpoint, &ignored) < 0)
		return;
	gridftp_send_discard(remote, staged);
	control_finish_all(&remote->control, 0, &ignored);
}

/* Globus links only to a path that exists, and writes it as an absolute one. */
static int stage_link(struct gridftp *remote, const struct item *item,
		      const struct staged_upload *staged, struct braid_error *err)
{
	struct control *control = &remote->control;
	const char *text = item_link(item), *target = item_target(item).path;
	int prefix =
		remote->features.braid || *text == '/' ? 0 : (int)braid_path_dir_length(target);

	/* It takes the two commands the other way round. */
	if (remote->features.dcache)
		return braid_file_error(err, -ENOTSUP, "make a link on dCache");
	discard(remote, staged);
	int rc = control_send(control, err, "SITE SYMLINKFROM %.*s%s", prefix, target, text);

	if (rc == 0)
		rc = control_send(control, err, "SITE SYMLINKTO %s", staged->path);
	rc = control_finish_all(control, rc, err);
	if (rc == -ENOENT && !remote->features.braid)
		return braid_advise(
			err,
			braid_fail(err, BRAID_FAULT_FILES, ENOLINK,
				   "this server cannot link to %s, which it does not have", text),
			"pack the tree into an archive to keep such links");
	if (rc == 0 && prefix)
		context_lose(remote->endpoint.context, LOSS_RELATIVE_LINKS);
	return rc;
}

int gridftp_stage(struct endpoint *self, struct item *item, struct endpoint *source,
		  struct braid_error *err)
{
	struct gridftp *remote = (struct gridftp *)self;
	const char *target = item_target(item).path;
	int rc = control_check_name(target, err);

	if (rc == 0)
		rc = gridftp_connect(self, err);
	if (rc < 0)
		return rc;
	if (item->in_place)
		return gridftp_put(remote, item, source, target, err);
	bool link = S_ISLNK(item->mode);
	struct staged_upload *staged = gridftp_name_staged(remote, item);

	if (!staged)
		return braid_no_memory(err);
	if (remote->features
		    .dcache) /* it overwrites nothing, not even what a killed run has left */
		discard(remote, staged);
	if (staged->box_len)
		rc = make_box(remote, staged, err);
	if (rc == 0)
		rc = link ? stage_link(remote, item, staged, err)
			  : gridftp_put(remote, item, source, staged->path, err);
	if (rc == 0 && !link)
		rc = gridftp_set_attributes(remote, item, staged->path, err);
	if (rc < 0) {
		bool resumes = gridftp_can_resume(remote, item) &&
			       (error_is_loss(err) || rc == -ECANCELED);

		if (!resumes && rc != -EBUSY) /* what is in use is another's */
			discard(remote, staged);
		free(staged);
		return rc;
	}
	item->staged = staged;
	remote->unflushed = remote->features.braid;
	return 0;
}

/* What a commit has done with its items so far. */
struct naming {
	struct items named;
	settle_fn *settle;
	void *arg;
};

static int send_rename(struct control *control, const struct item *item, struct braid_error *err)
{
	const struct staged_upload *staged = item->staged;
	int rc = staged ? control_send(control, err, "RNFR %s", staged->path) : 0;

	if (rc == 0 && staged)
		rc = control_send(control, err, "RNTO %s", item_target(item).path);
	if (rc == 0 && staged)
		send_unbox(control, staged);
	return rc;
}

static int finish_rename(struct control *control, const struct staged_upload *staged,
			 struct braid_error *err)
{
	struct braid_error ignored;
	int from = control_finish(control, CONTROL_REPLY_MS, err);
	int to = control_finish(control, CONTROL_REPLY_MS, from < 0 ? &ignored : err);

	if (staged->box_len)
		control_finish(control, CONTROL_REPLY_MS, &ignored);
	return from < 0 ? from : to;
}

/* Renames the first few items, and moves them to named or settles them as failed. With rc negative,
 * they all fail with *err. */
static void rename_some(struct gridftp *remote, struct items *items, int rc,
			struct braid_error *err, struct naming *naming)
{
	struct staged_upload *leftovers[RENAMES_AHEAD];
	size_t count = 0, leftover_count = 0;

	control_hold(&remote->control);
	for (struct item *item = STAILQ_FIRST(items); item && count < RENAMES_AHEAD;
	     item = STAILQ_NEXT(item, entry), count++)
		if (rc == 0)
			rc = send_rename(&remote->control, item, err);
	rc = control_release(&remote->control, rc, err);
	while (count-- > 0) {
		struct item *item = STAILQ_FIRST(items);
		struct staged_upload *staged = item->staged;
		int renamed = rc == 0 && staged ? finish_rename(&remote->control, staged, err) : rc;

		STAILQ_REMOVE_HEAD(items, entry);
		if (endpoint_blame(&remote->endpoint, renamed, err) == 0) {
			STAILQ_INSERT_TAIL(&naming->named, item, entry);
			free(staged);
			continue;
		}
		naming->settle(naming->arg, item, err);
		if (staged)
			leftovers[leftover_count++] = staged;
	}
	for (size_t i = 0; i < leftover_count; i++) {
		discard(remote, leftovers[i]);
		free(leftovers[i]);
	}
}

static int flush_staged(struct gridftp *remote, struct braid_error *err)
{
	int rc = gridftp_connect(&remote->endpoint, err);

	if (rc == 0)
		rc = gridftp_flush(remote, err);
	if (rc == 0 && remote->unflushed_lost)
		rc = braid_fail(err, BRAID_FAULT_NETWORK, ECONNRESET,
				"the connection was lost before the server had flushed the file");
	remote->unflushed = remote->unflushed_lost = false;
	return rc;
}

int gridftp_commit(struct endpoint *self, struct items *items, settle_fn *settle, void *arg,
		   struct braid_error *err)
{
	struct gridftp *remote = (struct gridftp *)self;
	struct naming naming = { STAILQ_HEAD_INITIALIZER(naming.named), settle, arg };

	if (STAILQ_EMPTY(items))
		return remote->control.fd < 0 || control_has_input(&remote->control)
			       ? 0 /* braid-server flushes when a login ends */
			       : endpoint_blame(self, gridftp_flush(remote, err), err);
	int rc = flush_staged(remote, err);

	while (!STAILQ_EMPTY(items))
		rename_some(remote, items, rc, err, &naming);
	if (!STAILQ_EMPTY(&naming.named))
		rc = endpoint_blame(self, gridftp_flush(remote, err), err);
	items_settle(&naming.named, settle, arg, rc < 0 ? err : nullptr);
	return 0;
}
