/* The worker threads that move data. One engine serves all the links of a process. */
#pragma once

struct braid_engine;

/* Workers start when streams need them, up to one for each usable core. They block all signals.
 * Returns null without memory. */
struct braid_engine *braid_engine_new(void);
/* Every link must have been freed. Takes null. */
void braid_engine_free(struct braid_engine *engine);

unsigned braid_engine_cores(const struct braid_engine *engine);

/* libuv aborts if it lacks descriptors for a process's first loop. A program that calls this while
 * it has one thread gets an error instead. */
int braid_engine_prepare(void);
