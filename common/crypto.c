#include "common/crypto.h"

#include <nettle/base64.h>
#include <nettle/hmac.h>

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
