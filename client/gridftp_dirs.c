/* A server as the target of a copy: directories, modes and times. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "gridftp.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum { MADE_AHEAD_MAX = 16384 };

static int send_mode(struct control *control, mode_t mode, const char *path,
		     struct braid_error *err)
{
	return control_send(control, err, "SITE CHMOD %04o %s", mode, path);
}

/* Reads the replies to changes of mode and time, which not every server or file system allows. */
int gridftp_finish_attributes(struct gridftp *remote, int rc, struct braid_error *err)
{
	rc = control_finish_all(&remote->control, rc, err);
	if (rc != -ENOTSUP && rc != -EPERM)
		return rc;
	context_lose(remote->endpoint.context, LOSS_ATTRIBUTES);
	return 0;
}

int gridftp_send_attributes(struct gridftp *remote, const struct item *item, const char *path,
			    struct braid_error *err)
{
	char time[BRAID_FTP_TIME_SIZE];

	braid_ftp_format_time(time, item->mtime.tv_sec);
	int rc =
		item->has_mtime ? control_send(&remote->control, err, "MFMT %s %s", time, path) : 0;

	if (rc == 0 && item->has_permissions)
		rc = send_mode(&remote->control, endpoint_mode_for(&remote->endpoint, item), path,
			       err);
	return rc;
}

int gridftp_set_attributes(struct gridftp *remote, const struct item *item, const char *path,
			   struct braid_error *err)
{
	return gridftp_finish_attributes(remote, gridftp_send_attributes(remote, item, path, err),
					 err);
}

static void make_wanted(struct gridftp *remote)
{
	struct coming_dirs *coming = &remote->coming;
	struct braid_error ignored;
	bool connected =
		coming->wanted_count > 0 && gridftp_connect(&remote->endpoint, &ignored) == 0;

	for (size_t i = 0; connected && i < coming->wanted_count; i++)
		control_send(&remote->control, &ignored, "MKD %s", coming->wanted[i]);
	for (size_t i = 0; i < coming->wanted_count; i++) {
		char *path = coming->wanted[i];
		char **kept = connected && control_finish(&remote->control, CONTROL_REPLY_MS,
							  &ignored) == 0
				      ? tsearch(path, &coming->made, braid_text_order)
				      : nullptr;

		if (kept && *kept == path)
			coming->made_count++;
		else
			free(path);
	}
	coming->wanted_count = 0;
}

void gridftp_foresee_dir(struct endpoint *self, struct place place)
{
	struct coming_dirs *coming = &gridftp_of(self)->coming;
	struct braid_error ignored;

	if (coming->made_count < MADE_AHEAD_MAX && control_check_name(place.path, &ignored) == 0 &&
	    (coming->wanted[coming->wanted_count] = strdup(place.path)) &&
	    ++coming->wanted_count == BATCH_FILES)
		make_wanted(gridftp_of(self));
}

static bool was_made_ahead(struct gridftp *remote, const char *path)
{
	struct coming_dirs *coming = &remote->coming;

	make_wanted(remote);
	char **found = tfind(path, &coming->made, braid_text_order),
	     *kept = found ? *found : nullptr;

	if (kept) {
		tdelete(path, &coming->made, braid_text_order);
		coming->made_count--;
		free(kept);
	}
	return found;
}

void gridftp_forget_dirs(struct gridftp *remote)
{
	while (remote->coming.wanted_count > 0)
		free(remote->coming.wanted[--remote->coming.wanted_count]);
	tdestroy(remote->coming.made, free);
}

int gridftp_begin_dir(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	struct gridftp *remote = (struct gridftp *)self;
	struct place place = item_target(item);
	struct braid_error cause;
	struct braid_entry old;
	int rc = was_made_ahead(remote, place.path) ? 0 : self->ops->make_dir(self, place, err),
	    made = rc == 0;
	bool adjust = item->has_permissions && (item->mode & 055) != 055;

	if (rc < 0) {
		int seen = self->unreachable ? rc : self->ops->stat(self, place.path, &old, &cause);

		/* Something has the name, and may well be a directory. */
		if (rc == -EEXIST && seen < 0 && seen != -ENOENT && seen != rc) {
			*err = cause;
			return seen;
		}
		if (seen < 0)
			return rc;
		if (!S_ISDIR(old.mode) || (braid_entry_is_link(&old) && !place_is_named(place)))
			return braid_file_error(err, -EEXIST, "make the directory");
		adjust |= item->has_permissions && old.has_permissions && (~old.mode & S_IRWXU);
	}
	if (!adjust)
		return made;
	rc = send_mode(&remote->control, (item->mode & ACCESSPERMS) | S_IRWXU, place.path, err);
	rc = gridftp_finish_attributes(remote, rc, err);
	return rc < 0 ? rc : made;
}

int gridftp_adjust(struct endpoint *self, const struct item *item, struct braid_error *err)
{
	int rc = gridftp_connect(self, err);

	return rc < 0 || (!S_ISDIR(item->mode) && item->change == CHANGE_NONE)
		       ? rc
		       : gridftp_set_attributes((struct gridftp *)self, item,
						item_target(item).path, err);
}

bool gridftp_adjust_many(struct endpoint *self, struct item *const *items, size_t count)
{
	struct gridftp *remote = gridftp_of(self);
	struct braid_error ignored;
	int rc = gridftp_connect(self, &ignored);

	for (size_t i = 0; i < count && rc == 0; i++)
		rc = gridftp_send_attributes(remote, items[i], item_target(items[i]).path,
					     &ignored);
	return control_finish_all(&remote->control, rc, &ignored) == 0;
}
