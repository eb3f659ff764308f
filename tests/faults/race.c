/* Preloaded, this gives a data race to whichever process flushes a file. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flushes;

static void *count(void *arg)
{
	flushes++;
	return NULL;
}

int fsync(int fd)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, count, NULL) == 0) {
		count(NULL);
		pthread_join(thread, NULL);
	}
	return (int)syscall(SYS_fsync, fd);
}
