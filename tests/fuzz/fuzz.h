/* A target is a table of seeds, each with the function that tries such an input on a parser. The
 * first byte of what libFuzzer makes chooses the row. The function runs with no network, and with
 * a small file system of its own as its root and working directory. */
#pragma once
#include <string.h>

#include "../unit/unit.h"

struct input {
	const uint8_t *bytes;
	size_t len;
	char *text; /* a copy up to the first NUL, which may be changed */
};

struct seed {
	void (*try)(struct input input);
	const char *bytes;
	size_t len;
};

#define SEED(try, literal) { try, literal, sizeof(literal) - 1 }

/* Eight bytes, big-endian. */
#define WORD(last) "\0\0\0\0\0\0\0" last

/* The last row is zeroed. */
extern const struct seed seeds[];

/* These take from the front of the bytes, and give zeros once there are none. */
uint8_t take_byte(struct input *input);
void take_bytes(struct input *input, void *out, size_t len);

enum { WORDS_MAX = 64 };
/* Cuts text at its line ends into a command line. Returns argc. */
int split_arguments(char *text, char *argv[WORDS_MAX]);

/* Returns path. Only its owner may read the file. */
const char *write_file(const char *path, const void *bytes, size_t len);
void remove_all_files(void);

/* Leaves only /open/file, /open/dir/, /open/out (a link to /closed) and /closed/file. */
void plant_tree(void);
#define TREE_RULES "RW/open,N/open/dir/keys"
#define TREE_SECRET "for nobody's eyes"
/* Checks that nothing outside /open has been read or changed. */
void check_tree(void);

struct capture {
	FILE *out;
	char *text;
	size_t len;
};

FILE *capture_begin(struct capture *capture);
/* Returns the text, which the caller frees. */
char *capture_end(struct capture *capture);

static inline bool same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}
