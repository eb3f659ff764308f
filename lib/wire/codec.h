/* The fields of braid/1 messages. One function describes a message for both directions: each call
 * writes the value that it is given, or reads one in its place. No I/O.
 *
 * A number is LEB128. Bytes are their count and then themselves; text is bytes that end in a NUL.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "error.h"
#include "sched/ranges.h"

enum { BRAID_MESSAGE_MAX = 3 << 20 };

/* Zeroed is an empty message to write. */
struct braid_codec {
	uint8_t *bytes;
	size_t len, capacity;
	size_t at; /* the next byte to read */
	bool reading;
	bool failed; /* for good: out of bounds or of memory. Reads then give 0 and "" */
};

struct braid_blob {
	const uint8_t *bytes;
	size_t len;
};

/* Reads bytes that are someone else's, and so is not disposed of. */
static inline struct braid_codec braid_codec_over(struct braid_blob blob)
{
	return (struct braid_codec){ .bytes = (uint8_t *)blob.bytes,
				     .len = blob.len,
				     .reading = true };
}

void braid_codec_dispose(struct braid_codec *codec);
/* Starts a new message of that type, in the same memory. */
void braid_codec_begin(struct braid_codec *codec, unsigned type);
/* Starts to read a message of len bytes, and returns where to put them first, or null. */
uint8_t *braid_codec_load(struct braid_codec *codec, size_t len);

uint64_t braid_code_number(struct braid_codec *codec, uint64_t value, uint64_t max);
#define BRAID_CODE(codec, field, max)                                                              \
	((field) = (typeof(field))braid_code_number(codec, (uint64_t)(field), max))
#define BRAID_CODE_FLAG(codec, field) ((field) = braid_code_number(codec, field, 1) != 0)

/* What these read is borrowed from the message. null text is written as "". */
void braid_code_blob(struct braid_codec *codec, struct braid_blob *blob, size_t max);
void braid_code_text(struct braid_codec *codec, const char **text, size_t size);

/* Reading adds to the set. */
void braid_code_ranges(struct braid_codec *codec, struct braid_ranges *set);
/* A fault of 0 stands for success. Returns the negated code. */
int braid_code_error(struct braid_codec *codec, struct braid_error *err);
