/* Requests for metrics, the server's rates, and what jobs report to braid-net share. */
#include <sys/socket.h>

#include "../../../server/enquiry.c" /* NOLINT(bugprone-suspicious-include) */
#include "../../../server/rates.h"
#include "../fuzz.h"
#include "cm/shares.h"

enum { JOBS = 4 };

static void try_request(struct input input)
{
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(write(ends[0], input.bytes, input.len) == (ssize_t)input.len);
	close(ends[0]);
	const char *status = read_request(ends[1]);

	CHECK(!status || *status != '2' || strncasecmp(input.text, "GET /metrics", 12) == 0);
	close(ends[1]);
}

static void try_rates(struct input input)
{
	struct options options = { .user_weights = input.text };
	struct braid_error err;
	uint32_t weight = rates_weight_of(&options, "alice");
	uint64_t rate = 0;

	CHECK(weight >= 1 && weight <= BRAID_SHARE_WEIGHT_MAX);
	CHECK(weight == 1 || strstr(input.text, "alice=") || strstr(input.text, "*="));
	rates_check(&(struct options){ .user_rates = input.text }, &err);
	CHECK(!braid_rate_parse(input.text, &rate) || rate <= BRAID_RATE_MAX);
}

/* Each byte names a job, and whether it reports, leaves, or lets a period pass. */
static void try_reports(struct input input)
{
	struct braid_share_job jobs[JOBS] = {};
	struct braid_shares shares = {};
	struct braid_share_report report;

	for (uint64_t now_ms = 0; input.len > 0;) {
		uint8_t choice = take_byte(&input);
		struct braid_share_job *job = &jobs[choice % JOBS];
		unsigned present = 0;

		job->user = choice % 2;
		job->allowed = 10;
		if (choice & 0x80) {
			braid_shares_step(&shares, now_ms += BRAID_SHARE_PERIOD_MS);
			for (size_t i = 0; i < JOBS; i++)
				present += jobs[i].path != nullptr;
			CHECK(present != 1 || !job->path || job->grant.rate == 0);
			continue;
		}
		if (!(choice & 0x40))
			take_bytes(&input, &report, sizeof(report));
		if (choice & 0x40 || braid_shares_report(&shares, job, &report) < 0) {
			braid_shares_leave(job, now_ms);
			*job = (struct braid_share_job){};
		}
	}
	for (size_t i = 0; i < JOBS; i++)
		braid_shares_leave(&jobs[i], 0);
	braid_shares_dispose(&shares);
}

/* Little-endian: version, weight, rate, round trip, streams, hungry, held and host. */
#define REPORT(weight, rate)                                                                       \
	"\1\0\0\0" weight "\0\0\0\0\0" rate "\0\0\0\0\0\7\0\0\0\4\0\0\0\1\0\0\0\1\0\0\0"           \
	"sixteen bytes..."

const struct seed seeds[] = {
	SEED(try_request, "GET /metrics?x HTTP/1.1\r\nHost: a\r\n\r\n"),
	SEED(try_rates, "alice=3, *=1.5GiB,b=0"),
	SEED(try_reports,
	     "\0" REPORT("\3", "\x10") "\1" REPORT("\1", "\x70") "\x80\x81\x80\x81\x40\x81"),
	{},
};
