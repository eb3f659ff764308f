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
	int rc = gridftp_connect(self, err);

	if (rc == 0)
		rc = control_send(control_of(self), err, "%s %s", verb, path);
	return control_finish_all(control_of(self), rc, err);
}

static void close_remote(struct endpoint *self)
{
	struct gridftp *remote = (struct gridftp *)self;

	gridftp_disconnect(remote);
	SSL_CTX_free(remote->tls);
	free(remote->memory.known);
	free(remote);
}

static int stat_by_facts(struct endpoint *self, const char *path, struct braid_entry *entry,
			 struct braid_error *err)
{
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
	const char *digits = control_of(self)->text + 4;

	entry->mode = S_IFREG;
	if (rc == 0 && control_of(self)->len > 4)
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

struct listing {
	visit_fn *visit;
	void *arg;
	struct braid_lines lines;
};

static int visit_line(struct listing *listing, char *line, size_t len, struct braid_error *err)
{
	struct braid_error problem;
	struct braid_entry entry;
	char shown[120];

	snprintf(shown, sizeof(shown), "%s", line);
	if (strlen(line) != len || !braid_facts_parse(line, &entry)) {
		braid_error_set(&problem, BRAID_FAULT_FILES, EPROTO,
				"a line of the listing cannot be read: %s", shown);
		problem.remedy = "look for a name with a line end in it";
	} else if (entry.self_or_parent || strcmp(entry.name, ".") == 0 ||
		   strcmp(entry.name, "..") == 0) {
		return 0;
	} else if (braid_name_is_plain(entry.name)) {
		return listing->visit(listing->arg, &entry, NULL, err);
	} else {
		braid_error_set(&problem, BRAID_FAULT_FILES, EPROTO,
				"the server lists %s, which is not a name in this directory",
				entry.name);
		problem.remedy = "tell the server's administrator";
	}
	return listing->visit(listing->arg, NULL, &problem, err);
}

static int read_listing(void *arg, const void *data, size_t len, struct braid_error *err)
{
	struct listing *listing = arg;

	for (size_t done = 0; done < len;) {
		size_t room;
		char *space = braid_lines_space(&listing->lines, &room), *line;
		size_t step = MIN(room, len - done);
		ssize_t line_len;

		memcpy(space, (const char *)data + done, step);
		braid_lines_added(&listing->lines, step);
		done += step;
		while ((line_len = braid_lines_next(&listing->lines, &line)) >= 0) {
			int rc = line_len ? visit_line(listing, line, (size_t)line_len, err) : 0;

			if (rc < 0)
				return rc;
		}
		if (line_len == -EMSGSIZE)
			return braid_file_error(err, -EMSGSIZE, "read a line of the listing");
	}
	return 0;
}

static int list_remote(struct endpoint *self, struct place place, visit_fn *visit, void *arg,
		       struct braid_error *err)
{
	struct listing listing = { .visit = visit, .arg = arg, .lines.crlf_only = true };
	struct exchange exchange = { .verb = "MLSD",
				     .path = place.path,
				     .size = BRAID_SIZE_UNKNOWN,
				     .channel = { .drain = read_listing, .arg = &listing } };
	int rc = gridftp_connect(self, err);

	if (rc == 0)
		rc = gridftp_exchange((struct gridftp *)self, &exchange, err);
	braid_channel_dispose(&exchange.channel);
	if (rc == 0 && !braid_lines_empty(&listing.lines))
		return braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO, "the listing was cut short");
	return rc;
}

static int make_dir_remote(struct endpoint *self, struct place place, struct braid_error *err)
{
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
	int rc = gridftp_connect(self, err);

	if (rc == 0)
		rc = control_send(control_of(self), err, "CKSM %s 0 -1 %s",
				  braid_algorithm_name(algorithm), place.path);
	return rc < 0 ? rc : gridftp_read_sum((struct gridftp *)self, algorithm, text, err);
}

static struct endpoint *clone_remote(const struct endpoint *self)
{
	return gridftp_new(client_of(self), ((const struct gridftp *)self)->url, self->side);
}

/* Fewer logins for many streams, so that all their buffers together stay bounded. */
static unsigned logins_for(int streams)
{
	return streams > 0 ? (unsigned)MAX(2, MIN(LOGINS_MAX, BRAID_STREAMS_MAX / streams))
			   : LOGINS_MAX;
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
		.list = list_remote,
		.make_dir = make_dir_remote,
		.remove = remove_remote,
		.rename = rename_remote,
		.sum = sum_remote,
		.fetch = gridftp_fetch,
		.begin_dir = gridftp_begin_dir,
		.adjust = gridftp_adjust,
		.stage = gridftp_stage,
		.commit = gridftp_commit,
	};
	struct gridftp *remote = calloc(1, sizeof(*remote));

	if (remote) {
		remote->endpoint =
			(struct endpoint){ .ops = &ops,
					   .context = &client->context,
					   .side = side,
					   .is_ftp = true,
					   .lanes = logins_for(client->options->streams) };
		remote->url = url;
		remote->control.fd = -1;
	}
	return (struct endpoint *)remote;
}
