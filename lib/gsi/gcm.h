/* AES-128-GCM from ipsec-mb, which exists only for x86-64. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { BRAID_GCM_KEY = 16, BRAID_GCM_NONCE = 12, BRAID_GCM_TAG = 16 };

struct braid_gcm;

/* null without the library, the AES instructions, or memory. */
struct braid_gcm *braid_gcm_new(void);
void braid_gcm_free(struct braid_gcm *gcm); /* takes null */
void braid_gcm_set_key(struct braid_gcm *gcm, const uint8_t key[BRAID_GCM_KEY]);

/* Encrypts data and then the byte last, and writes the tag after them. */
void braid_gcm_seal(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t last, uint8_t *out);
/* Decrypts len bytes, and returns whether the tag after them is right. out may be data. */
bool braid_gcm_open(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t *out);
