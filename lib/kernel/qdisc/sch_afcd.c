#define QUEUE_NAME "afcd"
#include "queue.h"

static struct braid_afd_params defaults(void)
{
	return (struct braid_afd_params){ .delay_us = 5000, .interval_us = 100000 };
}

MODULE_DESCRIPTION("Approximately fair queueing with controlled delay");
