/* Connections that ask for a report. The listener writes it into memory, and a process without
 * privileges does the talking. */
#pragma once
#include "roster.h"

enum { ENQUIRIES_MAX = 8 };

/* Zeroed is none. When there are too many, the oldest is ended. */
struct enquiries {
	pid_t pids[ENQUIRIES_MAX];
	unsigned next;
};

/* Accepts one connection, at the metrics socket or else the status socket. The new process calls
 * leave first, which is to close all that is the listener's. */
void enquiry_accept(struct enquiries *enquiries, const struct roster *roster, int socket,
		    bool metrics, void (*leave)(void *arg), void *arg);
/* A process has been reaped. Returns whether it was one of these. */
bool enquiry_bury(struct enquiries *enquiries, pid_t pid);

/* --transfers: the other end. */
int enquiry_show_transfers(const struct options *options, struct braid_error *err);
