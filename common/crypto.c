#include "common/crypto.h"

#include <nettle/asn1.h>
#include <nettle/base64.h>
#include <nettle/bignum.h>
#include <nettle/hmac.h>
#include <nettle/rsa.h>
#include <sys/random.h>

/* A larger key is damaged, and could take very long to sign with. */
#define RSA_MAX_BITS 16384

static struct hash_text to_hex(const uint8_t hash[static SHA256_DIGEST_SIZE]) {
    struct hash_text text;

    for (size_t i = 0; i < SHA256_DIGEST_SIZE; i++)
        print_string(text.string + 2 * i, 3, "%02x", hash[i]);
    return text;
}

struct hash_text sha256_hex(const void *data, size_t size) {
    uint8_t hash[SHA256_DIGEST_SIZE];
    struct sha256_ctx context;

    sha256_init(&context);
    sha256_update(&context, size, data);
    sha256_digest(&context, sizeof(hash), hash);
    return to_hex(hash);
}

struct hash_text hmac_sha256_hex(const struct text *key, const char *data) {
    uint8_t hash[SHA256_DIGEST_SIZE];
    struct hmac_sha256_ctx context;

    hmac_sha256_set_key(&context, key->length, (const uint8_t *)text_string(key));
    hmac_sha256_update(&context, strlen(data), (const uint8_t *)data);
    hmac_sha256_digest(&context, sizeof(hash), hash);
    return to_hex(hash);
}

int base64_decode(const char *encoded, struct text *ret) {
    _cleanup_free_ char *decoded = xcalloc(BASE64_DECODE_LENGTH(strlen(encoded)), 1);
    struct base64_decode_ctx context;
    size_t size;

    base64_decode_init(&context);
    if (!base64_decode_update(&context, &size, (uint8_t *)decoded, strlen(encoded), encoded) ||
        !base64_decode_final(&context))
        return -EBADMSG;
    text_add(ret, decoded, size);
    return 0;
}

struct rsa_pair {
    struct rsa_public_key public;
    struct rsa_private_key private;
};

static void rsa_pair_done(struct rsa_pair *pair) {
    rsa_public_key_clear(&pair->public);
    rsa_private_key_clear(&pair->private);
}

/* Decodes the first block of a PEM file that has this label. Returns false if there is none. */
static bool read_pem_block(const char *pem, const char *label, struct text *ret) {
    _cleanup_free_ char *opening = xasprintf("-----BEGIN %s-----", label);
    const char *start = strstr(pem, opening), *end = start ? strstr(start, "-----END ") : NULL;

    if (!end || end < start + strlen(opening))
        return false;
    start += strlen(opening);

    _cleanup_free_ char *encoded = xstrndup(start, (size_t)(end - start));
    return base64_decode(encoded, ret) >= 0 && ret->length > 0;
}

/* PKCS #8 wraps a key in a sequence of a version, an algorithm and the key's own bytes. A key of
 * another algorithm than RSA fails to parse later. */
static bool unwrap_pkcs8(const struct text *der, struct text *ret) {
    struct asn1_der_iterator item;

    if (asn1_der_iterator_first(&item, der->length, (const uint8_t *)der->data) !=
            ASN1_ITERATOR_CONSTRUCTED ||
        asn1_der_decode_constructed_last(&item) != ASN1_ITERATOR_PRIMITIVE ||
        asn1_der_iterator_next(&item) != ASN1_ITERATOR_CONSTRUCTED ||
        asn1_der_iterator_next(&item) != ASN1_ITERATOR_PRIMITIVE || item.type != ASN1_OCTETSTRING)
        return false;
    text_add(ret, (const char *)item.data, item.length);
    return true;
}

static bool read_rsa_pair(const char *pem, struct rsa_pair *pair) {
    _cleanup_text_ struct text wrapped = {0}, der = {0};

    if (!read_pem_block(pem, "RSA PRIVATE KEY", &der) &&
        !(read_pem_block(pem, "PRIVATE KEY", &wrapped) && unwrap_pkcs8(&wrapped, &der)))
        return false;
    return rsa_keypair_from_der(&pair->public, &pair->private, RSA_MAX_BITS, der.length,
                                (const uint8_t *)der.data);
}

/* Nettle blinds the key with these bytes while it signs, and gives us no way to report a failure.
 */
static void fill_randomly(void *context, size_t size, uint8_t *bytes) {
    for (size_t filled = 0; filled < size;) {
        ssize_t count = getrandom(bytes + filled, size - filled, 0);

        if (count < 0 && errno != EINTR)
            abort();
        filled += (size_t)MAX(count, 0);
    }
}

/* A token's parts have no padding. */
static void add_base64url(struct text *text, const void *data, size_t size) {
    _cleanup_free_ char *encoded =
        xcalloc(BASE64_ENCODE_LENGTH(size) + BASE64_ENCODE_FINAL_LENGTH + 1, 1);
    struct base64_encode_ctx context;

    base64url_encode_init(&context);
    base64_encode_final(&context, encoded + base64_encode_update(&context, encoded, size, data));
    text_add(text, encoded, strcspn(encoded, "="));
}

static int add_signature(const struct rsa_pair *pair, struct text *token) {
    _cleanup_free_ uint8_t *bytes = xcalloc(pair->public.size, 1);
    struct sha256_ctx hash;
    mpz_t signature;

    sha256_init(&hash);
    sha256_update(&hash, token->length, (const uint8_t *)token->data);
    mpz_init(signature);

    bool is_signed =
        rsa_sha256_sign_tr(&pair->public, &pair->private, NULL, fill_randomly, &hash, signature);
    if (is_signed) {
        nettle_mpz_get_str_256(pair->public.size, bytes, signature);
        text_add(token, ".", 1);
        add_base64url(token, bytes, pair->public.size);
    }
    mpz_clear(signature);
    return is_signed ? 0 : -EKEYREJECTED;
}

int jwt_sign(const char *pem, const char *claims, char **ret) {
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    _cleanup_(rsa_pair_done) struct rsa_pair pair;
    _cleanup_text_ struct text token = {0};

    rsa_public_key_init(&pair.public);
    rsa_private_key_init(&pair.private);
    if (!read_rsa_pair(pem, &pair))
        return -EKEYREJECTED;
    add_base64url(&token, header, strlen(header));
    text_add(&token, ".", 1);
    add_base64url(&token, claims, strlen(claims));

    int r = add_signature(&pair, &token);
    if (r >= 0)
        *ret = text_take(&token);
    return r;
}
