/* The commands that say how data is to move. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "commands.h"
#include "gsi/proxy.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

void data_init(struct data *data, const struct options *options)
{
	*data = (struct data){ .ascii = true,
			       .dcau = true,
			       .streams = 1,
			       .policy = options->policy,
			       .congestion = options->congestion,
			       .layout = (enum braid_layout)options->stripe_layout,
			       .stripe_block = (uint64_t)options->stripe_blocksize,
			       .perf_seconds = TRANSFER_MARKER_SECONDS,
			       .restart_seconds = TRANSFER_MARKER_SECONDS,
			       .port.listener = -1 };
}

void command_type(struct session *session, const char *arg)
{
	bool ascii = braid_text_is(arg, "A") || braid_text_is(arg, "A N");

	if (!ascii && !braid_text_is(arg, "I") && !braid_text_is(arg, "L 8")) {
		reply_line(session, 504, "Only types A and I are supported.");
		return;
	}
	session->data.ascii = ascii;
	reply_line(session, 200, "Type set to %c.", ascii ? 'A' : 'I');
}

void command_mode(struct session *session, const char *arg)
{
	if (!braid_text_is(arg, "S") && !braid_text_is(arg, "E")) {
		reply_line(session, 504, "Only modes S and E are supported.");
		return;
	}
	session->data.extended = braid_text_is(arg, "E");
	reply_line(session, 200, "Mode set to %c.", toupper(*arg));
}

void command_stru(struct session *session, const char *arg)
{
	reply_line(session, braid_text_is(arg, "F") ? 200 : 504, "Only structure F is supported.");
}

static bool has_gsi(struct session *session)
{
	bool has = login_is_secure(&session->login) || session->data.cred.chain;

	if (!has)
		reply_line(session, 503, "Data can only be protected after AUTH GSSAPI or DCSC.");
	return has;
}

void command_dcau(struct session *session, const char *arg)
{
	struct data *data = &session->data;
	const char *subject =
		braid_text_is(arg, "A") || braid_text_is(arg, "N") ? "" : braid_ftp_match(arg, "S");

	if (!subject || braid_text_is(arg, "S") || braid_text_is(arg, "S ") ||
	    strlen(subject) >= BRAID_DN_SIZE) {
		reply_understood(session, false);
		return;
	}
	if (!braid_text_is(arg, "N") && !has_gsi(session))
		return;
	if (strcmp(subject, data->dcau_subject) != 0)
		data_port_close_streams(&data->port);
	stpcpy(data->dcau_subject, subject);
	data->dcau = !braid_text_is(arg, "N");
	reply_line(session, 200, "DCAU %c.", toupper(*arg));
}

void command_dcsc(struct session *session, const char *arg)
{
	struct data *data = &session->data;
	const char *blob = braid_ftp_match(arg, "P");
	struct braid_cred cred = {};
	struct braid_error err;

	if (blob ? braid_cred_decode(&cred, blob, &err) < 0 : !braid_text_is(arg, "D")) {
		reply_line(session, 501, "Use DCSC D, or DCSC P with a certificate and its key.");
		return;
	}
	data_port_close_streams(&data->port);
	braid_cred_dispose(&data->cred);
	data->cred = cred;
	braid_proxy_subject(cred.chain, data->cred_subject);
	reply_line(session, 250, "OK.");
}

void command_pbsz(struct session *session, const char *arg)
{
	uint64_t size;

	if (braid_parse_number(arg, UINT32_MAX, &size))
		reply_line(session, 200, "PBSZ=%" PRIu64, size);
	else
		reply_understood(session, false);
}

void command_prot(struct session *session, const char *arg)
{
	bool encrypted = braid_text_is(arg, "S") || braid_text_is(arg, "P");

	if (!encrypted && !braid_text_is(arg, "C")) {
		reply_line(session, braid_text_is(arg, "E") ? 536 : 504,
			   "Only C, S and P are supported.");
	} else if (!encrypted || has_gsi(session)) {
		session->data.encrypted = encrypted;
		reply_line(session, 200, "Protection level set to %c.", toupper(*arg));
	}
}

/* "REST 5" is the same as "REST 0-5": what the other side has already. */
void command_rest(struct session *session, const char *arg)
{
	struct braid_ranges *held = &session->data.restart;
	uint64_t offset;

	braid_ranges_dispose(held);
	int rc = braid_parse_number(arg, INT64_MAX, &offset) ? braid_ranges_add(held, 0, offset)
							     : braid_ftp_parse_ranges(arg, held);

	if (rc < 0) {
		braid_ranges_dispose(held);
		reply_understood(session, false);
	} else {
		reply_line(session, 350, "Restart marker accepted; send the transfer command.");
	}
}

void command_allo(struct session *session, const char *arg)
{
	uint64_t size = 0;
	bool ok = braid_scan_number(&arg, 10, INT64_MAX, &size) &&
		  (!*arg || braid_scan_word(&arg, " R "));

	session->data.terms.announced_size = ok ? size : 0;
	reply_understood(session, ok);
}

/* A fixed size would turn off the kernel's own tuning, and be capped lower than that reaches. */
void command_buffer_size(struct session *session, const char *arg)
{
	uint64_t size;

	if (braid_parse_number(arg, INT64_MAX, &size))
		reply_line(session, 200, "Buffers are sized automatically.");
	else
		reply_understood(session, false);
}

void command_congestion(struct session *session, const char *arg)
{
	struct data *data = &session->data;
	char text[REFUSAL_TEXT];
	int code = transfer_choose_congestion(arg, &data->congestion, &data->controls, text);

	if (code == 200 && *arg)
		data_port_close_streams(&data->port);
	reply_line(session, code, "%s", text);
}
