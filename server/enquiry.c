#include "enquiry.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/door.h"
#include "privilege.h"
#include "report.h"
#include "sockets.h"
#include "util.h"
#include "wire/text.h"

enum { PATIENCE_MS = 5000, HEADERS_MAX = 100 };

/* Returns the status of the answer, or null if no request came whole and in time. */
static const char *read_request(int fd)
{
	struct braid_lines lines = {};
	uint64_t until_ms = braid_now_ms() + PATIENCE_MS;
	const char *status = nullptr;

	for (unsigned count = 0; count < HEADERS_MAX && braid_now_ms() < until_ms;) {
		char *line = nullptr;
		ssize_t len = braid_lines_next(&lines, &line);
		const char *rest = line;

		if (len == 0)
			return status;
		if (len > 0 && count++ == 0)
			status = !braid_scan_word(&rest, "GET ") ? "405 Method Not Allowed"
				 : braid_scan_word(&rest, "/metrics") && strchr(" ?", *rest)
					 ? "200 OK"
					 : "404 Not Found";
		if (len < 0 &&
		    (len != -EAGAIN ||
		     poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PATIENCE_MS) <= 0 ||
		     braid_net_read_lines(fd, &lines) <= 0))
			break;
	}
	return nullptr;
}

static void answer_http(int fd, const char *text, size_t len)
{
	const char *status = read_request(fd);
	char head[256];

	if (!status)
		return;
	len = *status == '2' ? len : 0;
	snprintf(head, sizeof(head),
		 "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
		 "Content-Length: %zu\r\nConnection: close\r\n\r\n",
		 status, len);
	if (braid_net_send(fd, head, strlen(head), PATIENCE_MS) == 0)
		braid_net_send(fd, text, len, PATIENCE_MS);
}

/* Root and the server's own user see every transfer. Others see those of their account. */
static char *compose(const struct roster *roster, int fd, bool metrics, size_t *len)
{
	uid_t asker = metrics ? 0 : braid_door_peer_user(fd);
	char *text = nullptr;
	FILE *out = open_memstream(&text, len);

	if (!out)
		return nullptr;
	if (metrics)
		report_metrics(out, roster);
	else
		report_transfers(out, roster, asker == 0 || asker == geteuid() ? nullptr : &asker);
	if (fclose(out) == 0)
		return text;
	free(text);
	return nullptr;
}

void enquiry_accept(struct enquiries *enquiries, const struct roster *roster, int socket,
		    bool metrics, void (*leave)(void *arg), void *arg)
{
	pid_t *slot = &enquiries->pids[enquiries->next++ % ENQUIRIES_MAX];
	int fd = accept4(socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
	size_t len = 0;

	if (fd < 0)
		return;
	char *text = compose(roster, fd, metrics, &len);

	if (*slot > 0)
		kill(*slot, SIGKILL);
	*slot = text ? fork() : 0;
	if (text && *slot == 0) {
		leave(arg);
		if (privilege_confine(false) < 0 || privilege_drop(nullptr, nullptr) < 0)
			_exit(1);
		/* The NUL tells a whole list from one that was cut off. */
		if (metrics)
			answer_http(fd, text, len);
		else
			braid_net_send(fd, text, len + 1, PATIENCE_MS);
		_exit(0);
	}
	free(text);
	close(fd);
}

bool enquiry_bury(struct enquiries *enquiries, pid_t pid)
{
	for (size_t i = 0; i < ENQUIRIES_MAX; i++) {
		if (enquiries->pids[i] == pid) {
			enquiries->pids[i] = 0;
			return true;
		}
	}
	return false;
}

/* Whoever has the socket's name is not trusted with the terminal. */
int enquiry_show_transfers(const struct options *options, struct braid_error *err)
{
	int fd = sockets_dial_status(options, err);
	char *text = nullptr;
	size_t size = 0;

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 10 },
		   sizeof(struct timeval));
	FILE *in = fdopen(fd, "r");
	ssize_t len = in ? getdelim(&text, &size, '\0', in) : -1;
	bool whole = len > 0 && text[len - 1] == '\0';

	for (char *rest = text, *line; whole && *(line = strsep(&rest, "\n")); whole = rest) {
		braid_put_printable(stdout, line);
		putchar('\n');
	}
	free(text);
	if (in)
		fclose(in);
	return whole ? 0
		     : braid_fail(err, BRAID_FAULT_NETWORK, EPROTO, "the server did not answer");
}
