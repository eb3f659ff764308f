/* Questions that are about to be asked one by one are asked all at once, and the replies kept. */
#include <stdlib.h>
#include <string.h>

#include "gridftp.h"
#include "util.h"

enum { REPLY_MAX = 4 * PATH_MAX };

static bool is_about(const struct foreseen *one, const char *verb, const char *path)
{
	size_t len = strlen(verb);

	return one->command && strncmp(one->command, verb, len) == 0 &&
	       strcmp(one->command + len + 1, path) == 0;
}

static void drop(struct foreseen *one)
{
	free(one->command);
	free(one->reply);
	*one = (struct foreseen){};
}

void gridftp_forget(struct gridftp *remote, const char *path)
{
	struct foresight *foresight = &remote->foresight;

	for (size_t i = 0; i < foresight->count; i++)
		if (!path || is_about(&foresight->replies[i], "MLST", path))
			drop(&foresight->replies[i]);
	if (!path)
		foresight->count = 0;
}

static void ask(struct gridftp *remote, const char *verb, const char *path)
{
	struct foresight *foresight = &remote->foresight;
	struct braid_error ignored;
	char *command;

	if (asprintf(&command, "%s %s", verb, path) < 0)
		return;
	if (control_send(&remote->control, &ignored, "%s", command) == 0)
		foresight->replies[foresight->count++].command = command;
	else
		free(command);
}

static void hear_all(struct gridftp *remote)
{
	struct foresight *foresight = &remote->foresight;
	struct control *control = &remote->control;
	struct braid_error ignored;

	for (struct foreseen *one = foresight->replies; one < foresight->replies + foresight->count;
	     one++) {
		control_finish(control, CONTROL_REPLY_MS, &ignored);
		one->code = control->code;
		if (control->fd < 0 || control->len > REPLY_MAX ||
		    !(one->reply = strdup(control->text)))
			drop(one);
	}
}

bool gridftp_recall(struct gridftp *remote, const char *verb, const char *path)
{
	struct foresight *foresight = &remote->foresight;
	struct control *control = &remote->control;

	for (struct foreseen *one = foresight->replies; one < foresight->replies + foresight->count;
	     one++) {
		if (!is_about(one, verb, path))
			continue;
		control->code = one->code;
		control->len = (size_t)(stpcpy(control->text, one->reply) - control->text);
		/* A target is looked at twice in a row; a source again only because it has changed.
		 */
		if (remote->endpoint.side == BRAID_SIDE_SOURCE || strcmp(verb, "MLST") != 0)
			drop(one);
		return true;
	}
	return false;
}

/* The path at this end that the walk or the plan will ask about, for a root. */
static const char *path_of(const struct gridftp *remote, size_t index, char buffer[PATH_MAX])
{
	const struct order *order = &remote->endpoint.context->order;
	const struct root *root = &order->roots[index];
	struct braid_error ignored;
	struct place place;

	if (remote->endpoint.side == BRAID_SIDE_SOURCE)
		return root->path;
	if (root_has_target(root))
		return root->target;
	return place_join(&place, buffer, place_of(order->target), root->name, &ignored) == 0
		       ? buffer
		       : "";
}

void gridftp_foresee_roots(struct gridftp *remote, const char *path)
{
	struct foresight *foresight = &remote->foresight;
	size_t count = remote->endpoint.context->order.root_count, first = foresight->root,
	       bytes = 0;
	char buffer[PATH_MAX];

	/* Roots that have failed at the source are passed over at the target. */
	while (first < count && first < foresight->root + BATCH_FILES &&
	       strcmp(path_of(remote, first, buffer), path) != 0)
		first++;
	if (!remote->endpoint.side || first + 1 >= count || first == foresight->root + BATCH_FILES)
		return;
	gridftp_forget(remote, nullptr);
	for (foresight->root = first;
	     foresight->root < MIN(count, first + BATCH_FILES) && bytes < 32 * BRAID_KIB;
	     foresight->root++) {
		const char *next = path_of(remote, foresight->root, buffer);

		bytes += strlen(next);
		ask(remote, "MLST", next);
	}
	hear_all(remote);
}

void gridftp_foresee_sums(struct endpoint *self, struct item *const *items, size_t count,
			  enum braid_algorithm algorithm)
{
	struct gridftp *remote = gridftp_of(self);
	struct braid_error ignored;
	char verb[VERB_SIZE];

	if (algorithm == BRAID_ALGORITHMS || gridftp_connect(self, &ignored) < 0)
		return;
	snprintf(verb, sizeof(verb), SUM_VERB, braid_algorithm_name(algorithm));
	gridftp_forget(remote, nullptr);
	for (size_t i = 0; i < count; i++)
		ask(remote, verb,
		    (self->side == BRAID_SIDE_SOURCE ? item_source : item_target)(items[i]).path);
	hear_all(remote);
}
