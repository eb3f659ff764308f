/* The endpoint for gsiftp:// and ftp:// servers: names, listings and checksums. */
#include "gridftp.h"

#include <stdlib.h>
#include <string.h>

#include "store/dir.h"
#include "util.h"
#include "wire/text.h"

enum { LOGINS_MAX = 8 };

static struct control *control_of(struct endpoint *self)
{
	return &((struct gridftp *)self)->control;
}

static int run(struct endpoint *self, const char *verb, const char *path, struct braid_error *err)
{
	struct control *control = control_of(self);

	if (gridftp_recall(gridftp_of(self), verb, path))
		return control->code < 400 ? 0 : control_refusal(control, err);
	int rc = gridftp_connect(self, err);

	if (rc == 0)
		rc = control_send(control, err, "%s %s", verb, path);
	return rc < 0 ? rc
		      : control_finish(control,
				       strncmp(verb, "CKSM", 4) == 0 ? CONTROL_FOREVER
								     : CONTROL_REPLY_MS,
				       err);
}

static void close_remote(struct endpoint *self)
{
	struct gridftp *remote = (struct gridftp *)self;

	for (size_t i = 0; i < AIDES_MAX && remote->aides[i]; i++) {
		self->ops->close(&remote->aides[i]->endpoint);
		client_of(self)->aides--;
	}
	gridftp_forget(remote, nullptr);
	gridftp_forget_listings(remote);
	gridftp_forget_dirs(remote);
	gridftp_disconnect(remote);
	SSL_CTX_free(remote->tls);
	free(remote->memory.known);
	free(remote);
}

static int stat_by_facts(struct endpoint *self, const char *path, struct braid_entry *entry,
			 struct braid_error *err)
{
	gridftp_foresee_roots(gridftp_of(self), path);
	int rc = run(self, "MLST", path, err);

	if (rc < 0)
		return rc;
	char *rest = control_of(self)->text;

	strsep(&rest, "\n");
	char *line = strsep(&rest, "\n");

	if (!line || !braid_facts_parse(line + (*line == ' '), entry))
		return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				  "the server's description of the file cannot be read");
	entry->self_or_parent = false;
	return 0;
}

/* Servers from before RFC 3659's listings. */
static int stat_by_trial(struct endpoint *self, const char *path, struct braid_entry *entry,
			 struct braid_error *err)
{
	*entry = (struct braid_entry){ .name = path, .mode = S_IFDIR, .size = BRAID_SIZE_UNKNOWN };
	if (run(self, "CWD", path, err) == 0)
		return 0;
	int rc = run(self, "SIZE", path, err);
	const char *digits = rc == 0 ? control_answer(control_of(self)) : "";

	entry->mode = S_IFREG;
	braid_scan_number(&digits, 10, INT64_MAX, &entry->size);
	return rc;
}

static int stat_remote(struct endpoint *self, const char *path, struct braid_entry *entry,
		       struct braid_error *err)
{
	int rc = gridftp_connect(self, err);

	if (rc == 0)
		rc = (((struct gridftp *)self)->features.mlst ? stat_by_facts : stat_by_trial)(
			self, path, entry, err);
	/* "File unavailable", in words that we do not know. */
	if (rc == -EREMOTEIO && control_of(self)->code == 550)
		rc = -(err->code = ENOENT);
	return rc;
}

static int make_dir_remote(struct endpoint *self, struct place place, struct braid_error *err)
{
	gridftp_forget(gridftp_of(self), place.path);
	return run(self, "MKD", place.path, err);
}

static int remove_remote(struct endpoint *self, struct place place, bool directory,
			 struct braid_error *err)
{
	return run(self, directory ? "RMD" : "DELE", place.path, err);
}

static int rename_remote(struct endpoint *self, const char *from, const char *to,
			 struct braid_error *err)
{
	int rc = run(self, "RNFR", from, err);

	return rc < 0 ? rc : run(self, "RNTO", to, err);
}

static int sum_remote(struct endpoint *self, struct place place, enum braid_algorithm algorithm,
		      char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	char verb[VERB_SIZE];

	snprintf(verb, sizeof(verb), SUM_VERB, braid_algorithm_name(algorithm));
	int rc = run(self, verb, place.path, err);

	return rc < 0 ? rc
		      : witness_hear_sum(&(struct witness){ .remote = gridftp_of(self) }, algorithm,
					 text, err);
}

static struct endpoint *clone_remote(const struct endpoint *self)
{
	const struct gridftp *remote = (const struct gridftp *)self;
	struct endpoint *clone = gridftp_new(client_of(self), remote->url, self->side);

	if (clone)
		gridftp_of(clone)->delegation = remote->delegation;
	return clone;
}

struct gridftp *gridftp_aide(struct gridftp *remote, unsigned index)
{
	struct client *client = client_of(&remote->endpoint);

	if (remote->aides[index] || remote->endpoint.lanes == 1)
		return remote->aides[index];
	if (++client->aides <= 2 * AIDES_MAX)
		remote->aides[index] = (struct gridftp *)clone_remote(&remote->endpoint);
	client->aides -= !remote->aides[index];
	return remote->aides[index];
}

/* Fewer for many streams, so that all their buffers together stay bounded. Only one over ssh, which
 * may ask for a password each time. */
static unsigned logins_for(const struct options *options, const struct braid_url *url)
{
	int streams = options->streams;

	if (options->logins || url->scheme == BRAID_SCHEME_SSH)
		return (unsigned)MIN(MAX(options->logins, 1), 2 * (uint64_t)LOGINS_MAX);
	return streams > 0 ? (unsigned)MAX(2, MIN(LOGINS_MAX, BRAID_STREAMS_MAX / streams))
			   : LOGINS_MAX;
}

static enum delegation delegation_for(const struct client *client)
{
	bool needs_dcau = (client->lists || client->copies) && !client->options->no_dcau;

	return client->options->delegate ? DELEGATE_ALWAYS
	       : needs_dcau		 ? DELEGATE_TO_UNKNOWN_SERVERS
					 : DELEGATE_NEVER;
}

struct endpoint *gridftp_new(struct client *client, const struct braid_url *url,
			     enum braid_side side)
{
	static const struct endpoint_ops ops = {
		.clone = clone_remote,
		.connect = gridftp_connect,
		.close = close_remote,
		.stat = stat_remote,
		.look = gridftp_look,
		.list = gridftp_list,
		.make_dir = make_dir_remote,
		.remove = remove_remote,
		.rename = rename_remote,
		.sum = sum_remote,
		.fetch = gridftp_fetch,
		.foresee_sums = gridftp_foresee_sums,
		.gather = gridftp_gather,
		.stage_many = gridftp_stage_many,
		.foresee_dir = gridftp_foresee_dir,
		.adjust_many = gridftp_adjust_many,
		.begin_dir = gridftp_begin_dir,
		.adjust = gridftp_adjust,
		.stage = gridftp_stage,
		.commit = gridftp_commit,
	};
	struct gridftp *remote = calloc(1, sizeof(*remote));

	if (remote) {
		remote->endpoint = (struct endpoint){ .ops = &ops,
						      .context = &client->context,
						      .side = side,
						      .is_ftp = true,
						      .lanes = logins_for(client->options, url) };
		remote->url = url;
		remote->delegation = delegation_for(client);
		remote->control.fd = -1;
		remote->control.traces = client->options->debug;
		TAILQ_INIT(&remote->foresight.listings);
	}
	return (struct endpoint *)remote;
}
