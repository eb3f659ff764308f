/* Data connections, and the course of one transfer command. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "gridftp.h"
#include "report.h"
#include "sched/growth.h"
#include "util.h"
#include "wire/ftp.h"

#define SMALL_FILE (8 * BRAID_MIB)

enum {
	WAIT_MS = 100,
	CALL_BACK_MS = 5000,	/* for the server to connect, before we conclude that it cannot */
	AFTER_REPLY_MS = 30000, /* without data, once the server has said that it sent all */
	WIND_UP_MS = 3000,	/* for the server's side of a failure */
};

static unsigned streams_for(struct gridftp *remote, const struct exchange *exchange)
{
	struct client *client = client_of(&remote->endpoint);
	int asked = client->options->streams;
	bool small = exchange->size < SMALL_FILE || !exchange->item;

	if (!remote->features.parallel || asked == 0 ||
	    (!exchange->sending && client->passive_only))
		return 0;
	/* Only one stream makes another server write in order. */
	if (exchange->sending && client->options->ordered && !remote->features.braid)
		return 0;
	if (asked > 0)
		return (unsigned)asked;
	/* Stream mode needs no call back, but also a new connection for each file. */
	if (small)
		return exchange->sending || client->many_files;
	unsigned streams = braid_growth_start(braid_engine_cores(client->context.engine),
					      braid_net_rtt_us(remote->control.fd));

	return (unsigned)MIN(streams, exchange->size / (SMALL_FILE / 2));
}

void gridftp_close_streams(struct gridftp *remote)
{
	braid_link_free(remote->link);
	remote->link = NULL;
}

/* Sets config->path.remote. *named is the address as the server gave it. */
static int ask_for_port(struct gridftp *remote, union braid_address *named, struct braid_error *err)
{
	struct control *control = &remote->control;
	struct braid_link_config *config = &remote->config;
	bool v4 = control->peer.any.sa_family == AF_INET;
	int rc = control_finish_all(control, control_send(control, err, v4 ? "PASV" : "EPSV"), err);

	if (rc < 0)
		return rc;
	const char *at = control->text + 3;

	at += strcspn(at, v4 ? "0123456789" : "(");
	at += *at == '(';
	*named = control->peer;
	if (!(v4 ? braid_address_scan_port : braid_address_scan_eprt)(&at, named))
		return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				  "the server named no data port");
	/* A server behind NAT names an address that is no use, and a hostile one could aim us at
	 * any host that we can reach. */
	config->path.remote =
		options_of(&remote->endpoint)->allow_other_host ? *named : control->peer;
	braid_address_set_port(&config->path.remote, braid_address_port(named));
	return 0;
}

/* Sets config->listener. */
static int offer_port(struct gridftp *remote, struct braid_error *err)
{
	struct control *control = &remote->control;
	struct braid_link_config *config = &remote->config;
	union braid_address address = control->local;
	struct braid_port_range range = { 0 };
	char text[BRAID_ADDRESS_TEXT];
	int rc = braid_port_range_from_env(&range, err);

	braid_address_set_port(&address, 0);
	if (rc == 0)
		rc = config->listener = braid_net_error(
			err, braid_net_listen_for_data(&address, range, config->path.multipath),
			"open a data port");
	if (rc >= 0)
		rc = control_send(control, err, "OPTS RETR Parallelism=%u,%u,%u;", config->streams,
				  config->streams, config->streams);
	if (rc == 0 && address.any.sa_family == AF_INET)
		rc = control_send(control, err, "PORT %s",
				  braid_address_format_port(&address, text));
	else if (rc == 0)
		rc = control_send(control, err, "EPRT %s",
				  braid_address_format_eprt(&address, text));
	if (config->protection == BRAID_PROTECT_NONE &&
	    !options_of(&remote->endpoint)->allow_other_host)
		config->only_from = control->peer;
	return control_finish_all(control, rc, err);
}

/* One transfer command in progress. */
struct course {
	struct gridftp *remote;
	struct exchange *exchange;
	bool calls_back;	   /* the server must connect to us */
	union braid_address named; /* else, where it told us to connect */
	int state;		   /* of the link */
	bool began;		   /* a 125 or 150 has come */
	uint64_t moved, quiet_ms;  /* how long that count has stood still */
};

static int prepare_link(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	struct braid_link_config *config = &remote->config;
	unsigned streams = streams_for(remote, course->exchange);
	bool extended = streams > 0, enough = config->streams >= streams;

	config->framing = extended ? &braid_framing_eblock : &braid_framing_stream;
	config->sending = course->exchange->sending;
	if (remote->link && enough && braid_link_reusable(remote->link, config))
		return 0;
	gridftp_close_streams(remote);
	config->streams = streams;
	config->listener = -1;
	config->only_from = (union braid_address){ 0 };
	course->calls_back = extended && !config->sending;
	int rc = extended == remote->extended
			 ? 0
			 : control_send(&remote->control, err, extended ? "MODE E" : "MODE S");

	remote->extended = extended;
	if (rc == 0)
		rc = course->calls_back ? offer_port(remote, err)
					: ask_for_port(remote, &course->named, err);
	if (rc < 0) /* which mode the server is in is no longer known */
		control_close(&remote->control);
	else
		rc = braid_link_new(&remote->link, remote->endpoint.context->engine, config, err);
	if (config->listener >= 0)
		close(config->listener);
	return rc;
}

/* Returns 1 if the server will leave out the first count of those ranges, or 0 if it will not. */
static int send_restart(struct gridftp *remote, const struct braid_ranges *held, size_t count,
			struct braid_error *err)
{
	char text[BRAID_FTP_RANGES_TEXT];

	if (remote->extended)
		braid_ftp_format_ranges(text, held->items, count);
	else
		snprintf(text, sizeof(text), "%" PRIu64, held->items[0].end);
	int rc = control_finish_all(&remote->control,
				    control_send(&remote->control, err, "REST %s", text), err);

	return remote->control.fd < 0 ? rc : rc == 0;
}

/* Sets the channel's ranges and base, by what the receiver has and the server will skip. */
static int place_channel(struct course *course, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
	struct exchange *exchange = course->exchange;
	struct braid_channel *channel = &exchange->channel;
	const struct braid_ranges none = { 0 }, *held = exchange->held ? exchange->held : &none;
	size_t count = remote->extended ? MIN(held->count, BRAID_FTP_RANGES)
					: held->count > 0 && held->items[0].start == 0;
	int skips = count ? send_restart(remote, held, count, err) : 0, rc = 0;

	if (skips < 0)
		return skips;
	if (skips && !remote->extended)
		channel->base = held->items[0].end;
	if (!exchange->sending)
		rc = braid_ranges_merge(&channel->ranges, held);
	else if (!channel->fill)
		rc = braid_ranges_add_missing(&channel->ranges, skips ? held : &none, 0,
					      exchange->size);
	return braid_file_error(err, rc, "go on");
}

static int send_command(struct course *course, struct braid_error *err)
{
	struct control *control = &course->remote->control;
	const struct exchange *exchange = course->exchange;
	bool sized = exchange->sending && !exchange->held && exchange->size > 0 &&
		     exchange->size != BRAID_SIZE_UNKNOWN;
	int rc = sized ? control_send(control, err, "ALLO %" PRIu64, exchange->size) : 0;

	return rc < 0 ? rc : control_send(control, err, "%s %s", exchange->verb, exchange->path);
}

/* Only the last reply that is owed is the transfer's; a refusal of ALLO does not matter. */
static int take_reply(struct course *course, struct braid_error *err)
{
	struct control *control = &course->remote->control;
	int code = control_read(control, CONTROL_REPLY_MS, err);

	course->began |= code == 125 || code == 150;
	if (code < 0 || control->owed > 0)
		return MIN(code, 0);
	course->quiet_ms = 0;
	if (code >= 300)
		return endpoint_blame(&course->remote->endpoint, control_refusal(control, err),
				      err);
	if (!course->began)
		return braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				  "the server ended a transfer that it never began");
	return 0;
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
	if (exchange->item)
		item_count(context, exchange->item, course->moved);
	if (exchange->sink && state != BRAID_LINK_DONE) {
		if (!exchange->sink->put)
			braid_channel_stored(&exchange->channel, &exchange->sink->held);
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
			rc = wait_for_data(course, control->owed > 0 ? &replies : NULL, err);
	}
	return rc;
}

/* Brings the control connection back in step after a failure, or closes it. A lost data connection
 * is usually only the sign of a failure at one end, whose own account is the better one. */
static int wind_up(struct course *course, int rc, struct braid_error *err)
{
	struct gridftp *remote = course->remote;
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
	else if (control->owed > 0 && course->calls_back && course->state == BRAID_LINK_CONNECTING)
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

	/* Globus reports a broken data connection like any other failure. */
	if (err->code == EREMOTEIO && strstr(err->text, "globus_xio")) {
		err->fault = BRAID_FAULT_NETWORK;
		if (course->moved > 0)
			rc = -(err->code = ECONNRESET);
	}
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
	if (rc == 0) {
		braid_link_start(remote->link, &course->exchange->channel);
		rc = follow(course, err);
	}
	if (rc < 0)
		return explain(course, wind_up(course, rc, err), err);
	if (!remote->extended)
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
	/* Behind NAT or a firewall, the server cannot reach us. We can reach it, with one stream.
	 */
	client->passive_only = true;
	braid_channel_dispose(&exchange->channel);
	exchange->channel = unused;
	course = (struct course){ .remote = remote, .exchange = exchange };
	rc = gridftp_connect(&remote->endpoint, err);
	if (rc == 0)
		rc = attempt(&course, err);
	if (rc == 0 && !atomic_exchange(&client->warned_of_passive, true))
		report_warning(
			"the server cannot connect to this host, so each file comes over one "
			"stream; open GLOBUS_TCP_PORT_RANGE in the firewall for more");
	return rc;
}
