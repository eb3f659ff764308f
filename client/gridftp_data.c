/* Data connections, and the course of one transfer command. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "gridftp.h"
#include "report.h"
#include "sched/growth.h"
#include "util.h"
#include "wire/ftp.h"

static constexpr size_t SMALL_FILE = 8 * BRAID_MIB;

enum {
	WAIT_MS = 100,
	CALL_BACK_MS = 5000,	/* for the server to connect, before we conclude that it cannot */
	AFTER_REPLY_MS = 30000, /* without data, once the server has said that it sent all */
	WIND_UP_MS = 3000,	/* for the server's side of a failure */
};

unsigned gridftp_streams_for(struct gridftp *remote, uint64_t size, bool sending)
{
	struct client *client = client_of(&remote->endpoint);
	int asked = client->options->streams;

	/* Only one stream makes another server write in order. */
	if (!remote->features.parallel || asked == 0 ||
	    (sending && client->options->ordered && !remote->features.braid &&
	     !remote->features.dsi))
		return 0;
	if (asked > 0)
		return (unsigned)asked;
	/* Stream mode needs no call back, but also a new connection for each file. */
	if (size < SMALL_FILE)
		return sending || client->options->stripes ||
		       (client->many_files && !remote->features.dcache);
	unsigned streams = braid_growth_start((struct braid_outlook){
		braid_engine_cores(client->context.engine), braid_net_rtt_us(remote->control.fd),
		remote->config.protection == BRAID_PROTECT_PRIVATE });

	return (unsigned)MIN(streams, size / (SMALL_FILE / 2));
}

static unsigned streams_for(struct gridftp *remote, const struct exchange *exchange)
{
	if ((!exchange->sending && (client_of(&remote->endpoint)->passive_only ||
				    !remote->control.local.any.sa_family)) ||
	    (!exchange->item && !exchange->sending && remote->features.dcache))
		return 0;
	return gridftp_streams_for(remote, exchange->item ? exchange->size : 0, exchange->sending);
}

void gridftp_close_streams(struct gridftp *remote)
{
	braid_link_free(remote->link);
	remote->link = nullptr;
	remote->joined = 0;
}

/* The arguments of GET and PUT have no escape for a semicolon. */
bool gridftp_redirects(const struct gridftp *remote, const char *verb, const char *path)
{
	const struct options *options = options_of(&remote->endpoint);

	return remote->features.getput && !options->no_getput && !strchr(path, ';') &&
	       (options->allow_other_host || client_of(&remote->endpoint)->between_servers) &&
	       remote->control.peer.any.sa_family == AF_INET &&
	       (strcmp(verb, "RETR") == 0 || strcmp(verb, "STOR") == 0);
}

/* One transfer command in progress. */
struct course {
	struct gridftp *remote;
	struct exchange *exchange;
	bool calls_back;	   /* the server must connect to us */
	union braid_address named; /* else, where it told us to connect */
	bool redirected;	   /* which it does only once it has the command */
	int state;		   /* of the link */
	bool began;		   /* a 125 or 150 has come */
	uint64_t moved, quiet_ms;  /* how long that count has stood still */
};

static int dial(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	const struct options *options = options_of(&remote->endpoint);
	struct braid_link_config *config = &remote->config;

	course->named = config->striping.remotes[0];
	gridftp_screen_ports(remote, &config->striping,
			     options->allow_other_host || options->stripes);
	config->path.remote = config->striping.remotes[0];
	return braid_link_new(&remote->link, remote->endpoint.context->engine, config, err);
}

static int prepare_link(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	const struct exchange *exchange = course->exchange;
	struct braid_link_config *config = &remote->config;
	unsigned streams = streams_for(remote, exchange);
	bool extended = streams > 0,
	     striped = exchange->item && gridftp_stripes(remote, exchange->size);
	bool enough = config->streams >= streams && remote->striped == striped;

	config->framing = extended ? &braid_framing_eblock : &braid_framing_stream;
	config->sending = exchange->sending;
	if (remote->link && enough && braid_link_reusable(remote->link, config))
		return 0;
	gridftp_close_streams(remote);
	config->streams = streams;
	config->listener = -1;
	config->only_from = (union braid_address){};
	config->striping.count = 0;
	course->calls_back = extended && !config->sending;
	course->redirected =
		!course->calls_back && gridftp_redirects(remote, exchange->verb, exchange->path);
	int rc = gridftp_set_mode(remote, extended, striped, err);

	if (rc == 0)
		rc = course->calls_back	  ? gridftp_offer_port(remote, err)
		     : course->redirected ? control_finish_all(&remote->control, 0, err)
					  : gridftp_ask_for_ports(remote, &config->striping, err);
	if (rc < 0) /* which mode the server is in is no longer known */
		control_close(&remote->control);
	else if (course->calls_back)
		rc = braid_link_new(&remote->link, remote->endpoint.context->engine, config, err);
	else if (!course->redirected)
		rc = dial(course, err);
	if (config->listener >= 0)
		close(config->listener);
	return rc;
}

int gridftp_open_streams(struct gridftp *remote, bool sending, struct braid_error *err)
{
	struct exchange exchange = { .verb = "", .path = "", .sending = sending };
	int rc = prepare_link(&(struct course){ .remote = remote, .exchange = &exchange }, err);

	return rc == 0 && !remote->extended ? braid_net_error(err, -ENOTSUP, "use MODE E") : rc;
}

int gridftp_restart(struct gridftp *remote, const struct braid_ranges *held,
		    struct braid_error *err)
{
	char text[BRAID_FTP_RANGES_TEXT];

	if (!held || held->count == 0 || (!remote->extended && held->items[0].start > 0))
		return 0;
	if (remote->extended)
		braid_ftp_format_ranges(text, held->items, held->count);
	else
		snprintf(text, sizeof(text), "%" PRIu64, held->items[0].end);
	int rc = control_run(&remote->control, err, "REST %s", text);

	return remote->control.fd < 0 ? rc : rc == 0;
}

int gridftp_announce_size(struct gridftp *remote, uint64_t size, struct braid_error *err)
{
	return size == 0 || size == BRAID_SIZE_UNKNOWN || options_of(&remote->endpoint)->no_allo
		       ? 0
		       : control_send(&remote->control, err, "ALLO %" PRIu64, size);
}

/* Sets the channel's ranges and base, by what the receiver has and the server will skip. */
static int place_channel(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	struct exchange *exchange = course->exchange;
	struct braid_channel *channel = &exchange->channel;
	const struct braid_ranges none = {}, *held = exchange->held ? exchange->held : &none;
	uint64_t start = channel->base;
	int skips = gridftp_restart(remote, held, err), rc = 0;

	if (skips < 0)
		return skips;
	if (skips && !remote->extended)
		channel->base = braid_ranges_gap(held, 0, UINT64_MAX).start;
	if (!exchange->sending)
		rc = braid_ranges_merge(&channel->ranges, held);
	else if (!channel->fill)
		rc = braid_ranges_add_missing(&channel->ranges,
					      skips && remote->extended ? held : &none,
					      channel->base, start + exchange->size);
	return braid_file_error(err, rc, "go on");
}

static int send_command(struct course *course, struct braid_error *err)
{
	struct control *control = &course->remote->control;
	const struct exchange *exchange = course->exchange;
	int rc = exchange->sending && !exchange->held
			 ? gridftp_announce_size(course->remote, exchange->size, err)
			 : 0;

	if (rc == 0 && course->redirected)
		return control_send(control, err, "%s path=%s;pasv;",
				    exchange->sending ? "PUT" : "GET", exchange->path);
	return rc < 0 ? rc : control_send(control, err, "%s %s", exchange->verb, exchange->path);
}

/* Only the last reply that is owed is the transfer's; a refusal of ALLO does not matter. */
int gridftp_take_reply(struct gridftp *remote, bool *began, struct audit *audit,
		       struct braid_error *err)
{
	struct control *control = &remote->control;
	int code = control_read(control, CONTROL_REPLY_MS, err), rc = MIN(code, 0);

	*began |= code == 125 || code == 150;
	if (code == 111 && audit)
		audit_note_marker(audit, control_answer(control));
	if (rc == 0 && control->owed == 0)
		rc = control_conclude(control, *began, err);
	return endpoint_blame(&remote->endpoint, rc, err);
}

static int take_reply(struct course *course, struct braid_error *err)
{
	int rc = gridftp_take_reply(course->remote, &course->began, course->exchange->audit, err);

	if (course->remote->control.owed == 0)
		course->quiet_ms = 0;
	return rc;
}

static int follow_redirection(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	int rc;

	do
		rc = take_reply(course, err);
	while (rc == 0 && remote->control.code != 127 && remote->control.owed > 0);
	if (rc == 0)
		rc = gridftp_read_ports(remote, &remote->config.striping, err);
	return rc < 0 ? rc : dial(course, err);
}

static int wait_for_data(struct course *course, struct pollfd *replies, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	struct exchange *exchange = course->exchange;
	struct context *context = remote->endpoint.context;
	uint64_t before_ms = braid_now_ms();
	int state = braid_link_wait(remote->link, replies, WAIT_MS, err);

	if (state < 0)
		return state;
	course->state = state;
	/* Time spent in the channel's own functions does not count. */
	course->quiet_ms += MIN(braid_now_ms() - before_ms, WAIT_MS);
	if (course->moved != exchange->channel.moved)
		course->quiet_ms = 0;
	course->moved = exchange->channel.moved;
	if (exchange->item && context->order.traces)
		braid_link_survey(remote->link, state == BRAID_LINK_DONE, context->trace, context);
	if (exchange->item && !(exchange->sink && exchange->sink->is_paced))
		item_count(context, exchange->item, course->moved);
	if (state != BRAID_LINK_CONNECTING && course->calls_back)
		client_of(&remote->endpoint)->called_back = true;
	if (exchange->sink && state != BRAID_LINK_DONE) {
		if (!exchange->sink->put)
			braid_channel_stored(&exchange->channel, &exchange->sink->held);
		audit_note(exchange->audit, &exchange->sink->held);
		if (exchange->sink->tick(exchange->sink, err) < 0)
			return -err->code;
	}
	if (state == BRAID_LINK_CONNECTING && course->calls_back && course->quiet_ms > CALL_BACK_MS)
		return braid_net_error(err, -ETIMEDOUT, "get a data connection from the server");
	if (state != BRAID_LINK_DONE && remote->control.owed == 0 &&
	    course->quiet_ms > AFTER_REPLY_MS)
		return braid_fail(err, BRAID_FAULT_INTEGRITY, ETIMEDOUT,
				  "the server ended the transfer before its data did");
	return 0;
}

static int follow(struct course *course, struct braid_error *err)
{
	struct control *control = &course->remote->control;
	int rc = 0;

	while (rc == 0 && (course->state != BRAID_LINK_DONE || control->owed > 0)) {
		struct pollfd replies = { .fd = control->fd, .events = POLLIN };

		if (course->remote->endpoint.context->cancelled)
			rc = braid_file_error(err, -ECANCELED, "go on");
		else if (course->state == BRAID_LINK_DONE ||
			 (control->owed > 0 && control_has_input(control)))
			rc = take_reply(course, err);
		else
			rc = wait_for_data(course, control->owed > 0 ? &replies : nullptr, err);
	}
	return rc;
}

/* A lost data connection is usually only the sign of a failure at one end, whose own account is the
 * better one. */
int gridftp_wind_up(struct gridftp *remote, bool waits_in_vain, int rc, struct braid_error *err)
{
	struct control *control = &remote->control;
	struct braid_error ours, theirs;

	if (remote->link && braid_link_error(remote->link, &ours) < 0 &&
	    ours.fault != BRAID_FAULT_NETWORK &&
	    (err->fault == BRAID_FAULT_NETWORK || rc == -EREMOTEIO)) {
		*err = ours;
		rc = -ours.code;
	}
	gridftp_close_streams(remote);
	if (control->owed > 0 && remote->features.braid)
		control_send(control, &theirs, "ABOR"); /* Globus would hang up */
	else if (control->owed > 0 && waits_in_vain)
		control_close(control);
	while (control->owed > 0) {
		int refused = control_finish(control, WIND_UP_MS, &theirs);

		if (refused < 0 && err->fault == BRAID_FAULT_NETWORK &&
		    theirs.fault != BRAID_FAULT_NETWORK && refused != -EREMOTEIO &&
		    refused != -ENOTSUP) {
			*err = theirs;
			rc = endpoint_blame(&remote->endpoint, refused, err);
		}
	}
	return rc;
}

static int explain(struct course *course, int rc, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	char text[BRAID_ADDRESS_TEXT];

	rc = control_note_broken_data(course->moved > 0, rc, err);
	if (err->fault == BRAID_FAULT_NETWORK && course->named.any.sa_family &&
	    course->state == BRAID_LINK_CONNECTING) {
		bool other = !braid_address_same_host(&course->named, &remote->config.path.remote);

		if (other)
			braid_error_set(err, err->fault, err->code, "%s, and the server named %s",
					err->text, braid_address_format(&course->named, text));
		err->remedy =
			other ? "give --allow-other-host if that host is right, or have the "
				"server's -data-interface corrected"
			      : "check the server's -data-interface and -port-range against its "
				"firewall";
	}
	return err->fault == BRAID_FAULT_FILES ? rc : endpoint_blame(&remote->endpoint, rc, err);
}

static int attempt(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	int rc = endpoint_blame(&remote->endpoint, prepare_link(course, err), err);

	if (rc == 0)
		rc = place_channel(course, err);
	if (rc == 0)
		rc = send_command(course, err);
	if (rc == 0 && course->redirected)
		rc = follow_redirection(course, err);
	if (rc == 0) {
		braid_link_start(remote->link, &course->exchange->channel);
		rc = follow(course, err);
	}
	if (rc < 0)
		return explain(course,
			       gridftp_wind_up(remote,
					       course->calls_back &&
						       course->state == BRAID_LINK_CONNECTING,
					       rc, err),
			       err);
	if (!remote->extended || remote->features.dcache)
		gridftp_close_streams(remote);
	return 0;
}

int gridftp_exchange(struct gridftp *remote, struct exchange *exchange, struct braid_error *err)
{
	struct client *client = client_of(&remote->endpoint);
	struct course course = { .remote = remote, .exchange = exchange };
	const struct braid_channel unused = exchange->channel;
	int rc = attempt(&course, err);

	if (rc == 0 || !course.calls_back || course.state != BRAID_LINK_CONNECTING ||
	    exchange->channel.moved > 0 ||
	    (err->fault != BRAID_FAULT_NETWORK && rc != -EREMOTEIO && rc != -ENOTSUP))
		return rc;
	/* Behind NAT or a firewall, the server cannot reach us. We can reach it, in stream mode. */
	client->passive_only = true;
	remote->endpoint.batches &= remote->endpoint.side == BRAID_SIDE_TARGET;
	braid_channel_dispose(&exchange->channel);
	exchange->channel = unused;
	course = (struct course){ .remote = remote, .exchange = exchange };
	rc = gridftp_connect(&remote->endpoint, err);
	if (rc == 0 && exchange->can_split)
		return -EAGAIN;
	if (rc == 0)
		rc = attempt(&course, err);
	if (rc == 0 && !atomic_exchange(&client->warned_of_passive, true))
		report_warning("the server cannot connect to this host, so each file needs a "
			       "connection of "
			       "its own; open GLOBUS_TCP_PORT_RANGE in the firewall to avoid that");
	return rc;
}
