/* The congestion controls braid_vrtt and braid_rcp. */
#include <linux/in.h>

#include "kernel/rcp_option.h"
#include "kernel/vrtt.h"
#include "maps.h"

char licence[] SEC("license") = "Dual MIT/GPL";

enum { TCP_CONGESTION = 13, TCP_CONG_NON_RESTRICTED = 1, SK_PACING_NONE = 0, SK_PACING_NEEDED = 1 };

/* Only the members that are used, which libbpf finds in whichever kernel is running. A dump of one
 * kernel's types does not load on another. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sock {
	unsigned long sk_pacing_rate, sk_max_pacing_rate;
	__u32 sk_pacing_status;
};

struct minmax_sample {
	__u32 v;
};

struct minmax {
	struct minmax_sample s[3];
};

struct tcp_sock {
	__u32 snd_cwnd, snd_cwnd_clamp, snd_ssthresh, prior_cwnd;
	__u32 mss_cache, packets_out, max_packets_out, lost;
	__u32 srtt_us; /* times 8 */
	struct minmax rtt_min;
};
#pragma clang attribute pop

struct tcp_congestion_ops {
	void (*init)(void), (*release)(void), (*ssthresh)(void), (*undo_cwnd)(void);
	void (*cong_avoid)(void), (*cong_control)(void);
	__u32 flags;
	char name[BRAID_CONTROL_NAME];
};

extern void tcp_cong_avoid_ai(struct tcp_sock *tp, __u32 w, __u32 acked) __ksym;

/* A hook's arguments come as an array, with the socket first. */
union argument {
	struct sock *sk;
	struct tcp_sock *tp;
	__u64 number;
};

static struct braid_host_settings *settings(void)
{
	return bpf_map_lookup_elem(&braid_settings, &(__u32){ 0 });
}

static struct flow *flow_of(struct sock *sk)
{
	return bpf_sk_storage_get(&braid_flows, sk, NULL, 0);
}

SEC("struct_ops/halve") __u32 halve(union argument *args)
{
	return (__u32)braid_most(args->tp->snd_cwnd / 2, 2);
}

SEC("struct_ops/undo") __u32 undo(union argument *args)
{
	return (__u32)braid_most(args->tp->snd_cwnd, args->tp->prior_cwnd);
}

SEC("struct_ops/vrtt_grow") void vrtt_grow(union argument *args)
{
	const struct braid_host_settings *host = settings();
	struct tcp_sock *tp = args->tp;
	__u32 window = tp->snd_cwnd;

	if (host && window < 2 * tp->max_packets_out)
		tcp_cong_avoid_ai(
			tp, braid_vrtt_step(window, host->multiplier, window < tp->snd_ssthresh),
			(__u32)args[2].number);
}

SEC(".struct_ops")
struct tcp_congestion_ops braid_vrtt = {
	.ssthresh = (void *)halve,
	.undo_cwnd = (void *)undo,
	.cong_avoid = (void *)vrtt_grow,
	.flags = TCP_CONG_NON_RESTRICTED,
	.name = BRAID_VRTT,
};

/* Hands the socket to an ordinary control for good, so its name says what is in effect. */
static __always_inline void fall_back(struct sock *sk, struct braid_host_settings *host)
{
	char reno[] = "reno";

	sk->sk_pacing_status = SK_PACING_NONE;
	if (bpf_setsockopt(sk, IPPROTO_TCP, TCP_CONGESTION, host->ordinary, BRAID_CONTROL_NAME) < 0)
		bpf_setsockopt(sk, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof(reno));
}

/* 0 if there is none to believe. */
static __u32 rate_of(const struct flow *flow, const struct braid_host_settings *host)
{
	return flow->granted == BRAID_RCP_UNSTAMPED ? 0
						    : (__u32)braid_least(flow->granted, host->cap);
}

static __always_inline void obey(struct sock *sk, __u32 rate)
{
	struct tcp_sock *tp = (struct tcp_sock *)sk;

	sk->sk_pacing_rate =
		braid_least(braid_rcp_pacing(rate, tp->mss_cache), sk->sk_max_pacing_rate);
	tp->snd_cwnd = (__u32)braid_least(braid_rcp_window(rate, tp->srtt_us / 8, tp->mss_cache),
					  tp->snd_cwnd_clamp);
}

/* The rate is the handshake's, so there is no slow start. */
SEC("struct_ops/rcp_start") void rcp_start(union argument *args)
{
	struct braid_host_settings *host = settings();
	struct flow *flow = flow_of(args->sk);

	if (!host)
		return;
	if (!flow || !rate_of(flow, host)) {
		fall_back(args->sk, host);
		return;
	}
	flow->asks = true;
	flow->watch = (struct braid_rcp_watch){ .lost = args->tp->lost, .echoes = flow->echoes };
	args->sk->sk_pacing_status = SK_PACING_NEEDED;
	obey(args->sk, rate_of(flow, host));
}

SEC("struct_ops/rcp_stop") void rcp_stop(union argument *args)
{
	struct flow *flow = flow_of(args->sk);

	if (flow)
		flow->asks = false;
}

/* Kernels differ in the arguments after the first. */
SEC("struct_ops/rcp_follow") void rcp_follow(union argument *args)
{
	struct braid_host_settings *host = settings();
	struct flow *flow = flow_of(args->sk);
	struct tcp_sock *tp = args->tp;

	if (!host || !flow)
		return;
	struct braid_rcp_sight sight = { .now_us = (__u32)(bpf_ktime_get_ns() / 1000),
					 .rtt_us = tp->srtt_us / 8,
					 .min_rtt_us = tp->rtt_min.s[0].v,
					 .rate = rate_of(flow, host),
					 .lost = tp->lost,
					 .echoes = flow->echoes };

	if (sight.rate && !braid_rcp_gives_up(&flow->watch, &sight)) {
		obey(args->sk, sight.rate);
		return;
	}
	tp->snd_ssthresh = tp->snd_cwnd =
		(__u32)braid_most(braid_least(tp->snd_cwnd, tp->packets_out) / 2, 2);
	fall_back(args->sk, host);
}

SEC(".struct_ops")
struct tcp_congestion_ops braid_rcp = {
	.init = (void *)rcp_start,
	.release = (void *)rcp_stop,
	.ssthresh = (void *)halve,
	.undo_cwnd = (void *)undo,
	.cong_control = (void *)rcp_follow,
	.flags = TCP_CONG_NON_RESTRICTED,
	.name = BRAID_RCP,
};
