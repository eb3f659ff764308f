#include "gsi/gcm.h"

#include <stdlib.h>

#ifdef BRAID_HAVE_IPSEC_MB
#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <string.h>

struct braid_gcm {
	alignas(64) struct gcm_key_data key;
	struct gcm_context_data context;
};

/* For these calls the manager is only a table of functions, so threads may share it. */
static IMB_MGR *manager;

static void choose_functions(void)
{
	IMB_MGR *made = alloc_mb_mgr(0);
	IMB_ARCH instructions = IMB_ARCH_NONE;

	if (made)
		init_mb_mgr_auto(made, &instructions);
	if (instructions >= IMB_ARCH_AVX2)
		manager = made;
	else
		free_mb_mgr(made);
}

struct braid_gcm *braid_gcm_new(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_functions);
	return manager ? aligned_alloc(_Alignof(struct braid_gcm), sizeof(struct braid_gcm))
		       : nullptr;
}

void braid_gcm_free(struct braid_gcm *gcm)
{
	if (gcm)
		explicit_bzero(gcm, sizeof(*gcm));
	free(gcm);
}

void braid_gcm_set_key(struct braid_gcm *gcm, const uint8_t key[BRAID_GCM_KEY])
{
	IMB_AES128_GCM_PRE(manager, key, &gcm->key);
}

void braid_gcm_seal(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t last, uint8_t *out)
{
	IMB_AES128_GCM_INIT(manager, &gcm->key, &gcm->context, nonce, aad, aad_len);
	IMB_AES128_GCM_ENC_UPDATE(manager, &gcm->key, &gcm->context, out, data, len);
	IMB_AES128_GCM_ENC_UPDATE(manager, &gcm->key, &gcm->context, out + len, &last, 1);
	IMB_AES128_GCM_ENC_FINALIZE(manager, &gcm->key, &gcm->context, out + len + 1,
				    BRAID_GCM_TAG);
}

bool braid_gcm_open(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t *out)
{
	uint8_t tag[BRAID_GCM_TAG] = {};

	IMB_AES128_GCM_DEC(manager, &gcm->key, &gcm->context, out, data, len, nonce, aad, aad_len,
			   tag, sizeof(tag));
	return CRYPTO_memcmp(tag, data + len, sizeof(tag)) == 0;
}

#else /* Without a state, none of the other calls can be reached. */

struct braid_gcm *braid_gcm_new(void)
{
	return nullptr;
}

void braid_gcm_free(struct braid_gcm *gcm)
{
}

void braid_gcm_set_key(struct braid_gcm *gcm, const uint8_t key[BRAID_GCM_KEY])
{
	abort();
}

void braid_gcm_seal(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t last, uint8_t *out)
{
	abort();
}

bool braid_gcm_open(struct braid_gcm *gcm, const uint8_t nonce[BRAID_GCM_NONCE], const uint8_t *aad,
		    size_t aad_len, const uint8_t *data, size_t len, uint8_t *out)
{
	abort();
}

#endif
