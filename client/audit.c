#include "audit.h"

#include <inttypes.h>
#include <string.h>

#include "gridftp.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

static constexpr size_t STRETCH_MIN = 32 * BRAID_MIB;
static constexpr size_t STRETCH_MAX = 2048 * BRAID_MIB;

/* Servers tell times in whole seconds. After this long, a change to the source gives it a new one.
 */
enum { START_MS = 1000 };

static int blame(const struct witness *witness, int rc, struct braid_error *err)
{
	return witness->remote ? endpoint_blame(&witness->remote->endpoint, rc, err) : rc;
}

int witness_ask_sum(const struct witness *witness, enum braid_algorithm algorithm,
		    struct braid_range range, struct braid_error *err)
{
	int64_t len = range.end == INT64_MAX ? -1 : (int64_t)(range.end - range.start);

	return witness->remote ? blame(witness,
				       control_send(&witness->remote->control, err,
						    "CKSM %s %" PRIu64 " %" PRId64 " %s",
						    braid_algorithm_name(algorithm), range.start,
						    len, witness->path),
				       err)
			       : 0;
}

int witness_hear_sum(const struct witness *witness, enum braid_algorithm algorithm,
		     char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	struct control *control = &witness->remote->control;
	int rc = control->owed ? control_finish(control, CONTROL_FOREVER, err) : 0;

	if (rc == 0 && !braid_checksum_normalize(algorithm, control_answer(control), text))
		rc = braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO,
				"the server gave no checksum: %s", control->text);
	return blame(witness, rc, err);
}

int witness_size(const struct witness *witness, uint64_t *size, struct braid_error *err)
{
	struct control *control = &witness->remote->control;
	int rc = control_run(control, err, "SIZE %s", witness->path);
	const char *digits = rc == 0 ? control_answer(control) : "";

	if (rc == 0 && !braid_scan_number(&digits, 10, INT64_MAX, size))
		rc = braid_fail(err, BRAID_FAULT_INTEGRITY, EPROTO, "the server gave no size");
	return blame(witness, rc, err);
}

static int sum_here(const struct witness *witness, enum braid_algorithm algorithm,
		    struct braid_range range, char text[BRAID_SUM_TEXT], struct braid_error *err)
{
	if (witness->sum) {
		snprintf(text, BRAID_SUM_TEXT, "%s", witness->sum);
		return 0;
	}
	return braid_file_error(err,
				braid_checksum_file(witness->fd, algorithm, range.start,
						    range.end - range.start, nullptr, text),
				"read the file for its checksum");
}

int compare_sums(const struct comparison *comparison, struct braid_range range,
		 struct braid_error *err)
{
	const struct witness *ends[] = { &comparison->source, &comparison->target };
	enum braid_algorithm algorithm = comparison->algorithm;
	char sums[2][BRAID_SUM_TEXT];
	int rc = 0;

	if (algorithm == BRAID_ALGORITHMS || range.start == range.end)
		return 0;
	for (int i = 0; i < 2 && rc == 0; i++)
		rc = witness_ask_sum(ends[i], algorithm, range, err);
	for (int i = 0; i < 2 && rc == 0; i++)
		rc = ends[i]->remote ? 0 : sum_here(ends[i], algorithm, range, sums[i], err);
	for (int i = 0; i < 2; i++)
		if (ends[i]->remote)
			rc = rc < 0 ? control_finish_all(&ends[i]->remote->control, rc, err)
				    : witness_hear_sum(ends[i], algorithm, sums[i], err);
	if (rc < 0 || strcmp(sums[0], sums[1]) == 0)
		return rc;
	return braid_fail(err, BRAID_FAULT_INTEGRITY, EBADMSG,
			  "the %s checksums differ: %s at the source and %s at the target",
			  braid_algorithm_name(algorithm), sums[0], sums[1]);
}

void audit_init(struct audit *audit, const struct comparison *comparison, const struct item *item)
{
	*audit = (struct audit){ .comparison = *comparison,
				 .item = item,
				 .started_ms = braid_now_ms(),
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER };
}

/* Compares stretches until the audit ends and none is left. Near the end they get short, so that
 * two threads finish together. */
static void compare_stretches(struct audit *audit, const struct comparison *comparison)
{
	struct braid_error ignored;

	pthread_mutex_lock(&audit->lock);
	while (!audit->failed && !(audit->ending && audit->next == audit->ready)) {
		uint64_t waiting = audit->ready - audit->next;
		uint64_t len = MIN(waiting, MAX(STRETCH_MIN, MIN(waiting / 2, STRETCH_MAX)));
		struct braid_range stretch = { audit->next, audit->next + len };

		if (len < STRETCH_MIN && !audit->ending) {
			pthread_cond_wait(&audit->changed, &audit->lock);
			continue;
		}
		audit->next = stretch.end;
		pthread_mutex_unlock(&audit->lock);
		int rc = compare_sums(comparison, stretch, &ignored);

		pthread_mutex_lock(&audit->lock);
		audit->failed |= rc < 0;
	}
	pthread_mutex_unlock(&audit->lock);
}

static void *run_aside(void *arg)
{
	struct audit *audit = arg;
	struct gridftp *source = audit->aside.source.remote, *target = audit->aside.target.remote;
	struct braid_error ignored;
	int rc = source && target
			 ? endpoint_connect_both(&source->endpoint, &target->endpoint, &ignored)
			 : gridftp_connect(&(source ? source : target)->endpoint, &ignored);

	if (rc == 0)
		compare_stretches(audit, &audit->aside);
	return nullptr;
}

/* Gives the witness a login of its own. A server that keeps partial files does not show them. */
static bool step_aside(struct witness *witness, bool is_target)
{
	const struct features *features = witness->remote ? &witness->remote->features : nullptr;

	if (!features)
		return !witness->sum;
	return !features->dcache && !(is_target && (features->braid || features->dsi)) &&
	       (witness->remote = gridftp_aide(witness->remote, 0));
}

static bool start(struct audit *audit)
{
	const struct item *item = audit->item;
	uint64_t elapsed_ms = braid_now_ms() - audit->started_ms;

	/* A login must have the time to pay for itself. */
	if (audit->comparison.algorithm == BRAID_ALGORITHMS || !S_ISREG(item->mode) ||
	    item->in_place || !item->has_mtime || item->size == BRAID_SIZE_UNKNOWN ||
	    item->size < 4 * STRETCH_MIN || elapsed_ms < START_MS ||
	    item->moved > item->expected / 2)
		return false;
	audit->aside = audit->comparison;
	return step_aside(&audit->aside.source, false) && step_aside(&audit->aside.target, true) &&
	       pthread_create(&audit->thread, nullptr, run_aside, audit) == 0;
}

void audit_note(struct audit *audit, const struct braid_ranges *arrived)
{
	if (!audit || braid_ranges_merge(&audit->arrived, arrived) < 0 ||
	    !(audit->running = audit->running || start(audit)))
		return;
	pthread_mutex_lock(&audit->lock);
	audit->ready = braid_ranges_gap(&audit->arrived, 0, audit->item->size).start;
	pthread_cond_signal(&audit->changed);
	pthread_mutex_unlock(&audit->lock);
}

void audit_note_marker(struct audit *audit, const char *text)
{
	struct braid_ranges news = {};

	if (braid_ftp_parse_ranges(text + strcspn(text, "0123456789"), &news) == 0)
		audit_note(audit, &news);
	braid_ranges_dispose(&news);
}

/* Stretches that were read at different times vouch for the file only if it has not changed. */
static bool source_is_unchanged(const struct audit *audit)
{
	const struct witness *source = &audit->comparison.source;
	struct braid_error ignored;
	struct braid_entry entry;

	return !source->remote ||
	       (source->remote->endpoint.ops->stat(&source->remote->endpoint, source->path, &entry,
						   &ignored) == 0 &&
		entry.size == audit->item->size && entry.mtime.tv_sec == audit->item->mtime.tv_sec);
}

int audit_finish(struct audit *audit, struct braid_range range, int rc, struct braid_error *err)
{
	braid_ranges_dispose(&audit->arrived);
	if (audit->running) {
		pthread_mutex_lock(&audit->lock);
		audit->ready = audit->item->size;
		audit->ending = true;
		audit->failed |= rc < 0;
		pthread_cond_signal(&audit->changed);
		pthread_mutex_unlock(&audit->lock);
		compare_stretches(audit, &audit->comparison);
		pthread_join(audit->thread, nullptr);
	}
	if (rc < 0 || (audit->running && !audit->failed && source_is_unchanged(audit)))
		return rc;
	return compare_sums(&audit->comparison, range, err);
}
