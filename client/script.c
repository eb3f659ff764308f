#include "script.h"

#include <stdlib.h>

enum { WAIT_MS = 100, WIND_UP_MS = 3000 };

struct script *script_new(struct gridftp *remote)
{
	struct script *script = calloc(1, sizeof(*script));

	if (script)
		script->remote = remote;
	return script;
}

bool script_went_well(const struct script *script, size_t start, size_t end)
{
	while (start < end && start < script->heard && script->notes[start].code < 400)
		start++;
	return start == end;
}

bool script_moved(const struct script *script, size_t transfer)
{
	return transfer < script->heard && script->notes[transfer].began &&
	       script->notes[transfer].code < 300;
}

static int hear(struct script *script, int timeout_ms, struct braid_error *err)
{
	struct control *control = &script->remote->control;
	struct note *note = &script->notes[script->heard];
	int code = control_read(control, timeout_ms, err);

	note->began |= code == 125 || code == 150;
	if (code >= 200) {
		note->code = code;
		snprintf(note->text, sizeof(note->text), "%s", control_answer(control));
		script->heard++;
	}
	return code < 0 ? code : context_check(script->remote->endpoint.context, err);
}

int script_hear(struct script *script, struct braid_error *err)
{
	return hear(script, CONTROL_REPLY_MS, err);
}

/* What an upload sends after a refused one would be taken for that one's. */
static bool has_failed(const struct script *script, size_t transfer)
{
	return transfer < script->heard && !script_moved(script, transfer);
}

int script_move(struct script *script, size_t transfer, struct braid_channel *channel,
		struct braid_error *err)
{
	struct gridftp *remote = script->remote;
	struct control *control = &remote->control;
	int state = BRAID_LINK_CONNECTING;

	/* Until the server has begun, what comes next might be the data of a later download. */
	while (state >= 0 && !remote->config.sending && !script->notes[transfer].began) {
		if (transfer < script->heard)
			return 0;
		state = script_hear(script, err);
	}
	if (state >= 0)
		braid_link_start(remote->link, channel);
	while (state >= 0 && state != BRAID_LINK_DONE) {
		struct pollfd replies = { .fd = control->owed ? control->fd : -1,
					  .events = POLLIN };

		if (has_failed(script, transfer))
			state = braid_net_error(err, -ECONNABORTED, "move the file");
		else if ((state = braid_link_wait(remote->link, &replies, WAIT_MS, err)) >= 0 &&
			 context_check(remote->endpoint.context, err) < 0)
			state = -ECANCELED;
		while (state >= 0 && control->owed && control_has_input(control))
			state = script_hear(script, err) < 0 ? -err->code : state;
	}
	if (state < 0)
		gridftp_close_streams(remote);
	return state < 0 ? state : 1;
}

void script_finish(struct script *script, int rc)
{
	struct gridftp *remote = script->remote;
	struct braid_error ignored;

	if (rc < 0)
		gridftp_close_streams(remote);
	while (remote->control.owed > 0)
		if (hear(script, rc < 0 ? WIND_UP_MS : CONTROL_REPLY_MS, &ignored) < 0 && rc == 0) {
			gridftp_close_streams(remote);
			rc = -ECANCELED;
		}
}
