#include "wire/codec.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

enum { NUMBER_BYTES_MAX = 10, ERRNO_MAX = 4095, REMEDIES = 64, REMEDY_SIZE = 256 };

void braid_codec_dispose(struct braid_codec *codec)
{
	free(codec->bytes);
	*codec = (struct braid_codec){};
}

/* Returns room for len more bytes, or null. */
static uint8_t *reserve(struct braid_codec *codec, size_t len)
{
	size_t needed = codec->len + len;

	codec->failed |= needed > BRAID_MESSAGE_MAX;
	if (!codec->failed && needed >= codec->capacity) {
		size_t capacity = MAX(needed + 256, 2 * codec->capacity);
		uint8_t *bytes = realloc(codec->bytes, capacity);

		codec->failed = !bytes;
		if (bytes) {
			codec->bytes = bytes;
			codec->capacity = capacity;
		}
	}
	return codec->failed ? nullptr : codec->bytes + codec->len;
}

static void restart(struct braid_codec *codec, bool reading)
{
	codec->len = codec->at = 0;
	codec->reading = reading;
	codec->failed = false;
}

void braid_codec_begin(struct braid_codec *codec, unsigned type)
{
	restart(codec, false);
	braid_code_number(codec, type, UINT8_MAX);
}

uint8_t *braid_codec_load(struct braid_codec *codec, size_t len)
{
	restart(codec, true);
	uint8_t *room = reserve(codec, len);

	codec->len = room ? len : 0;
	return room;
}

static uint64_t read_number(struct braid_codec *codec, uint64_t max)
{
	uint64_t value = 0;

	for (unsigned shift = 0; !codec->failed && shift < 64 && codec->at < codec->len;
	     shift += 7) {
		uint8_t byte = codec->bytes[codec->at++];

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80 && value <= max)
			return value;
		codec->failed = byte < 0x80;
	}
	codec->failed = true;
	return 0;
}

uint64_t braid_code_number(struct braid_codec *codec, uint64_t value, uint64_t max)
{
	if (codec->reading)
		return read_number(codec, max);
	codec->failed |= value > max;
	uint8_t *out = reserve(codec, NUMBER_BYTES_MAX);

	for (uint64_t rest = value; out; rest >>= 7) {
		*out++ = (uint8_t)(rest < 0x80 ? rest : rest | 0x80);
		codec->len++;
		if (rest < 0x80)
			break;
	}
	return value;
}

void braid_code_blob(struct braid_codec *codec, struct braid_blob *blob, size_t max)
{
	size_t len = braid_code_number(codec, codec->reading ? 0 : blob->len, max);

	if (codec->reading) {
		codec->failed |= len > codec->len - codec->at;
		*blob = (struct braid_blob){ codec->bytes + codec->at, codec->failed ? 0 : len };
		codec->at += blob->len;
		return;
	}
	uint8_t *out = len ? reserve(codec, len) : nullptr;

	if (out) {
		memcpy(out, blob->bytes, len);
		codec->len += len;
	}
}

void braid_code_text(struct braid_codec *codec, const char **text, size_t size)
{
	const char *given = !codec->reading && *text ? *text : "";
	struct braid_blob blob = { (const uint8_t *)given, strlen(given) + 1 };

	braid_code_blob(codec, &blob, size);
	if (!codec->reading)
		return;
	codec->failed |=
		blob.len == 0 || strnlen((const char *)blob.bytes, blob.len) != blob.len - 1;
	*text = codec->failed ? "" : (const char *)blob.bytes;
}

void braid_code_ranges(struct braid_codec *codec, struct braid_ranges *set)
{
	size_t count = braid_code_number(codec, set->count, BRAID_RANGES_MAX);
	uint64_t end = 0;

	for (size_t i = 0; i < count && !codec->failed; i++) {
		struct braid_range range = codec->reading ? (struct braid_range){} : set->items[i];
		uint64_t start = end + braid_code_number(codec, range.start - end, INT64_MAX - end);

		end = start + braid_code_number(codec, range.end - start, INT64_MAX - start);
		if (codec->reading && braid_ranges_add(set, start, end) < 0)
			codec->failed = true;
	}
}

/* An error's remedy must outlive the message. braid has few, so each is kept for good. */
static const char *lasting(const char *remedy)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static char known[REMEDIES][REMEDY_SIZE];
	size_t i = 0;

	pthread_mutex_lock(&lock);
	while (i < REMEDIES && known[i][0] && strcmp(known[i], remedy) != 0)
		i++;
	if (i < REMEDIES && !known[i][0])
		snprintf(known[i], REMEDY_SIZE, "%s", remedy);
	pthread_mutex_unlock(&lock);
	return i < REMEDIES ? known[i] : nullptr;
}

int braid_code_error(struct braid_codec *codec, struct braid_error *err)
{
	if (codec->reading)
		*err = (struct braid_error){};
	if (!BRAID_CODE(codec, err->fault, BRAID_FAULT_INTEGRITY))
		return 0;
	const char *text = err->text, *remedy = err->remedy;

	BRAID_CODE(codec, err->side, BRAID_SIDE_TARGET);
	BRAID_CODE(codec, err->code, ERRNO_MAX);
	braid_code_text(codec, &text, sizeof(err->text));
	braid_code_text(codec, &remedy, REMEDY_SIZE);
	if (codec->reading) {
		err->fault = MAX(err->fault, BRAID_FAULT_USAGE);
		err->code = err->code ? err->code : EPROTO;
		snprintf(err->text, sizeof(err->text), "%s", text);
		err->remedy = *remedy ? lasting(remedy) : nullptr;
	}
	return -err->code;
}
