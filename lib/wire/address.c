#include "wire/address.h"

#include <arpa/inet.h>
#include <string.h>

#include "wire/text.h"

static bool is_v6(const union braid_address *address)
{
	return address->any.sa_family == AF_INET6;
}

uint16_t braid_address_port(const union braid_address *address)
{
	return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void braid_address_set_port(union braid_address *address, uint16_t port)
{
	*(is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(port);
}

const uint8_t *braid_address_host(const union braid_address *address, size_t *len)
{
	*len = is_v6(address) ? 16 : 4;
	return is_v6(address) ? address->v6.sin6_addr.s6_addr
			      : (const uint8_t *)&address->v4.sin_addr;
}

bool braid_address_same_host(const union braid_address *a, const union braid_address *b)
{
	size_t len;
	const uint8_t *host_a = braid_address_host(a, &len), *host_b = braid_address_host(b, &len);

	return a->any.sa_family == b->any.sa_family && memcmp(host_a, host_b, len) == 0;
}

bool braid_address_is_loopback(const union braid_address *address)
{
	if (is_v6(address))
		return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
	return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
}

bool braid_address_is_link_local(const union braid_address *address)
{
	if (is_v6(address))
		return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
	return ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe;
}

bool braid_address_is_unicast(const union braid_address *address)
{
	if (is_v6(address))
		return !IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr) &&
		       !IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr);
	uint32_t first = ntohl(address->v4.sin_addr.s_addr) >> 24;

	return first > 0 && first < 224;
}

void braid_address_unmap(union braid_address *address)
{
	if (!is_v6(address) || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return;
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = address->v6.sin6_port };

	memcpy(&v4.sin_addr, address->v6.sin6_addr.s6_addr + 12, 4);
	*address = (union braid_address){ .v4 = v4 };
}

char *braid_address_format_host(const union braid_address *address, char out[BRAID_ADDRESS_TEXT])
{
	size_t len;

	stpcpy(out, "?");
	inet_ntop(address->any.sa_family, braid_address_host(address, &len), out,
		  BRAID_ADDRESS_TEXT);
	return out;
}

static char *format(const union braid_address *address, char *out, const char *before,
		    const char *between, const char *after)
{
	char host[BRAID_ADDRESS_TEXT];

	snprintf(out, BRAID_ADDRESS_TEXT, "%s%s%s%u%s", before,
		 braid_address_format_host(address, host), between, braid_address_port(address),
		 after);
	return out;
}

char *braid_address_format(const union braid_address *address, char out[BRAID_ADDRESS_TEXT])
{
	return format(address, out, is_v6(address) ? "[" : "", is_v6(address) ? "]:" : ":", "");
}

char *braid_address_format_eprt(const union braid_address *address, char out[BRAID_ADDRESS_TEXT])
{
	return format(address, out, is_v6(address) ? "|2|" : "|1|", "|", "|");
}

char *braid_address_format_port(const union braid_address *address, char out[BRAID_ADDRESS_TEXT])
{
	size_t len;
	const uint8_t *host = braid_address_host(address, &len);
	unsigned port = braid_address_port(address);

	snprintf(out, BRAID_ADDRESS_TEXT, "%u,%u,%u,%u,%u,%u", host[0], host[1], host[2], host[3],
		 port >> 8, port & 0xff);
	return out;
}

bool braid_address_scan_port(const char **cursor, union braid_address *address)
{
	uint64_t all = 0, byte;

	for (int i = 0; i < 6; i++) {
		if ((i > 0 && !braid_scan_word(cursor, ",")) ||
		    !braid_scan_number(cursor, 10, 255, &byte))
			return false;
		all = all << 8 | byte;
	}
	*address = (union braid_address){ .v4 = { .sin_family = AF_INET,
						  .sin_port = htons((uint16_t)all),
						  .sin_addr = { htonl((uint32_t)(all >> 16)) } } };
	return true;
}

static bool parse_host(const char *text, size_t len, uint64_t family, union braid_address *address)
{
	char host[INET6_ADDRSTRLEN];

	if (len >= sizeof(host) || family == 0)
		return false;
	snprintf(host, sizeof(host), "%.*s", (int)len, text);
	*address = (union braid_address){ .v6.sin6_family = family == 1 ? AF_INET : AF_INET6 };
	void *out = family == 1 ? (void *)&address->v4.sin_addr : &address->v6.sin6_addr;

	return inet_pton(address->any.sa_family, host, out) == 1;
}

bool braid_address_scan_eprt(const char **cursor, union braid_address *address)
{
	const char *at = *cursor;
	const char bar[] = { *at, '\0' };
	uint64_t family = 0, port;

	if (*at++ <= ' ')
		return false;
	braid_scan_number(&at, 10, 2, &family);
	if (!braid_scan_word(&at, bar))
		return false;
	size_t len = strcspn(at, bar);

	if (len > 0 && !parse_host(at, len, family, address))
		return false;
	at += len;
	if (!braid_scan_word(&at, bar) || !braid_scan_number(&at, 10, 65535, &port) ||
	    !braid_scan_word(&at, bar))
		return false;
	braid_address_set_port(address, (uint16_t)port);
	braid_address_unmap(address);
	*cursor = at;
	return true;
}

bool braid_address_scan_stripe(const char **cursor, union braid_address *address)
{
	return (**cursor == '|' ? braid_address_scan_eprt : braid_address_scan_port)(cursor,
										     address);
}

char *braid_address_format_stripe(const union braid_address *address, char out[BRAID_ADDRESS_TEXT])
{
	return (address->any.sa_family == AF_INET ? braid_address_format_port
						  : braid_address_format_eprt)(address, out);
}

const char *braid_address_objection(const union braid_address *address,
				    const union braid_address *peer)
{
	if (braid_address_port(address) < 1024)
		return "a port below 1024";
	if (braid_address_same_host(address, peer))
		return nullptr;
	if (!braid_address_is_unicast(address) || braid_address_is_link_local(address))
		return "a link-local, multicast or unspecified address";
	if (braid_address_is_loopback(address) && !braid_address_is_loopback(peer))
		return "its own loopback, for a remote peer";
	return nullptr;
}

bool braid_address_split(char *text, char **host, char **port)
{
	char *end = *text == '[' ? strchr(text, ']') : nullptr,
	     *colon = strchr(end ? end : text, ':');

	if (*text == '[' && (!end || (end[1] && end[1] != ':')))
		return false;
	if (!end && colon != strrchr(text, ':'))
		colon = nullptr;
	*host = end ? text + 1 : text;
	*port = colon ? colon + 1 : nullptr;
	if (end || colon)
		*(end ? end : colon) = '\0';
	return true;
}
