/* CRC-64/XZ of a file whose pieces come in any order, from any thread. Each piece yields a term
 * that depends on its position; the terms are combined with XOR. */
#pragma once
#include <stddef.h>
#include <stdint.h>

uint64_t braid_crc64_term(uint64_t offset, const void *data, size_t len);

/* The checksum of bytes [0, size), given the XOR of the terms of pieces that do not overlap.
 * Bytes that no piece covered count as zeros. */
uint64_t braid_crc64_finish(uint64_t terms, uint64_t size);

/* Goes on from crc over a text and its NUL, so that a series of texts has one reading. */
uint64_t braid_crc64_text(uint64_t crc, const char *text);
