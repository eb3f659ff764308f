#include "control.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "engine/link.h"
#include "report.h"
#include "util.h"
#include "wire/ftp.h"

enum { LAST_WORDS_MS = 10 };

void control_close(struct control *control)
{
	if (control->fd >= 0)
		close(control->fd);
	control->fd = -1;
	control->owed = 0;
	control->unsent_len = 0;
	control->secure = control->chose_braid = false;
	braid_gss_dispose(&control->gss);
}

static int broken(struct control *control, int rc, const char *cause, struct braid_error *err)
{
	control_close(control);
	return braid_fail(err, BRAID_FAULT_NETWORK, -rc, "%s%s",
			  cause ? cause : "the connection to the server was lost: ",
			  cause ? "" : strerror(-rc));
}

/* A server that turns us away closes at once, so a write may fail before its reason is read. */
static int unheard(struct control *control, int rc, struct braid_error *err)
{
	for (unsigned left = control->owed + 1; left > 0; left--) {
		int code = control_read(control, LAST_WORDS_MS, err);

		if (code == 421 || code == 530) {
			control_close(control);
			return control_refusal(control, err);
		}
	}
	return broken(control, rc, nullptr, err);
}

static int flush(struct control *control)
{
	size_t len = control->unsent_len;

	control->unsent_len = 0;
	return len ? braid_net_send(control->fd, control->unsent, len, CONTROL_REPLY_MS) : 0;
}

static int transmit(struct control *control, const char *bytes, size_t len)
{
	int rc = control->unsent_len + len > sizeof(control->unsent) ? flush(control) : 0;

	if (rc < 0 || !control->holds || len > sizeof(control->unsent))
		return rc < 0 ? rc : braid_net_send(control->fd, bytes, len, CONTROL_REPLY_MS);
	memcpy(control->unsent + control->unsent_len, bytes, len);
	control->unsent_len += len;
	return 0;
}

void control_hold(struct control *control)
{
	control->holds = true;
}

int control_release(struct control *control, int rc, struct braid_error *err)
{
	int flushed = flush(control);

	control->holds = false;
	return flushed < 0 ? unheard(control, flushed, err) : rc;
}

/* Frees line. */
static int send_line(struct control *control, char *line, struct braid_error *err)
{
	if (line && control->secure) {
		char *token = braid_gss_wrap(&control->gss, line, strlen(line));

		free(line);
		if (!token || asprintf(&line, "ENC %s\r\n", token) < 0)
			line = nullptr;
		free(token);
	}
	int rc = line ? transmit(control, line, strlen(line)) : -ENOMEM;

	free(line);
	control->owed++;
	return rc < 0 ? unheard(control, rc, err) : 0;
}

static void trace(const struct control *control, const char *what, const char *line)
{
	static const char *const secret[] = { "ADAT", "PASS", "DCSC", "335 " };
	char text[BRAID_ADDRESS_TEXT];
	int shown = INT_MAX;

	for (size_t i = 0; i < BRAID_COUNT(secret); i++)
		if (strncmp(line, secret[i], 4) == 0)
			shown = 4;
	report_note("debug: %s %s: %.*s", what, braid_address_format(&control->peer, text), shown,
		    line);
}

int control_check_name(const char *name, struct braid_error *err)
{
	if (!strpbrk(name, "\r\n"))
		return 0;
	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_FILES, EILSEQ,
				       "FTP cannot carry a name with a line end in it"),
			    "rename it, or pack it into an archive");
}

int control_send(struct control *control, struct braid_error *err, const char *format, ...)
{
	char *command, *line = nullptr;
	va_list args;

	if (control->fd < 0)
		return broken(control, -ENOTCONN, nullptr, err);
	va_start(args, format);
	int len = vasprintf(&command, format, args);

	va_end(args);
	if (len < 0)
		return braid_no_memory(err);
	int rc = control_check_name(command, err);

	if (rc == 0 && control->traces)
		trace(control, "to", command);
	if (rc == 0 && asprintf(&line, "%s\r\n", command) < 0)
		line = nullptr;
	free(command);
	if (rc < 0)
		return rc;
	return send_line(control, line, err);
}

static int read_wire_line(struct control *control, uint64_t deadline_ms, char **line,
			  struct braid_error *err)
{
	ssize_t len;

	while ((len = braid_lines_next(&control->wire, line)) == -EAGAIN) {
		struct pollfd input = { .fd = control->fd, .events = POLLIN };
		uint64_t now = braid_now_ms();

		if (now >= deadline_ms)
			return broken(control, -ETIMEDOUT, "the server did not answer in time",
				      err);
		if (poll(&input, 1, (int)MIN(deadline_ms - now, INT32_MAX)) <= 0)
			continue;
		ssize_t got = braid_net_read_lines(control->fd, &control->wire);

		if (got == 0)
			return broken(control, -ECONNRESET, "the server hung up", err);
		if (got < 0 && got != -EAGAIN)
			return broken(control, (int)got, nullptr, err);
	}
	return len < 0 ? broken(control, -EMSGSIZE, "a line from the server is too long", err) : 0;
}

static int unwrap(struct control *control, const char *wire, struct braid_error *err)
{
	size_t room;
	char *space = braid_lines_space(&control->plain, &room);
	bool last;
	int code = braid_ftp_reply_code(wire, &last);

	/* Anyone on the path could have written a bare line, so it can only be a way to fail. */
	if (code < 631 || code > 633 || !wire[3]) {
		char cause[200];

		snprintf(cause, sizeof(cause), "an unprotected reply came: %s", wire);
		return broken(control, -EPROTO, cause, err);
	}
	ssize_t len = braid_gss_unwrap(&control->gss, wire + 4, space, room);

	if (len < 0)
		return broken(control, (int)len, "a reply is too long, or was tampered with", err);
	len -= len > 0 && space[len - 1] == '\0';
	braid_lines_added(&control->plain, (size_t)len);
	return 0;
}

static int read_line(struct control *control, uint64_t deadline_ms, char **line,
		     struct braid_error *err)
{
	if (!control->secure)
		return read_wire_line(control, deadline_ms, line, err);
	int rc = 0;

	while (rc == 0 && braid_lines_next(&control->plain, line) < 0) {
		rc = read_wire_line(control, deadline_ms, line, err);
		if (rc == 0)
			rc = unwrap(control, *line, err);
	}
	return rc;
}

bool control_has_input(struct control *control)
{
	struct pollfd input = { .fd = control->fd, .events = POLLIN };

	return !braid_lines_empty(&control->wire) || !braid_lines_empty(&control->plain) ||
	       poll(&input, 1, 0) > 0;
}

int control_await(struct control *const *controls, size_t count, int timeout_ms)
{
	struct pollfd inputs[2];
	bool owed = false;

	for (size_t i = 0; i < count; i++) {
		if (controls[i]->owed && control_has_input(controls[i]))
			return (int)i;
		inputs[i] = (struct pollfd){ .fd = controls[i]->owed ? controls[i]->fd : -1,
					     .events = POLLIN };
		owed |= controls[i]->owed > 0;
	}
	return owed && poll(inputs, count, timeout_ms) > 0 ? !inputs[0].revents : -1;
}

int control_read(struct control *control, int timeout_ms, struct braid_error *err)
{
	uint64_t deadline_ms = timeout_ms < 0 ? UINT64_MAX : braid_now_ms() + (uint64_t)timeout_ms;

	if (control->fd < 0)
		return broken(control, -ENOTCONN, nullptr, err);
	control->code = 0;
	control->len = 0;
	for (bool ended = false; !ended;) {
		char *line = nullptr;
		bool last = false;
		int rc = read_line(control, deadline_ms, &line, err);

		if (rc < 0)
			return rc;
		int code = braid_ftp_reply_code(line, &last);

		if (control->traces)
			trace(control, "from", line);
		if (!control->code && !code)
			return braid_advise(
				err, broken(control, -EPROTO, "the server does not speak FTP", err),
				"check the port; for ssh, write HOST:PATH");
		if (control->len + strlen(line) + 2 > sizeof(control->text))
			return broken(control, -EMSGSIZE, "a reply is too long", err);
		control->len += (size_t)sprintf(control->text + control->len, "%s\n", line);
		control->code = control->code ? control->code : code;
		ended = last && code == control->code;
	}
	control->owed -= control->code >= 200 && control->owed > 0;
	return control->code;
}

const char *control_answer(struct control *control)
{
	control->text[strcspn(control->text, "\n")] = '\0';
	return control->text + MIN(strlen(control->text), 4);
}

/* The reply's words on one line, without codes and without the closing "End.". */
static void flatten(const struct control *control, char *out, size_t size)
{
	size_t used = 0;

	*out = '\0';
	for (const char *line = control->text; *line && used < size;
	     line = strchr(line, '\n') + 1) {
		bool last;

		if (braid_ftp_reply_code(line, &last))
			line += line[3] == '\n' ? 3 : 4;
		line += strspn(line, " :");
		int len = (int)strcspn(line, "\n");

		if (len > 0 && strncmp(line, "End.\n", 5) != 0)
			used += (size_t)snprintf(out + used, size - used, "%s%.*s", used ? " " : "",
						 len, line);
	}
	used = strlen(out);
	if (used > 0 && out[used - 1] == '.')
		out[used - 1] = '\0';
}

int control_refusal(const struct control *control, struct braid_error *err)
{
	int reply = control->code, code = braid_ftp_reply_errno(control->text);
	bool one_line = control->text[3] != '-';
	enum braid_fault fault = BRAID_FAULT_FILES;
	char words[700];

	flatten(control, words, sizeof(words));
	if (reply == 431 || (reply >= 530 && reply <= 535)) {
		fault = BRAID_FAULT_CREDENTIALS;
		code = EACCES;
	} else if (code) {
		snprintf(words, sizeof(words), "%s", strerror(code));
	} else if (reply == 451 && strstr(words, BRAID_FTP_INTEGRITY)) {
		fault = BRAID_FAULT_INTEGRITY;
		code = strstr(words, "changed while") ? ESTALE : EBADMSG;
	} else if (reply == 421 || reply == 425 || reply == 426 || reply < 400) {
		fault = BRAID_FAULT_NETWORK;
		code = ECONNABORTED;
	} else {
		code = one_line && (reply == 500 || reply == 502 || reply == 504) ? ENOTSUP
										  : EREMOTEIO;
	}
	return braid_fail(err, fault, code, "the server says: %s (%d)", words, reply);
}

int control_conclude(const struct control *control, bool began, struct braid_error *err)
{
	if (control->code >= 300)
		return control_refusal(control, err);
	return began ? 0
		     : braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
				  "the server ended a transfer that it never began");
}

int control_note_broken_data(bool moved, int rc, struct braid_error *err)
{
	if (err->code != EREMOTEIO || !strstr(err->text, "globus_xio"))
		return rc;
	err->fault = BRAID_FAULT_NETWORK;
	return moved ? -(err->code = ECONNRESET) : rc;
}

int control_finish(struct control *control, int timeout_ms, struct braid_error *err)
{
	int code;

	do
		code = control_read(control, timeout_ms, err);
	while (code > 0 && code < 200);
	return code < 0 ? code : code < 400 ? 0 : control_refusal(control, err);
}

int control_finish_all(struct control *control, int rc, struct braid_error *err)
{
	struct braid_error later;

	while (control->owed > 0) {
		int result = control_finish(control, CONTROL_REPLY_MS, rc < 0 ? &later : err);

		rc = rc < 0 ? rc : result;
	}
	return rc;
}

int control_adopt(struct control *control, int fd, struct braid_error *err)
{
	char *line = nullptr;
	int rc;

	braid_lines_reset(&control->wire);
	braid_lines_reset(&control->plain);
	control->fd = fd;
	/* A shell may talk at login, and ssh may be asking for a password. */
	do
		rc = read_wire_line(control, UINT64_MAX, &line, err);
	while (rc == 0 && strncmp(line, "220 ", 4) != 0);
	control->chose_braid = rc == 0 && strstr(line, "braid/1");
	return rc;
}
