#include "engine/door.h"

#include <string.h>
#include <sys/socket.h>

#include "error.h"

uid_t braid_door_peer_user(int fd)
{
	struct ucred peer = { .uid = (uid_t)-1 };

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.uid;
}

/* One descriptor with some bytes, for sendmsg and recvmsg. */
struct parcel {
	struct msghdr message;
	struct iovec bytes;
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void parcel_init(struct parcel *parcel, const void *bytes, size_t len)
{
	*parcel = (struct parcel){ .message = { .msg_iov = &parcel->bytes,
						.msg_iovlen = 1,
						.msg_control = parcel->control,
						.msg_controllen = CMSG_LEN(sizeof(int)) },
				   .bytes = { (void *)bytes, len } };
}

int braid_door_hand_over(int door, int fd, const void *bytes, size_t len)
{
	struct parcel parcel;

	parcel_init(&parcel, bytes, len);
	struct cmsghdr *header = (struct cmsghdr *)parcel.control;

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	if (fd < 0)
		parcel.message.msg_controllen = 0;
	return sendmsg(door, &parcel.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? braid_errno() : 0;
}

int braid_door_take_over(int door, void *bytes, size_t size, size_t *len)
{
	struct parcel parcel;
	int fd;

	parcel_init(&parcel, bytes, size);
	ssize_t got = recvmsg(door, &parcel.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got < 0)
		return braid_errno();
	const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);

	*len = (size_t)got;
	if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof(fd)))
		return -ENOMSG;
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}
