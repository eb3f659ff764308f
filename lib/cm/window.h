/* The congestion state of one destination: TCP's window, sent evenly over a round trip. */
#pragma once

#include "cm.h"

struct braid_report {
	uint64_t received, lost; /* bytes */
	enum braid_cm_loss loss;
	uint64_t rtt_us;  /* or 0 */
	uint64_t sent_us; /* what was lost was sent no earlier */
};

struct braid_window {
	double mtu, size, threshold;
	double unaged;	/* the size at the last report */
	double srtt_us; /* a guess while min_rtt_us is 0 */
	uint64_t min_rtt_us;
	uint64_t cut_us;   /* of the last decrease */
	uint64_t quiet_us; /* when the present half-life began */
	double credit;	   /* bytes that may be sent now */
	bool flowing;	   /* a pair has begun */
	uint64_t credited_us;
	double use, period_bytes; /* the rate of sending over the last period; bytes in this one */
	uint64_t period_us;
};

void braid_window_init(struct braid_window *window, size_t mtu, uint64_t now_us);
double braid_window_rate(const struct braid_window *window);
void braid_window_report(struct braid_window *window, const struct braid_report *report,
			 uint64_t now_us);
/* Halves the rate for each half-life without a report. Returns when it next would. */
uint64_t braid_window_age(struct braid_window *window, uint64_t now_us);
/* After a pause in sending, no report can come for a round trip. */
void braid_window_resume(struct braid_window *window, uint64_t now_us);
/* When the next datagram may go; now_us if at once. */
uint64_t braid_window_turn(struct braid_window *window, uint64_t now_us);
/* Counts bytes as sent, of which prepaid have been taken from the credit. */
void braid_window_spend(struct braid_window *window, double bytes, double prepaid, uint64_t now_us);
