/* RCP's end host: writes and reads the option on braid's sockets. Every handshake has it. After
 * that only a socket under braid_rcp asks for rates, and its peer echoes while it does. */
#include <linux/in.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>

#include "kernel/rcp_option.h"
#include "maps.h"

char licence[] SEC("license") = "Dual MIT/GPL";

enum {
	SYN = 0x02,
	ACK = 0x10,
	HOOKS = BPF_SOCK_OPS_WRITE_HDR_OPT_CB_FLAG | BPF_SOCK_OPS_PARSE_UNKNOWN_HDR_OPT_CB_FLAG,
	ECHOES = 8, /* of one request, since some are lost */
};

static __always_inline struct flow *flow_of(struct bpf_sock_ops *ops, __u64 flags)
{
	struct bpf_sock *sk = ops->sk;

	return sk ? bpf_sk_storage_get(&braid_flows, sk, NULL, flags) : NULL;
}

static __always_inline bool has_setting(struct bpf_sock_ops *ops, int name, int wanted)
{
	int value = 0;

	return bpf_getsockopt(ops, IPPROTO_TCP, name, &value, sizeof(value)) == 0 &&
	       value == wanted;
}

static __always_inline void set_hooks(struct bpf_sock_ops *ops, bool on)
{
	int others = (int)ops->bpf_sock_ops_cb_flags & ~HOOKS;

	bpf_sock_ops_cb_flags_set(ops, on ? others | HOOKS : others);
}

static __always_inline bool load(struct bpf_sock_ops *ops, struct braid_rcp_option *option,
				 __u64 flags)
{
	/* The length here is that of the part to match. */
	*option =
		(struct braid_rcp_option){ BRAID_RCP_KIND, 4, bpf_htons(BRAID_RCP_EXID), 0, 0, 0 };
	return bpf_load_hdr_opt(ops, option, sizeof(*option), flags) == sizeof(*option);
}

static __always_inline bool take(struct bpf_sock_ops *ops, struct flow *flow)
{
	struct braid_rcp_option option;

	if (!load(ops, &option, 0))
		return false;
	if (option.echo) {
		flow->granted = bpf_ntohl(option.echo);
		flow->echoes++;
	}
	if (option.rate) {
		flow->to_echo = bpf_ntohl(option.rate);
		flow->echoes_owed = ECHOES;
	}
	return true;
}

/* Returns whether the packet is to have an option. A SYN-ACK has no socket yet. */
static __always_inline bool compose(struct bpf_sock_ops *ops, struct flow *flow,
				    struct braid_rcp_option *option)
{
	struct braid_rcp_option syn;
	__u32 flags = ops->skb_tcp_flags & (SYN | ACK);

	*option = (struct braid_rcp_option){ BRAID_RCP_KIND,
					     sizeof(*option),
					     bpf_htons(BRAID_RCP_EXID),
					     BRAID_RCP_UNSTAMPED,
					     0,
					     0 };
	if (flags == (SYN | ACK)) {
		bool asked = load(ops, &syn, BPF_LOAD_HDR_OPT_TCP_SYN);

		option->echo = syn.rate;
		return asked;
	}
	if (!flow || flags == SYN)
		return flow;
	if (flow->echoes_owed)
		option->echo = bpf_htonl(flow->to_echo);
	if (flow->asks)
		option->rtt = bpf_htons(
			(__u16)braid_between(1, ops->srtt_us / 8 / BRAID_RCP_RTT_UNIT_US, 0xffff));
	else
		option->rate = 0;
	return flow->asks || flow->echoes_owed;
}

SEC("sockops") int braid_shim(struct bpf_sock_ops *ops)
{
	struct braid_rcp_option option;
	struct flow *flow = flow_of(ops, 0);

	switch (ops->op) {
	case BPF_SOCK_OPS_TCP_CONNECT_CB:
	case BPF_SOCK_OPS_TCP_LISTEN_CB:
		if (has_setting(ops, TCP_KEEPIDLE, BRAID_KEEP_IDLE_SECONDS) &&
		    has_setting(ops, TCP_KEEPINTVL, BRAID_KEEP_INTERVAL_SECONDS) &&
		    flow_of(ops, BPF_SK_STORAGE_GET_F_CREATE))
			set_hooks(ops, true);
		break;
	case BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB:
	case BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB:
		if (flow && !take(ops, flow))
			set_hooks(ops, false);
		break;
	case BPF_SOCK_OPS_PARSE_HDR_OPT_CB:
		if (flow)
			take(ops, flow);
		break;
	case BPF_SOCK_OPS_HDR_OPT_LEN_CB:
		/* It fails beside two SACK blocks, and the sender then keeps its last rate. */
		if (compose(ops, flow, &option))
			bpf_reserve_hdr_opt(ops, sizeof(option), 0);
		break;
	case BPF_SOCK_OPS_WRITE_HDR_OPT_CB:
		if (compose(ops, flow, &option) &&
		    bpf_store_hdr_opt(ops, &option, sizeof(option), 0) == 0 && flow &&
		    flow->echoes_owed)
			flow->echoes_owed--;
		break;
	default:
		break;
	}
	return 1;
}
