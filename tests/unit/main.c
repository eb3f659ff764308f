/* Without an argument, lists the tests. With one, runs it. */
#include <string.h>

#include "unit.h"

static const struct {
	const char *name;
	test_fn *run;
} tests[] = {
	{ "ranges", test_ranges },
	{ "ranges_limit", test_ranges_limit },
	{ "urr", test_urr },
	{ "wrr", test_wrr },
	{ "min_and_max_evaluate_once", test_min_and_max_evaluate_once },
	{ "stripe_shares", test_stripe_shares },
	{ "delivery", test_delivery },
	{ "delivery_with_faults", test_delivery_with_faults },
	{ "little_is_left_unsent", test_little_is_left_unsent },
	{ "ranks_and_kinds", test_ranks_and_kinds },
	{ "pinning", test_pinning },
	{ "a_stalled_strand_is_relieved", test_a_stalled_strand_is_relieved },
	{ "auto_goes_by_arrival", test_auto_goes_by_arrival },
	{ "heap", test_heap },
	{ "bundle_delivery", test_bundle_delivery },
	{ "bundle_failures", test_bundle_failures },
	{ "threads_take_no_signal", test_threads_take_no_signal },
	{ "bundle_refusals", test_bundle_refusals },
	{ "pinned_strands_keep_level", test_pinned_strands_keep_level },
	{ "shares_go_by_weight", test_shares_go_by_weight },
	{ "an_unused_share_goes_to_others", test_an_unused_share_goes_to_others },
	{ "a_settled_split_stays_steady", test_a_settled_split_stays_steady },
	{ "a_lone_job_is_never_held", test_a_lone_job_is_never_held },
	{ "a_user_weighs_what_is_allowed", test_a_user_weighs_what_is_allowed },
	{ "growth", test_growth },
	{ "codec", test_codec },
	{ "braid_frames", test_braid_frames },
	{ "paths_beneath", test_paths_beneath },
	{ "spool", test_spool },
	{ "crc64", test_crc64 },
	{ "journal", test_journal },
	{ "records_sent", test_records_sent },
	{ "records_received", test_records_received },
	{ "confinement", test_confinement },
	{ "rcp_settles", test_rcp_settles },
	{ "rcp_splits_fairly", test_rcp_splits_fairly },
	{ "rcp_sender", test_rcp_sender },
	{ "vrtt", test_vrtt },
	{ "afd", test_afd },
	{ "split", test_split },
	{ "cm_window", test_cm_window },
	{ "cm_ageing", test_cm_ageing },
	{ "cm_shares", test_cm_shares },
	{ "cm_callbacks", test_cm_callbacks },
	{ "cm_messages", test_cm_messages },
	{ "cm_fills_a_link", test_cm_fills_a_link },
	{ "cm_counts_losses", test_cm_counts_losses },
	{ "cm_survives_its_messages", test_cm_survives_its_messages },
	{ "lines", test_lines },
	{ "facts", test_facts },
	{ "ascii", test_ascii },
	{ "parsers_on_noise", test_parsers_on_noise },
};

uint64_t random_below(uint64_t limit)
{
	static unsigned short state[3] = { 1, 2, 3 };

	return (uint64_t)nrand48(state) % limit;
}

void random_fill(uint8_t *data, size_t len)
{
	for (size_t i = 0; i < len; i++)
		data[i] = (uint8_t)random_below(256);
}

int main(int argc, char **argv)
{
	for (size_t i = 0; i < BRAID_COUNT(tests); i++) {
		if (argc < 2) {
			puts(tests[i].name);
		} else if (strcmp(argv[1], tests[i].name) == 0) {
			tests[i].run();
			return 0;
		}
	}
	return argc > 1;
}
