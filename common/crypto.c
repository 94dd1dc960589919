#include "common/crypto.h"

/* SHA256() loads OpenSSL's providers first, which costs each child milliseconds. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

static struct hash_text to_hex(const unsigned char hash[static SHA256_DIGEST_LENGTH]) {
    struct hash_text text;

    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        print_string(text.string + 2 * i, 3, "%02x", hash[i]);
    return text;
}

struct hash_text sha256_hex(const void *data, size_t size) {
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256_CTX context;

    SHA256_Init(&context);
    SHA256_Update(&context, data, size);
    SHA256_Final(hash, &context);
    return to_hex(hash);
}
