/* What braid's programs, braid-net and the BPF programs on one host agree on. */
#pragma once
#include <linux/types.h>

#define BRAID_VRTT "braid_vrtt"
#define BRAID_RCP "braid_rcp"

enum {
	BRAID_CONTROL_NAME = 16, /* the kernel's room for one, with its NUL */

	/* braid's keep-alives, by which the shim also knows its sockets. That takes no system call
	 * and no permission, and a stranger who has the same gets only an option on its SYN. */
	BRAID_KEEP_IDLE_SECONDS = 53,
	BRAID_KEEP_INTERVAL_SECONDS = 11,
};

/* The administrator's. */
struct braid_host_settings {
	__u32 cap; /* on an RCP sender's rate, in bytes a millisecond */
	__u32 multiplier;
	char ordinary[BRAID_CONTROL_NAME]; /* the control that RCP falls back to */
};
