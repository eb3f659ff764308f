#include "record.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "engine/worker.h"
#include "log.h"
#include "seat.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/json.h"

static void put_time(FILE *out, const char *key, uint64_t us)
{
	char text[BRAID_FTP_TIME_SIZE];

	braid_ftp_format_time(text, (time_t)(us / 1000000));
	fprintf(out, "%s=%s.%06u ", key, text, (unsigned)(us % 1000000));
}

/* Globus leaves a name as it is, and so does this, unless it could pass for a field or a line. */
static void put_name(FILE *out, const char *name)
{
	const char *last_equals = strrchr(name, '=');

	for (; *name; name++)
		if ((unsigned char)*name < ' ' ||
		    (*name == ' ' && last_equals && name < last_equals))
			fprintf(out, "\\x%02x", *name);
		else
			fputc(*name, out);
}

static void put_globus(FILE *out, const struct session *session,
		       const struct transfer_record *record, uint64_t now_us)
{
	char text[BRAID_ADDRESS_TEXT], host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	put_time(out, "DATE", now_us);
	fprintf(out, "HOST=%s PROG=braid-server NL.EVNT=FTP_INFO ", host);
	put_time(out, "START", now_us - record->elapsed_us);
	fprintf(out, "USER=%s FILE=", session->login.user);
	put_name(out, record->path);
	fprintf(out,
		" BUFFER=0 BLOCK=%zu NBYTES=%" PRIu64
		" VOLUME=/ STREAMS=%u STRIPES=%u DEST=[%s] TYPE=%s CODE=%d TASKID=",
		BRAID_CHUNK, record->bytes, record->streams, record->stripes,
		braid_address_format_host(record->data_peer, text), record->verb,
		record->reply_code);
	braid_put_percent(out, *session->task ? session->task : "none");
}

static void put_json(FILE *out, const struct session *session, const struct transfer_record *record,
		     uint64_t now_us)
{
	const struct login *login = &session->login;
	time_t seconds = (time_t)(now_us / 1000000);
	char stamp[32], text[BRAID_ADDRESS_TEXT];
	struct tm fields;

	strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&seconds, &fields));
	json_t *line = json_pack("{so ss ss ss ss sI sf si si}", "time",
				 json_sprintf("%s.%06uZ", stamp, (unsigned)(now_us % 1000000)),
				 "protocol", login->chose_braid ? "braid/1" : "gridftp", "command",
				 record->verb, "result", record->err ? "failed" : "ok", "client",
				 session->peer_text, "bytes", (json_int_t)record->bytes, "seconds",
				 (double)record->elapsed_us / 1e6, "code", record->reply_code,
				 "pid", getpid());
	const char *const texts[][2] = {
		{ "user", login->user },
		{ "subject", login->subject },
		{ "path", record->path },
		{ "data_peer", record->data_peer && record->data_peer->any.sa_family
				       ? braid_address_format_host(record->data_peer, text)
				       : "" },
		{ "task", session->task },
		{ "error", record->err ? record->err->text : "" },
	};

	for (size_t i = 0; i < BRAID_COUNT(texts); i++)
		if (texts[i][1] && *texts[i][1])
			braid_json_set_text(line, texts[i][0], texts[i][1]);
	/* Jansson leaves DEL as it is, which no terminal acts on. */
	json_dumpf(line, out, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
	json_decref(line);
}

void record_transfer(const struct session *session, const struct transfer_record *record)
{
	uint64_t now_us = braid_clock_us(CLOCK_REALTIME);
	struct log_entry entry;

	if (record->data_peer)
		seat_count((record->err ? TALLY_FAILED_SENT : TALLY_FILES_SENT) + record->receives);
	if (record->err)
		log_line(LEVEL_WARN, "%s %s by %s at %s: %s, %" PRIu64 " bytes in %.3f s",
			 record->verb, record->path, session->login.user, session->peer_text,
			 record->err->text, record->bytes, (double)record->elapsed_us / 1e6);
	if (log_begin(&entry, BOOK_JSON, LEVEL_TRANSFER)) {
		put_json(entry.out, session, record, now_us);
		log_end(&entry);
	}
	if (record->data_peer && log_begin(&entry, BOOK_GLOBUS, LEVEL_TRANSFER)) {
		put_globus(entry.out, session, record, now_us);
		log_end(&entry);
	}
}
