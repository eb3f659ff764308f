/* RCP's router, on the way out of one interface: counts all packets, and stamps RCP's and puts them
 * in their own queue. */
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <stddef.h>

#include "router.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "kernel/rcp_option.h"

char licence[] SEC("license") = "Dual MIT/GPL";

enum { OPTION_END = 0, OPTION_NOP = 1, OPTIONS_MAX = 16, FRAGMENT_BITS = 0x3fff };

struct sk_buff {
	unsigned char *head, *data;
	__u16 network_header;
} __attribute__((preserve_access_index));

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct braid_router_state);
} braid_router SEC(".maps");

/* Offsets in a packet. */
struct places {
	__u32 tcp, option, payload;
};

/* Returns 0 if it has none. The link's header may be of any kind, or absent. */
static __always_inline __u32 find_tcp(struct __sk_buff *skb)
{
	struct sk_buff *whole = (void *)skb;
	__u32 at = BPF_CORE_READ(whole, network_header) -
		   (__u32)(BPF_CORE_READ(whole, data) - BPF_CORE_READ(whole, head));
	struct ipv6hdr v6;
	struct iphdr v4;

	if (skb->protocol == bpf_htons(ETH_P_IP) &&
	    bpf_skb_load_bytes(skb, at, &v4, sizeof(v4)) == 0 && v4.protocol == IPPROTO_TCP &&
	    !(v4.frag_off & bpf_htons(FRAGMENT_BITS)))
		return at + v4.ihl * 4U;
	if (skb->protocol == bpf_htons(ETH_P_IPV6) &&
	    bpf_skb_load_bytes(skb, at, &v6, sizeof(v6)) == 0 && v6.nexthdr == IPPROTO_TCP)
		return at + (__u32)sizeof(v6);
	return 0;
}

/* No shim writes the option at an odd offset, where the checksum would need other sums. */
static __always_inline bool find_option(struct __sk_buff *skb, struct places *places,
					struct braid_rcp_option *option)
{
	struct tcphdr tcp;
	__u32 at = places->tcp = find_tcp(skb);

	if (!at || bpf_skb_load_bytes(skb, at, &tcp, sizeof(tcp)) < 0)
		return false;
	places->payload = at + tcp.doff * 4U;
	at += sizeof(tcp);
	for (int i = 0; i < OPTIONS_MAX && at + sizeof(*option) <= places->payload; i++) {
		if (bpf_skb_load_bytes(skb, at, option, sizeof(*option)) < 0 ||
		    option->kind == OPTION_END)
			return false;
		places->option = at;
		if (option->kind == BRAID_RCP_KIND && option->exid == bpf_htons(BRAID_RCP_EXID))
			return option->len == sizeof(*option) && (at - places->tcp) % 2 == 0;
		at += option->kind == OPTION_NOP ? 1 : option->len;
	}
	return false;
}

static __always_inline void stamp(struct __sk_buff *skb, const struct places *places, __be32 old,
				  __be32 rate)
{
	if (bpf_skb_store_bytes(skb, places->option + offsetof(struct braid_rcp_option, rate),
				&rate, sizeof(rate), 0) == 0)
		bpf_l4_csum_replace(skb, places->tcp + offsetof(struct tcphdr, check), old, rate,
				    sizeof(rate));
}

SEC("tc") int braid_route(struct __sk_buff *skb)
{
	struct braid_router_state *state = bpf_map_lookup_elem(&braid_router, &(__u32){ 0 });
	struct braid_rcp_packet packet = { .len = skb->wire_len, .flow = bpf_get_hash_recalc(skb) };
	struct braid_rcp_option option = { 0 };
	struct places places = { 0 };
	__u64 now_us = bpf_ktime_get_ns() / 1000;

	if (!state)
		return TC_ACT_UNSPEC;
	/* Data that only echoes is from a sender that has fallen back, or never asked. */
	if (find_option(skb, &places, &option)) {
		bool has_data = skb->len > places.payload;

		packet.is_rcp = option.rate || !has_data;
		packet.rtt_us = has_data ? bpf_ntohs(option.rtt) * BRAID_RCP_RTT_UNIT_US : 0;
	}
	bpf_spin_lock(&state->lock);
	__u32 rate = braid_rcp_route(&state->law, &packet, now_us);

	bpf_spin_unlock(&state->lock);
	if (packet.is_rcp) {
		skb->priority = BRAID_RCP_CLASS_ID;
		if (bpf_ntohl(option.rate) > rate)
			stamp(skb, &places, option.rate, bpf_htonl(rate));
	}
	return TC_ACT_UNSPEC;
}
