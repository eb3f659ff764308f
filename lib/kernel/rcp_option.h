/* RCP's fields, as an experimental TCP option (RFC 6994). Big-endian. */
#pragma once
#include <linux/types.h>

enum {
	BRAID_RCP_KIND = 253,
	BRAID_RCP_EXID = 0xb1d5,
	BRAID_RCP_RTT_UNIT_US = 100,
};

/* What a sender asks for. If it comes back so, no router has stamped it. */
#define BRAID_RCP_UNSTAMPED 0xffffffffU

/* Rates are in bytes a millisecond, with headers. 0 in any field means none. */
struct braid_rcp_option {
	__u8 kind, len;
	__be16 exid;
	__be32 rate; /* routers lower it */
	__be32 echo; /* the last rate that came the other way */
	__be16 rtt;
} __attribute__((packed));
