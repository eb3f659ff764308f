#include "engine/sample.h"

#include <netinet/in.h>

#include <linux/mptcp.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "util.h"

enum { SUBFLOWS_MAX = 8 };

struct subflows {
	struct mptcp_subflow_data header;
	struct tcp_info infos[SUBFLOWS_MAX];
};

/* Returns how many it has read; a plain connection has one. */
static unsigned read_subflows(int fd, bool multipath, struct subflows *all)
{
	socklen_t len = multipath ? sizeof(*all) : sizeof(*all->infos);

	memset(all, 0, multipath ? len : offsetof(struct subflows, infos[1]));
	if (!multipath)
		return getsockopt(fd, IPPROTO_TCP, TCP_INFO, all->infos, &len) == 0;
	all->header.size_subflow_data = sizeof(all->header);
	all->header.size_user = sizeof(*all->infos);
	if (getsockopt(fd, SOL_MPTCP, MPTCP_TCPINFO, all, &len) < 0)
		return 0;
	/* An older kernel packs shorter records. */
	size_t count = MIN(all->header.num_subflows, SUBFLOWS_MAX), size = all->header.size_user;

	for (size_t i = count; size < sizeof(*all->infos) && i-- > 0;) {
		memmove(&all->infos[i], (char *)all->infos + i * size, size);
		memset((char *)&all->infos[i] + size, 0, sizeof(*all->infos) - size);
	}
	return (unsigned)count;
}

bool braid_net_is_multipath(int fd)
{
	struct subflows all;

	return read_subflows(fd, true, &all) > 0;
}

/* A stream that has had little to send has not shown its rate, and can send a whole window. */
static uint64_t rate_of(const struct tcp_info *info)
{
	uint64_t possible = (uint64_t)info->tcpi_snd_cwnd * info->tcpi_snd_mss * 1000000 /
			    MAX(info->tcpi_rtt, 1);

	return info->tcpi_delivery_rate_app_limited || info->tcpi_delivery_rate == 0
		       ? MAX(possible, info->tcpi_delivery_rate)
		       : info->tcpi_delivery_rate;
}

void braid_net_sample(int fd, bool multipath, struct braid_sample *sample)
{
	struct subflows all;
	unsigned count = read_subflows(fd, multipath, &all);
	int queued = 0, unsent = 0;

	*sample = (struct braid_sample){};
	if (count == 0 || ioctl(fd, SIOCOUTQ, &queued) < 0 ||
	    (multipath && ioctl(fd, SIOCOUTQNSD, &unsent) < 0))
		return;
	sample->queued = (uint64_t)queued;
	sample->unsent =
		MIN(multipath ? (uint64_t)unsent : all.infos->tcpi_notsent_bytes, sample->queued);
	for (const struct tcp_info *info = all.infos; info < all.infos + count; info++) {
		sample->mss = MAX(sample->mss, info->tcpi_snd_mss);
		sample->cwnd += (uint64_t)info->tcpi_snd_cwnd * info->tcpi_snd_mss;
		sample->ssthresh += (uint64_t)info->tcpi_snd_ssthresh * info->tcpi_snd_mss;
		sample->rate += rate_of(info);
		if (info->tcpi_rtt > sample->rtt_us) {
			sample->rtt_us = info->tcpi_rtt;
			sample->min_rtt_us = MIN(info->tcpi_min_rtt, info->tcpi_rtt);
		}
	}
}

struct braid_delivery braid_net_delivery(int fd, bool multipath)
{
	struct braid_delivery sum = {};
	struct subflows all;
	unsigned count = read_subflows(fd, multipath, &all);

	for (const struct tcp_info *info = all.infos; info < all.infos + count; info++) {
		sum.bytes +=
			info->tcpi_bytes_acked + (uint64_t)info->tcpi_sacked * info->tcpi_snd_mss;
		sum.stalled_us += (info->tcpi_rwnd_limited + info->tcpi_sndbuf_limited) / count;
		sum.unsent += info->tcpi_notsent_bytes;
		sum.min_rtt_us = MIN(info->tcpi_min_rtt, info->tcpi_rtt);
	}
	return sum;
}

uint32_t braid_net_rtt_us(int fd)
{
	struct subflows all;

	if (!read_subflows(fd, false, &all))
		return 0;
	return MIN(all.infos->tcpi_min_rtt, all.infos->tcpi_rtt);
}
