/* A link between two network namespaces, for kernels without netem.
 *
 *   wire PID PID DEVICE BITS_PER_SECOND ONE_WAY_US BUFFER_BYTES LOSS BACK_LOSS SEED OFFLOADS
 *
 * It makes a TUN device in the namespace of each process, prints "ready", and carries packets until
 * its standard input closes. Each direction is a drop-tail queue, a transmitter and a delay. */
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

enum { PACKET_MAX = 65536 + sizeof(struct virtio_net_hdr), TCP_IP_HEADERS = 52 };

struct packet {
	STAILQ_ENTRY(packet) entry;
	double due;
	size_t len;
	uint8_t bytes[];
};

struct direction {
	int from, to;
	double bytes_per_second, delay, buffer, loss;
	unsigned short seed[3];
	double busy_until;
	STAILQ_HEAD(, packet) in_flight;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Large segments make gigabits possible, but a loss must take one packet and not forty. */
static int open_device(const char *pid, const char *name, bool large_segments)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
	char path[64];

	snprintf(path, sizeof(path), "/proc/%s/ns/net", pid);
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (setns(open(path, O_RDONLY), CLONE_NEWNET) < 0)
		err(1, "%s", path);
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	if (ioctl(fd, TUNSETIFF, &request) < 0 ||
	    ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | (large_segments ? TUN_F_TSO4 | TUN_F_TSO6 : 0)) <
		    0)
		err(1, "%s", name);
	return fd;
}

/* A large segment stands for many packets, each with headers of its own. */
static double size_on_wire(const struct packet *packet)
{
	const struct virtio_net_hdr *header = (const void *)packet->bytes;
	size_t len = packet->len - sizeof(*header);
	size_t more = header->gso_size ? (len - TCP_IP_HEADERS - 1) / header->gso_size : 0;

	return (double)(len + more * TCP_IP_HEADERS);
}

/* Returns false if no packet was waiting. */
static bool admit(struct direction *way)
{
	struct packet *packet = malloc(sizeof(*packet) + PACKET_MAX), *trimmed;
	ssize_t len = packet ? read(way->from, packet->bytes, PACKET_MAX) : -1;
	double time = now(), start = MAX(time, way->busy_until);

	if (len <= 0 || (start - time) * way->bytes_per_second > way->buffer ||
	    erand48(way->seed) < way->loss ||
	    !(trimmed = realloc(packet, sizeof(*packet) + (size_t)len))) {
		free(packet);
		return len > 0;
	}
	trimmed->len = (size_t)len;
	way->busy_until = start + size_on_wire(trimmed) / way->bytes_per_second;
	trimmed->due = way->busy_until + way->delay;
	STAILQ_INSERT_TAIL(&way->in_flight, trimmed, entry);
	return true;
}

/* Returns the seconds until the next packet is due. */
static double deliver(struct direction *way)
{
	for (struct packet *packet; (packet = STAILQ_FIRST(&way->in_flight));) {
		double wait = packet->due - now();

		if (wait > 0)
			return wait;
		/* It fails only while the far device is down, and then the packet is lost. */
		(void)!write(way->to, packet->bytes, packet->len);
		STAILQ_REMOVE_HEAD(&way->in_flight, entry);
		free(packet);
	}
	return 1;
}

static void *carry(void *arg)
{
	struct direction *way = arg;

	prctl(PR_SET_TIMERSLACK, 1000);
	for (;;) {
		bool more = admit(way);
		double wait = deliver(way);
		struct timespec timeout = { .tv_nsec = (long)(MIN(wait, 0.5) * 1e9) };

		if (!more)
			ppoll(&(struct pollfd){ .fd = way->from, .events = POLLIN }, 1, &timeout,
			      nullptr);
	}
	return nullptr;
}

int main(int argc, char **argv)
{
	static struct direction ways[2];
	pthread_t thread;

	if (argc != 11)
		errx(2, "usage: wire PID PID DEVICE BITS_PER_SECOND ONE_WAY_US BUFFER_BYTES LOSS "
			"BACK_LOSS SEED OFFLOADS");
	double losses[] = { strtod(argv[7], nullptr), strtod(argv[8], nullptr) };
	unsigned short seed = (unsigned short)strtoul(argv[9], nullptr, 10);
	bool offloads = *argv[10] == '1';
	int ends[] = { open_device(argv[1], argv[3], offloads && losses[0] == 0),
		       open_device(argv[2], argv[3], offloads && losses[1] == 0) };

	for (unsigned short i = 0; i < 2; i++) {
		ways[i] = (struct direction){ .from = ends[i],
					      .to = ends[!i],
					      .bytes_per_second = strtod(argv[4], nullptr) / 8,
					      .delay = strtod(argv[5], nullptr) / 1e6,
					      .buffer = strtod(argv[6], nullptr),
					      .loss = losses[i],
					      .seed = { 1, (unsigned short)(2 + seed), i },
					      .in_flight =
						      STAILQ_HEAD_INITIALIZER(ways[i].in_flight) };
		if (pthread_create(&thread, nullptr, carry, &ways[i]) != 0)
			errx(1, "cannot start a thread");
	}
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	_exit(0);
}
