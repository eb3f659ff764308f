/* Combined TCP: Reno, growing as if its round trip were so many times longer. */
#pragma once
#include "law.h"

enum { BRAID_VRTT_MULTIPLIER = 100, BRAID_VRTT_MULTIPLIER_MAX = 1000 };

/* How many segments must be acknowledged for the window to grow by one. Reno's rate goes with the
 * root of its increase, so the square gives the rate of the longer round trip. */
BRAID_LAW __u32 braid_vrtt_step(__u32 window, __u32 multiplier, bool starting)
{
	return starting ? multiplier
			: (__u32)braid_least((__u64)window * multiplier * multiplier, 1U << 31);
}
