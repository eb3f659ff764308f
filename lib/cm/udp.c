#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "cm_udp.h"
#include "error.h"
#include "feedback.h"
#include "place.h"
#include "util.h"

static_assert(+BRAID_CM_UDP_HEADER == BRAID_CM_HEADER, "one header");

enum { READS_PER_WAIT = 64, TALLY = BRAID_CM_MESSAGE - BRAID_CM_HEADER };

uint64_t braid_cm_udp_now(void)
{
	return braid_now_us();
}

/* Takes the result of a send or a receive. A full queue is congestion, and no error. */
static int note(struct braid_cm_udp *udp, ssize_t result)
{
	if (result >= 0 || errno == EAGAIN || errno == ENOBUFS)
		return 0;
	udp->error = braid_errno();
	return udp->error;
}

static void transmit(void *arg, const uint8_t probe[BRAID_CM_MESSAGE])
{
	struct braid_cm_udp *udp = arg;

	note(udp, send(udp->fd, probe, BRAID_CM_MESSAGE, MSG_DONTWAIT));
}

int braid_cm_udp_open(struct braid_cm_udp *udp, struct braid_cm *cm, int fd,
		      const uint8_t token[BRAID_CM_TOKEN], const struct braid_cm_app *app)
{
	struct sockaddr_storage to;
	int rc = braid_checked(getpeername(fd, (struct sockaddr *)&to, &(socklen_t){ sizeof(to) }));

	*udp = (struct braid_cm_udp){ .fd = fd };
	memcpy(udp->token, token, BRAID_CM_TOKEN);
	if (rc == 0)
		rc = braid_cm_open(&udp->flow, cm, (struct sockaddr *)&to, app, braid_now_us());
	if (rc == 0)
		braid_cm_use_probes(udp->flow, token, transmit, udp);
	return rc;
}

int braid_cm_udp_send(struct braid_cm_udp *udp, const void *data, size_t len)
{
	uint8_t header[BRAID_CM_HEADER];
	struct iovec parts[] = { { header, sizeof(header) }, { (void *)data, len } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = BRAID_COUNT(parts) };

	braid_datagram_begin(header, BRAID_CM_DATA, udp->token);
	int rc = note(udp, sendmsg(udp->fd, &message, MSG_DONTWAIT));

	braid_cm_notify(udp->flow, rc < 0 ? 0 : sizeof(header) + len, braid_now_us());
	return rc;
}

static void take_responses(struct braid_cm_udp *udp)
{
	uint8_t datagram[BRAID_CM_MESSAGE + 1];

	for (int i = 0; i < READS_PER_WAIT; i++) {
		ssize_t len = recv(udp->fd, datagram, sizeof(datagram), MSG_DONTWAIT);

		if (note(udp, len) < 0 || len < 0)
			return;
		braid_cm_take_response(udp->flow, datagram, (size_t)len, braid_now_us());
	}
}

int braid_cm_udp_wait(struct braid_cm *cm, struct braid_cm_udp *flows, size_t count,
		      uint64_t until_us)
{
	struct pollfd *polls = calloc(count + 1, sizeof(*polls));
	int rc = 0;

	if (!polls)
		return -ENOMEM;
	uint64_t due_us = braid_cm_run(cm, braid_now_us()), now_us = braid_now_us();
	uint64_t wait_us = MIN(MAX(MIN(due_us, until_us), now_us) - now_us, INT32_MAX);

	for (size_t i = 0; i < count; i++) {
		polls[i] = (struct pollfd){ flows[i].flow ? flows[i].fd : -1, POLLIN, 0 };
		wait_us = flows[i].error ? 0 : wait_us;
	}
	ppoll(polls, count,
	      &(struct timespec){ (time_t)(wait_us / 1000000), (long)(wait_us % 1000000) * 1000 },
	      nullptr);
	for (size_t i = 0; i < count; i++) {
		if (polls[i].revents)
			take_responses(&flows[i]);
		if (rc == 0) {
			rc = flows[i].error;
			flows[i].error = 0;
		}
	}
	free(polls);
	return rc;
}

static bool is_expected(const struct braid_cmr_udp *udp, const struct sockaddr_storage *source)
{
	struct braid_place wanted, found;

	if (!braid_place_of((const struct sockaddr *)&udp->sender, &wanted))
		return true;
	return braid_place_of((const struct sockaddr *)source, &found) &&
	       braid_place_same_host(&wanted, &found) &&
	       (wanted.port == 0 || wanted.port == found.port);
}

ssize_t braid_cmr_udp_receive(struct braid_cmr_udp *udp, void *data, size_t size)
{
	/* Enough for a probe comes here first, since the caller may have less room than that. */
	uint8_t head[BRAID_CM_MESSAGE], response[BRAID_CM_MESSAGE];
	struct iovec parts[] = { { head, sizeof(head) }, { nullptr, 0 } };
	struct sockaddr_storage source;
	struct msghdr message = { .msg_name = &source,
				  .msg_namelen = sizeof(source),
				  .msg_iov = parts,
				  .msg_iovlen = BRAID_COUNT(parts) };

	if (size > TALLY)
		parts[1] = (struct iovec){ (uint8_t *)data + TALLY, size - TALLY };
	ssize_t got = recvmsg(udp->fd, &message, MSG_DONTWAIT | MSG_TRUNC);
	size_t len = (size_t)got;

	if (got < 0)
		return braid_errno();
	if (!is_expected(udp, &source))
		return -ENOMSG;
	if (braid_cmr_respond(&udp->cmr, head, len, response) == 0) {
		udp->sender = source;
		sendto(udp->fd, response, sizeof(response), MSG_DONTWAIT,
		       (struct sockaddr *)&source, message.msg_namelen);
	}
	if (!braid_datagram_is(head, len, BRAID_CM_DATA, udp->cmr.token))
		return -ENOMSG;
	udp->sender = source;
	braid_cmr_notify(&udp->cmr, len);
	len = MIN(len - BRAID_CM_HEADER, size);
	if (len)
		memcpy(data, head + BRAID_CM_HEADER, MIN(len, TALLY));
	return (ssize_t)len;
}
