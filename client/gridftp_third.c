/* A third-party transfer: the data goes from one server to the other, and we only see replies. */
#include <string.h>

#include "gridftp.h"
#include "util.h"
#include "wire/ftp.h"

enum { WAIT_MS = 100, SECOND_OPINION_MS = 300 };

struct passage {
	struct gridftp *ends[2]; /* the source and the target */
	struct exchange *exchange;
	unsigned streams;
	bool began[2];
	uint64_t stripes[BRAID_STRIPES_MAX]; /* the bytes that each has received */
	uint64_t progress_ms;
};

static int blamed(struct gridftp *remote, int rc, struct braid_error *err)
{
	return endpoint_blame(&remote->endpoint, rc, err);
}

/* Each login has settled for the best that it may. Both must do what the weaker does. */
static int level_protection(struct gridftp *const ends[2], struct braid_error *err)
{
	enum braid_protection least = MIN(ends[0]->config.protection, ends[1]->config.protection);
	int rc = 0;

	for (int i = 0; i < 2 && rc == 0; i++)
		if (ends[i]->config.protection != least)
			rc = blamed(ends[i], gridftp_protect(ends[i], least, err), err);
	return rc;
}

/* The address is the listener's own word, since ours for it may mean nothing to the other. */
static int introduce(struct gridftp *listener, struct gridftp *dialler,
		     struct braid_striping *ports, unsigned streams, struct braid_error *err)
{
	gridftp_screen_ports(listener, ports, true);
	return blamed(dialler,
		      control_finish_all(&dialler->control,
					 gridftp_give_ports(dialler, ports, streams, err), err),
		      err);
}

/* With redirected set, the target will name its address only later. */
static int join(struct gridftp *const ends[2], unsigned streams, uint64_t size, bool redirected,
		struct braid_error *err)
{
	bool source_listens = options_of(&ends[0]->endpoint)->source_listens && streams == 0;
	struct gridftp *listener = ends[!source_listens], *dialler = ends[source_listens];
	struct braid_striping ports;

	if (streams > 0 && ends[0]->joined >= streams && ends[1]->joined >= streams &&
	    ends[1]->striped == gridftp_stripes(ends[1], size))
		return 0;
	int rc = level_protection(ends, err);

	for (int i = 0; i < 2 && rc == 0; i++) {
		gridftp_close_streams(ends[i]);
		rc = blamed(
			ends[i],
			gridftp_set_mode(ends[i], streams > 0, gridftp_stripes(ends[i], size), err),
			err);
	}
	if (rc == 0 && !redirected)
		rc = blamed(listener, gridftp_ask_for_ports(listener, &ports, err), err);
	if (rc == 0 && !redirected)
		rc = introduce(listener, dialler, &ports, streams, err);
	for (int i = 0; i < 2; i++) {
		rc = blamed(ends[i], control_finish_all(&ends[i]->control, rc, err), err);
		ends[i]->joined =
			ends[0]->features.dcache || ends[1]->features.dcache ? 0 : streams;
	}
	for (int i = 0; i < 2 && rc < 0; i++) /* which mode they are in is no longer known */
		control_close(&ends[i]->control);
	return rc;
}

/* The round trip between the two is unknown, and at most the sum of ours to each. */
static unsigned streams_between(struct gridftp *const ends[2], uint64_t size)
{
	unsigned to_target = gridftp_streams_for(ends[1], size, true);

	if (to_target == 0 || !ends[0]->features.parallel ||
	    options_of(&ends[0]->endpoint)->source_listens)
		return 0;
	return MAX(to_target, gridftp_streams_for(ends[0], size, false));
}

int gridftp_join(struct gridftp *source, struct gridftp *target, struct braid_error *err)
{
	struct gridftp *const ends[] = { source, target };
	unsigned streams = streams_between(ends, 0);

	return streams ? join(ends, streams, 0, false, err)
		       : braid_net_error(err, -ENOTSUP, "use MODE E");
}

static void note_progress(struct passage *passage, const char *marker)
{
	struct item *item = passage->exchange->item;
	uint64_t index, bytes;

	if (!braid_ftp_parse_progress(marker, BRAID_STRIPES_MAX, &index, &bytes) ||
	    bytes <= passage->stripes[index])
		return;
	item_count(passage->ends[0]->endpoint.context, item,
		   item->moved + bytes - passage->stripes[index]);
	passage->stripes[index] = bytes;
	passage->progress_ms = braid_now_ms();
}

static int take_reply(struct passage *passage, int end, struct braid_error *err)
{
	const struct control *control = &passage->ends[end]->control;
	int rc = gridftp_take_reply(passage->ends[end], &passage->began[end],
				    end == 1 ? passage->exchange->audit : nullptr, err);

	if (rc == 0 && control->code == 112 && end == 1)
		note_progress(passage, control->text);
	return rc;
}

static int send_commands(struct passage *passage, bool redirected, struct braid_error *err)
{
	struct gridftp *source = passage->ends[0], *target = passage->ends[1];
	const struct exchange *exchange = passage->exchange;
	struct braid_striping ports;
	char verb[VERB_SIZE];
	/* In MODE E it does no harm if the source sends what the target has. */
	int rc = passage->streams
			 ? blamed(target, gridftp_restart(target, exchange->held, err), err)
			 : 0;

	if (rc > 0)
		rc = MIN(blamed(source, gridftp_restart(source, exchange->held, err), err), 0);
	else if (rc == 0)
		rc = gridftp_announce_size(target, exchange->size, err);
	if (rc == 0)
		rc = redirected ? control_send(&target->control, err, "PUT path=%s;pasv;",
					       exchange->path)
				: control_send(&target->control, err, "%s %s", exchange->verb,
					       exchange->path);
	while (rc == 0 && redirected && target->control.code != 127 && target->control.owed > 0)
		rc = take_reply(passage, 1, err);
	if (rc == 0 && redirected && (rc = gridftp_read_ports(target, &ports, err)) == 0)
		rc = introduce(target, source, &ports, passage->streams, err);
	if (blamed(target, rc, err) < 0)
		return rc;
	return blamed(source,
		      control_send(&source->control, err, "%s %s",
				   gridftp_verb(source, exchange->item, false, verb),
				   item_source(exchange->item).path),
		      err);
}

static int check_patience(const struct passage *passage, struct braid_error *err)
{
	uint64_t quiet_seconds = (braid_now_ms() - passage->progress_ms) / 1000;
	unsigned stall = passage->ends[1]->config.stall_seconds;

	if (!passage->began[0] && !passage->began[1] && quiet_seconds >= BRAID_CONNECT_SECONDS)
		return braid_net_error(err, -ETIMEDOUT, "have one server connect to the other");
	/* Only MODE E has markers. */
	if (passage->streams && quiet_seconds >= (stall ? stall : BRAID_STALL_SECONDS))
		return braid_fail(err, BRAID_FAULT_NETWORK, ETIMEDOUT,
				  "no data moved for %ju seconds", (uintmax_t)quiet_seconds);
	return context_check(passage->ends[0]->endpoint.context, err);
}

static int follow(struct passage *passage, struct braid_error *err)
{
	struct control *controls[] = { &passage->ends[0]->control, &passage->ends[1]->control };
	int rc = 0;

	while (rc == 0 && controls[0]->owed + controls[1]->owed > 0) {
		int end = control_await(controls, 2, WAIT_MS);

		rc = end >= 0 ? take_reply(passage, end, err) : 0;
		if (rc == 0)
			rc = check_patience(passage, err);
	}
	return rc;
}

/* The end that speaks first may only have lost its data connection to the other's failure. */
static int wind_up(struct passage *passage, int rc, struct braid_error *err)
{
	bool connected = passage->began[0] && passage->began[1];

	rc = control_note_broken_data(passage->exchange->item->moved > 0, rc, err);
	for (int i = 0; i < 2; i++) {
		struct control *control = &passage->ends[i]->control;
		bool speaks =
			control_await(&control, 1, rc == -ECANCELED ? 0 : SECOND_OPINION_MS) >= 0;

		rc = gridftp_wind_up(passage->ends[i], !speaks, rc, err);
	}
	if (err->fault == BRAID_FAULT_NETWORK && !connected &&
	    !passage->ends[0]->endpoint.unreachable && rc != -ECONNRESET) {
		err->remedy =
			"check that the source can reach the target's data ports, or give --relay";
		rc = -(err->code = EHOSTUNREACH);
	}
	return rc;
}

int gridftp_pass(struct gridftp *source, struct gridftp *target, struct exchange *exchange,
		 struct braid_error *err)
{
	struct passage passage = { .ends = { source, target },
				   .exchange = exchange,
				   .progress_ms = braid_now_ms() };
	struct item *item = exchange->item;
	bool redirected = gridftp_redirects(target, exchange->verb, exchange->path) &&
			  !options_of(&source->endpoint)->source_listens;

	passage.streams = streams_between(passage.ends, exchange->size);
	int rc = join(passage.ends, passage.streams, exchange->size, redirected, err);

	if (rc < 0)
		return rc;
	rc = send_commands(&passage, redirected, err);
	if (rc == 0)
		rc = follow(&passage, err);
	if (rc < 0)
		return wind_up(&passage, rc, err);
	if (item->size != BRAID_SIZE_UNKNOWN)
		item_count(source->endpoint.context, item, item->expected);
	return 0;
}
