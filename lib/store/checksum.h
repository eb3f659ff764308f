/* The checksums of GridFTP's CKSM command, over bytes that come in order. */
#pragma once
#include <openssl/types.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* In order of preference: wide enough first, then fast. */
enum braid_algorithm {
	BRAID_CRC64,
	BRAID_SHA1,
	BRAID_MD5,
	BRAID_SHA256,
	BRAID_SHA512,
	BRAID_ADLER32,
	BRAID_ALGORITHMS,
};

enum { BRAID_SUM_TEXT = 129 }; /* lower-case hex and a NUL */

const char *braid_algorithm_name(enum braid_algorithm algorithm);
/* BRAID_ALGORITHMS if the name, in any case, is unknown. */
enum braid_algorithm braid_algorithm_find(const char *name, size_t len);

#define BRAID_ALL_ALGORITHMS ((1U << BRAID_ALGORITHMS) - 1)

/* Of a set that has a bit for each. BRAID_ALGORITHMS if it is empty. */
static inline enum braid_algorithm braid_algorithm_best(unsigned set)
{
	return (enum braid_algorithm)__builtin_ctz(set | 1U << BRAID_ALGORITHMS);
}

struct braid_checksum {
	enum braid_algorithm algorithm;
	uint64_t value;
	EVP_MD_CTX *digest;
};

/* Returns 0 or -ENOTSUP. After 0, finish must be called; it frees the state. */
int braid_checksum_init(struct braid_checksum *sum, enum braid_algorithm algorithm);
void braid_checksum_add(struct braid_checksum *sum, const void *data, size_t len);
void braid_checksum_finish(struct braid_checksum *sum, char text[BRAID_SUM_TEXT]);

/* All three at once. */
int braid_checksum_bytes(enum braid_algorithm algorithm, const void *data, size_t len,
			 char text[BRAID_SUM_TEXT]);

void braid_checksum_format_crc64(uint64_t crc, char text[BRAID_SUM_TEXT]);

/* Rewrites a peer's checksum as braid writes it: lower case, with its leading zeros. Returns false
 * if it is no checksum of that algorithm. */
bool braid_checksum_normalize(enum braid_algorithm algorithm, const char *peer,
			      char text[BRAID_SUM_TEXT]);

enum { BRAID_SHA256_SIZE = 32 };
/* For short texts, where OpenSSL's own one-shot call spends its time finding the algorithm. */
void braid_sha256(const void *data, size_t len, uint8_t hash[BRAID_SHA256_SIZE]);

/* Lets another thread follow and stop a long read. */
struct braid_watch {
	_Atomic uint64_t bytes;
	atomic_bool stop;
	const atomic_bool *also_stop; /* or null */
};

/* Sums len bytes from offset, or up to the end of the file. watch may be null. On an error
 * (-ECANCELED, or that of a read), text is left empty. */
int braid_checksum_file(int fd, enum braid_algorithm algorithm, uint64_t offset, uint64_t len,
			struct braid_watch *watch, char text[BRAID_SUM_TEXT]);
