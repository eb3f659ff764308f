/* The host's settings for TCP. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Fills and returns text: net.ipv4.NAME, with spaces between its words, or "" if it is unknown. */
char *braid_net_setting(const char *name, char *text, size_t size);

/* The most that the kernel lets one socket's buffers grow to, or 0 where that is unknown. */
struct braid_buffer_limits {
	uint64_t send, receive;
};

struct braid_buffer_limits braid_net_buffer_limits(void);
