/* The sockets that the listener accepts connections on. */
#pragma once
#include "server.h"

enum { SOCKETS_MAX = 1 + BRAID_PATHS_MAX };

struct sockets {
	int clients[SOCKETS_MAX];
	size_t count;
	int metrics, status; /* or -1 */
};

/* Takes systemd's sockets if it has passed any, and opens the rest. Close them even if this fails.
 */
int sockets_open(struct sockets *sockets, const struct server *server, struct braid_error *err);
void sockets_close_clients(struct sockets *sockets);
void sockets_close(struct sockets *sockets);
/* Whether the second settings would give other sockets than the first. */
bool sockets_differ(const struct options *old, const struct options *new);

/* Connects to the status socket of the server that has these settings. */
int sockets_dial_status(const struct options *options, struct braid_error *err);
