/* Which congestion control a link's streams use. */
#pragma once
#include <stdatomic.h>

#include "error.h"
#include "kernel/host.h"

#define BRAID_CONGESTION_NAMES "combined, rcp, or one of the kernel's, such as cubic"

/* A user's choice. Empty leaves it to the host. */
struct braid_congestion {
	char name[BRAID_CONTROL_NAME];
};

/* Takes any letter case. Only the form is checked. */
bool braid_congestion_parse(const char *text, struct braid_congestion *choice);
/* Fails, naming the remedy, unless this process may use it. */
int braid_congestion_check(const struct braid_congestion *choice, struct braid_error *err);
/* The same for a server, whose logins will have no privilege. */
int braid_congestion_check_for_all(const struct braid_congestion *choice, struct braid_error *err);
/* Whether net.ipv4.tcp_LIST_congestion_control has that kernel's name. */
bool braid_congestion_is_listed(const char *list, const char *name);

/* The kernel's names of the controls that have been in effect, with commas between. Zeroed to
 * start. Any thread may use it. */
enum { BRAID_CONTROLS_TEXT = 4 * BRAID_CONTROL_NAME };
struct braid_controls {
	char text[BRAID_CONTROLS_TEXT];
	atomic_bool has_hosts; /* the one that a stream gets without a choice */
};

/* Takes a list of the same form, and ignores what is not a name. */
void braid_controls_add(struct braid_controls *controls, const char *names);
struct braid_controls braid_controls_read(const struct braid_controls *controls);
