#include "engine/job/endpoint.h"
#include "engine/worker.h"

#include <pthread.h>
#include <string.h>

mode_t endpoint_mode_for(const struct endpoint *self, const struct item *item)
{
	return item->mode & (self->context->order.set_id ? ALLPERMS
			     : S_ISDIR(item->mode)	 ? ACCESSPERMS | S_ISVTX
							 : ACCESSPERMS);
}

void items_settle(struct items *items, settle_fn *settle, void *arg, const struct braid_error *err)
{
	while (!STAILQ_EMPTY(items)) {
		struct item *item = STAILQ_FIRST(items);

		STAILQ_REMOVE_HEAD(items, entry);
		settle(arg, item, err);
	}
}

bool endpoint_has_directory(struct endpoint *self, const char *path)
{
	struct braid_error ignored;
	struct braid_entry entry;

	return !self->unreachable && self->ops->stat(self, path, &entry, &ignored) == 0 &&
	       S_ISDIR(entry.mode);
}

static int ensure_directory(struct endpoint *self, const char *path, struct braid_error *err)
{
	int rc = self->ops->make_dir(self, place_of(path), err);

	return rc < 0 && endpoint_has_directory(self, path) ? 0 : rc;
}

int endpoint_make_path(struct endpoint *self, const char *path, struct braid_error *err)
{
	int rc = ensure_directory(self, path, err);
	char above[PATH_MAX];
	size_t len = 0;

	if (rc == 0 || self->unreachable)
		return rc;
	do {
		len += strspn(path + len, "/");
		len += strcspn(path + len, "/");
		snprintf(above, sizeof(above), "%.*s", (int)len, path);
		rc = ensure_directory(self, above, err);
	} while (rc == 0 && path[len]);
	return rc;
}

struct login {
	struct endpoint *endpoint;
	struct braid_error err;
	int rc;
};

static void *log_in(void *arg)
{
	struct login *login = arg;
	struct endpoint *endpoint = login->endpoint;

	if (!endpoint)
		login->rc = braid_no_memory(&login->err);
	else if (endpoint->ops->connect)
		login->rc = endpoint->ops->connect(endpoint, &login->err);
	return nullptr;
}

int endpoint_connect_both(struct endpoint *first, struct endpoint *second, struct braid_error *err)
{
	struct login logins[] = { { .endpoint = first }, { .endpoint = second } };
	pthread_t thread;
	/* An endpoint that allows only one login may be asking for a password. */
	bool at_once = first && second && first->ops->connect && second->ops->connect &&
		       (first->lanes > 1 || second->lanes > 1) &&
		       braid_thread_start(&thread, log_in, &logins[1]) == 0;

	log_in(&logins[0]);
	if (at_once)
		pthread_join(thread, nullptr);
	else if (logins[0].rc == 0)
		log_in(&logins[1]);
	const struct login *failed = &logins[logins[0].rc == 0];

	if (failed->rc < 0)
		*err = failed->err;
	return failed->rc;
}
