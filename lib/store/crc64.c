#include "store/crc64.h"

#include <isa-l/crc64.h>
#include <pthread.h>
#include <string.h>

/* A CRC without its inversions is linear: a piece that ends n bytes before the end of the file
 * contributes its own remainder times x^(8n). The file's size may not be known yet, so a term is
 * the remainder divided by x^(8 * end), and finishing multiplies the sum by x^(8 * size).
 * Polynomials are reflected: the top bit is x^0. */
static constexpr uint64_t POLYNOMIAL = 0xc96c5795d7870f42;
#define X_POWER(n) (UINT64_C(1) << (63 - (n)))
#define X_INVERSE (POLYNOMIAL << 1 | 1)

/* x^(8 * 2^k) and its inverse. */
static uint64_t forward[64], backward[64];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static uint64_t multiply(uint64_t a, uint64_t b)
{
	uint64_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 63);
		b = (b >> 1) ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

static void fill_tables(void)
{
	forward[0] = X_POWER(8);
	backward[0] = X_POWER(0);
	for (int bit = 0; bit < 8; bit++)
		backward[0] = multiply(backward[0], X_INVERSE);
	for (int k = 1; k < 64; k++) {
		forward[k] = multiply(forward[k - 1], forward[k - 1]);
		backward[k] = multiply(backward[k - 1], backward[k - 1]);
	}
}

static uint64_t shift(uint64_t value, const uint64_t *table, uint64_t bytes)
{
	pthread_once(&tables_once, fill_tables);
	for (; bytes; bytes &= bytes - 1)
		value = multiply(value, table[__builtin_ctzll(bytes)]);
	return value;
}

uint64_t braid_crc64_term(uint64_t offset, const void *data, size_t len)
{
	return shift(~crc64_ecma_refl(UINT64_MAX, data, len), backward, offset + len);
}

uint64_t braid_crc64_finish(uint64_t terms, uint64_t size)
{
	return ~shift(~terms, forward, size);
}

uint64_t braid_crc64_text(uint64_t crc, const char *text)
{
	return crc64_ecma_refl(crc, (const uint8_t *)text, strlen(text) + 1);
}
