#include "wire/framing.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <string.h>

/* A MODE E header (GFD.20), big-endian:
 *
 *   descriptor (1) | count (8) | offset (8)
 *
 * With EOF set, the offset field holds the number of EODs to expect and the count is ignored. */
enum {
	EBLOCK_CLOSE = 0x04,
	EBLOCK_EOD = 0x08,
	EBLOCK_EOF = 0x40,
	EBLOCK_EOR = 0x80, /* files have no records, so it means nothing */
};

static void encode_eblock(const struct braid_frame *frame, uint8_t *header)
{
	uint64_t fields[] = { htobe64(frame->len),
			      htobe64(frame->has_count ? frame->stream_count : frame->offset) };

	header[0] = (uint8_t)((frame->closes ? EBLOCK_CLOSE : 0) |
			      (frame->ends_stream ? EBLOCK_EOD : 0) |
			      (frame->has_count ? EBLOCK_EOF : 0));
	memcpy(header + 1, fields, sizeof(fields));
}

static int decode_eblock(const uint8_t *header, struct braid_frame *frame)
{
	uint64_t fields[2];

	if (header[0] & ~(EBLOCK_CLOSE | EBLOCK_EOD | EBLOCK_EOF | EBLOCK_EOR))
		return -EPROTO;
	memcpy(fields, header + 1, sizeof(fields));
	*frame = (struct braid_frame){ .ends_stream = header[0] & EBLOCK_EOD,
				       .closes = header[0] & EBLOCK_CLOSE,
				       .has_count = header[0] & EBLOCK_EOF };
	if (frame->has_count) {
		frame->stream_count = be64toh(fields[1]);
		return 0;
	}
	frame->len = be64toh(fields[0]);
	frame->offset = frame->len ? be64toh(fields[1]) : 0;
	return frame->len > INT64_MAX || frame->offset > INT64_MAX - frame->len ? -EOVERFLOW : 0;
}

/* A braid/1 header, big-endian:
 *
 *   kind (1) | length (3) | channel (4) | offset (8) | CRC-32 of those (4)
 *
 * On a clear stream, the CRC keeps damage to a header from passing for a block of another file. */
enum { FIELDS_LEN = 16, LENGTH_MASK = 0xffffff };

static void encode_braid(const struct braid_frame *frame, uint8_t *header)
{
	uint64_t fields[] = { htobe64((uint64_t)frame->kind << 56 | frame->len << 32 |
				      frame->channel),
			      htobe64(frame->offset) };

	memcpy(header, fields, FIELDS_LEN);
	uint32_t crc = htobe32(crc32_gzip_refl(0, header, FIELDS_LEN));

	memcpy(header + FIELDS_LEN, &crc, sizeof(crc));
}

static int decode_braid(const uint8_t *header, struct braid_frame *frame)
{
	uint64_t fields[2];
	uint32_t crc;

	memcpy(fields, header, FIELDS_LEN);
	memcpy(&crc, header + FIELDS_LEN, sizeof(crc));
	*frame = (struct braid_frame){ .kind = header[0],
				       .len = be64toh(fields[0]) >> 32 & LENGTH_MASK,
				       .channel = (uint32_t)be64toh(fields[0]),
				       .offset = be64toh(fields[1]) };
	if (be32toh(crc) != crc32_gzip_refl(0, header, FIELDS_LEN) ||
	    frame->kind > BRAID_FRAME_CREDIT || (frame->kind != BRAID_FRAME_DATA && frame->len > 0))
		return -EPROTO;
	return frame->offset > INT64_MAX - frame->len ? -EOVERFLOW : 0;
}

const struct braid_framing braid_framing_braid = { 20, encode_braid, decode_braid };
const struct braid_framing braid_framing_stream = {};
const struct braid_framing braid_framing_eblock = { 17, encode_eblock, decode_eblock };
