/* Commands that only set something up for later ones. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "gsi/proxy.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum { PERIOD_MAX = 86400 };

static bool is(const char *arg, const char *word)
{
	return strcasecmp(arg, word) == 0;
}

static void answer(struct session *session, bool understood)
{
	if (understood)
		reply_line(session, 200, "OK.");
	else
		reply_line(session, 501, "The argument is not understood.");
}

void command_type(struct session *session, const char *arg)
{
	bool ascii = is(arg, "A") || is(arg, "A N");

	if (!ascii && !is(arg, "I") && !is(arg, "L 8")) {
		reply_line(session, 504, "Only types A and I are supported.");
		return;
	}
	session->data.ascii = ascii;
	reply_line(session, 200, "Type set to %c.", ascii ? 'A' : 'I');
}

void command_mode(struct session *session, const char *arg)
{
	if (!is(arg, "S") && !is(arg, "E")) {
		reply_line(session, 504, "Only modes S and E are supported.");
		return;
	}
	session->data.extended = is(arg, "E");
	reply_line(session, 200, "Mode set to %c.", toupper(*arg));
}

void command_stru(struct session *session, const char *arg)
{
	reply_line(session, is(arg, "F") ? 200 : 504, "Only structure F is supported.");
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
	const char *subject = is(arg, "A") || is(arg, "N") ? "" : braid_ftp_match(arg, "S");

	if (!subject || is(arg, "S") || is(arg, "S ") || strlen(subject) >= BRAID_DN_SIZE) {
		answer(session, false);
		return;
	}
	if (!is(arg, "N") && !has_gsi(session))
		return;
	if (strcmp(subject, data->dcau_subject) != 0)
		data_port_close_streams(&data->port);
	stpcpy(data->dcau_subject, subject);
	data->dcau = !is(arg, "N");
	reply_line(session, 200, "DCAU %c.", toupper(*arg));
}

void command_dcsc(struct session *session, const char *arg)
{
	struct data *data = &session->data;
	const char *blob = braid_ftp_match(arg, "P");
	struct braid_cred cred = { 0 };
	struct braid_error err;

	if (blob ? braid_cred_decode(&cred, blob, &err) < 0 : !is(arg, "D")) {
		reply_line(session, 501, "Use DCSC D, or DCSC P with a certificate and its key.");
		return;
	}
	data_port_close_streams(&data->port);
	braid_cred_dispose(&data->cred);
	data->cred = cred;
	braid_proxy_subject(cred.chain, data->cred_subject);
	reply_line(session, 250, "OK.");
}

void command_taskid(struct session *session, const char *arg)
{
	snprintf(session->task, sizeof(session->task), "%s", arg);
	reply_line(session, 250, "OK.");
}

void command_pbsz(struct session *session, const char *arg)
{
	uint64_t size;

	if (braid_parse_number(arg, UINT32_MAX, &size))
		reply_line(session, 200, "PBSZ=%" PRIu64, size);
	else
		answer(session, false);
}

void command_prot(struct session *session, const char *arg)
{
	bool encrypted = is(arg, "S") || is(arg, "P");

	if (!encrypted && !is(arg, "C")) {
		reply_line(session, is(arg, "E") ? 536 : 504, "Only C, S and P are supported.");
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
		answer(session, false);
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
	answer(session, ok);
}

static bool parse_seconds(const char *text, unsigned *seconds)
{
	uint64_t value;

	if (!braid_parse_number(text, PERIOD_MAX, &value))
		return false;
	*seconds = (unsigned)value;
	return true;
}

void command_trev(struct session *session, const char *arg)
{
	if (braid_scan_word(&arg, "PERF "))
		answer(session, parse_seconds(arg, &session->data.perf_seconds));
	else
		answer(session, braid_scan_word(&arg, "RESTART ") &&
					parse_seconds(arg, &session->data.restart_seconds));
}

/* A fixed size would turn off the kernel's own tuning, and be capped lower than that reaches. */
void command_buffer_size(struct session *session, const char *arg)
{
	uint64_t size;

	if (braid_parse_number(arg, INT64_MAX, &size))
		reply_line(session, 200, "Buffers are sized automatically.");
	else
		answer(session, false);
}

/* Gives each "Name=value" of a list that semicolons separate to set. */
static void set_each(struct session *session, const char *arg,
		     bool (*set)(struct session *session, const char *option))
{
	bool ok = true;

	for (size_t len; ok && *arg; arg += len + strspn(arg + len, "; ")) {
		char option[64];

		len = strcspn(arg, ";");
		ok = len < sizeof(option) && snprintf(option, len + 1, "%s", arg) > 0 &&
		     set(session, option);
	}
	answer(session, ok);
}

static bool set_layout(struct session *session, const char *option)
{
	const struct options *options = &session->server->options;
	struct data *data = &session->data;
	uint64_t block = 0;
	enum braid_layout layout = is(option, "StripeLayout=Partitioned") ? BRAID_LAYOUT_PARTITIONED
				   : is(option, "StripeLayout=Blocked")	  ? BRAID_LAYOUT_BLOCKED
									  : BRAID_LAYOUT_FREE;

	if (!layout && !(braid_scan_word(&option, "BlockSize=") &&
			 braid_parse_number(option, INT64_MAX, &block)))
		return false;
	if (layout && !options->stripe_layout_locked)
		data->layout = layout;
	if (block && !options->stripe_blocksize_locked)
		data->stripe_block = block;
	return true;
}

static bool set_retr(struct session *session, const char *option)
{
	struct data *data = &session->data;
	uint64_t number;

	if (braid_scan_word(&option, "Parallelism=")) {
		if (!braid_scan_number(&option, 10, INT32_MAX, &number) || number == 0)
			return false;
		data->streams = (unsigned)MIN(number, BRAID_STREAMS_MAX);
		return true;
	}
	if (braid_scan_word(&option, "Weight=")) {
		if (!braid_parse_number(option, BRAID_SHARE_WEIGHT_MAX, &number) || number == 0)
			return false;
		data->weight = (uint32_t)number;
		return true;
	}
	if (braid_scan_word(&option, "Policy=")) {
		data_port_close_streams(&data->port);
		return braid_policy_parse(option, &data->policy) == 0;
	}
	if (braid_scan_word(&option, "Markers="))
		return parse_seconds(option, &data->sender_perf_seconds);
	return braid_scan_word(&option, "WindowSize=") || set_layout(session, option);
}

static bool set_pasv(struct session *session, const char *option)
{
	session->data.delays_passive = is(option, "AllowDelayed=1");
	return session->data.delays_passive || is(option, "AllowDelayed=0");
}

static bool set_stor(struct session *session, const char *option)
{
	bool *flag = braid_scan_word(&option, "Staged=")    ? &session->staged
		     : braid_scan_word(&option, "Ordered=") ? &session->ordered
							    : NULL;

	if (!flag || (!is(option, "1") && !is(option, "0")))
		return false;
	*flag = is(option, "1");
	return true;
}

static bool set_cksm(struct session *session, const char *option)
{
	if (braid_scan_word(&option, "Markers="))
		return parse_seconds(option, &session->checksum_marker_seconds);
	session->wants_digest = is(option, "InFlight=CRC64");
	return session->wants_digest;
}

void command_opts_retr(struct session *session, const char *arg)
{
	set_each(session, arg, set_retr);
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

void command_opts_pasv(struct session *session, const char *arg)
{
	set_each(session, arg, set_pasv);
}

void command_opts_stor(struct session *session, const char *arg)
{
	set_each(session, arg, set_stor);
}

void command_opts_cksm(struct session *session, const char *arg)
{
	set_each(session, arg, set_cksm);
}

void command_opts_mlst(struct session *session, const char *arg)
{
	struct reply reply;

	session->facts = braid_facts_parse_names(arg);
	fputs("200 MLST OPTS ", reply_begin(&reply));
	braid_facts_put_names(reply.out, session->facts, false);
	fputc('\n', reply.out);
	reply_send(session, &reply);
}
