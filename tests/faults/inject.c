/* Preloaded into a program, this fails or holds the Nth call of a kind, counted over all its
 * threads and forks, and records what it does to files. It shares the file BRAID_FAULTS with
 * __init__.py, which has the same structures. BRAID_FAULTS_END picks the plan. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum kind { WRITE, FLUSH, CLOSE, READ, LOOK, NAME, OPEN, THREAD, MEMORY, KINDS };
enum { EVENTS_MAX = 1 << 16 };

struct plan {
	_Atomic int64_t kinds; /* a bit for each that counts down */
	_Atomic int64_t countdown;
	int64_t error;	 /* or 0, to wait until kinds is cleared */
	int64_t lasting; /* later calls meet the same */
	_Atomic int64_t hits, counts[KINDS];
	char first_hit[32];
};

struct event {
	int64_t kind, failed, thread;
	int64_t device, inode; /* inode 0 is the whole device */
	int64_t start, end;    /* an OPEN event says that the file is empty */
};

static struct board {
	struct plan plans[2];
	_Atomic int64_t event_count;
	struct event events[EVENTS_MAX];
} *board;
static struct plan *plan;
static pid_t listener;

/* Declares the stand-in for a function of libc, which NEXT then finds. */
#define WRAP(type, name, ...)                                                                      \
	type fake_##name(__VA_ARGS__) __asm__(#name);                                              \
	type fake_##name(__VA_ARGS__)
#define NEXT(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic next;                                                         \
		if (!next)                                                                         \
			next = dlsym(RTLD_NEXT, #name);                                            \
		(typeof(fake_##name) *)(void *)next;                                               \
	})
#define UNLESS(fails, failure, name, ...) ((fails) ? (failure) : NEXT(name)(__VA_ARGS__))
#define TRY(kind, name, ...) UNLESS(strikes(kind, #name), -1, name, __VA_ARGS__)
#define TRY_ON(fd, kind, name, ...)                                                                \
	UNLESS(identify(fd).inode &&strikes(kind, #name), -1, name, __VA_ARGS__)
#define TRY_NEW(kind, name, ...) UNLESS(strikes(kind, #name), nullptr, name, __VA_ARGS__)

[[gnu::constructor]] static void attach(void)
{
	const char *path = getenv("BRAID_FAULTS"), *end = getenv("BRAID_FAULTS_END");
	int fd = path && end ? open(path, O_RDWR) : -1;

	board = mmap(nullptr, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (fd < 0 || board == MAP_FAILED)
		abort();
	close(fd);
	listener = *end == '1' ? getpid() : 0;
	plan = &board->plans[listener != 0];
}

/* Whether the call is to fail, in which case errno is set. */
static bool strikes(enum kind kind, const char *function)
{
	if (!plan)
		return false;
	plan->counts[kind]++;
	int64_t left = plan->kinds & 1 << kind ? --plan->countdown : 1;

	/* A listener that can never accept again is only a server that is down. */
	if (left > 0 || (left < 0 && (!plan->lasting || getpid() == listener)))
		return false;
	if (left == 0)
		snprintf(plan->first_hit, sizeof(plan->first_hit), "%s", function);
	plan->hits++;
	if (plan->error) {
		errno = (int)plan->error;
		return true;
	}
	while (plan->kinds)
		usleep(1000);
	return false;
}

/* The inode is 0 unless fd is a regular file or a directory, and no standard stream. */
static struct event identify(int fd)
{
	int saved = errno;
	struct statx st;
	bool stored = plan && fd > STDERR_FILENO &&
		      statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &st) == 0 &&
		      (S_ISREG(st.stx_mode) || S_ISDIR(st.stx_mode));

	errno = saved;
	if (!stored)
		return (struct event){};
	return (struct event){ .device = (int64_t)st.stx_dev_major << 32 | st.stx_dev_minor,
			       .inode = (int64_t)st.stx_ino,
			       .end = (int64_t)st.stx_size };
}

/* Passes result through. */
static ssize_t record(struct event event, enum kind kind, ssize_t result)
{
	int64_t index = event.device ? board->event_count++ : EVENTS_MAX;

	event.kind = kind;
	event.thread = gettid();
	event.failed = result < 0;
	if (index < EVENTS_MAX)
		board->events[index] = event;
	return result;
}

static ssize_t wrote(int fd, off_t offset, size_t len, ssize_t result)
{
	struct event event = identify(fd);

	event.start = offset;
	event.end = offset + (result < 0 ? (ssize_t)len : result);
	return record(event, WRITE, result);
}

/* clang-format off */
WRAP(off_t, lseek64, int fd, off_t to, int whence) { return TRY_ON(fd, LOOK, lseek64, fd, to, whence); }
WRAP(int, fstat64, int fd, void *st) { return TRY_ON(fd, LOOK, fstat64, fd, st); }
WRAP(int, fstatat64, int fd, char *name, void *st, int flags) { return TRY(LOOK, fstatat64, fd, name, st, flags); }
WRAP(int, stat64, char *path, void *st) { return TRY(LOOK, stat64, path, st); }
WRAP(int, lstat64, char *path, void *st) { return TRY(LOOK, lstat64, path, st); }
WRAP(ssize_t, readlink, char *path, char *to, size_t len) { return TRY(LOOK, readlink, path, to, len); }
WRAP(ssize_t, readlinkat, int fd, char *name, char *to, size_t len) { return TRY(LOOK, readlinkat, fd, name, to, len); }
WRAP(void *, readdir64, void *dir) { return TRY_NEW(LOOK, readdir64, dir); }

WRAP(ssize_t, read, int fd, void *to, size_t len) { return TRY_ON(fd, READ, read, fd, to, len); }
WRAP(ssize_t, pread64, int fd, void *to, size_t len, off_t at) { return TRY_ON(fd, READ, pread64, fd, to, len, at); }
WRAP(ssize_t, sendfile64, int to, int fd, off_t *at, size_t len) { return TRY_ON(fd, READ, sendfile64, to, fd, at, len); }

WRAP(int, mkdir, char *path, mode_t mode) { return TRY(NAME, mkdir, path, mode); }
WRAP(int, mkdirat, int fd, char *name, mode_t mode) { return TRY(NAME, mkdirat, fd, name, mode); }
WRAP(int, rename, char *from, char *to) { return TRY(NAME, rename, from, to); }
WRAP(int, renameat, int fd, char *from, int to_fd, char *to) { return TRY(NAME, renameat, fd, from, to_fd, to); }
WRAP(int, linkat, int fd, char *from, int to_fd, char *to, int flags) { return TRY(NAME, linkat, fd, from, to_fd, to, flags); }
WRAP(int, symlinkat, char *text, int fd, char *name) { return TRY(NAME, symlinkat, text, fd, name); }
WRAP(int, unlink, char *path) { return TRY(NAME, unlink, path); }
WRAP(int, unlinkat, int fd, char *name, int flags) { return TRY(NAME, unlinkat, fd, name, flags); }
WRAP(int, fchmod, int fd, mode_t mode) { return TRY(NAME, fchmod, fd, mode); }
WRAP(int, fchmodat, int fd, char *name, mode_t mode, int flags) { return TRY(NAME, fchmodat, fd, name, mode, flags); }
WRAP(int, futimens, int fd, void *times) { return TRY(NAME, futimens, fd, times); }
WRAP(int, utimensat, int fd, char *name, void *times, int flags) { return TRY(NAME, utimensat, fd, name, times, flags); }
WRAP(int, ftruncate64, int fd, off_t size) { return TRY(WRITE, ftruncate64, fd, size); }

WRAP(int, __open64_2, char *path, int flags) { return TRY(OPEN, __open64_2, path, flags); }
WRAP(int, __openat64_2, int fd, char *name, int flags) { return TRY(OPEN, __openat64_2, fd, name, flags); }
WRAP(void *, fopen64, char *path, char *mode) { return TRY_NEW(OPEN, fopen64, path, mode); }
WRAP(void *, fopen, char *path, char *mode) { return TRY_NEW(OPEN, fopen, path, mode); }
WRAP(int, dup, int fd) { return TRY(OPEN, dup, fd); }
WRAP(int, socket, int family, int type, int protocol) { return TRY(OPEN, socket, family, type, protocol); }
WRAP(int, accept4, int fd, void *from, void *len, int flags) { return TRY(OPEN, accept4, fd, from, len, flags); }
WRAP(int, socketpair, int family, int type, int protocol, int *ends) { return TRY(OPEN, socketpair, family, type, protocol, ends); }
WRAP(int, eventfd, unsigned count, int flags) { return TRY(OPEN, eventfd, count, flags); }
WRAP(int, epoll_create1, int flags) { return TRY(OPEN, epoll_create1, flags); }
WRAP(int, signalfd, int fd, void *signals, int flags) { return TRY(OPEN, signalfd, fd, signals, flags); }

WRAP(void *, malloc, size_t size) { return TRY_NEW(MEMORY, malloc, size); }
WRAP(void *, calloc, size_t count, size_t size) { return TRY_NEW(MEMORY, calloc, count, size); }
WRAP(void *, realloc, void *old, size_t size) { return TRY_NEW(MEMORY, realloc, old, size); }
WRAP(void *, aligned_alloc, size_t step, size_t size) { return TRY_NEW(MEMORY, aligned_alloc, step, size); }
/* clang-format on */

/* libuv aborts if its one blocking pipe cannot be made. braid sees to it beforehand that there are
 * descriptors for that, which only a real limit can test. */
WRAP(int, pipe2, int *ends, int flags)
{
	Dl_info caller;
	bool spared = !(flags & O_NONBLOCK) && dladdr(__builtin_return_address(0), &caller) &&
		      strstr(caller.dli_fname, "libuv.so");

	return UNLESS(!spared && strikes(OPEN, "pipe2"), -1, pipe2, ends, flags);
}

WRAP(pid_t, fork, void)
{
	return strikes(THREAD, "fork") ? -1 : NEXT(fork)();
}

WRAP(int, pthread_create, pthread_t *thread, void *attributes, void *run, void *arg)
{
	return UNLESS(strikes(THREAD, "pthread_create"), errno, pthread_create, thread, attributes,
		      run, arg);
}

WRAP(ssize_t, write, int fd, void *data, size_t len)
{
	off_t at = identify(fd).inode ? NEXT(lseek64)(fd, 0, SEEK_CUR) : 0;

	return wrote(fd, at, len, TRY_ON(fd, WRITE, write, fd, data, len));
}

WRAP(ssize_t, pwrite64, int fd, void *data, size_t len, off_t at)
{
	return wrote(fd, at, len, TRY_ON(fd, WRITE, pwrite64, fd, data, len, at));
}

WRAP(ssize_t, splice, int from, off_t *from_at, int fd, off_t *at, size_t len, unsigned flags)
{
	off_t start = at ? *at : 0;

	return wrote(fd, start, len, TRY_ON(fd, WRITE, splice, from, from_at, fd, at, len, flags));
}

WRAP(int, fsync, int fd)
{
	return (int)record(identify(fd), FLUSH, TRY_ON(fd, FLUSH, fsync, fd));
}

WRAP(int, fdatasync, int fd)
{
	return (int)record(identify(fd), FLUSH, TRY_ON(fd, FLUSH, fdatasync, fd));
}

WRAP(int, syncfs, int fd)
{
	return (int)record((struct event){ .device = identify(fd).device }, FLUSH,
			   TRY_ON(fd, FLUSH, syncfs, fd));
}

/* The argument is an integer, a pointer or absent, and all three travel alike. */
WRAP(int, fcntl64, int fd, int command, long argument)
{
	return UNLESS(command == F_DUPFD_CLOEXEC && strikes(OPEN, "fcntl64"), -1, fcntl64, fd,
		      command, argument);
}

/* As in the kernel, the descriptor is gone even if this fails. */
WRAP(int, close, int fd)
{
	struct event event = identify(fd);
	bool written = event.inode && (NEXT(fcntl64)(fd, F_GETFL, 0) & O_ACCMODE) != O_RDONLY;
	int result = NEXT(close)(fd);

	return written && strikes(CLOSE, "close") ? (int)record(event, CLOSE, -1) : result;
}

WRAP(int, openat64, int dir_fd, char *name, int flags, mode_t mode)
{
	bool fails = strikes(OPEN, "openat64") || (flags & O_CREAT && strikes(NAME, "openat64"));
	int fd = UNLESS(fails, -1, openat64, dir_fd, name, flags, mode);
	struct event event = identify(flags & O_CREAT ? fd : -1);

	return event.end == 0 ? (int)record(event, OPEN, fd) : fd;
}

WRAP(int, open64, char *path, int flags, mode_t mode)
{
	return fake_openat64(AT_FDCWD, path, flags, mode);
}

WRAP(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
	return UNLESS(number == SYS_openat2 && strikes(OPEN, "openat2"), -1, syscall, number, a, b,
		      c, d, e, f);
}
