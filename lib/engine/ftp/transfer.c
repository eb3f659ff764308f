#include "engine/ftp/transfer.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util.h"

enum { WAIT_MS = 100 }; /* how soon an ABOR is noticed */

void data_port_close_streams(struct data_port *port)
{
	braid_link_free(port->link);
	port->link = nullptr;
}

void data_port_disconnect(struct data_port *port)
{
	data_port_close_streams(port);
	if (port->listener >= 0)
		close(port->listener);
	port->listener = -1;
	port->peers.count = 0;
}

int data_port_listen(struct data_port *port, const union braid_address *address,
		     const union braid_address *offers, size_t offer_count,
		     struct braid_port_range range, bool multipath)
{
	sa_family_t family = address->any.sa_family;
	struct braid_striping peers = { .remotes[0] = *address };

	data_port_disconnect(port);
	for (size_t i = 0; i < offer_count; i++)
		if (offers[i].any.sa_family == family)
			peers.remotes[peers.count++] = offers[i];
	union braid_address bound = peers.count > 1
					    ? (union braid_address){ .v6.sin6_family = family }
					    : peers.remotes[0];

	braid_address_set_port(&bound, 0);
	int fd = braid_net_listen_for_data(&bound, range, multipath);

	if (fd < 0)
		return fd;
	peers.count += peers.count == 0;
	for (unsigned i = 0; i < peers.count; i++)
		braid_address_set_port(&peers.remotes[i], braid_address_port(&bound));
	port->listener = fd;
	port->peers = peers;
	return 0;
}

int transfer_refuse(struct transfer *transfer, int reply_code, const char *cause)
{
	transfer->reply_code = reply_code;
	return braid_fail(&transfer->err, BRAID_FAULT_USAGE, EINVAL, "%s", cause);
}

int transfer_check(struct transfer *transfer)
{
	const struct braid_link_config *config = &transfer->config;
	const struct braid_ranges *restart = &transfer->restart;
	const struct data_port *port = transfer->port;
	bool extended = transfer_is_extended(transfer), passive = port->listener >= 0;

	if (port->peers.count == 0)
		return transfer_refuse(transfer, 425, "Send PORT or PASV first.");
	if (extended && passive == config->sending)
		return transfer_refuse(
			transfer, 425,
			"In MODE E the sender connects: use PORT to receive from the "
			"server, and PASV to send to it.");
	if (!extended && !passive && port->peers.count > 1)
		return transfer_refuse(transfer, 425, "Several stripes need MODE E.");
	if (config->protection != BRAID_PROTECT_NONE && !config->security.cred->chain)
		return transfer_refuse(transfer, 535, "DCAU needs a delegated credential.");
	if ((!extended || transfer->ascii) && restart->count > 0 &&
	    (restart->count > 1 || restart->items[0].start > 0))
		return transfer_refuse(transfer, 554, "Restart ranges need MODE E and TYPE I.");
	return transfer_check_wanted(transfer);
}

/* Returns 1 if it kept the last transfer's streams, else 0, or an error. */
static int obtain_link(struct transfer *transfer)
{
	struct braid_link_config *config = &transfer->config;
	struct data_port *port = transfer->port;

	if (port->link && braid_link_reusable(port->link, config))
		return 1;
	data_port_close_streams(port);
	if (!port->engine && !(port->engine = braid_engine_new()))
		return braid_no_memory(&transfer->err);
	config->listener = port->listener;
	config->striping = port->peers;
	config->path.remote = port->peers.remotes[0];
	return braid_link_new(&port->link, port->engine, config, &transfer->err);
}

int transfer_check_wanted(struct transfer *transfer)
{
	if (!transfer->host->abandoned(transfer))
		return 0;
	return braid_fail(&transfer->err, BRAID_FAULT_NETWORK, ECANCELED,
			  "the operation was aborted");
}

/* That is often why the client gave up, and nobody else knows the cause. */
static void mention_refusal(struct braid_link *link, struct braid_error *err)
{
	struct braid_error refusal;

	if (err->fault == BRAID_FAULT_NETWORK && braid_link_refusal(link, &refusal) < 0 &&
	    !strstr(err->text, refusal.text))
		braid_error_set(err, err->fault, err->code,
				"%s, after a connection was refused: %s", err->text, refusal.text);
}

static int follow(struct transfer *transfer, bool reused)
{
	struct braid_link *link = transfer->port->link;
	uint64_t period_ms = transfer->checkpoint_seconds * UINT64_C(1000),
		 last_ms = braid_now_ms();
	int rc = 0;

	braid_link_start(link, &transfer->channel);
	while (rc == 0) {
		int state = braid_link_wait(link, nullptr, WAIT_MS, &transfer->err);

		transfer->streams =
			MAX(transfer->streams, braid_link_streams(link, &transfer->peer));
		/* A stream may have come and failed since the last look. */
		if ((state > BRAID_LINK_CONNECTING || transfer->channel.moved > 0) &&
		    !transfer->began) {
			transfer->began = true;
			if (transfer->host->began)
				transfer->host->began(transfer, reused);
		}
		if (transfer->began && transfer->host->moved)
			transfer->host->moved(transfer);
		if (state == BRAID_LINK_DONE && *transfer->config.congestion.name)
			braid_link_note_controls(link);
		if (state < 0 || state == BRAID_LINK_DONE)
			return MIN(state, 0);
		rc = transfer_check_wanted(transfer);
		if (rc == 0 && transfer->checkpoint && period_ms &&
		    braid_now_ms() - last_ms >= period_ms) {
			rc = transfer->checkpoint(transfer, transfer->channel.arg);
			last_ms = braid_now_ms();
		}
	}
	return rc;
}

int transfer_run(struct transfer *transfer)
{
	if (transfer->host->opened)
		transfer->host->opened(transfer);
	int rc = obtain_link(transfer);

	if (rc >= 0 && (rc = follow(transfer, rc)) < 0)
		mention_refusal(transfer->port->link, &transfer->err);
	if (rc < 0 && !transfer->began && transfer->err.fault != BRAID_FAULT_FILES &&
	    transfer->err.fault != BRAID_FAULT_INTEGRITY && rc != -ECANCELED)
		transfer->reply_code = 425;
	if (rc < 0 || !transfer_is_extended(transfer))
		data_port_disconnect(transfer->port);
	return rc;
}

bool transfer_skip(struct transfer *transfer)
{
	struct braid_error cause = transfer->err;
	int reply_code = transfer->reply_code;

	if (transfer->began || !transfer_is_extended(transfer) || transfer->port->listener < 0)
		return false;
	braid_channel_dispose(&transfer->channel);
	transfer->channel = (struct braid_channel){ .fd = open("/dev/null", O_WRONLY | O_CLOEXEC) };
	transfer->checkpoint = nullptr;
	bool skipped = transfer->channel.fd >= 0 && transfer_run(transfer) == 0;

	if (transfer->channel.fd >= 0)
		close(transfer->channel.fd);
	transfer->channel.moved = 0;
	transfer->err = cause;
	transfer->reply_code = reply_code;
	return skipped;
}

void transfer_keep_digest(struct transfer *transfer, int fd)
{
	struct file_digest *digest = &transfer->digest;

	digest->valid = transfer->channel.digest && fstat(fd, &digest->file) == 0;
	digest->crc64 = braid_channel_crc64(&transfer->channel);
}

void transfer_settle(struct transfer *transfer, int rc)
{
	/* The client may have begun to send this file, and the next must not get its bytes. */
	if (rc < 0 &&
	    (!transfer_is_extended(transfer) || (!transfer->config.sending && !transfer->began)))
		data_port_disconnect(transfer->port);
	transfer->digest.valid &= rc == 0;
}

void transfer_dispose(struct transfer *transfer)
{
	braid_channel_dispose(&transfer->channel);
	braid_ranges_dispose(&transfer->restart);
}

int transfer_choose_congestion(const char *name, struct braid_congestion *choice,
			       struct braid_controls *controls, char text[REFUSAL_TEXT])
{
	struct braid_congestion wanted = *choice;
	struct braid_error err;

	if (*name && !braid_congestion_parse(name, &wanted)) {
		snprintf(text, REFUSAL_TEXT, "A name is " BRAID_CONGESTION_NAMES ".");
		return 501;
	}
	if (*name && braid_congestion_check(&wanted, &err) < 0) {
		snprintf(text, REFUSAL_TEXT, "%s; %s", err.text,
			 err.remedy ? err.remedy : "try again");
		return 504;
	}
	*choice = wanted;
	snprintf(text, REFUSAL_TEXT, "%s", braid_controls_read(controls).text);
	return 200;
}
