#include "engine/congestion.h"

#include <ctype.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "engine/stream.h"
#include "engine/sysctl.h"

#define LOAD_REMEDY "have root run 'braid-net load' on the host that sends"
#define ALLOW_REMEDY "have root add it to net.ipv4.tcp_allowed_congestion_control"

static pthread_mutex_t controls_lock = PTHREAD_MUTEX_INITIALIZER;

bool braid_congestion_parse(const char *text, struct braid_congestion *choice)
{
	struct braid_congestion parsed = {};

	for (size_t i = 0; text[i]; i++) {
		if (i + 1 == sizeof(parsed.name) ||
		    (!isalnum((unsigned char)text[i]) && !strchr("_.-", text[i])))
			return false;
		parsed.name[i] = (char)tolower((unsigned char)text[i]);
	}
	if (*text)
		*choice = parsed;
	return *text;
}

static bool is_combined(const struct braid_congestion *choice)
{
	return strcmp(choice->name, "combined") == 0;
}

static const char *kernel_name(const struct braid_congestion *choice)
{
	return is_combined(choice)		  ? BRAID_VRTT
	       : strcmp(choice->name, "rcp") == 0 ? BRAID_RCP
						  : choice->name;
}

static int set_control(int fd, const char *name)
{
	return braid_checked(
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)));
}

/* Empty if it is no TCP socket. */
static struct braid_congestion control_of(int fd)
{
	struct braid_congestion control = {};

	getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, control.name,
		   &(socklen_t){ sizeof(control.name) - 1 });
	return control;
}

static int refuse(const struct braid_congestion *choice, bool exists, struct braid_error *err)
{
	bool ours = strncmp(kernel_name(choice), "braid_", 6) == 0;

	return braid_advise(err,
			    braid_fail(err, BRAID_FAULT_USAGE, ENOTSUP,
				       "the congestion control %s is %s", choice->name,
				       exists ? "for root only" : "not loaded"),
			    exists ? ALLOW_REMEDY
			    : ours ? LOAD_REMEDY
				   : "name one from net.ipv4.tcp_available_congestion_control on "
				     "the host that sends, or have root run 'modprobe tcp_NAME'");
}

int braid_congestion_check(const struct braid_congestion *choice, struct braid_error *err)
{
	if (!*choice->name)
		return 0;
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return braid_net_error(err, braid_errno(), "make a socket");
	int rc = set_control(fd, kernel_name(choice));

	close(fd);
	return rc < 0 ? refuse(choice, rc == -EPERM, err) : 0;
}

static bool has_word(const char *list, const char *name)
{
	for (size_t len; *(list += strspn(list, ", ")); list += len)
		if ((len = strcspn(list, ", ")) == strlen(name) && memcmp(list, name, len) == 0)
			return true;
	return false;
}

bool braid_congestion_is_listed(const char *list, const char *name)
{
	char setting[64], text[2048];

	snprintf(setting, sizeof(setting), "tcp_%s_congestion_control", list);
	return has_word(braid_net_setting(setting, text, sizeof(text)), name);
}

int braid_congestion_check_for_all(const struct braid_congestion *choice, struct braid_error *err)
{
	int rc = braid_congestion_check(choice, err);

	return rc == 0 && *choice->name && geteuid() == 0 &&
			       !braid_congestion_is_listed("allowed", kernel_name(choice))
		       ? refuse(choice, true, err)
		       : rc;
}

void braid_controls_add(struct braid_controls *controls, const char *names)
{
	char list[BRAID_CONTROLS_TEXT], *rest = list, *text = controls->text;
	struct braid_congestion one;

	snprintf(list, sizeof(list), "%s", names);
	pthread_mutex_lock(&controls_lock);
	for (const char *name; (name = strsep(&rest, ","));) {
		size_t len = strlen(text);

		if (braid_congestion_parse(name, &one) && !has_word(text, one.name) &&
		    len + 1 + strlen(one.name) < sizeof(controls->text))
			sprintf(text + len, "%s%s", len ? "," : "", one.name);
	}
	pthread_mutex_unlock(&controls_lock);
}

struct braid_controls braid_controls_read(const struct braid_controls *controls)
{
	struct braid_controls copy = {};

	pthread_mutex_lock(&controls_lock);
	memcpy(copy.text, controls->text, sizeof(copy.text));
	pthread_mutex_unlock(&controls_lock);
	return copy;
}

/* braid_rcp may give way to another at any time, so only the socket knows. Any other that the host
 * gives by itself needs one look. */
void braid_stream_note_control(const struct braid_stream *stream)
{
	const struct braid_link *link = stream->link;
	struct braid_controls *controls = link->config.controls;
	bool chosen = *link->config.congestion.name;

	if (!controls || !stream->open || (!link->mux && !link->config.sending) ||
	    (!chosen && controls->has_hosts))
		return;
	struct braid_congestion control = control_of(stream->transport.fd);

	braid_controls_add(controls, control.name);
	if (!chosen && *control.name && strcmp(control.name, BRAID_RCP) != 0)
		controls->has_hosts = true;
}

void braid_link_note_controls(struct braid_link *link)
{
	const struct braid_stream *stream;

	pthread_mutex_lock(&link->lock);
	LIST_FOREACH (stream, &link->streams, entry)
		braid_stream_note_control(stream);
	pthread_mutex_unlock(&link->lock);
}

static bool has_ordinary_sibling(const struct braid_stream *stream)
{
	const struct braid_stream *other;

	LIST_FOREACH (other, &stream->link->streams, entry)
		if (other != stream && other->open && !other->duplex.reserve &&
		    other->is_ordinary && other->strand.path == stream->strand.path)
			return true;
	return false;
}

void braid_link_assign_controls(struct braid_link *link)
{
	const struct braid_congestion *choice = &link->config.congestion;
	struct braid_stream *stream;

	if (!*choice->name || (!link->mux && !link->config.sending))
		return;
	LIST_FOREACH (stream, &link->streams, entry) {
		bool is_new = !*stream->hosts_control.name;

		if (!stream->open || stream->is_ordinary || (!is_new && !is_combined(choice)))
			continue;
		if (is_new)
			stream->hosts_control = control_of(stream->transport.fd);
		stream->is_ordinary = is_combined(choice) &&
				      (stream->duplex.reserve || !has_ordinary_sibling(stream));
		if (is_new != stream->is_ordinary)
			set_control(stream->transport.fd,
				    is_new ? kernel_name(choice) : stream->hosts_control.name);
	}
}
