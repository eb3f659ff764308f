#include "store/checksum.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc64.h>
#include <isa-l/igzip_lib.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "error.h"
#include "store/file.h"
#include "util.h"
#include "wire/text.h"

/* A larger buffer would be mapped and unmapped for each file, which costs more than its sum. */
static constexpr size_t READ_SIZE = 64 * BRAID_KIB;

static const struct {
	const char *name;
	size_t digits;
} algorithms[BRAID_ALGORITHMS] = {
	[BRAID_CRC64] = { "CRC64", 16 },    [BRAID_SHA1] = { "SHA1", 40 },
	[BRAID_MD5] = { "MD5", 32 },	    [BRAID_SHA256] = { "SHA256", 64 },
	[BRAID_SHA512] = { "SHA512", 128 }, [BRAID_ADLER32] = { "ADLER32", 8 },
};

const char *braid_algorithm_name(enum braid_algorithm algorithm)
{
	return algorithms[algorithm].name;
}

enum braid_algorithm braid_algorithm_find(const char *name, size_t len)
{
	enum braid_algorithm algorithm = 0;

	while (algorithm < BRAID_ALGORITHMS &&
	       (strlen(algorithms[algorithm].name) != len ||
		strncasecmp(name, algorithms[algorithm].name, len) != 0))
		algorithm++;
	return algorithm;
}

int braid_checksum_init(struct braid_checksum *sum, enum braid_algorithm algorithm)
{
	*sum = (struct braid_checksum){ algorithm, algorithm == BRAID_ADLER32, nullptr };
	if (algorithm == BRAID_CRC64 || algorithm == BRAID_ADLER32)
		return 0;
	sum->digest = EVP_MD_CTX_new();
	if (sum->digest &&
	    EVP_DigestInit(sum->digest, EVP_get_digestbyname(algorithms[algorithm].name)))
		return 0;
	EVP_MD_CTX_free(sum->digest);
	return -ENOTSUP;
}

void braid_checksum_add(struct braid_checksum *sum, const void *data, size_t len)
{
	if (sum->digest)
		EVP_DigestUpdate(sum->digest, data, len);
	else if (sum->algorithm == BRAID_CRC64)
		sum->value = crc64_ecma_refl(sum->value, data, len);
	else
		sum->value = isal_adler32((uint32_t)sum->value, data, len);
}

static void format_value(enum braid_algorithm algorithm, uint64_t value, char *text)
{
	snprintf(text, BRAID_SUM_TEXT, "%0*" PRIx64, algorithm == BRAID_CRC64 ? 16 : 8, value);
}

void braid_checksum_finish(struct braid_checksum *sum, char text[BRAID_SUM_TEXT])
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned len = 0;

	if (!sum->digest) {
		format_value(sum->algorithm, sum->value, text);
		return;
	}
	EVP_DigestFinal(sum->digest, digest, &len);
	EVP_MD_CTX_free(sum->digest);
	braid_format_hex(text, digest, len);
}

void braid_checksum_format_crc64(uint64_t crc, char text[BRAID_SUM_TEXT])
{
	format_value(BRAID_CRC64, crc, text);
}

bool braid_checksum_normalize(enum braid_algorithm algorithm, const char *peer,
			      char text[BRAID_SUM_TEXT])
{
	peer += strspn(peer, " ");
	size_t digits = algorithms[algorithm].digits, len = strspn(peer, "0123456789abcdefABCDEF");

	if (len == 0 || len > digits || (peer[len] && peer[len] != ' '))
		return false;
	memset(text, '0', digits - len);
	for (size_t i = 0; i < len; i++)
		text[digits - len + i] = (char)tolower(peer[i]);
	text[digits] = '\0';
	return true;
}

static EVP_MD *sha256;

static void fetch_sha256(void)
{
	sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
}

void braid_sha256(const void *data, size_t len, uint8_t hash[BRAID_SHA256_SIZE])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fetch_sha256);
	/* Names and tickets that all hashed alike would be worse than stopping. */
	if (!EVP_Digest(data, len, hash, nullptr, sha256, nullptr))
		abort();
}

static int add_file(struct braid_checksum *sum, int fd, uint64_t offset, uint64_t len,
		    struct braid_watch *watch, uint8_t *buffer)
{
	for (uint64_t done = 0; done < len;) {
		ssize_t got = pread(fd, buffer, MIN(READ_SIZE, len - done), (off_t)(offset + done));

		if (got <= 0)
			return got < 0 ? braid_errno() : 0;
		braid_checksum_add(sum, buffer, (size_t)got);
		done += (uint64_t)got;
		if (!watch)
			continue;
		watch->bytes = done;
		if (watch->stop || (watch->also_stop && *watch->also_stop))
			return -ECANCELED;
	}
	return 0;
}

int braid_checksum_file(int fd, enum braid_algorithm algorithm, uint64_t offset, uint64_t len,
			struct braid_watch *watch, char text[BRAID_SUM_TEXT])
{
	struct braid_checksum sum;
	uint8_t *buffer = braid_file_buffer(READ_SIZE);
	int rc = buffer ? braid_checksum_init(&sum, algorithm) : -ENOMEM;

	if (rc == 0) {
		posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
		rc = add_file(&sum, fd, offset, len, watch, buffer);
		braid_checksum_finish(&sum, text);
	}
	if (rc < 0)
		*text = '\0';
	free(buffer);
	return rc;
}

int braid_checksum_bytes(enum braid_algorithm algorithm, const void *data, size_t len,
			 char text[BRAID_SUM_TEXT])
{
	struct braid_checksum sum;
	int rc = braid_checksum_init(&sum, algorithm);

	if (rc == 0) {
		braid_checksum_add(&sum, data, len);
		braid_checksum_finish(&sum, text);
	}
	return rc;
}
