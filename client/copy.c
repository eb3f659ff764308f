/* braid cp and braid sync. The copy runs on its own thread; this one shows progress and takes
 * signals. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "commands.h"
#include "copy.h"
#include "operands.h"
#include "report.h"
#include "shard.h"
#include "util.h"

enum { CLEAN_UP_MS = 5000 }; /* for partial files to be put away after a signal */

struct supervised {
	struct copy *copy;
	void (*run)(struct copy *copy);
	void (*tick)(struct copy *copy);
	int done_fd;
};

static void *run_supervised(void *arg)
{
	struct supervised *supervised = arg;

	supervised->run(supervised->copy);
	eventfd_write(supervised->done_fd, 1);
	return nullptr;
}

/* Blocked before any thread starts, so that all inherit it. A closed pipe becomes EPIPE. */
static int watch_signals(void)
{
	static const int stopping[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action;
	sigset_t watched;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&watched);
	for (size_t i = 0; i < BRAID_COUNT(stopping); i++)
		if (sigaction(stopping[i], nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&watched, stopping[i]);
	sigprocmask(SIG_BLOCK, &watched, nullptr);
	return signalfd(-1, &watched, SFD_CLOEXEC);
}

/* Dies of the signal, as a shell expects, after a moment for cleaning up or at a second one. */
static void interrupt(struct copy *copy, struct pollfd fds[2])
{
	struct signalfd_siginfo info = { .ssi_signo = SIGINT };
	struct braid_error err;
	sigset_t one;

	if (read(fds[1].fd, &info, sizeof(info)) < 0)
		return;
	copy->client.context.cancelled = true;
	poll(fds, 2, CLEAN_UP_MS);
	braid_error_set(&err, BRAID_FAULT_FILES, EINTR, "interrupted before all was copied");
	err.remedy = "run the command again, which resumes";
	report_error("", nullptr, &err);
	sigemptyset(&one);
	sigaddset(&one, (int)info.ssi_signo);
	raise((int)info.ssi_signo);
	sigprocmask(SIG_UNBLOCK, &one, nullptr);
}

static int supervise(struct supervised *supervised, int signal_fd)
{
	struct pollfd fds[] = { { .fd = supervised->done_fd, .events = POLLIN },
				{ .fd = signal_fd, .events = POLLIN } };
	struct copy *copy = supervised->copy;
	pthread_t thread;
	int rc = -pthread_create(&thread, nullptr, run_supervised, supervised);

	if (rc < 0)
		return rc;
	/* A signal from the terminal also ends ssh, so the job may be the first to notice. */
	while (poll(fds, 2, PROGRESS_PERIOD_MS) <= 0 || fds[1].revents || !fds[0].revents) {
		if (fds[1].revents)
			interrupt(copy, fds);
		supervised->tick(copy);
	}
	pthread_join(thread, nullptr);
	copy_tell_losses(copy);
	return 0;
}

void copy_supervise(struct copy *copy, void (*run)(struct copy *copy),
		    void (*tick)(struct copy *copy))
{
	int signal_fd = watch_signals();
	struct supervised supervised = { copy, run, tick, eventfd(0, EFD_CLOEXEC) };
	struct braid_error err;
	int rc = signal_fd < 0 || supervised.done_fd < 0 ? braid_errno()
							 : supervise(&supervised, signal_fd);

	if (braid_file_error(&err, rc, "start the copy") < 0)
		report_error("", nullptr, &err);
}

static void run_command(struct copy *copy)
{
	copy_run(copy);
	copy->unfinished |= copy->client.context.cancelled;
	copy_close_failures(copy);
	copy_close_trace(copy);
}

static void show_progress(struct copy *copy)
{
	progress_tick(&copy->progress);
}

static void start(struct copy *copy)
{
	const struct options *options = copy->client.options;

	if (options->json && copy->client.context.order.to_stdout)
		report_configure(stderr, options->quiet);
	progress_init(&copy->progress, &copy->client.context, options->quiet);
	copy->progress.names_controls = *options->congestion.name;
	copy_supervise(copy, run_command, show_progress);
	progress_finish(&copy->progress);
}

static void copy_or_sync(const struct options *options, bool sync)
{
	struct copy whole = { .urls = operands_parse(options), .count = (size_t)options->count },
		    *copy = &whole;
	struct shard shard = {};

	client_init(&copy->client, options);
	copy->client.context.order.sync = sync;
	if (copy->urls && shard_find(copy, &shard) && copy_prepare(copy)) {
		copy->client.context.order.shard = shard;
		start(copy);
	}
	if (copy->failures)
		fclose(copy->failures);
	braid_spool_dispose(&copy->selection.names);
	client_dispose(&copy->client);
	operands_free(copy->urls, options);
}

void command_cp(const struct options *options)
{
	copy_or_sync(options, false);
}

void command_sync(const struct options *options)
{
	copy_or_sync(options, true);
}
