/* What tc's plugins and the modules say to each other. */
#pragma once
#include <linux/types.h>

/* Each holds a u32. Times are in microseconds. */
enum {
	BRAID_AFD_ATTR_DELAY = 1, /* AFCD's target, or FaLL's rtt */
	BRAID_AFD_ATTR_INTERVAL,
	BRAID_AFD_ATTR_LIMIT, /* packets */
	BRAID_AFD_ATTR_ECN,
	BRAID_AFD_ATTRS,
};

/* The statistics are an array of u32. */
enum {
	BRAID_AFD_STAT_FLOWS,
	BRAID_AFD_STAT_TARGET_US,
	BRAID_AFD_STAT_DELAY_US,
	BRAID_AFD_STAT_MARKED,
	BRAID_AFD_STAT_EARLY,
	BRAID_AFD_STAT_THINNED,
	BRAID_AFD_STAT_OVERFLOWS,
	BRAID_AFD_STATS,
};
