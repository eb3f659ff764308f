#include "cm/shares.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sched/growth.h"
#include "util.h"

static constexpr double PERIOD_SECONDS = (double)BRAID_SHARE_PERIOD_MS / 1000;
/* A job's grant is its part times this, less its lead in seconds. The margin lets the total grow,
 * and a job that always takes all it may settles at a lead that gives it just its part. */
static constexpr double MARGIN = 1.125;
static constexpr double LEAD_MAX_SECONDS = 1.0;
/* Below this much of the most that the path has carried, some of it is going unused. */
static constexpr double FULL = 0.93;
/* In a period, a grant falls to no less than the first of itself, or the second for a while after a
 * loan has paid that will never be repaid. */
static constexpr double FALL = 0.88;
static constexpr double GENTLE_FALL = 0.99;
/* While part of the path is unused, the jobs that are held get this much of the total more in each
 * period. If a trial of that adds less than GAIN, the path is full after all. */
static constexpr double LOAN = 0.02;
static constexpr double GAIN = 1.05;
/* The job that is behind may be unable to show that the path has grown. So now and then the others
 * get this much of the total more. That skews the split, so it is brief unless it adds GAIN. */
static constexpr double PULSE = 0.1;
static constexpr double RATE_MIN = 16384.0;
static constexpr double RATE_MAX = 1e13;

enum {
	SILENT_PERIODS = 5, /* after which a job counts as sending nothing */
	TRIAL_PERIODS = 7,
	GENTLE_PERIODS = 20,
	PULSE_PERIODS = 4,	 /* and two round trips */
	CALM_PERIODS = 100,	 /* from one pulse to the next */
	FIRST_CALM_PERIODS = 15, /* lest slow start pass for its effect */
	MEMORY_MS = 600000,	 /* for a path that no job uses */
	IDLE_PATHS_MAX = 1024,
};

struct braid_share_path {
	LIST_ENTRY(braid_share_path) entry;
	LIST_HEAD(, braid_share_job) jobs;
	uint8_t host[16];
	double total, peak; /* smoothed; the most that it is known to carry */
	double trial_least; /* the total's, in this trial */
	double unpulsed;    /* the total before the last pulse */
	unsigned trial_periods, gentle_periods;
	unsigned pulse_periods, calm_periods; /* left of this one; until the next */
	uint32_t rtt_us, streams;
	uint64_t left_ms;
};

static struct braid_share_path *find_path(struct braid_shares *shares, const uint8_t host[16])
{
	struct braid_share_path *path;

	LIST_FOREACH (path, &shares->paths, entry)
		if (memcmp(path->host, host, sizeof(path->host)) == 0)
			return path;
	path = calloc(1, sizeof(*path));
	if (!path)
		return nullptr;
	memcpy(path->host, host, sizeof(path->host));
	path->calm_periods = FIRST_CALM_PERIODS;
	LIST_INSERT_HEAD(&shares->paths, path, entry);
	return path;
}

static void tell_of_path(struct braid_share_job *job)
{
	job->grant.path_rate = (uint64_t)job->path->peak;
	job->grant.rtt_us = job->path->rtt_us;
	job->grant.streams = job->path->streams;
}

/* Where others are sending, a new job starts at its part, so that its slow start does not cost them
 * a buffer's worth of packets. */
static uint64_t first_grant(const struct braid_share_job *job)
{
	double own = MIN(job->report.weight, job->allowed), others = 0;
	const struct braid_share_job *other;

	LIST_FOREACH (other, &job->path->jobs, entry)
		others += other != job && other->report.hungry ? other->weight : 0;
	return others > 0 ? (uint64_t)MAX(MARGIN * job->path->peak * own / (own + others), RATE_MIN)
			  : 0;
}

int braid_shares_report(struct braid_shares *shares, struct braid_share_job *job,
			const struct braid_share_report *report)
{
	bool first = !job->path;

	if (report->version != BRAID_SHARE_VERSION || report->weight < 1 ||
	    report->weight > BRAID_SHARE_WEIGHT_MAX || (double)report->rate > RATE_MAX ||
	    report->streams > BRAID_GROWTH_MAX ||
	    (!first && memcmp(job->path->host, report->host, sizeof(report->host)) != 0))
		return -EPROTO;
	if (first && !(job->path = find_path(shares, report->host)))
		return -ENOMEM;
	job->report = *report;
	job->silent_periods = 0;
	if (first) {
		LIST_INSERT_HEAD(&job->path->jobs, job, entry);
		job->grant.rate = first_grant(job);
		tell_of_path(job);
	}
	if (report->rtt_us)
		job->path->rtt_us = report->rtt_us;
	if (report->streams)
		job->path->streams = report->streams;
	return 0;
}

void braid_shares_leave(struct braid_share_job *job, uint64_t now_ms)
{
	if (!job->path)
		return;
	LIST_REMOVE(job, entry);
	job->path->left_ms = now_ms;
	job->path = nullptr;
}

/* The jobs of one user that want more are scaled down together to what the user is allowed. */
static void weigh(struct braid_share_path *path)
{
	struct braid_share_job *job, *other;

	LIST_FOREACH (job, &path->jobs, entry)
		job->weight = 0;
	LIST_FOREACH (job, &path->jobs, entry) {
		double asked = 0;

		if (job->weight > 0)
			continue;
		for (other = job; other; other = LIST_NEXT(other, entry))
			if (other->user == job->user && other->report.hungry)
				asked += MIN(other->report.weight, job->allowed);
		for (other = job; other; other = LIST_NEXT(other, entry))
			if (other->user == job->user)
				other->weight = MIN(other->report.weight, job->allowed) *
						(asked > job->allowed ? job->allowed / asked : 1);
	}
}

struct survey {
	double total;
	double level; /* bytes a second for each weight, among the hungry; 0 if there is none */
	double least_lead, most_lead; /* among them too */
	double limited_weight;
	bool held;
};

static struct survey take_reports(struct braid_share_path *path)
{
	double hungry_rate = 0, hungry_weight = 0;
	struct survey survey = {};
	struct braid_share_job *job;

	LIST_FOREACH (job, &path->jobs, entry) {
		if (++job->silent_periods > SILENT_PERIODS)
			job->report.rate = job->report.hungry = job->report.held = 0;
	}
	weigh(path);
	LIST_FOREACH (job, &path->jobs, entry) {
		job->rate += ((double)job->report.rate - job->rate) / 2;
		job->lead += (double)job->report.rate * PERIOD_SECONDS / job->weight;
		survey.total += job->rate;
		survey.held |= job->report.held;
		survey.limited_weight += job->grant.rate || job->report.held ? job->weight : 0;
		if (!job->report.hungry)
			continue;
		if (hungry_weight == 0 || job->lead < survey.least_lead)
			survey.least_lead = job->lead;
		survey.most_lead = MAX(survey.most_lead, job->lead);
		hungry_rate += job->rate;
		hungry_weight += job->weight;
	}
	survey.level = hungry_weight > 0 ? hungry_rate / hungry_weight : 0;
	return survey;
}

/* After a passing dip, as when BBR probes, the job that is behind takes its part back at once. */
static void reward_loan(struct braid_share_path *path, const struct survey *survey)
{
	if (survey->most_lead - survey->least_lead >= LEAD_MAX_SECONDS * survey->level)
		path->gentle_periods = GENTLE_PERIODS;
}

/* A pulse that has raised the total is kept, and the next follows at once. */
static void time_pulse(struct braid_share_path *path, const struct survey *survey, bool slack)
{
	unsigned periods = PULSE_PERIODS + 2 * path->rtt_us / (BRAID_SHARE_PERIOD_MS * 1000);
	bool paid = path->pulse_periods > 0 && survey->total >= GAIN * path->unpulsed;
	struct braid_share_job *job;

	path->pulse_periods -= path->pulse_periods > 0;
	if (!paid && (slack || !survey->held || path->calm_periods-- > 0))
		return;
	LIST_FOREACH (job, &path->jobs, entry)
		job->pulse = 0;
	if (paid)
		reward_loan(path, survey);
	path->unpulsed = MAX(survey->total, path->total);
	path->pulse_periods = periods;
	path->calm_periods = CALM_PERIODS;
}

/* Returns whether part of the path is taken to be unused. */
static bool estimate(struct braid_share_path *path, const struct survey *survey)
{
	path->total += (survey->total - path->total) / 4;
	path->peak = MAX(path->peak, path->total);
	path->gentle_periods -= path->gentle_periods > 0;
	if (survey->total >= FULL * path->peak) {
		if (path->trial_periods > 0)
			reward_loan(path, survey);
		path->trial_periods = 0;
		return false;
	}
	/* A trial counts from the bottom, since grants that were cut take a while to show. */
	if (path->trial_periods++ == 0 || survey->total < path->trial_least / GAIN)
		path->trial_periods = 1;
	if (path->trial_periods == 1 || survey->total < path->trial_least)
		path->trial_least = survey->total;
	if (path->trial_periods <= TRIAL_PERIODS)
		return true;
	path->trial_periods = 0;
	if (survey->total >= GAIN * path->trial_least) {
		reward_loan(path, survey);
	} else if (survey->level > 0) { /* jobs that want no more say nothing of the path */
		path->peak = path->total;
	}
	return true;
}

static void share_out(struct braid_share_path *path)
{
	struct survey survey = take_reports(path);
	bool slack = estimate(path, &survey);
	struct braid_share_job *job;

	time_pulse(path, &survey, slack);
	LIST_FOREACH (job, &path->jobs, entry) {
		double last = job->grant.rate ? MIN((double)job->grant.rate - job->pulse,
						    MARGIN * job->rate)
					      : job->rate;

		/* A job that sends less than it may saves up nothing. */
		job->lead =
			MIN(MAX(job->lead - survey.least_lead, 0), LEAD_MAX_SECONDS * survey.level);
		job->grant.rate = 0;
		tell_of_path(job);
		if (job->lead == 0)
			continue;
		double part = job->weight * (MARGIN * survey.level - job->lead);
		double stake =
			job->report.held ? survey.total * job->weight / survey.limited_weight : 0;
		double eased = slack ? last + LOAN * stake
				     : last * (path->gentle_periods ? GENTLE_FALL : FALL);

		job->pulse = path->pulse_periods ? PULSE * stake : 0;
		job->grant.rate =
			(uint64_t)MIN(MAX(MAX(part, eased) + job->pulse, RATE_MIN), RATE_MAX);
	}
}

void braid_shares_step(struct braid_shares *shares, uint64_t now_ms)
{
	unsigned idle = 0;

	for (struct braid_share_path *path = LIST_FIRST(&shares->paths), *next; path; path = next) {
		next = LIST_NEXT(path, entry);
		if (!LIST_EMPTY(&path->jobs)) {
			share_out(path);
		} else if (now_ms - path->left_ms > MEMORY_MS || ++idle > IDLE_PATHS_MAX) {
			LIST_REMOVE(path, entry);
			free(path);
		}
	}
}

void braid_shares_dispose(struct braid_shares *shares)
{
	braid_shares_step(shares, UINT64_MAX);
}
