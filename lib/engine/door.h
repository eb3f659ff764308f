/* Unix sockets between a host's own processes. */
#pragma once
#include <sys/types.h>

/* Who is at the other end of a Unix socket, or -1. */
uid_t braid_door_peer_user(int fd);

/* A descriptor can be passed over a Unix datagram socket, with some bytes: those that were read
 * from a connection already. Neither call waits. With fd -1 only the bytes go, and taking them
 * gives -ENOMSG. */
int braid_door_hand_over(int door, int fd, const void *bytes, size_t len);
int braid_door_take_over(int door, void *bytes, size_t size, size_t *len);
