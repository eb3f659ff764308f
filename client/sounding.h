/* Measures the path to a responder, with one flow of the Congestion Manager. */
#pragma once
#include "cm/cm.h"

struct sounding {
	uint64_t rate;		  /* bytes a second that arrived */
	uint64_t rtt_us;	  /* the least */
	uint64_t datagrams, lost; /* of those that were sent to count losses */
	uint64_t bytes;		  /* of all the data that was sent */
};

/* fd is a connected UDP socket. Each of the two stages takes about stage_us, or longer on a long
 * path. Fails with an error of the socket, or -ETIMEDOUT if responses do not come, or stop. */
int sound_path(int fd, const uint8_t token[BRAID_CM_TOKEN], uint64_t stage_us,
	       struct sounding *sounding);
