/* What braid-net and the router's program agree on. */
#pragma once
#include <linux/bpf.h>

#include "kernel/rcp_router.h"

/* The tc handle of braid's queues on a device, and the class for RCP among them. */
#define BRAID_HANDLE "b1d:"
#define BRAID_RCP_CLASS BRAID_HANDLE "10"
enum { BRAID_RCP_CLASS_ID = 0x0b1d0010 };

struct braid_router_state {
	struct bpf_spin_lock lock;
	struct braid_rcp_router law;
};
