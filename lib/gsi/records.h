/* The TLS 1.3 record layer (RFC 8446, section 5) for one direction of a data connection, after
 * OpenSSL has done the handshake. It exists for speed: OpenSSL 3.0 does not use the vector AES
 * instructions, with which Intel's ipsec-mb is five times as fast, and it copies each record twice.
 * No I/O. Where braid_records_new declines, the connection stays with OpenSSL. */
#pragma once
#include <sys/types.h>

#include "gsi/tls.h"

enum {
	BRAID_RECORD_TEXT = 16384,
	BRAID_RECORD_HEADER = 5,
	BRAID_RECORD_MAX = BRAID_RECORD_HEADER + BRAID_RECORD_TEXT + 256,
	/* RFC 8446 allows an AES-GCM key 2^24.5 records; this is 256 GiB. */
	BRAID_RECORDS_PER_KEY = 1 << 24,
};

struct braid_records;

/* Takes over from a connection whose handshake has just finished, with no more records since than
 * its traffic counts. null unless it uses TLS_AES_128_GCM_SHA256 and this machine has the
 * instructions. */
struct braid_records *braid_records_new(const struct braid_tls *tls, bool sending,
					uint64_t records_per_key);
void braid_records_free(struct braid_records *records); /* takes null */

/* At least what sealing len bytes can write. */
size_t braid_records_sealed_size(size_t len);
/* Returns the number of bytes written to out, or -EPROTO. */
ssize_t braid_records_seal(struct braid_records *records, const uint8_t *data, size_t len,
			   uint8_t *out);

/* The size of the record that starts with this header, or -EBADMSG. */
ssize_t braid_records_measure(const uint8_t header[BRAID_RECORD_HEADER]);
/* Decrypts a whole record into out, which has room for its size or is the record's own body.
 * Returns the number of data bytes, perhaps 0; -ESHUTDOWN for a close_notify; or -EBADMSG, after
 * which out holds nothing of use. */
ssize_t braid_records_open(struct braid_records *records, const uint8_t *record, uint8_t *out);
