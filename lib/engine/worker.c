#include "engine/worker.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "error.h"
#include "store/file.h"

enum { WORKERS_MAX = 32, LOOP_FDS = 6 };

struct braid_engine {
	pthread_mutex_t lock;
	unsigned cores, started;
	struct braid_worker *workers[WORKERS_MAX];
};

static void unqueue(struct braid_task *task)
{
	TAILQ_REMOVE(&task->worker->ready, task, entry);
	task->worker->ready_count--;
	task->queued = false;
}

static void run_ready(uv_async_t *wakeup)
{
	struct braid_worker *worker = wakeup->data;

	pthread_mutex_lock(&worker->lock);
	/* A task that wakes itself waits for the next turn of the loop, behind the sockets. */
	for (size_t left = worker->ready_count; left > 0 && worker->ready_count > 0; left--) {
		struct braid_task *task = TAILQ_FIRST(&worker->ready);

		unqueue(task);
		pthread_mutex_unlock(&worker->lock);
		task->run(task);
		pthread_mutex_lock(&worker->lock);
	}
	if (worker->stopping)
		uv_close((uv_handle_t *)wakeup, nullptr);
	pthread_mutex_unlock(&worker->lock);
}

static void *run_loop(void *arg)
{
	struct braid_worker *worker = arg;

	uv_run(&worker->loop, UV_RUN_DEFAULT);
	return nullptr;
}

/* The mask is inherited, since ASan ignores one that is given in the thread's attributes. */
int braid_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all, own;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &own);
	int rc = -pthread_create(thread, nullptr, run, arg);

	pthread_sigmask(SIG_SETMASK, &own, nullptr);
	return rc;
}

static int start_loop(struct braid_worker *worker)
{
	int rc = uv_loop_init(&worker->loop);

	if (rc < 0)
		return rc;
	worker->wakeup.data = worker;
	rc = uv_async_init(&worker->loop, &worker->wakeup, run_ready);
	if (rc == 0 && (rc = braid_thread_start(&worker->thread, run_loop, worker)) < 0) {
		uv_close((uv_handle_t *)&worker->wakeup, nullptr);
		uv_run(&worker->loop, UV_RUN_DEFAULT);
	}
	if (rc < 0)
		uv_loop_close(&worker->loop);
	return rc;
}

static void free_worker(struct braid_worker *worker)
{
	close(worker->pipe[0]);
	close(worker->pipe[1]);
	free(worker); /* and its chunk */
}

static int add_worker(struct braid_engine *engine)
{
	static_assert(sizeof(struct braid_worker) <= BRAID_HEADROOM,
		      "the chunk follows the worker");
	struct braid_worker *worker =
		aligned_alloc(BRAID_HEADROOM, 2 * BRAID_HEADROOM + BRAID_CHUNK);

	if (!worker)
		return -ENOMEM;
	*worker = (struct braid_worker){ .lock = PTHREAD_MUTEX_INITIALIZER,
					 .running = PTHREAD_MUTEX_INITIALIZER,
					 .chunk = (uint8_t *)worker + 2 * BRAID_HEADROOM,
					 .pipe = { -1, -1 } };
	TAILQ_INIT(&worker->ready);
	int rc = pipe2(worker->pipe, O_CLOEXEC) < 0 ? braid_errno() : start_loop(worker);

	if (rc < 0) {
		free_worker(worker);
		return rc;
	}
	braid_file_widen_pipe(worker->pipe[0]);
	engine->workers[engine->started++] = worker;
	return 0;
}

int braid_engine_prepare(void)
{
	int fds[LOOP_FDS], count = 0;
	uv_loop_t loop;

	while (count < LOOP_FDS && (fds[count] = dup(STDERR_FILENO)) >= 0)
		count++;
	int rc = count < LOOP_FDS ? braid_errno() : 0;

	while (count > 0)
		close(fds[--count]);
	if (rc == 0 && (rc = uv_loop_init(&loop)) == 0)
		uv_loop_close(&loop);
	return rc;
}

struct braid_engine *braid_engine_new(void)
{
	struct braid_engine *engine = malloc(sizeof(*engine));
	unsigned cores = uv_available_parallelism();

	if (engine)
		*engine = (struct braid_engine){ .lock = PTHREAD_MUTEX_INITIALIZER,
						 .cores = MIN(cores, WORKERS_MAX) };
	return engine;
}

void braid_engine_free(struct braid_engine *engine)
{
	for (unsigned i = 0; engine && i < engine->started; i++) {
		struct braid_worker *worker = engine->workers[i];

		pthread_mutex_lock(&worker->lock);
		worker->stopping = true;
		uv_async_send(&worker->wakeup);
		pthread_mutex_unlock(&worker->lock);
		pthread_join(worker->thread, nullptr);
		uv_loop_close(&worker->loop);
		free_worker(worker);
	}
	free(engine);
}

unsigned braid_engine_cores(const struct braid_engine *engine)
{
	return engine->cores;
}

int braid_task_assign(struct braid_task *task, struct braid_engine *engine, unsigned load)
{
	struct braid_worker *best = nullptr;
	int rc = 0;

	pthread_mutex_lock(&engine->lock);
	for (unsigned i = 0; i < engine->started; i++)
		if (!best || engine->workers[i]->load < best->load)
			best = engine->workers[i];
	if ((!best || (load > 0 && best->load > 0 && engine->started < engine->cores)) &&
	    (rc = add_worker(engine)) == 0)
		best = engine->workers[engine->started - 1];
	if (best)
		best->load += load;
	pthread_mutex_unlock(&engine->lock);
	task->worker = best;
	return best ? 0 : rc;
}

void braid_task_wake(struct braid_task *task)
{
	struct braid_worker *worker = task->worker;

	pthread_mutex_lock(&worker->lock);
	if (!task->queued) {
		task->queued = true;
		TAILQ_INSERT_TAIL(&worker->ready, task, entry);
		worker->ready_count++;
	}
	pthread_mutex_unlock(&worker->lock);
	uv_async_send(&worker->wakeup);
}

void braid_task_retire(struct braid_task *task, unsigned load)
{
	pthread_mutex_lock(&task->worker->lock);
	if (task->queued)
		unqueue(task);
	pthread_mutex_unlock(&task->worker->lock);
	task->worker->load -= load;
}
