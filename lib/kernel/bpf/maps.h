/* The maps that the congestion controls and the shim share. */
#pragma once
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "kernel/host.h"
#include "kernel/rcp_sender.h"

/* Only a socket that the shim has taken up has one. */
struct flow {
	__u32 granted; /* the last echo */
	__u32 echoes;  /* how many have come */
	__u32 to_echo;
	__u8 echoes_owed;
	bool asks; /* its control is braid_rcp */
	struct braid_rcp_watch watch;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct flow);
} braid_flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct braid_host_settings);
} braid_settings SEC(".maps");
