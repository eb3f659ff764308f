/* Keeps channels busy between two network namespaces, through the installed library's interface.
 *
 *   channels SENDER_PID RECEIVER_PID POLICY SECONDS CROSS_FLOWS WEIGHT,... ADDRESS...
 *
 * Each address of the receiver gets a stream, and the first also the plain TCP flows. Every 10 ms
 * it prints the microseconds so far and, of all channels together, the bytes that have been given
 * to streams, that have arrived, and that are held behind a gap. Last comes what each has
 * delivered. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/bundle/bundle.h"
#include "util.h"

enum { CHANNELS_MAX = 32, PIECE = 65536, PERIOD = 251, SAMPLE_US = 10000, FIRST_ADDRESS = 7 };

static uint8_t pattern[PIECE + PERIOD];

static long must(long result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(result == -1 ? errno : (int)-result));
	return result;
}

static int socket_in(const char *pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%s/ns/net", pid);
	int space = (int)must(open(path, O_RDONLY), path);

	must(setns(space, CLONE_NEWNET), path);
	close(space);
	return (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");
}

static void connect_pair(char **pids, const char *host, int ends[2])
{
	struct sockaddr_in address = { AF_INET, 0, { inet_addr(host) }, {} };
	struct sockaddr *any = (struct sockaddr *)&address;
	int listener = socket_in(pids[1]);

	must(bind(listener, any, sizeof(address)), host);
	must(listen(listener, 1), host);
	must(getsockname(listener, any, &(socklen_t){ sizeof(address) }), host);
	must(connect(ends[0] = socket_in(pids[0]), any, sizeof(address)), host);
	ends[1] = (int)must(accept(listener, nullptr, nullptr), host);
	close(listener);
}

static void start(void *(*run)(void *), void *arg)
{
	pthread_t thread;

	must(-pthread_create(&thread, nullptr, run, arg), "thread");
}

[[noreturn]] static void *cross_out(void *fd)
{
	for (;;)
		must(write(*(int *)fd, pattern, PIECE), "cross traffic");
}

[[noreturn]] static void *cross_in(void *fd)
{
	for (uint8_t piece[PIECE];;)
		must(read(*(int *)fd, piece, PIECE), "cross traffic");
}

[[noreturn]] static void *keep_sending(void *sender)
{
	for (uint64_t sent = 0;; sent += PIECE)
		must(braid_sender_send(sender, pattern + sent % PERIOD, PIECE), "send");
}

[[noreturn]] static void *keep_reading(void *receiver)
{
	uint8_t piece[PIECE];

	for (uint64_t done = 0;;) {
		size_t got = (size_t)must(braid_receiver_read(receiver, piece, PIECE), "read");

		if (got == 0 || memcmp(piece, pattern + done % PERIOD, got) != 0)
			errx(1, "wrong bytes at %" PRIu64, done);
		done += got;
	}
}

struct channel {
	struct braid_sender *sender;
	struct braid_receiver *receiver;
};

static void watch(const struct channel *channels, size_t count, uint64_t duration_us)
{
	for (uint64_t started_us = braid_now_us(), now_us = 0; now_us < duration_us;) {
		uint64_t scheduled = 0, arrived = 0, early = 0;

		usleep(SAMPLE_US);
		for (size_t i = 0; i < count; i++) {
			struct braid_progress in = braid_receiver_progress(channels[i].receiver);
			struct braid_progress out = braid_sender_progress(channels[i].sender);

			scheduled += out.bytes - out.waiting;
			arrived += in.bytes;
			early += in.waiting;
		}
		now_us = braid_now_us() - started_us;
		printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", now_us, scheduled,
		       arrived, early);
	}
	for (size_t i = 0; i < count; i++)
		printf("%" PRIu64 " ", braid_receiver_progress(channels[i].receiver).bytes);
	putchar('\n');
}

int main(int argc, char **argv)
{
	static int cross[CHANNELS_MAX][2];
	struct channel channels[CHANNELS_MAX];
	struct braid_bundle *ends[2];
	size_t count = 0;

	if (argc <= FIRST_ADDRESS)
		errx(2, "see the head of channels.c");
	/* No window may be what limits a policy's reordering. */
	struct braid_bundle_config config = { .clear = true,
					      .policy = argv[3],
					      .window = (strchr(argv[6], ',') ? 4 : 256) *
							BRAID_MIB };

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)(i % PERIOD);
	for (int side = 0; side < 2; side++)
		must(braid_bundle_new(&ends[side], &config), "bundle");
	for (int i = FIRST_ADDRESS, pair[2]; i < argc; i++) {
		connect_pair(argv + 1, argv[i], pair);
		for (int side = 0; side < 2; side++)
			must(braid_bundle_add(ends[side], pair[side], side == 0), "add");
	}
	for (long i = 0; i < MIN(strtol(argv[5], nullptr, 10), CHANNELS_MAX); i++)
		connect_pair(argv + 1, argv[FIRST_ADDRESS], cross[i]);
	for (char *weight; count < CHANNELS_MAX && (weight = strsep(&argv[6], ",")); count++)
		must(braid_sender_open(&channels[count].sender, ends[0], count,
				       (uint32_t)strtoul(weight, nullptr, 10)),
		     "open");
	for (size_t i = 0; i < count; i++)
		must(braid_receiver_accept(&channels[i].receiver, ends[1], -1), "accept");
	for (size_t i = 0; i < CHANNELS_MAX; i++) {
		if (i < count) {
			start(keep_reading, channels[i].receiver);
			start(keep_sending, channels[i].sender);
		}
		if (cross[i][0]) {
			start(cross_in, &cross[i][1]);
			start(cross_out, &cross[i][0]);
		}
	}
	watch(channels, count, strtoul(argv[4], nullptr, 10) * 1000000);
	fflush(stdout);
	_exit(0);
}
