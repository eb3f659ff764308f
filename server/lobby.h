/* Who waits, who gets a process and who makes way, among connections that have not logged in.
 *
 * None is refused for lack of room, since then strangers could keep users out by staying. One that
 * is silent costs only a descriptor. When room runs out, the oldest from the address that has the
 * most is closed. */
#pragma once
#include "roster.h"
#include "server.h"

/* Why the settings do not let a peer connect, or null. */
const char *lobby_objection(const struct options *options, const union braid_address *peer);
/* Takes one connection from a listening socket, and greets it. Returns whether it stays. */
bool lobby_accept(struct roster *roster, const struct server *server, int socket);
/* A silent connection has become readable. */
void lobby_hear(struct roster *roster, struct visitor *visitor);
/* The connection that is to get a process now, or null. */
struct visitor *lobby_next(struct roster *roster, const struct options *options);
/* Ends one that has not logged in, with a 421 if the connection is still the listener's. */
void lobby_dismiss(struct roster *roster, struct visitor *visitor, const char *text);
/* Ends those whose time to log in is up. */
void lobby_expire(struct roster *roster, const struct options *options);
void lobby_clear(struct roster *roster, const char *text);
