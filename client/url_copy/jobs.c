/* Turns pairs into jobs. Neighbours between the same two sites make one, unless one depends on
 * another. */
#include <search.h>
#include <stdlib.h>

#include "report.h"
#include "url_copy.h"
#include "util.h"
#include "wire/text.h"

/* An order must fit into one braid/1 message. */
#define JOB_BYTES (BRAID_MESSAGE_MAX / 2)

enum { JOB_PAIRS = 16384 };

struct errand {
	struct pair *pair;
	struct operand source, target;
	char *target_path; /* with the file's name, if the URL is its directory's */
	bool is_directory, done, failed;
};

static void errand_dispose(struct errand *errand)
{
	operand_dispose(&errand->source);
	operand_dispose(&errand->target);
	free(errand->target_path);
	free(errand->pair);
}

/* Returns 1 with the next pair, 0 at the end, or an error. Dispose of it unless 0. */
static int errand_read(struct url_copy *run, uint64_t *position, struct errand *errand,
		       struct braid_error *err)
{
	void *record = nullptr;
	int rc = braid_spool_next(&run->pairs, position, &record, err);

	*errand = (struct errand){ .pair = record };
	if (rc <= 0)
		return rc;
	if ((rc = operand_parse(&errand->source, errand->pair->text, true, run->flags, err)) < 0 ||
	    (rc = operand_parse(&errand->target, pair_target(errand->pair), false, run->flags,
				err)) < 0)
		return rc;
	const char *name = basename(errand->source.url.path), *path = errand->target.url.path;
	bool into = !*basename(path) && errand->source.url.scheme != BRAID_SCHEME_STDIO;

	errand->is_directory = !*name;
	if (asprintf(&errand->target_path, "%s%s", path, into ? name : "") >= 0)
		return 1;
	errand->target_path = nullptr;
	return braid_no_memory(err);
}

static bool goes_alone(const struct errand *errand)
{
	return errand->source.pattern || errand->pair->part.end ||
	       errand->source.url.scheme == BRAID_SCHEME_STDIO ||
	       errand->target.url.scheme == BRAID_SCHEME_STDIO;
}

static void keep_path(void *path)
{
}

static bool may_join(const struct errand *first, const struct errand *next, void *const *targets)
{
	return !goes_alone(first) && !goes_alone(next) &&
	       braid_url_same_site(&first->source.url, &next->source.url) &&
	       braid_url_same_site(&first->target.url, &next->target.url) &&
	       !tfind(next->target_path, targets, braid_text_order) &&
	       !(braid_url_same_site(&next->source.url, &next->target.url) &&
		 (first->is_directory || next->is_directory ||
		  tfind(next->source.url.path, targets, braid_text_order)));
}

/* Fills run->errands from that position on. */
static int gather(struct url_copy *run, uint64_t *position, struct braid_error *err)
{
	void *targets = nullptr;
	int rc = 1;

	run->count = 0;
	for (uint64_t start = *position;
	     rc > 0 && run->count < JOB_PAIRS && *position - start < JOB_BYTES;) {
		struct errand *next = &run->errands[run->count];
		uint64_t after = *position;

		rc = errand_read(run, &after, next, err);
		if (rc > 0 && (run->count == 0 || may_join(run->errands, next, &targets))) {
			tsearch(next->target_path, &targets, braid_text_order);
			*position = after;
			run->count++;
		} else {
			errand_dispose(next);
			rc = MIN(rc, 0);
		}
	}
	tdestroy(targets, keep_path);
	return MIN(rc, 0);
}

static void keep(struct url_copy *run, const struct pair *pair, const char *name)
{
	struct braid_error err;

	if ((run->flags->dump_file || run->flags->dump_only) &&
	    pairs_add_below(&run->left, pair, name, &err) < 0)
		report_error("", nullptr, &err);
}

static void put_place(FILE *out, const char *label, const struct braid_url *url, const char *path)
{
	char directory[PATH_MAX];

	snprintf(directory, sizeof(directory), "%.*s", (int)(basename(path) - path), path);
	fputs(label, out);
	braid_put_printable(out, url->scheme == BRAID_SCHEME_FILE ? "file://" : url->origin);
	fputs(braid_url_separator(url->origin, directory), out);
	braid_put_printable(out, directory);
	fputc('\n', out);
}

static void show(const struct copy *copy, const struct outcome *outcome)
{
	FILE *out = copy->client.context.order.to_stdout ? stderr : stdout;

	put_place(out, "Source: ", copy->source, outcome->source);
	put_place(out, "Dest:   ", copy->target, outcome->target);
	fputs("  ", out);
	braid_put_printable(out, basename(outcome->source));
	if (strcmp(basename(outcome->source), basename(outcome->target)) != 0) {
		fputs("  ->  ", out);
		braid_put_printable(out, basename(outcome->target));
	}
	fputs(S_ISDIR(outcome->type) ? "/\n" : "\n", out);
}

static void tell(struct context *context, const struct outcome *outcome)
{
	struct url_copy *run = (struct url_copy *)context;
	struct errand *errand = outcome->root > 0 && outcome->root <= run->count
					? &run->errands[outcome->root - 1]
					: nullptr;
	bool is_top = strcmp(outcome->name, ".") == 0, is_file = S_ISREG(outcome->type);

	if (outcome->err)
		copy_tell(context, outcome);
	pthread_mutex_lock(&run->lock);
	run->matched |= !is_top || outcome->err;
	if (!errand)
		run->spoiled = true;
	else if (is_file && (run->flags->dump_only ? !outcome->err
						   : outcome->err && !outcome->cut_off && !is_top))
		keep(run, errand->pair, is_top ? nullptr : outcome->name);
	else if (outcome->err)
		errand->failed |= !outcome->cut_off;
	else
		errand->done |= is_top && !errand->is_directory;
	if (!outcome->err && run->flags->verbose && !(is_top && S_ISDIR(outcome->type)))
		show(&run->copy, outcome);
	pthread_mutex_unlock(&run->lock);
}

static void write_order(struct url_copy *run, struct root *roots, struct rule rules[3])
{
	const struct flags *flags = run->flags;
	const struct errand *first = run->errands;
	struct order *order = &run->copy.client.context.order;

	*order = (struct order){
		.dry_run = flags->dump_only,
		.no_verify = flags->options.no_verify,
		.itemises = flags->verbose || flags->dump_only || flags->dump_file,
		.alone = true,
		.from_stdin = first->source.url.scheme == BRAID_SCHEME_STDIO,
		.to_stdout = first->target.url.scheme == BRAID_SCHEME_STDIO,
		.follows = true,
		.parents = flags->create_dest,
		.renewal = flags->sync	      ? (enum renewal)(RENEW_NEVER + flags->sync_level)
			   : flags->dump_only ? RENEW_ALWAYS
					      : RENEW_IF_CHANGED,
		.part = first->pair->part,
		.rules = rules,
		.roots = roots,
		.root_count = run->count,
		.target = first->target_path,
	};
	if (!flags->recurse)
		rules[order->rule_count++] = (struct rule){ false, "/*/" };
	if (first->source.pattern) {
		rules[order->rule_count++] = (struct rule){ true, first->source.pattern };
		rules[order->rule_count++] = (struct rule){ false, "/*" };
	}
	for (const struct errand *one = first; one < first + run->count; one++) {
		*roots++ = (struct root){ one->source.url.path, copy_own_name(&one->source.url),
					  one->target_path };
		order->recursive |= one->is_directory;
	}
	/* They would also match a directory that was named without its slash, which is an error. */
	order->rule_count *= order->recursive;
}

static const char *objection(const struct url_copy *run)
{
	const struct copy *copy = &run->copy;
	const struct order *order = &copy->client.context.order;

	if (order->part.end && order->recursive)
		return "an offset or a length needs one file, and not a directory or a pattern";
	return run->flags->recurse ? copy_objection(order, copy->source, copy->target) : nullptr;
}

/* Returns whether it got to try every name. */
static bool run_job(struct url_copy *run, struct root *roots)
{
	struct copy *copy = &run->copy;
	struct errand *first = run->errands;
	struct context *context = &copy->client.context;
	uint64_t files = context->counts[COUNT_UNCHANGED] + context->counts[COUNT_FILES];
	struct rule rules[3];

	write_order(run, roots, rules);
	run->writes_stdout |= context->order.to_stdout;
	run->aliases.turn++;
	aliases_apply(&run->aliases, &first->source.url, "source");
	aliases_apply(&run->aliases, &first->target.url, "destination");
	copy->source = &first->source.url;
	copy->target = &first->target.url;
	copy->client.many_files = run->count > 1 || context->order.recursive;
	copy->client.passive_only = copy->client.called_back = run->matched = run->spoiled = false;
	const char *refused = objection(run);
	bool finished = !refused && !context->cancelled && copy_run_job(copy);

	if (finished && first->source.pattern && !run->matched &&
	    files == context->counts[COUNT_UNCHANGED] + context->counts[COUNT_FILES])
		refused = "no file matches that";
	if (refused)
		report_usage("%s%s%s: %s", copy->source->origin, copy->source->path,
			     first->source.pattern ? first->source.pattern + 1 : "", refused);
	context->order.rules = nullptr;
	return finished && !refused && !run->spoiled;
}

void url_copy_run(struct copy *copy)
{
	struct url_copy *run = (struct url_copy *)copy;
	const char *dump = run->flags->dump_only ? run->flags->dump_only : run->flags->dump_file;
	struct root *roots = calloc(JOB_PAIRS, sizeof(*roots));
	uint64_t position = 0;
	struct braid_error err;

	copy->client.copies = true;
	copy->client.context.tell = tell;
	run->errands = calloc(JOB_PAIRS, sizeof(*run->errands));
	int rc = roots && run->errands ? 0 : braid_no_memory(&err);

	while (rc == 0 && position < run->pairs.size) {
		rc = gather(run, &position, &err);
		bool finished = rc == 0 && run_job(run, roots);

		for (struct errand *one = run->errands; one < run->errands + run->count; one++) {
			if (!run->flags->dump_only && (one->failed || (!finished && !one->done)))
				keep(run, one->pair, nullptr);
			errand_dispose(one);
		}
	}
	if (rc < 0)
		report_error("", nullptr, &err);
	else if (dump && pairs_save(&run->left, dump, &err) < 0)
		report_error("", dump, &err);
	free(run->errands);
	free(roots);
}
