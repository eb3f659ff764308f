/* Preloaded into the Globus server, which otherwise spends most of each login on making an RSA key
 * for the delegated proxy. This gives it the one in READY_KEY, as PEM. */
#define OPENSSL_SUPPRESS_DEPRECATED /* NOLINT: Globus calls the old interface */
#include <openssl/pem.h>
#include <openssl/rsa.h>

int RSA_generate_key_ex(RSA *rsa, int bits, BIGNUM *e, BN_GENCB *cb)
{
	BIO *pem = BIO_new_mem_buf(getenv("READY_KEY"), -1);
	RSA *ready = PEM_read_bio_RSAPrivateKey(pem, nullptr, nullptr, nullptr);
	int ok = ready && RSA_bits(ready) == bits
			 ? RSA_set0_key(rsa, BN_dup(RSA_get0_n(ready)), BN_dup(RSA_get0_e(ready)),
					BN_dup(RSA_get0_d(ready))) &&
				   RSA_set0_factors(rsa, BN_dup(RSA_get0_p(ready)),
						    BN_dup(RSA_get0_q(ready))) &&
				   RSA_set0_crt_params(rsa, BN_dup(RSA_get0_dmp1(ready)),
						       BN_dup(RSA_get0_dmq1(ready)),
						       BN_dup(RSA_get0_iqmp(ready)))
			 : RSA_generate_multi_prime_key(rsa, bits, 2, e, cb);

	RSA_free(ready);
	BIO_free(pem);
	return ok;
}
