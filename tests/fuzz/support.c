#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz.h"

uint8_t take_byte(struct input *input)
{
	uint8_t byte;

	take_bytes(input, &byte, 1);
	return byte;
}

void take_bytes(struct input *input, void *out, size_t len)
{
	size_t taken = MIN(len, input->len);

	memcpy(memset(out, 0, len), input->bytes, taken);
	input->bytes += taken;
	input->len -= taken;
}

int split_arguments(char *text, char *argv[WORDS_MAX])
{
	int argc = 0;

	argv[argc++] = "program";
	while (text && argc < WORDS_MAX - 1)
		argv[argc++] = strsep(&text, "\n");
	argv[argc] = nullptr;
	return argc;
}

const char *write_file(const char *path, const void *bytes, size_t len)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);

	CHECK(write(fd, bytes, len) == (ssize_t)len);
	close(fd);
	return path;
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *place)
{
	return place->level == 0 ? 0 : remove(path);
}

void remove_all_files(void)
{
	CHECK(nftw("/", remove_one, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

static const char *const guarded[] = { "/", "/closed", "/closed/file" };
static struct stat planted[BRAID_COUNT(guarded)];

void plant_tree(void)
{
	remove_all_files();
	CHECK(mkdir("/open", S_IRWXU) == 0 && mkdir("/open/dir", S_IRWXU) == 0 &&
	      mkdir("/closed", S_IRWXU) == 0 && symlink("/closed", "/open/out") == 0);
	write_file("/open/file", "content", strlen("content"));
	write_file("/closed/file", TREE_SECRET, strlen(TREE_SECRET));
	/* The clock may not tick before they are changed. */
	for (size_t i = 0; i < BRAID_COUNT(guarded); i++)
		CHECK(utimensat(AT_FDCWD, guarded[i], (struct timespec[2]){}, 0) == 0 &&
		      lstat(guarded[i], &planted[i]) == 0);
}

static int is_stray(const struct dirent *entry)
{
	return fnmatch("@(.|..|open|closed)", entry->d_name, FNM_EXTMATCH) != 0;
}

void check_tree(void)
{
	struct dirent **strays;

	for (size_t i = 0; i < BRAID_COUNT(guarded); i++) {
		struct stat st;

		CHECK(lstat(guarded[i], &st) == 0 && st.st_mode == planted[i].st_mode);
		/* The rule lets /open itself be removed. */
		CHECK(i == 0 ||
		      (st.st_mtime == 0 && st.st_atime == 0 && st.st_nlink == planted[i].st_nlink));
	}
	CHECK(scandir("/", &strays, is_stray, nullptr) == 0);
	free((void *)strays);
}

FILE *capture_begin(struct capture *capture)
{
	capture->out = open_memstream(&capture->text, &capture->len);
	CHECK(capture->out != nullptr);
	return capture->out;
}

char *capture_end(struct capture *capture)
{
	CHECK(fclose(capture->out) == 0);
	return capture->text;
}
