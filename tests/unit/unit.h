#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "util.h"

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

static inline void check(int holds, const char *condition, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: %s\n", file, line, condition);
	abort();
}

/* Seeded, so that every run is the same. */
uint64_t random_below(uint64_t limit);
void random_fill(uint8_t *data, size_t len);

typedef void test_fn(void);
test_fn test_ranges, test_ranges_limit, test_urr, test_wrr, test_little_is_left_unsent;
test_fn test_min_and_max_evaluate_once;
test_fn test_stripe_shares, test_ranks_and_kinds, test_pinning, test_a_stalled_strand_is_relieved;
test_fn test_auto_goes_by_arrival, test_heap, test_delivery, test_delivery_with_faults;
test_fn test_bundle_delivery, test_bundle_failures, test_threads_take_no_signal,
	test_bundle_refusals;
test_fn test_pinned_strands_keep_level;
test_fn test_crc64, test_journal, test_records_sent, test_records_received;
test_fn test_confinement, test_growth, test_spool;
test_fn test_codec, test_braid_frames, test_paths_beneath;
test_fn test_split, test_cm_window, test_cm_ageing, test_cm_shares, test_cm_callbacks,
	test_cm_messages;
test_fn test_cm_fills_a_link, test_cm_counts_losses, test_cm_survives_its_messages;
test_fn test_shares_go_by_weight, test_an_unused_share_goes_to_others,
	test_a_settled_split_stays_steady, test_a_lone_job_is_never_held;
test_fn test_a_user_weighs_what_is_allowed;
test_fn test_lines, test_facts, test_ascii, test_parsers_on_noise;
test_fn test_rcp_settles, test_rcp_splits_fairly, test_rcp_sender, test_vrtt, test_afd;
