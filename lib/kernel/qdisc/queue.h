/* The queue discipline around afd.h. A module defines QUEUE_NAME, includes this, and supplies
 * defaults(). */
#pragma once
#include <linux/module.h>
#include <net/inet_ecn.h>
#include <net/pkt_sched.h>

#include "../afd.h"
#include "netlink.h"

enum { DEFAULT_LIMIT = 10240 };

struct queue {
	struct braid_afd *afd;
	struct braid_afd_params params;
	bool ecn;
	u32 stats[BRAID_AFD_STATS];
};

static struct braid_afd_params defaults(void);

static u32 now_us(void)
{
	return (u32)div_u64(ktime_get_ns(), NSEC_PER_USEC);
}

static u32 *arrival_us(const struct sk_buff *skb)
{
	qdisc_cb_private_validate(skb, sizeof(u32));
	return (u32 *)qdisc_skb_cb(skb)->data;
}

static int enqueue(struct sk_buff *skb, struct Qdisc *sch, struct sk_buff **to_free)
{
	struct queue *queue = qdisc_priv(sch);

	if (sch->q.qlen >= READ_ONCE(sch->limit)) {
		queue->stats[BRAID_AFD_STAT_OVERFLOWS]++;
		return qdisc_drop(skb, sch, to_free);
	}
	*arrival_us(skb) = now_us();
	return qdisc_enqueue_tail(skb, sch);
}

/* Returns whether the packet goes on. */
static bool admit(struct queue *queue, struct sk_buff *skb, bool is_last)
{
	u32 now = now_us();
	struct braid_afd_packet packet = { skb_get_hash(skb), qdisc_pkt_len(skb), now,
					   now - *arrival_us(skb), is_last };
	enum braid_afd_verdict verdict = braid_afd_judge(queue->afd, &queue->params, &packet);
	bool marked = verdict == BRAID_AFD_SIGNAL && queue->ecn && INET_ECN_set_ce(skb);
	bool goes = verdict == BRAID_AFD_PASS || marked;

	braid_afd_record(queue->afd, &queue->params, &packet, !goes);
	queue->stats[BRAID_AFD_STAT_DELAY_US] = packet.delay_us;
	if (verdict != BRAID_AFD_PASS)
		queue->stats[marked			 ? BRAID_AFD_STAT_MARKED
			     : verdict == BRAID_AFD_THIN ? BRAID_AFD_STAT_THINNED
							 : BRAID_AFD_STAT_EARLY]++;
	return goes;
}

/* The last packet is never dropped, so a parent never sees its child empty in mid-dequeue. */
static struct sk_buff *dequeue(struct Qdisc *sch)
{
	struct sk_buff *skb;

	while ((skb = __qdisc_dequeue_head(&sch->q))) {
		qdisc_qstats_backlog_dec(sch, skb);
		if (admit(qdisc_priv(sch), skb, !sch->q.head)) {
			qdisc_bstats_update(sch, skb);
			break;
		}
		qdisc_tree_reduce_backlog(sch, 1, (int)qdisc_pkt_len(skb));
		qdisc_qstats_drop(sch);
		kfree_skb(skb);
	}
	return skb;
}

static const struct netlink_range_validation times = { 1, BRAID_AFD_TIME_MAX_US };

static const struct nla_policy policy[BRAID_AFD_ATTRS] = {
	[BRAID_AFD_ATTR_DELAY] = NLA_POLICY_FULL_RANGE(NLA_U32, (void *)&times),
	[BRAID_AFD_ATTR_INTERVAL] = NLA_POLICY_FULL_RANGE(NLA_U32, (void *)&times),
	[BRAID_AFD_ATTR_LIMIT] = NLA_POLICY_MIN(NLA_U32, 1),
	[BRAID_AFD_ATTR_ECN] = NLA_POLICY_MAX(NLA_U32, 1),
};

static u32 value_or(const struct nlattr *attr, u32 old)
{
	return attr ? nla_get_u32(attr) : old;
}

/* A queue that is over a new limit drains by itself. */
static int change(struct Qdisc *sch, struct nlattr *options, struct netlink_ext_ack *extack)
{
	struct queue *queue = qdisc_priv(sch);
	struct braid_afd_params *params = &queue->params;
	struct nlattr *attrs[BRAID_AFD_ATTRS];
	int rc = nla_parse_nested(attrs, BRAID_AFD_ATTRS - 1, options, policy, extack);

	if (rc < 0)
		return rc;
	sch_tree_lock(sch);
	params->delay_us = value_or(attrs[BRAID_AFD_ATTR_DELAY], params->delay_us);
	params->interval_us = value_or(attrs[BRAID_AFD_ATTR_INTERVAL], params->interval_us);
	queue->ecn = value_or(attrs[BRAID_AFD_ATTR_ECN], queue->ecn);
	WRITE_ONCE(sch->limit, value_or(attrs[BRAID_AFD_ATTR_LIMIT], sch->limit));
	sch_tree_unlock(sch);
	return 0;
}

static int init(struct Qdisc *sch, struct nlattr *options, struct netlink_ext_ack *extack)
{
	struct queue *queue = qdisc_priv(sch);

	*queue = (struct queue){ .afd = kvzalloc(sizeof(*queue->afd), GFP_KERNEL_ACCOUNT),
				 .params = defaults(),
				 .ecn = true };
	if (!queue->afd)
		return -ENOMEM;
	queue->afd->dice = get_random_u32();
	sch->limit = DEFAULT_LIMIT;
	return options ? change(sch, options, extack) : 0;
}

static void destroy(struct Qdisc *sch)
{
	kvfree(((struct queue *)qdisc_priv(sch))->afd);
}

static int dump(struct Qdisc *sch, struct sk_buff *skb)
{
	const struct queue *queue = qdisc_priv(sch);
	struct nlattr *options = nla_nest_start_noflag(skb, TCA_OPTIONS);

	if (options && !nla_put_u32(skb, BRAID_AFD_ATTR_DELAY, queue->params.delay_us) &&
	    !nla_put_u32(skb, BRAID_AFD_ATTR_INTERVAL, queue->params.interval_us) &&
	    !nla_put_u32(skb, BRAID_AFD_ATTR_LIMIT, sch->limit) &&
	    !nla_put_u32(skb, BRAID_AFD_ATTR_ECN, queue->ecn))
		return nla_nest_end(skb, options);
	nla_nest_cancel(skb, options);
	return -EMSGSIZE;
}

static int dump_stats(struct Qdisc *sch, struct gnet_dump *to)
{
	struct queue *queue = qdisc_priv(sch);

	queue->stats[BRAID_AFD_STAT_FLOWS] = queue->afd->crowd;
	queue->stats[BRAID_AFD_STAT_TARGET_US] = braid_afd_target(queue->afd, &queue->params);
	return gnet_stats_copy_app(to, queue->stats, sizeof(queue->stats));
}

static struct Qdisc_ops operations __read_mostly = {
	.id = QUEUE_NAME,
	.priv_size = sizeof(struct queue),
	.enqueue = enqueue,
	.dequeue = dequeue,
	.peek = qdisc_peek_dequeued,
	.init = init,
	.reset = qdisc_reset_queue,
	.destroy = destroy,
	.change = change,
	.dump = dump,
	.dump_stats = dump_stats,
	.owner = THIS_MODULE,
};

static int __init load(void)
{
	return register_qdisc(&operations);
}

static void __exit unload(void)
{
	unregister_qdisc(&operations);
}

module_init(load);
module_exit(unload);
MODULE_ALIAS("net-sch-" QUEUE_NAME);
MODULE_LICENSE("Dual MIT/GPL");
