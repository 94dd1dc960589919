#include "common/crypto.h"

/* SHA256() loads OpenSSL's providers first, which costs each child milliseconds. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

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

struct hash_text hmac_sha256_hex(const struct text *key, const char *data) {
    unsigned char hash[SHA256_DIGEST_LENGTH];

    must(HMAC(EVP_sha256(), key->data, (int)key->length, (const unsigned char *)data, strlen(data),
              hash, NULL));
    return to_hex(hash);
}

static void add_base64url(struct text *text, const void *data, size_t size) {
    _cleanup_free_ char *encoded = xcalloc(size / 3 + 2, 4);

    EVP_EncodeBlock((unsigned char *)encoded, data, (int)size);
    for (const char *letter = encoded; *letter && *letter != '='; letter++)
        text_add(text, *letter == '+' ? "-" : *letter == '/' ? "_" : letter, 1);
}

int jwt_sign(const char *pem, const char *claims, char **ret) {
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    _cleanup_(BIO_freep) BIO *source = must(BIO_new_mem_buf(pem, -1));
    /* With a passphrase given, even an empty one, none is asked for. */
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key =
        PEM_read_bio_PrivateKey(source, NULL, NULL, (char[]){""});
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    _cleanup_text_ struct text token = {0};
    unsigned char signature[2048];
    size_t size = sizeof(signature);

    add_base64url(&token, header, strlen(header));
    text_add(&token, ".", 1);
    add_base64url(&token, claims, strlen(claims));
    if (!key || EVP_PKEY_base_id(key) != EVP_PKEY_RSA ||
        EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) != 1 ||
        EVP_DigestSign(context, signature, &size, (const unsigned char *)token.data,
                       token.length) != 1)
        return -EKEYREJECTED;
    text_add(&token, ".", 1);
    add_base64url(&token, signature, size);
    *ret = text_take(&token);
    return 0;
}
