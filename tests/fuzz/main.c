/* What libFuzzer calls. It works in the current directory: the seeds go into corpus/, each input is
 * saved as last-input before it runs, and root/ is where it is confined. */
#include <fcntl.h>
#include <locale.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int real_root, work, own_root, last_input;
static size_t seed_count;

static void write_seeds(void)
{
	mkdir("corpus", S_IRWXU);
	for (; seeds[seed_count].try; seed_count++) {
		char path[32];

		snprintf(path, sizeof(path), "corpus/seed-%zu", seed_count);
		FILE *file = fopen(path, "we");

		CHECK(file != nullptr);
		fputc((int)seed_count, file);
		fwrite(seeds[seed_count].bytes, 1, seeds[seed_count].len, file);
		CHECK(fclose(file) == 0);
	}
}

/* The symbolizer could not be started from inside root/. */
static void start_symbolizer(void)
{
	char name[64];

	__sanitizer_symbolize_pc(__builtin_return_address(0), "%f", name, sizeof(name));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	CHECK(unshare(CLONE_NEWNET | CLONE_NEWNS) == 0);
	CHECK(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
	mkdir("root", S_IRWXU);
	CHECK(mount("fuzz", "root", "tmpfs", MS_NODEV, "size=16m") == 0);
	real_root = open("/", O_PATH);
	work = open(".", O_PATH);
	own_root = open("root", O_PATH);
	last_input = open("last-input", O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
	write_seeds();
	start_symbolizer();
	CHECK(setlocale(LC_CTYPE, "C.UTF-8") != nullptr);
	signal(SIGPIPE, SIG_IGN);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	struct input input = { data + 1, size - 1, strndup((const char *)data + 1, size - 1) };

	CHECK(pwrite(last_input, data, size, 0) == (ssize_t)size &&
	      ftruncate(last_input, (off_t)size) == 0);
	CHECK(fchdir(own_root) == 0 && chroot(".") == 0);
	seeds[data[0] % seed_count].try(input);
	CHECK(fchdir(real_root) == 0 && chroot(".") == 0 && fchdir(work) == 0);
	free(input.text);
	return 0;
}
