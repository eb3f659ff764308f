#include "allocator.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "error.h"

/* A sanitizer allocates before it is ready to watch. */
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

/* The function that would have been called: libc's, a sanitizer's, or a preloaded one. */
#define NEXT(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic next;                                                         \
		if (!next)                                                                         \
			next = dlsym(RTLD_NEXT, #name);                                            \
		(typeof(name) *)(void *)next;                                                      \
	})

static void (*farewell)(void);

UNWATCHED static void *insist(void *block, bool wanted)
{
	static pthread_mutex_t speaker = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

	/* Other threads wait here for the end. The last words may fail to allocate in their turn.
	 */
	if (block || !wanted || !farewell || pthread_mutex_lock(&speaker) != 0)
		return block;
	farewell();
	_exit(BRAID_FAULT_FILES);
}

UNWATCHED void *malloc(size_t size)
{
	return insist(NEXT(malloc)(size), size);
}

UNWATCHED void *calloc(size_t nmemb, size_t size)
{
	return insist(NEXT(calloc)(nmemb, size), nmemb && size);
}

UNWATCHED void *realloc(void *ptr, size_t size)
{
	return insist(NEXT(realloc)(ptr, size), size);
}

UNWATCHED void *aligned_alloc(size_t alignment, size_t size)
{
	return insist(NEXT(aligned_alloc)(alignment, size), size);
}

void braid_allocator_guard(void (*last_words)(void))
{
	farewell = last_words;
}
