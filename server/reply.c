#include "reply.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "util.h"
#include "wire/ftp.h"

enum { SEND_TIMEOUT_MS = 120000 };

FILE *reply_begin(struct reply *reply)
{
	reply->goes_on = false;
	reply->out = open_memstream(&reply->text, &reply->len);
	if (!reply->out)
		_exit(1); /* without memory for a reply, the client cannot even be told */
	return reply->out;
}

static bool put_wrapped(struct session *session, FILE *out, const char *line, int len, bool last)
{
	char *text = nullptr;
	int text_len = asprintf(&text, "%.*s\r\n", len, line);

	if (text_len < 0)
		return false;
	char *token = braid_gss_wrap(&session->login.gss, text, (size_t)text_len);

	if (token)
		fprintf(out, "632%c%s\r\n", last ? ' ' : '-', token);
	free(text);
	free(token);
	return token;
}

void reply_send(struct session *session, struct reply *reply)
{
	struct reply wire;
	bool ok = fclose(reply->out) == 0;

	reply_begin(&wire);
	pthread_mutex_lock(&session->reply_lock);
	for (const char *line = reply->text, *end; ok && (end = strchr(line, '\n'));
	     line = end + 1) {
		if (session->wraps_replies)
			ok = put_wrapped(session, wire.out, line, (int)(end - line),
					 !end[1] && !reply->goes_on);
		else
			fprintf(wire.out, "%.*s\r\n", (int)(end - line), line);
	}
	if (fclose(wire.out) != 0 || !ok ||
	    braid_net_send(session->fd, wire.text, wire.len, SEND_TIMEOUT_MS) < 0) {
		shutdown(session->fd, SHUT_RDWR); /* so that later replies fail at once */
		session->hung_up = true;
	}
	pthread_mutex_unlock(&session->reply_lock);
	free(wire.text);
	free(reply->text);
}

void reply_line(struct session *session, int code, const char *format, ...)
{
	struct reply reply;
	char *text;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = nullptr;
	va_end(args);
	fprintf(reply_begin(&reply), "%d ", code);
	braid_facts_put_name(reply.out, text ? text : "Out of memory.");
	fputc('\n', reply.out);
	free(text);
	reply_send(session, &reply);
}

/* A line that starts with a blank, as an address of SPAS does, gets no code. */
static void put_lines(FILE *out, int code, const char *text, const char *line_end)
{
	do {
		int len = (int)strcspn(text += strspn(text, "\r\n"), "\r\n");
		bool last = !text[(size_t)len + strspn(text + len, "\r\n")];

		if (last || *text != ' ')
			fprintf(out, "%d%c", code, last ? ' ' : '-');
		fprintf(out, "%.*s%s", len, text, line_end);
		text += last ? strlen(text) : (size_t)len;
	} while (*text);
}

void reply_text(struct session *session, int code, const char *text)
{
	struct reply reply;

	put_lines(reply_begin(&reply), code, text, "\n");
	reply_send(session, &reply);
}

char *reply_format(int code, const char *text)
{
	char *wire = nullptr;
	size_t len;
	FILE *out = open_memstream(&wire, &len);

	if (!out)
		return nullptr;
	put_lines(out, code, text, "\r\n");
	if (fclose(out) == 0)
		return wire;
	free(wire);
	return nullptr;
}

void reply_turn_away(int fd, const char *text)
{
	char line[512];

	snprintf(line, sizeof(line), "421 %.*s\r\n", (int)MIN(strcspn(text, "\r\n"), 500), text);
	braid_net_send(fd, line, strlen(line), 0);
}

void reply_error(struct session *session, const struct braid_error *err)
{
	char text[REFUSAL_TEXT];

	reply_text(session, refusal_for(err, 0, text), text);
}

void reply_errno(struct session *session, int rc, const char *action)
{
	struct braid_error err;

	if (braid_file_error(&err, rc, action) < 0)
		reply_error(session, &err);
	else
		reply_line(session, 250, "OK.");
}

void reply_understood(struct session *session, bool understood)
{
	if (understood)
		reply_line(session, 200, "OK.");
	else
		reply_line(session, 501, "The argument is not understood.");
}

void reply_markers_start(struct session *session, int code, const _Atomic uint64_t *bytes,
			 unsigned seconds)
{
	uint64_t period_ms = seconds * UINT64_C(1000);

	pthread_mutex_lock(&session->reply_lock);
	session->marker =
		(struct marker){ seconds ? code : 0, bytes, period_ms, braid_now_ms() + period_ms };
	pthread_mutex_unlock(&session->reply_lock);
}

void reply_markers_stop(struct session *session)
{
	reply_markers_start(session, 0, nullptr, 0);
}

static void send_marker(struct session *session, struct marker *marker)
{
	struct timespec now;
	struct reply reply;

	clock_gettime(CLOCK_REALTIME, &now);
	fputs(marker->code == 112 ? "112-Perf Marker\n" : "113-Status Marker\n",
	      reply_begin(&reply));
	/* The Globus client drops a marker whose time has more than one decimal. */
	fprintf(reply.out, " Timestamp:  %lld.%ld\n", (long long)now.tv_sec,
		now.tv_nsec / 100000000);
	if (marker->code == 112)
		fprintf(reply.out,
			" Stripe Index: 0\n Stripe Bytes Transferred: %" PRIu64
			"\n Total Stripe Count: 1\n",
			*marker->bytes);
	else
		fprintf(reply.out, " Bytes Processed: %" PRIu64 "\n", *marker->bytes);
	fprintf(reply.out, "%d End.\n", marker->code);
	reply_send(session, &reply);
	marker->due_ms = braid_now_ms() + marker->period_ms;
}

void reply_marker(struct session *session)
{
	pthread_mutex_lock(&session->reply_lock);
	if (session->marker.code)
		send_marker(session, &session->marker);
	pthread_mutex_unlock(&session->reply_lock);
}

void reply_marker_if_due(struct session *session)
{
	pthread_mutex_lock(&session->reply_lock);
	if (braid_now_ms() >= session->marker.due_ms)
		reply_marker(session);
	pthread_mutex_unlock(&session->reply_lock);
}
