/* braid cp. The copy runs on its own thread; this one shows progress and takes signals. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "commands.h"
#include "operands.h"
#include "plan.h"
#include "report.h"
#include "util.h"

enum { CLEAN_UP_MS = 5000 }; /* for partial files to be removed after a signal */

struct copy {
	struct context context;
	struct braid_url *urls;
	size_t count;
	int done_fd;
};

static void *run(void *arg)
{
	struct copy *copy = arg;

	plan_run(&copy->context, copy->urls, copy->count);
	eventfd_write(copy->done_fd, 1);
	return NULL;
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
		if (sigaction(stopping[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&watched, stopping[i]);
	sigprocmask(SIG_BLOCK, &watched, NULL);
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
	copy->context.cancelled = true;
	poll(fds, 2, CLEAN_UP_MS);
	braid_error_set(&err, BRAID_FAULT_FILES, EINTR, "interrupted before all was copied");
	err.remedy = "run the command again";
	report_error("", NULL, &err);
	sigemptyset(&one);
	sigaddset(&one, (int)info.ssi_signo);
	raise((int)info.ssi_signo);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
}

static int supervise(struct copy *copy, int signal_fd)
{
	struct pollfd fds[] = { { .fd = copy->done_fd, .events = POLLIN },
				{ .fd = signal_fd, .events = POLLIN } };
	pthread_t thread;
	int rc = -pthread_create(&thread, NULL, run, copy);

	if (rc < 0)
		return rc;
	while (poll(fds, 2, PROGRESS_PERIOD_MS) <= 0 || !fds[0].revents) {
		if (fds[1].revents)
			interrupt(copy, fds);
		progress_tick(copy->context.progress);
	}
	pthread_join(thread, NULL);
	progress_finish(copy->context.progress);
	return 0;
}

static void start(struct copy *copy, const struct options *options)
{
	struct progress progress;
	struct braid_error err;
	int signal_fd = watch_signals();

	if (options->json && copy->urls[copy->count - 1].scheme == BRAID_SCHEME_STDIO)
		report_configure(stderr, options->quiet);
	progress_init(&progress, options->quiet);
	context_init(&copy->context, options);
	copy->context.copies = true;
	copy->context.progress = &progress;
	copy->done_fd = eventfd(0, EFD_CLOEXEC);
	int rc = signal_fd < 0 || copy->done_fd < 0 ? braid_errno() : supervise(copy, signal_fd);

	if (braid_file_error(&err, rc, "start the copy") < 0)
		report_error("", NULL, &err);
	context_dispose(&copy->context);
}

void command_cp(const struct options *options)
{
	struct copy copy = { .count = (size_t)options->count, .urls = operands_parse(options) };

	if (copy.urls && plan_check(copy.urls, copy.count))
		start(&copy, options);
	operands_free(copy.urls, options);
}
