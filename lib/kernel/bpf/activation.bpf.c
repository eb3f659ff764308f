/* systemd sets a socket's options after it has begun to listen, which is too late for the shim. So
 * braid-server.socket has a backlog of its own, and this runs just before the shim, to give such a
 * socket braid's keep-alives. */
#include <linux/bpf.h>
#include <linux/in.h>
#include <linux/tcp.h>

#include <bpf/bpf_helpers.h>

#include "kernel/host.h"

char licence[] SEC("license") = "Dual MIT/GPL";

enum { UNIT_BACKLOG = 1011 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sock {
	__u32 sk_max_ack_backlog;
};
#pragma clang attribute pop

static __always_inline void set(struct bpf_sock_ops *ops, int name, int value)
{
	bpf_setsockopt(ops, IPPROTO_TCP, name, &value, sizeof(value));
}

SEC("sockops") int braid_adopt(struct bpf_sock_ops *ops)
{
	struct bpf_sock *sk = ops->sk;

	if (ops->op != BPF_SOCK_OPS_TCP_LISTEN_CB || !sk)
		return 1;
	const struct sock *whole = (struct sock *)bpf_skc_to_tcp_sock(sk);

	if (whole && whole->sk_max_ack_backlog == UNIT_BACKLOG) {
		set(ops, TCP_KEEPIDLE, BRAID_KEEP_IDLE_SECONDS);
		set(ops, TCP_KEEPINTVL, BRAID_KEEP_INTERVAL_SECONDS);
	}
	return 1;
}
