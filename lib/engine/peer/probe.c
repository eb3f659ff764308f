/* A UDP port at the server that answers the Congestion Manager's probes, for one login. */
#include <openssl/rand.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "cm/cm_udp.h"
#include "engine/peer/talk.h"

enum { OPEN_MS = 60000, LOOK_MS = 10, READS_PER_LOOK = 256, BUFFER = 4 << 20 };

static int responder_code(struct braid_codec *codec, struct responder *responder,
			  struct braid_error *err)
{
	struct braid_blob token = { responder->token, sizeof(responder->token) };
	int rc = braid_code_error(codec, err);

	if (rc < 0)
		return rc;
	BRAID_CODE(codec, responder->port, UINT16_MAX);
	braid_code_blob(codec, &token, sizeof(responder->token));
	if (token.len != sizeof(responder->token) || responder->port == 0)
		codec->failed = true;
	else
		memmove(responder->token, token.bytes, token.len);
	return 0;
}

static int say_only(struct peer *peer, enum message type, struct braid_error *err)
{
	struct braid_codec message = {};

	braid_codec_begin(&message, type);
	return peer_say(peer, &message, err);
}

int peer_open_responder(struct peer *peer, struct responder *responder, struct braid_error *err)
{
	struct braid_codec message = {};
	int rc = say_only(peer, MESSAGE_PROBE, err);
	int type = rc < 0 ? rc : peer_hear(peer, &message, 0, err);

	*responder = (struct responder){};
	rc = type < 0 ? type : responder_code(&message, responder, err);
	if (type >= 0 && (type != MESSAGE_PORT || message.failed))
		rc = peer_violation(peer, err);
	braid_codec_dispose(&message);
	return rc;
}

int peer_close_responder(struct peer *peer, struct braid_error *err)
{
	return say_only(peer, MESSAGE_PROBED, err);
}

/* It is bound to the address that the client reached, so that responses come from there. */
static int open_port(const struct probe_ends *ends, struct braid_cmr_udp *udp,
		     struct responder *responder, struct braid_error *err)
{
	union braid_address address = { .v6.sin6_family = AF_INET6 }, client = ends->client;

	if (ends->local.any.sa_family)
		address = ends->local;
	braid_address_set_port(&address, 0);
	braid_address_set_port(&client, 0);
	udp->fd = RAND_priv_bytes(responder->token, sizeof(responder->token)) == 1
			  ? braid_net_bind_udp(&address, ends->ports)
			  : -EIO;
	if (udp->fd < 0)
		return braid_advise(err, braid_net_error(err, udp->fd, "open a UDP port there"),
				    "try again, or have the server's port range widened");
	/* What a busy host drops here would be blamed on the path. */
	setsockopt(udp->fd, SOL_SOCKET, SO_RCVBUF, &(int){ BUFFER }, sizeof(int));
	braid_cmr_open(&udp->cmr, responder->token);
	memcpy(&udp->sender, &client, sizeof(client));
	responder->port = braid_address_port(&address);
	return 0;
}

/* Returns the type of the client's next message, or -EAGAIN once the port has had its time. */
static int respond(struct peer *peer, struct braid_cmr_udp *udp, struct braid_codec *message,
		   struct braid_error *err)
{
	uint64_t until_ms = braid_now_ms() + OPEN_MS;
	int type = -EAGAIN;

	while (type == -EAGAIN && braid_now_ms() < until_ms) {
		poll(&(struct pollfd){ .fd = udp->fd, .events = POLLIN }, 1, LOOK_MS);
		for (int i = 0; i < READS_PER_LOOK; i++)
			if (braid_cmr_udp_receive(udp, nullptr, 0) == -EAGAIN)
				break;
		type = braid_pipe_receive(peer->link, BRAID_PIPE_TALK, message, 0, err);
	}
	return type;
}

int peer_serve_probe(struct peer *peer, struct braid_codec *message, struct braid_error *err)
{
	struct braid_codec answer = {};
	struct braid_error failure = {};
	struct responder responder = {};
	struct braid_cmr_udp udp = {};
	const struct probe_ends *ends = peer->host->probes;
	int opened = ends ? open_port(ends, &udp, &responder, &failure)
			  : braid_net_error(&failure, -ENOTSUP, "answer probes");

	braid_codec_begin(&answer, MESSAGE_PORT);
	responder_code(&answer, &responder, &failure);
	int type = peer_say(peer, &answer, err);

	if (opened < 0)
		return type;
	if (type == 0)
		type = respond(peer, &udp, message, err);
	close(udp.fd);
	if (type == -EAGAIN)
		type = peer_hear(peer, message, peer->host->idle_seconds, err);
	return type < 0 ? type : type == MESSAGE_PROBED ? 0 : peer_violation(peer, err);
}
