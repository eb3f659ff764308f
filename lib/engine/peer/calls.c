/* The commands that do not copy, as calls from the client to the server's local endpoint. */
#include <stdlib.h>
#include <string.h>

#include "engine/peer/talk.h"
#include "store/dir.h"

struct call {
	enum {
		CALL_STAT,
		CALL_LIST,
		CALL_MAKE_DIR,
		CALL_REMOVE,
		CALL_REMOVE_DIR,
		CALL_RENAME,
		CALL_SUM
	} kind;
	const char *named; /* by the user */
	const char *other; /* the path beneath that, or the new name */
	enum braid_algorithm algorithm;
};

/* Also one name of a listing. */
struct reply {
	struct braid_error err;
	struct braid_entry entry; /* a checksum is its name */
};

static void call_code(struct braid_codec *codec, struct call *call)
{
	BRAID_CODE(codec, call->kind, CALL_SUM);
	braid_code_text(codec, &call->named, PATH_MAX);
	braid_code_text(codec, &call->other, PATH_MAX);
	BRAID_CODE(codec, call->algorithm, BRAID_ALGORITHMS - 1);
}

static int reply_code(struct braid_codec *codec, struct reply *reply)
{
	int rc = braid_code_error(codec, &reply->err);

	if (rc == 0) {
		braid_code_text(codec, &reply->entry.name, PATH_MAX);
		entry_code(codec, &reply->entry);
	}
	return rc;
}

static int send_reply(struct peer *peer, unsigned type, struct reply *reply,
		      struct braid_error *err)
{
	struct braid_codec message = {};

	braid_codec_begin(&message, type);
	reply_code(&message, reply);
	int rc = braid_pipe_send(peer->link, BRAID_PIPE_TALK, &message, type == MESSAGE_ENTRY, err);

	braid_codec_dispose(&message);
	return rc;
}

static int send_entry(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		      struct braid_error *err)
{
	struct reply reply = {};

	if (entry)
		reply.entry = *entry;
	else
		reply.err = *problem;
	return send_reply(arg, MESSAGE_ENTRY, &reply, err);
}

static int perform(struct peer *peer, struct endpoint *local, const struct call *call,
		   char named[PATH_MAX], struct reply *reply, char sum[BRAID_SUM_TEXT])
{
	const struct host *host = peer->host;
	struct braid_error *err = &reply->err;
	struct place place = place_of(call->named);
	char other[PATH_MAX];
	int rc = host->expand(host->arg, call->named, named, err);

	if (rc == 0 && call->kind == CALL_RENAME)
		rc = host->expand(host->arg, call->other, other, err);
	else if (rc == 0 && *call->other && !braid_path_is_beneath(call->other))
		rc = braid_file_error(err, -EINVAL, "use the path");
	else if (rc == 0)
		rc = place_join(&place, other, place_of(named), call->other, err);
	if (rc < 0)
		return rc;
	switch (call->kind) {
	case CALL_STAT:
		return local->ops->stat(local, named, &reply->entry, err);
	case CALL_LIST:
		return local->ops->list(local, place, send_entry, peer, err);
	case CALL_MAKE_DIR:
		return local->ops->make_dir(local, place, err);
	case CALL_RENAME:
		return local->ops->rename(local, named, other, err);
	case CALL_SUM:
		reply->entry.name = sum;
		return local->ops->sum(local, place, call->algorithm, sum, err);
	default:
		return local->ops->remove(local, place, call->kind == CALL_REMOVE_DIR, err);
	}
}

int peer_serve_call(struct peer *peer, struct endpoint *local, struct braid_codec *message,
		    struct braid_error *err)
{
	char named[PATH_MAX], sum[BRAID_SUM_TEXT];
	struct reply reply = {};
	struct call call = {};

	call_code(message, &call);
	if (message->failed)
		return peer_violation(peer, err);
	if (perform(peer, local, &call, named, &reply, sum) == 0)
		reply.err.fault = BRAID_FAULT_NONE;
	return send_reply(peer, MESSAGE_REPLY, &reply, err);
}

struct caller {
	struct endpoint endpoint;
	struct peer *peer;
	struct braid_codec message; /* which the last reply borrows from */
	struct reply reply;
};

/* Returns the type of the next message, having read it into the reply. */
static int take_reply(struct caller *caller, bool lists, struct braid_error *err)
{
	struct reply *reply = &caller->reply;
	int type = peer_hear(caller->peer, &caller->message, 0, err);

	if (type < 0)
		return type;
	reply->entry = (struct braid_entry){};
	bool named = reply_code(&caller->message, reply) == 0;

	if (caller->message.failed ||
	    (type != MESSAGE_REPLY && (type != MESSAGE_ENTRY || !lists)) ||
	    (type == MESSAGE_ENTRY && named && !braid_name_is_plain(reply->entry.name)))
		return peer_violation(caller->peer, err);
	return type;
}

static int call(struct endpoint *self, struct call call, visit_fn *visit, void *arg,
		struct braid_error *err)
{
	struct caller *caller = (struct caller *)self;
	const struct reply *reply = &caller->reply;
	struct braid_codec message = {};
	int visited = 0;

	braid_codec_begin(&message, MESSAGE_CALL);
	call_code(&message, &call);
	if (message.failed) {
		braid_codec_dispose(&message);
		return braid_file_error(err, -ENAMETOOLONG, "use the path");
	}
	int type = peer_say(caller->peer, &message, err);

	while (type >= 0 && (type = take_reply(caller, visit, err)) == MESSAGE_ENTRY)
		if (visit && visited == 0)
			visited = visit(arg, reply->err.fault ? nullptr : &reply->entry,
					&reply->err, err);
	self->unreachable = type < 0;
	if (type < 0 || visited < 0)
		return type < 0 ? type : visited;
	*err = reply->err;
	return -err->code;
}

static int call_at(struct endpoint *self, struct call what, struct place place, visit_fn *visit,
		   void *arg, struct braid_error *err)
{
	char named[PATH_MAX + 1];

	snprintf(named, sizeof(named), "%.*s", (int)place.trusted, place.path);
	what.named = named;
	what.other = place_below(place);
	return call(self, what, visit, arg, err);
}

static int stat_there(struct endpoint *self, const char *path, struct braid_entry *entry,
		      struct braid_error *err)
{
	int rc = call(self, (struct call){ .kind = CALL_STAT, .named = path }, nullptr, nullptr,
		      err);

	*entry = ((struct caller *)self)->reply.entry;
	return rc;
}

static int list_there(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		      struct braid_error *err)
{
	return call_at(self, (struct call){ .kind = CALL_LIST }, place, visit, arg, err);
}

static int make_dir_there(struct endpoint *self, struct place place, struct braid_error *err)
{
	return call_at(self, (struct call){ .kind = CALL_MAKE_DIR }, place, nullptr, nullptr, err);
}

static int remove_there(struct endpoint *self, struct place place, bool directory,
			struct braid_error *err)
{
	return call_at(self, (struct call){ .kind = directory ? CALL_REMOVE_DIR : CALL_REMOVE },
		       place, nullptr, nullptr, err);
}

static int rename_there(struct endpoint *self, const char *from, const char *to,
			struct braid_error *err)
{
	return call(self, (struct call){ .kind = CALL_RENAME, .named = from, .other = to }, nullptr,
		    nullptr, err);
}

static int sum_there(struct endpoint *self, struct place place, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct caller *caller = (struct caller *)self;
	int rc = call_at(self, (struct call){ .kind = CALL_SUM, .algorithm = algorithm }, place,
			 nullptr, nullptr, err);

	if (rc == 0 && !braid_checksum_normalize(algorithm, caller->reply.entry.name, text))
		return peer_violation(caller->peer, err);
	return rc;
}

static void close_caller(struct endpoint *self)
{
	braid_codec_dispose(&((struct caller *)self)->message);
	free(self);
}

struct endpoint *peer_endpoint(struct peer *peer)
{
	static const struct endpoint_ops ops = { .close = close_caller,
						 .stat = stat_there,
						 .list = list_there,
						 .make_dir = make_dir_there,
						 .remove = remove_there,
						 .rename = rename_there,
						 .sum = sum_there };
	struct caller *caller = calloc(1, sizeof(*caller));

	if (caller) {
		caller->endpoint = (struct endpoint){ .ops = &ops, .context = peer->context };
		caller->peer = peer;
	}
	return (struct endpoint *)caller;
}
