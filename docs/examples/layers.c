/* A sender with four encodings, which uses the best that the path will carry, and its receiver.
 *
 *   cc layers.c $(pkg-config --cflags --libs braid) -o layers
 *   ./layers receive 10.0.0.2 5004 SIXTEEN-LETTERS. &
 *   ./layers send 10.0.0.2 5004 SIXTEEN-LETTERS. SECONDS
 *
 * A real program would make the token at random, and pass it on over a connection that is private.
 */
#include <braid/cm_udp.h>
#include <err.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DATAGRAM = 1000, LAYERS = 4 };
static const uint64_t layer_rates[LAYERS] = { 16000, 48000, 128000, 320000 }; /* bytes a second */

struct source {
	unsigned char layer;
	uint64_t rate;
};

/* Below the lowest layer, frames are left out. */
static void choose_layer(void *arg, struct braid_cm_flow *flow, uint64_t rate, uint64_t srtt_us)
{
	struct source *source = arg;

	(void)flow, (void)srtt_us;
	for (source->layer = LAYERS - 1; source->layer && layer_rates[source->layer] > rate;)
		source->layer--;
	source->rate = rate < layer_rates[0] ? rate : layer_rates[source->layer];
}

static void send_layers(int fd, const uint8_t *token, uint64_t seconds)
{
	struct source source = { .rate = layer_rates[0] };
	struct braid_cm_app app = { .arg = &source, .update = choose_layer };
	uint64_t now_us = braid_cm_udp_now(), sent_us = now_us, end_us = now_us + seconds * 1000000;
	struct braid_cm_udp udp;
	struct braid_cm *cm;
	int rc = braid_cm_new(&cm, DATAGRAM);

	if (rc == 0)
		rc = braid_cm_udp_open(&udp, cm, fd, token, &app);
	while (rc == 0 && (now_us = braid_cm_udp_now()) < end_us) {
		uint64_t due_us = sent_us + DATAGRAM * UINT64_C(1000000) / source.rate;
		unsigned char frame[DATAGRAM - BRAID_CM_UDP_HEADER] = { source.layer };

		if (now_us < due_us) {
			rc = braid_cm_udp_wait(cm, &udp, 1, due_us);
		} else {
			rc = braid_cm_udp_send(&udp, frame, sizeof(frame));
			sent_us = now_us;
		}
	}
	braid_cm_free(cm);
	if (rc < 0)
		errx(1, "%s", strerror(-rc));
}

/* It ends once the sender has been silent for a second. */
static void receive_layers(int fd, const uint8_t *token)
{
	struct braid_cmr_udp udp = { .fd = fd };
	unsigned char frame[DATAGRAM];
	int layer = -1;

	braid_cmr_open(&udp.cmr, token);
	setlinebuf(stdout);
	puts("ready");
	while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, layer < 0 ? -1 : 1000) > 0) {
		if (braid_cmr_udp_receive(&udp, frame, sizeof(frame)) <= 0 || frame[0] == layer)
			continue;
		layer = frame[0];
		printf("layer %d\n", layer);
	}
}

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM }, *address;
	int sends = argc == 6 && strcmp(argv[1], "send") == 0;

	if ((!sends && argc != 5) || strlen(argv[4]) != BRAID_CM_TOKEN ||
	    getaddrinfo(argv[2], argv[3], &hints, &address) != 0)
		errx(2, "usage: layers {receive | send} ADDRESS PORT TOKEN [SECONDS]");
	int fd = socket(address->ai_family, SOCK_DGRAM, 0);

	if (fd < 0 || (sends ? connect : bind)(fd, address->ai_addr, address->ai_addrlen) < 0)
		err(1, "%s", argv[2]);
	freeaddrinfo(address);
	if (sends)
		send_layers(fd, (const uint8_t *)argv[4], strtoull(argv[5], NULL, 10));
	else
		receive_layers(fd, (const uint8_t *)argv[4]);
	return 0;
}
