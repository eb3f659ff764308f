/* Preloaded, this gives a data race to whichever process flushes a file. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flushes;

static void *count(void *arg)
{
	flushes++;
	return nullptr;
}

int fsync(int fd)
{
	pthread_t thread;

	if (pthread_create(&thread, nullptr, count, nullptr) == 0) {
		count(nullptr);
		pthread_join(thread, nullptr);
	}
	return (int)syscall(SYS_fsync, fd);
}
