/* Socket addresses, and their forms in PORT, PASV (RFC 959), EPRT and EPSV (RFC 2428). */
#pragma once
#include <netinet/in.h>
#include <stdint.h>
#include <sys/socket.h>

union braid_address {
	struct sockaddr any; /* AF_UNSPEC when zeroed */
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

enum { BRAID_ADDRESS_TEXT = 64 };

uint16_t braid_address_port(const union braid_address *address);
void braid_address_set_port(union braid_address *address, uint16_t port);
/* The host part, in network order: 4 or 16 bytes. */
const uint8_t *braid_address_host(const union braid_address *address, size_t *len);
bool braid_address_same_host(const union braid_address *a, const union braid_address *b);
bool braid_address_is_loopback(const union braid_address *address);
bool braid_address_is_link_local(const union braid_address *address);
/* False for 0.0.0.0/8, ::, multicast and broadcast. */
bool braid_address_is_unicast(const union braid_address *address);
/* Why an address that a peer names is none to make a data connection to, or null. Third-party
 * copies need other hosts, so only those that no data channel has are refused. */
const char *braid_address_objection(const union braid_address *address,
				    const union braid_address *peer);
/* Turns ::ffff:a.b.c.d into a.b.c.d, so that one host has one form. */
void braid_address_unmap(union braid_address *address);

/* Each formatter returns out. "1.2.3.4:21" or "[::1]:21", for people. */
char *braid_address_format(const union braid_address *address, char out[BRAID_ADDRESS_TEXT]);
/* "1.2.3.4" or "::1" */
char *braid_address_format_host(const union braid_address *address, char out[BRAID_ADDRESS_TEXT]);
/* "1,2,3,4,0,21"; IPv4 only. */
char *braid_address_format_port(const union braid_address *address, char out[BRAID_ADDRESS_TEXT]);
/* "|2|::1|21|" */
char *braid_address_format_eprt(const union braid_address *address, char out[BRAID_ADDRESS_TEXT]);

/* Cuts up HOST[:PORT] in place. An IPv6 address has a port only if it is in brackets, which are
 * removed. *port is null if there is none. Returns false if a bracket is out of place. */
bool braid_address_split(char *text, char **host, char **port);

/* Each scanner moves *cursor past what it read. */
bool braid_address_scan_port(const char **cursor, union braid_address *address);
/* In the EPSV form "|||21|", only the port of *address changes. */
bool braid_address_scan_eprt(const char **cursor, union braid_address *address);
/* Either form, as in SPAS and SPOR. */
bool braid_address_scan_stripe(const char **cursor, union braid_address *address);
char *braid_address_format_stripe(const union braid_address *address, char out[BRAID_ADDRESS_TEXT]);
