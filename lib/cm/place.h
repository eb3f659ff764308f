/* A socket address in a form that can be compared: an IPv4 host is mapped into IPv6. */
#pragma once
#include <netinet/in.h>
#include <string.h>

struct braid_place {
	struct in6_addr host;
	uint32_t scope;
	in_port_t port;
};

/* Returns false for any other family. */
static inline bool braid_place_of(const struct sockaddr *address, struct braid_place *place)
{
	const struct sockaddr_in *v4 = (const void *)address;
	const struct sockaddr_in6 *v6 = (const void *)address;

	if (address->sa_family == AF_INET6) {
		*place = (struct braid_place){ v6->sin6_addr, v6->sin6_scope_id, v6->sin6_port };
	} else if (address->sa_family == AF_INET) {
		*place = (struct braid_place){ .host.s6_addr = { [10] = 0xff, 0xff },
					       .port = v4->sin_port };
		memcpy(&place->host.s6_addr[12], &v4->sin_addr, sizeof(v4->sin_addr));
	} else {
		return false;
	}
	return true;
}

static inline bool braid_place_same_host(const struct braid_place *a, const struct braid_place *b)
{
	return IN6_ARE_ADDR_EQUAL(&a->host, &b->host) && a->scope == b->scope;
}
