/* braid/1's fields and frames. */
#include <string.h>

#include "store/dir.h"
#include "unit.h"
#include "wire/codec.h"
#include "wire/framing.h"

struct fields {
	uint64_t number;
	const char *text;
	struct braid_ranges ranges;
	struct braid_error err;
};

static void fields_code(struct braid_codec *codec, struct fields *fields)
{
	BRAID_CODE(codec, fields->number, UINT64_MAX);
	braid_code_text(codec, &fields->text, 16);
	braid_code_ranges(codec, &fields->ranges);
	braid_code_error(codec, &fields->err);
}

/* Reads a copy of exactly that size, so that a sanitizer sees any step past it. */
static bool reads_back(const struct braid_codec *written, size_t len, const struct fields *given)
{
	uint8_t *bytes = memcpy(malloc(len), written->bytes, len);
	struct braid_codec codec = braid_codec_over((struct braid_blob){ bytes, len });
	struct fields read = {};

	CHECK(braid_code_number(&codec, 0, UINT8_MAX) == 7);
	fields_code(&codec, &read);
	CHECK(codec.failed ||
	      (read.number == given->number && strcmp(read.text, given->text) == 0 &&
	       braid_ranges_covers(&read.ranges, &given->ranges) &&
	       braid_ranges_covers(&given->ranges, &read.ranges) &&
	       strcmp(read.err.text, given->err.text) == 0));
	braid_ranges_dispose(&read.ranges);
	free(bytes);
	return !codec.failed;
}

void test_codec(void)
{
	struct braid_codec codec = {};

	for (int round = 0; round < 200; round++) {
		struct fields fields = { .number = UINT64_MAX >> random_below(64), .text = "a\nb" };

		for (uint64_t i = random_below(5); i > 0; i--) {
			uint64_t start = random_below(1000) << 40;

			braid_ranges_add(&fields.ranges, start, start + 1 + random_below(1000));
		}
		braid_file_error(&fields.err, -1 - (int)random_below(30), "test");
		braid_codec_begin(&codec, 7);
		fields_code(&codec, &fields);
		CHECK(reads_back(&codec, codec.len, &fields));
		CHECK(!reads_back(&codec, 1 + random_below(codec.len - 1), &fields));
		braid_ranges_dispose(&fields.ranges);
	}
	braid_codec_dispose(&codec);
}

void test_braid_frames(void)
{
	const struct braid_frame sent = { .channel = 1U << 31,
					  .offset = 1ULL << 50,
					  .len = 1 << 20 };
	uint8_t header[BRAID_FRAME_HEADER_MAX];
	struct braid_frame frame;

	braid_framing_braid.encode(&sent, header);
	CHECK(braid_framing_braid.decode(header, &frame) == 0);
	CHECK(frame.channel == sent.channel && frame.offset == sent.offset &&
	      frame.len == sent.len);
	for (unsigned bit = 0; bit < 8 * sizeof(header); bit++) {
		header[bit / 8] ^= (uint8_t)(1 << bit % 8);
		CHECK(braid_framing_braid.decode(header, &frame) == -EPROTO);
		header[bit / 8] ^= (uint8_t)(1 << bit % 8);
	}
	braid_framing_braid.encode(&(struct braid_frame){ .offset = INT64_MAX, .len = 1 }, header);
	CHECK(braid_framing_braid.decode(header, &frame) == -EOVERFLOW);
}

/* A tidied path is refused exactly when it is empty or has ".." in it. */
void test_paths_beneath(void)
{
	for (int round = 0; round < 5000; round++) {
		char path[12] = "", framed[16];

		for (size_t i = random_below(sizeof(path)); i > 0; i--)
			path[i - 1] = "./a"[random_below(3)];
		snprintf(framed, sizeof(framed), "/%s/", path);
		bool climbs = strstr(framed, "/../");

		CHECK(braid_path_is_beneath(path) ==
		      !(climbs || strstr(framed, "/./") || strstr(framed, "//")));
		braid_path_tidy(path);
		CHECK(braid_path_is_beneath(path) == (*path && !climbs));
	}
}
