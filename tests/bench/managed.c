/* Greedy UDP flows under one Congestion Manager, and their receiver. Flow n has port 5004 + n.
 *
 *   managed send ADDRESS FLOWS       sends until it is killed
 *   managed receive ADDRESS FLOWS    for each line of its input, prints each flow's bytes so far */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cm/cm_udp.h"

enum { FLOWS_MAX = 8, FIRST_PORT = 5004, MTU = 1472 };

static const uint8_t token[BRAID_CM_TOKEN] = "a benchmark";
static uint8_t data[MTU - BRAID_CM_UDP_HEADER];

static void send_one(void *arg, struct braid_cm_flow *flow)
{
	braid_cm_udp_send(arg, data, sizeof(data));
	braid_cm_request(flow);
}

static void send_all(const struct pollfd *sockets, size_t count)
{
	struct braid_cm_udp flows[FLOWS_MAX];
	struct braid_cm *cm;
	int rc = braid_cm_new(&cm, MTU);

	for (size_t i = 0; i < count && rc == 0; i++) {
		rc = braid_cm_udp_open(
			&flows[i], cm, sockets[i].fd, token,
			&(struct braid_cm_app){ .arg = &flows[i], .send = send_one });
		if (rc == 0)
			braid_cm_request(flows[i].flow);
	}
	while (rc == 0)
		rc = braid_cm_udp_wait(cm, flows, count, UINT64_MAX);
	errx(1, "%s", strerror(-rc));
}

static void receive_all(struct pollfd *sockets, size_t count)
{
	struct braid_cmr_udp flows[FLOWS_MAX] = {};
	size_t totals[FLOWS_MAX] = {};

	for (size_t i = 0; i < count; i++) {
		braid_cmr_open(&flows[i].cmr, token);
		flows[i].fd = sockets[i].fd;
	}
	sockets[count] = (struct pollfd){ STDIN_FILENO, POLLIN, 0 };
	while (poll(sockets, count + 1, -1) > 0) {
		for (size_t i = 0; i < count; i++) {
			ssize_t len = braid_cmr_udp_receive(&flows[i], data, sizeof(data));

			totals[i] += len > 0 ? (size_t)len : 0;
		}
		if (sockets[count].revents && read(STDIN_FILENO, data, sizeof(data)) <= 0)
			return;
		for (size_t i = 0; sockets[count].revents && i < count; i++)
			dprintf(STDOUT_FILENO, "%zu%c", totals[i], i + 1 < count ? ' ' : '\n');
	}
}

int main(int argc, char **argv)
{
	struct pollfd sockets[FLOWS_MAX + 1];
	struct sockaddr_in address = { .sin_family = AF_INET };
	size_t count = argc == 4 ? strtoul(argv[3], nullptr, 10) : 0;

	if (count < 1 || count > FLOWS_MAX || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
		errx(2, "usage: managed {send | receive} ADDRESS FLOWS");
	int sends = strcmp(argv[1], "send") == 0;

	for (size_t i = 0; i < count; i++) {
		sockets[i] = (struct pollfd){ socket(AF_INET, SOCK_DGRAM, 0), POLLIN, 0 };
		address.sin_port = htons((uint16_t)(FIRST_PORT + i));
		if ((sends ? connect : bind)(sockets[i].fd, (struct sockaddr *)&address,
					     sizeof(address)) < 0)
			err(1, "%s", argv[2]);
	}
	if (sends)
		send_all(sockets, count);
	else
		receive_all(sockets, count);
	return 0;
}
