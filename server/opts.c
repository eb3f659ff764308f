/* OPTS and TREV. */
#include <string.h>

#include "commands.h"
#include "util.h"
#include "wire/text.h"

enum { PERIOD_MAX = 86400 };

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
		reply_understood(session, parse_seconds(arg, &session->data.perf_seconds));
	else
		reply_understood(session,
				 braid_scan_word(&arg, "RESTART ") &&
					 parse_seconds(arg, &session->data.restart_seconds));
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
	reply_understood(session, ok);
}

static bool set_layout(struct session *session, const char *option)
{
	const struct options *options = &session->server->options;
	struct data *data = &session->data;
	uint64_t block = 0;
	enum braid_layout layout =
		braid_text_is(option, "StripeLayout=Partitioned") ? BRAID_LAYOUT_PARTITIONED
		: braid_text_is(option, "StripeLayout=Blocked")	  ? BRAID_LAYOUT_BLOCKED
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
	session->data.delays_passive = braid_text_is(option, "AllowDelayed=1");
	return session->data.delays_passive || braid_text_is(option, "AllowDelayed=0");
}

static bool set_stor(struct session *session, const char *option)
{
	bool *flag = braid_scan_word(&option, "Staged=")    ? &session->staged
		     : braid_scan_word(&option, "Ordered=") ? &session->ordered
							    : nullptr;

	if (!flag || (!braid_text_is(option, "1") && !braid_text_is(option, "0")))
		return false;
	*flag = braid_text_is(option, "1");
	return true;
}

static bool set_cksm(struct session *session, const char *option)
{
	if (braid_scan_word(&option, "Markers="))
		return parse_seconds(option, &session->checksum_marker_seconds);
	session->wants_digest = braid_text_is(option, "InFlight=CRC64");
	return session->wants_digest;
}

void command_opts_retr(struct session *session, const char *arg)
{
	set_each(session, arg, set_retr);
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
