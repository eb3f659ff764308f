/* How blocks are marked on a stream. The engine knows a framing only through this table. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { BRAID_FRAME_HEADER_MAX = 20 };

enum braid_frame_kind {
	BRAID_FRAME_DATA,
	BRAID_FRAME_CONFIRM, /* offset counts the data frames that this stream has delivered */
	BRAID_FRAME_CREDIT,  /* the channel has been read up to offset */
};

struct braid_frame {
	enum braid_frame_kind kind;
	uint32_t channel;
	uint64_t offset, len;  /* of the payload that follows */
	bool ends_stream;      /* nothing more of this channel comes on this stream */
	bool closes;	       /* nothing more at all comes on this stream */
	bool has_count;	       /* carries stream_count, and no payload */
	uint64_t stream_count; /* how many streams will end the channel */
};

struct braid_framing {
	/* 0 means bare bytes in order on one stream, which closes to end its one channel. Framings
	 * with headers use many streams, and keep them for the next channel. */
	size_t header_len;
	void (*encode)(const struct braid_frame *frame, uint8_t *header);
	/* Returns 0, -EPROTO (bad header) or -EOVERFLOW (the block ends past INT64_MAX). */
	int (*decode)(const uint8_t *header, struct braid_frame *frame);
};

/* Neither names the channel of a block, so each carries one channel at a time. */
extern const struct braid_framing braid_framing_stream; /* MODE S */
extern const struct braid_framing braid_framing_eblock; /* MODE E */
/* Its frames name their channels, go both ways, and never end a stream. */
extern const struct braid_framing braid_framing_braid;
