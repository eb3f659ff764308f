/* Opening a control connection: dialling, and the GSI handshake. */
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "control.h"
#include "engine/link.h"
#include "wire/ftp.h"

enum { ADDRESSES_MAX = 8, GSS_STEPS_MAX = 8 };

static int dial(struct control *control, bool multipath)
{
	const struct braid_path path = { .remote = control->peer, .multipath = multipath };
	struct pollfd socket = { .fd = braid_net_dial(&path), .events = POLLOUT };

	if (socket.fd < 0)
		return socket.fd;
	int rc = poll(&socket, 1, BRAID_DIAL_SECONDS * 1000) > 0
			 ? braid_net_pending_error(socket.fd)
			 : -ETIMEDOUT;

	if (rc == 0)
		rc = braid_net_local_address(socket.fd, &control->local);
	if (rc == 0)
		control->fd = socket.fd;
	else
		close(socket.fd);
	return rc;
}

static int connect_to(struct control *control, const struct braid_url *url, bool multipath,
		      struct braid_error *err)
{
	union braid_address addresses[ADDRESSES_MAX];
	int count = braid_net_resolve(url->host, url->port, addresses, ADDRESSES_MAX, err),
	    rc = count;
	char text[BRAID_ADDRESS_TEXT];

	for (int i = 0; i < count; i++) {
		control->peer = addresses[i];
		braid_address_unmap(&control->peer);
		rc = dial(control, multipath);
		if (rc == 0)
			break;
		braid_error_set(err, BRAID_FAULT_NETWORK, -rc, "cannot connect to %s: %s",
				braid_address_format(&control->peer, text), strerror(-rc));
		err->remedy = "check the host and port, and that the server is running";
	}
	return rc;
}

static int send_token(struct control *control, const char *token, struct braid_error *err)
{
	char *answer;
	int rc = braid_gss_step(&control->gss, token, &answer, err);

	if (rc < 0)
		return rc;
	rc = control_send(control, err, "ADAT %s", answer);
	free(answer);
	return rc;
}

/* The first token needs no answer to come before it, not even the greeting. */
static int ask_for_gsi(struct control *control, const struct braid_url *url,
		       struct control_wishes wishes, struct braid_error *err)
{
	int rc = control_send(control, err, "AUTH GSSAPI");

	if (rc == 0)
		rc = braid_gss_init(&control->gss, wishes.security, true, err);
	if (rc < 0)
		return rc;
	snprintf(control->gss.account, sizeof(control->gss.account), "%s",
		 url->user ? url->user : "");
	if (wishes.offer_braid)
		braid_tls_offer_braid(&control->gss.tls);
	rc = send_token(control, "", err);
	if (rc == 0)
		rc = control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc < 0)
		return rc;
	/* Globus and braid both greet with these words. */
	control->gss.delegate = wishes.delegation == DELEGATE_ALWAYS ||
				(wishes.delegation && !strstr(control->text, " GridFTP Server "));
	rc = control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc < 0 && err->fault == BRAID_FAULT_FILES) {
		err->fault = BRAID_FAULT_CREDENTIALS;
		err->remedy = "use an ftp:// URL for a server without GSI";
	}
	return rc;
}

/* Trades tokens until the server says 235. */
static int authenticate(struct control *control, struct braid_error *err)
{
	for (int steps = 0; steps < GSS_STEPS_MAX; steps++) {
		int rc = control_finish(control, CONTROL_LOGIN_MS, err);

		if (rc < 0)
			return rc;
		const char *token = strstr(control->text, "ADAT=");

		if (control->code == 235 || !token)
			break;
		control->text[control->len - 1] = '\0';
		rc = send_token(control, token + strlen("ADAT="), err);
		control->chose_braid = rc == 0 && control->gss.state == BRAID_GSS_ESTABLISHED &&
				       braid_tls_chose_braid(&control->gss.tls);
		if (rc < 0 || control->chose_braid)
			return rc;
	}
	/* A server may decline the proxy that it was offered. It may not skip the handshake. */
	if (control->code != 235 || control->gss.state < BRAID_GSS_DELEGATION)
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EPROTO,
				  "the server did not complete GSI authentication");
	control->secure = true;
	return 0;
}

int control_open(struct control *control, const struct braid_url *url, struct control_wishes wishes,
		 struct braid_error *err)
{
	braid_lines_reset(&control->wire);
	braid_lines_reset(&control->plain);
	int rc = connect_to(control, url, wishes.multipath, err);

	control->owed = 1; /* the greeting */
	if (rc == 0)
		rc = wishes.security ? ask_for_gsi(control, url, wishes, err)
				     : control_finish(control, CONTROL_LOGIN_MS, err);
	if (rc == 0 && wishes.security)
		rc = authenticate(control, err);
	if (rc < 0)
		control_close(control);
	return rc;
}
