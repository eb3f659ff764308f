#include <inttypes.h>
#include <unistd.h>

#include "process.h"
#include "report.h"
#include "url_copy.h"
#include "util.h"

enum { FAILED = 1, NOTHING_LEFT = 2, SHOW_MS = 1000 };

static void show_rate(struct url_copy *run, const char *end)
{
	const struct context *context = &run->copy.client.context;
	uint64_t now_ms = braid_now_ms(), bytes = context->counts[COUNT_BYTES];
	FILE *out = run->writes_stdout ? stderr : stdout;
	const double per_ms = 1000.0 / BRAID_MIB;

	pthread_mutex_lock(&run->lock);
	fprintf(out, "%12" PRIu64 " bytes %12.2f MB/sec avg %12.2f MB/sec inst%s", bytes,
		(double)bytes * per_ms / (double)MAX(now_ms - run->started_ms, 1),
		(double)(bytes - MIN(bytes, run->shown_bytes)) * per_ms /
			(double)MAX(now_ms - run->shown_ms, 1),
		end);
	fflush(out);
	pthread_mutex_unlock(&run->lock);
	run->shown_ms = now_ms;
	run->shown_bytes = bytes;
}

static void tick(struct copy *copy)
{
	struct url_copy *run = (struct url_copy *)copy;
	const struct flags *flags = run->flags;
	uint64_t now_ms = braid_now_ms();

	if (flags->shows_rate && now_ms - run->shown_ms >= SHOW_MS)
		show_rate(run, "\r");
	if (flags->seconds && (now_ms - run->started_ms) / 1000 >= flags->seconds &&
	    !atomic_exchange(&copy->client.context.cancelled, true))
		report_usage("the time of -t was up before all was copied");
}

/* Returns false, having said why, if there is nothing to go by. */
static bool read_pairs(struct url_copy *run, bool resumes)
{
	const struct flags *flags = run->flags;
	const char *path = resumes ? flags->dump_file : flags->pairs_file;
	struct braid_error err;

	if (!path && flags->url_count == 0) {
		report_usage("give a source and a target; see 'braid-url-copy -help'");
		return false;
	}
	int rc = path ? pairs_load(&run->pairs, path, flags, resumes, &err)
		      : pairs_add(&run->pairs, flags->urls[0], flags->urls[1], flags->offset,
				  flags->length, &err);

	/* Should this process be killed, all of it is still to do. */
	if (rc == 0 && !resumes && flags->dump_file && !flags->dump_only)
		rc = pairs_save(&run->pairs, path = flags->dump_file, &err);
	if (rc < 0)
		report_error("", path, &err);
	return rc == 0;
}

static int copy_all(struct url_copy *run)
{
	const struct flags *flags = run->flags;
	bool resumes = flags->dump_file && access(flags->dump_file, F_OK) == 0;

	if (!read_pairs(run, resumes))
		return FAILED;
	if (resumes && run->pairs.size == 0) {
		report_usage("%s is empty, so all was done; remove it to copy anew",
			     flags->dump_file);
		return NOTHING_LEFT;
	}
	client_init(&run->copy.client, &flags->options);
	run->started_ms = run->shown_ms = braid_now_ms();
	copy_supervise(&run->copy, url_copy_run, tick);
	if (flags->shows_rate)
		show_rate(run, "\n");
	client_dispose(&run->copy.client);
	return 0;
}

int main(int argc, char **argv)
{
	static struct flags flags;
	static struct url_copy run = { .flags = &flags, .lock = PTHREAD_MUTEX_INITIALIZER };
	struct braid_error err;
	int status = 0;

	if (!process_prepare())
		return FAILED;
	int rc = flags_parse(&flags, argc, argv, &err);

	report_configure(nullptr, flags.options.quiet);
	if (rc < 0)
		report_usage("%s; see 'braid-url-copy -help'", err.text);
	else if (flags.options.help)
		flags_help(stdout);
	else if (flags.version)
		puts("braid-url-copy " BRAID_VERSION);
	else if (flags.alias_file && aliases_load(&run.aliases, flags.alias_file, &err) < 0)
		report_error("", flags.alias_file, &err);
	else if (flags.list)
		url_copy_list(&flags, &run.aliases);
	else
		status = copy_all(&run);
	aliases_dispose(&run.aliases);
	braid_spool_dispose(&run.pairs);
	braid_spool_dispose(&run.left);
	return report_finish() && !status ? FAILED : status;
}
