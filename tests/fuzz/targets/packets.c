/* The router's BPF program, which finds and stamps RCP's option, compiled for this machine. Its
 * helpers are pointers, which here lead to the same work on a packet in memory. */
#include "../fuzz.h"

/* Nothing is read from the kernel's own buffer: the packet starts at its IP header. */
#define __BPF_CORE_READ_H__ /* NOLINT(bugprone-reserved-identifier) */
#define BPF_CORE_READ(whole, field) zero(whole, #field)
static unsigned zero(const void *whole, const char *field)
{
	return 0;
}

#define preserve_access_index unused
struct __sk_buff; /* NOLINT(bugprone-reserved-identifier) */
int braid_route(struct __sk_buff *skb);
#include "kernel/bpf/router.bpf.c" /* NOLINT(bugprone-suspicious-include) */

static struct braid_router_state router;
static uint8_t *packet;
static unsigned stamps, repairs;
static __u32 stamped_at;
static __u64 clock_ns;

static long load(const void *skb, __u32 offset, void *to, __u32 len)
{
	if ((uint64_t)offset + len > ((const struct __sk_buff *)skb)->len)
		return -1;
	memcpy(to, packet + offset, len);
	return 0;
}

/* It may only lower the rate of an option of RCP's, which lies among the TCP options. */
static long store(struct __sk_buff *skb, __u32 offset, const void *from, __u32 len, __u64 flags)
{
	struct braid_rcp_option old;

	stamped_at = offset - (__u32)offsetof(struct braid_rcp_option, rate);
	CHECK(len == sizeof(old.rate) && load(skb, stamped_at, &old, sizeof(old)) == 0);
	CHECK(old.kind == BRAID_RCP_KIND && old.len == sizeof(old) &&
	      old.exid == bpf_htons(BRAID_RCP_EXID) && memcmp(from, packet + offset, len) < 0);
	stamps++;
	return 0;
}

static long repair(struct __sk_buff *skb, __u32 offset, __u64 from, __u64 to, __u64 flags)
{
	__u32 start = offset - (__u32)offsetof(struct tcphdr, check);
	struct tcphdr tcp = {};

	CHECK(load(skb, start, &tcp, sizeof(tcp)) == 0 && (stamped_at - start) % 2 == 0);
	CHECK(stamped_at >= start + sizeof(tcp) &&
	      stamped_at + sizeof(struct braid_rcp_option) <= start + tcp.doff * 4U);
	repairs++;
	return 0;
}

static void *find_state(void *map, const void *key)
{
	return &router;
}

static __u32 hash(struct __sk_buff *skb)
{
	return skb->len;
}

static __u64 now(void)
{
	return clock_ns;
}

static long lock(struct bpf_spin_lock *spin)
{
	return 0;
}

/* Each packet follows two bytes: the time since the last, and its length. */
static void try_packets(struct input input)
{
	bpf_skb_load_bytes = load;
	bpf_skb_store_bytes = store;
	bpf_l4_csum_replace = repair;
	bpf_map_lookup_elem = find_state;
	bpf_get_hash_recalc = hash;
	bpf_ktime_get_ns = now;
	bpf_spin_lock = bpf_spin_unlock = lock;
	router = (struct braid_router_state){ .law.capacity = 125000000 };
	clock_ns = 0;
	while (input.len > 0) {
		clock_ns += UINT64_C(1) << take_byte(&input) % 40;
		uint8_t len = take_byte(&input);
		struct __sk_buff skb = { .len = MAX(len, 1U) };

		packet = malloc(skb.len);
		take_bytes(&input, packet, skb.len);
		skb.wire_len = skb.len;
		skb.protocol = bpf_htons(*packet >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP);
		CHECK(braid_route(&skb) == TC_ACT_UNSPEC && stamps == repairs);
		free(packet);
	}
}

#define ZEROS "\0\0\0\0\0\0\0\0"
#define TCP "\4\0\4\1" ZEROS "\xa0\x10\1\0\0\0\0\0\1\1\2\4\5\xb4" OPTION
#define OPTION "\xfd\x0e\xb1\xd5\xff\xff\xff\xff\0\0\0\1\0\x64"

const struct seed seeds[] = {
	SEED(try_packets, "\x14\x3e\x45\0\0\x3e\0\0\x40\0\x40\6\0\0" ZEROS TCP "xy"),
	SEED(try_packets, "\x1b\x50\x60\0\0\0\0\x28\6\x40" ZEROS ZEROS ZEROS ZEROS TCP),
	{},
};
