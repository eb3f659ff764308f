#define QUEUE_NAME "fall"
#include "queue.h"

static struct braid_afd_params defaults(void)
{
	return (struct braid_afd_params){ .delay_us = 1000, .interval_us = 5000, .moving = true };
}

MODULE_DESCRIPTION("Fair and low-latency queueing for data centres");
