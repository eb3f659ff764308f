/* Inside the engine: a thread with a libuv loop, and the tasks that other threads hand it. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <uv.h>

#include "engine/engine.h"
#include "util.h"

/* Bytes that are read, summed, encrypted and written in one go: enough to make system calls cheap,
 * and little enough to stay in the core's cache from the first step to the last. */
static constexpr size_t BRAID_CHUNK = 256 * BRAID_KIB;
static constexpr size_t BRAID_HEADROOM = 4 * BRAID_KIB;

struct braid_task {
	void (*run)(struct braid_task *task);
	struct braid_worker *worker;
	bool queued;
	TAILQ_ENTRY(braid_task) entry;
};

struct braid_worker {
	uv_loop_t loop;
	uv_async_t wakeup;
	pthread_t thread;
	atomic_uint load;

	pthread_mutex_t lock;
	TAILQ_HEAD(, braid_task) ready;
	size_t ready_count;
	bool stopping;

	pthread_mutex_t running; /* held for a task, by the worker or by a thread in its place */
	/* For the running task, and empty between tasks: */
	uint8_t *chunk; /* BRAID_CHUNK bytes, after BRAID_HEADROOM more for a header */
	int pipe[2];	/* for splice */
};

/* Gives a task to the worker with the least load. Only tasks that move data add to that. */
int braid_task_assign(struct braid_task *task, struct braid_engine *engine, unsigned load);
/* Has task->run called soon on its worker. Any thread may call it. */
void braid_task_wake(struct braid_task *task);
/* Undoes the assignment. Called on the task's worker, once nothing can wake it any more. */
void braid_task_retire(struct braid_task *task, unsigned load);

/* Starts a thread that blocks all signals. */
int braid_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);
