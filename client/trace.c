/* --trace: a line of CSV for each reading of a stream. */
#include <inttypes.h>

#include "copy.h"
#include "report.h"
#include "util.h"

static const char *name_of(const union braid_address *address, char text[BRAID_ADDRESS_TEXT])
{
	return address->any.sa_family ? braid_address_format(address, text) : "ssh";
}

static void put_reading(void *arg, struct braid_reading *reading)
{
	struct copy *copy = arg;
	char local[BRAID_ADDRESS_TEXT], remote[BRAID_ADDRESS_TEXT];

	fprintf(copy->trace,
		"%.3f,%" PRIu32 ",%s,%s,%" PRIu64 ",%" PRIu64 ",%.3f,%" PRIu64 ",%" PRIu64
		",%.3f\n",
		(double)(braid_now_us() - copy->trace_started_us) / 1e6, reading->stream,
		name_of(&reading->local, local), name_of(&reading->remote, remote), reading->bytes,
		reading->rate, reading->share / 1e3, reading->window, reading->unsent,
		reading->rtt_us / 1e3);
}

static void complain(const struct copy *copy, int rc)
{
	struct braid_error err;

	braid_file_error(&err, rc, "write the trace");
	report_error("", copy->client.options->trace, &err);
}

bool copy_open_trace(struct copy *copy)
{
	const char *path = copy->client.options->trace;

	if (!path)
		return true;
	if (!(copy->trace = fopen(path, "we"))) {
		complain(copy, braid_errno());
		return false;
	}
	setlinebuf(copy->trace); /* so that it can be watched, and survives a kill */
	fputs("seconds,stream,local,remote,bytes,bytes_per_second,share,window,unsent,rtt_ms\n",
	      copy->trace);
	copy->trace_started_us = braid_now_us();
	copy->client.context.trace = put_reading;
	return true;
}

void copy_close_trace(struct copy *copy)
{
	bool failed = copy->trace && ferror(copy->trace);

	if (copy->trace && (fclose(copy->trace) != 0 || failed))
		complain(copy, -EIO);
	copy->trace = nullptr;
}
