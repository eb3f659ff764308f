/* A connection that a program is started with, by sshd or inetd. */
#pragma once

#include "wire/address.h"

/* Returns a non-blocking socket for standard input and output, once in a process. Afterwards no
 * path, such as /dev/stdout, leads to the connection. Unless it is TCP, two threads carry it. */
int braid_inherit_connection(void);
/* Waits until all that was written to it has been passed on. */
void braid_inherit_finish(int fd);
/* The two ends in SSH_CONNECTION, without ports. Returns false, leaving both, if it has none. */
bool braid_inherit_ssh_ends(union braid_address *local, union braid_address *remote);
