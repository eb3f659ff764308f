/* Sends standard input over four encrypted streams to a child, which writes it out in order.
 *   cc channels.c $(pkg-config --cflags --libs braid-bundle) */
#include <braid/bundle.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAMS = 4 };

static ssize_t must(ssize_t rc)
{
	if (rc < 0)
		errx(1, "%s", strerror((int)-rc));
	return rc;
}

static void send_input(struct braid_bundle *bundle)
{
	struct braid_sender *sender;
	char data[65536];

	must(braid_sender_open(&sender, bundle, 0, 1));
	must(braid_sender_set_weight(sender, 10)); /* it matters once there are other channels */
	for (size_t len; (len = fread(data, 1, sizeof(data), stdin)) > 0;)
		must(braid_sender_send(sender, data, len));
	must(braid_sender_finish(sender));
	braid_sender_close(sender);
}

static void write_output(struct braid_bundle *bundle)
{
	struct braid_receiver *receiver;
	char data[65536];

	must(braid_receiver_accept(&receiver, bundle, -1));
	for (ssize_t len; (len = must(braid_receiver_read(receiver, data, sizeof(data)))) > 0;)
		fwrite(data, 1, (size_t)len, stdout);
	braid_receiver_close(receiver);
}

int main(void)
{
	uint8_t key[BRAID_BUNDLE_KEY_SIZE];
	struct braid_bundle *bundle;
	int ends[STREAMS][2], status = 0;

	/* Between hosts these would be TCP connections, and the key would be shared beforehand. */
	for (int i = 0; i < STREAMS; i++)
		if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends[i]) < 0)
			err(1, "socketpair");
	pid_t child = getentropy(key, sizeof(key)) < 0 ? -1 : fork();
	bool sends = child > 0;

	if (child < 0)
		err(1, "cannot start");
	must(braid_bundle_new(&bundle, &(struct braid_bundle_config){ .key = key }));
	for (int i = 0; i < STREAMS; i++) {
		close(ends[i][!sends]);
		must(braid_bundle_add(bundle, ends[i][sends], sends));
	}
	(sends ? send_input : write_output)(bundle);
	braid_bundle_free(bundle);
	wait(&status);
	return status != 0;
}
