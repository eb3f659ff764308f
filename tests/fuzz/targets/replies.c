/* What the client reads from a GridFTP server. */
#include <sys/socket.h>
#include <unistd.h>

#include "../fuzz.h"
#include "gridftp.h"
#include "store/checksum.h"
#include "wire/ftp.h"

static void check_ports(struct gridftp *remote)
{
	struct braid_striping ports;
	struct braid_error err;

	if (gridftp_read_ports(remote, &ports, &err) < 0)
		return;
	CHECK(ports.count > 0 && ports.count <= BRAID_STRIPES_MAX);
	gridftp_screen_ports(remote, &ports, false);
	for (unsigned i = 0; i < ports.count; i++)
		CHECK(braid_address_same_host(&ports.remotes[i], &remote->control.peer));
}

/* Reads the last reply as each kind that the client may be waiting for. */
static void interpret(struct gridftp *remote)
{
	struct control *control = &remote->control;
	char *copy = strdup(control->text), sum[BRAID_SUM_TEXT];
	struct braid_error err;
	uint64_t stripe, bytes;

	CHECK(control_refusal(control, &err) < 0 && err.fault && !strchr(err.text, '\n'));
	check_ports(remote);
	if (braid_ftp_parse_progress(copy, BRAID_STRIPES_MAX, &stripe, &bytes))
		CHECK(stripe < BRAID_STRIPES_MAX && bytes <= INT64_MAX);
	audit_note_marker(nullptr, copy);
	gridftp_parse_features(remote, copy);
	free(copy);
	for (enum braid_algorithm algorithm = 0; algorithm < BRAID_ALGORITHMS; algorithm++)
		if (braid_checksum_normalize(algorithm, control_answer(control), sum))
			CHECK(!sum[strspn(sum, "0123456789abcdef")]);
}

static void try_replies(struct input input)
{
	static const struct options options;
	static struct client client = { .options = &options };
	static struct gridftp remote = { .endpoint.context = &client.context };
	struct control *control = &remote.control;
	struct braid_error err;
	int ends[2], code;

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(write(ends[1], input.bytes, input.len) == (ssize_t)input.len);
	close(ends[1]);
	control->peer.v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						 .sin_addr = { htonl(INADDR_LOOPBACK) } };
	if (control_adopt(control, ends[0], &err) < 0)
		return;
	while ((code = control_read(control, CONTROL_FOREVER, &err)) >= 0) {
		CHECK(code >= 100 && control->text[control->len - 1] == '\n');
		interpret(&remote);
	}
	CHECK(control->fd < 0);
}

static int check_name(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		      struct braid_error *err)
{
	CHECK(!entry != !problem);
	if (entry)
		CHECK(*entry->name && !strchr(entry->name, '/') && !same_text(entry->name, ".") &&
		      !same_text(entry->name, ".."));
	return 0;
}

static void try_listing(struct input input)
{
	struct braid_error err;

	gridftp_parse_listing((const char *)input.bytes, input.len, check_name, nullptr, &err);
}

const struct seed seeds[] = {
	SEED(try_replies,
	     "motd\n220 \r\n211-Extensions\r\n DCAU\r\n CKSM MD5:10;SHA1:10;\r\n211 End\r\n"),
	SEED(try_replies, "220 \n227 At (10,0,0,1,4,1)\n229 (|||2000|)\n213 0fA\n"),
	SEED(try_replies, "220 \n229-Striped\n 10,0,0,1,4,1\n |2|::1|2000|\n229 End\n"),
	SEED(try_replies,
	     "220 \n112-Perf\n Stripe Index: 1\n Stripe Bytes Transferred: 5\n112 End.\n"),
	SEED(try_replies, "220 \n111 Range Marker 0-5\n550-a: No such file.\n550 End.\n"),
	SEED(try_replies, "220 \n451 Integrity check failed: changed while\n530\n"),
	SEED(try_listing, "Type=cdir; .\r\nType=file;Size=1; a\nb\r\nX.escaped=1; %2e%2e%2fa\r\n"),
	{},
};
