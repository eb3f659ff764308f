#include "reorder.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util.h"

/* malloc would keep a large ring for each thread that has ever had one. */
enum { MAPPED_FROM = 128 << 10 };

int braid_reorder_init(struct braid_reorder *buffer, size_t capacity)
{
	*buffer = (struct braid_reorder){ .capacity = capacity };
	if (capacity < MAPPED_FROM) {
		buffer->ring = malloc(capacity);
	} else {
		void *ring = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		buffer->ring = ring == MAP_FAILED ? nullptr : ring;
	}
	return buffer->ring ? 0 : -ENOMEM;
}

void braid_reorder_dispose(struct braid_reorder *buffer)
{
	if (buffer->capacity < MAPPED_FROM)
		free(buffer->ring);
	else if (buffer->ring)
		munmap(buffer->ring, buffer->capacity);
	braid_ranges_dispose(&buffer->held);
	buffer->ring = nullptr;
}

uint64_t braid_reorder_room(const struct braid_reorder *buffer, uint64_t offset)
{
	uint64_t edge = buffer->head + buffer->capacity;

	return offset < edge ? edge - offset : 0;
}

int braid_reorder_put(struct braid_reorder *buffer, uint64_t offset, const void *data, size_t len)
{
	assert(offset >= buffer->head && len <= braid_reorder_room(buffer, offset));
	size_t at = offset % buffer->capacity, first = MIN(len, buffer->capacity - at);

	memcpy(buffer->ring + at, data, first);
	memcpy(buffer->ring, (const uint8_t *)data + first, len - first);
	return braid_ranges_add(&buffer->held, offset, offset + len);
}

uint64_t braid_reorder_due(const struct braid_reorder *buffer)
{
	return braid_ranges_gap(&buffer->held, buffer->head, UINT64_MAX).start - buffer->head;
}

uint64_t braid_reorder_early(const struct braid_reorder *buffer)
{
	uint64_t start = buffer->head + braid_reorder_due(buffer);
	uint64_t end = MAX(start, braid_ranges_end(&buffer->held));

	return end - start - braid_ranges_lacking(&buffer->held, start, end);
}

size_t braid_reorder_peek(const struct braid_reorder *buffer, const uint8_t **data)
{
	size_t at = buffer->head % buffer->capacity;

	*data = buffer->ring + at;
	return MIN(braid_reorder_due(buffer), buffer->capacity - at);
}

void braid_reorder_consume(struct braid_reorder *buffer, size_t len)
{
	buffer->head += len;
}

void braid_reorder_copy(const struct braid_reorder *buffer, uint64_t offset, void *out, size_t len)
{
	size_t at = offset % buffer->capacity, first = MIN(len, buffer->capacity - at);

	assert(len == 0 ||
	       (offset >= buffer->head && braid_ranges_has(&buffer->held, offset, offset + len)));
	memcpy(out, buffer->ring + at, first);
	memcpy((uint8_t *)out + first, buffer->ring, len - first);
}

void braid_reorder_read(struct braid_reorder *buffer, void *out, size_t len)
{
	braid_reorder_copy(buffer, buffer->head, out, len);
	braid_reorder_consume(buffer, len);
}
