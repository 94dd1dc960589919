#include "common/jwt.h"

#include <openssl/pem.h>

#include "common/library.h"
#include "common/text.h"

#ifdef OPENSSL_SHLIB_VERSION
#define SPELL(version) LIBRARY_STRING(version)
#define LIBCRYPTO "libcrypto.so." SPELL(OPENSSL_SHLIB_VERSION)
#else
#define LIBCRYPTO "libcrypto.so." SHLIB_VERSION_NUMBER
#endif

/* clang-format off */
#define SYMBOLS(X) \
    X(BIO_new_mem_buf) \
    X(BIO_free) \
    X(PEM_read_bio_PrivateKey) \
    X(EVP_PKEY_free) \
    X(EVP_PKEY_base_id) \
    X(EVP_MD_CTX_new) \
    X(EVP_MD_CTX_free) \
    X(EVP_sha256) \
    X(EVP_DigestSignInit) \
    X(EVP_DigestSign) \
    X(EVP_EncodeBlock)
/* clang-format on */

static struct { SYMBOLS(LIBRARY_MEMBER) } loaded;

static void add_base64url(struct text *text, const void *data, size_t size) {
    _cleanup_free_ char *encoded = xcalloc(size / 3 + 2, 4);

    loaded.EVP_EncodeBlock((unsigned char *)encoded, data, (int)size);
    for (const char *letter = encoded; *letter && *letter != '='; letter++)
        text_add(text, *letter == '+' ? "-" : *letter == '/' ? "_" : letter, 1);
}

static int add_signature(const char *pem, struct text *token) {
    BIO *source = must(loaded.BIO_new_mem_buf(pem, -1));
    /* With a passphrase given, even an empty one, none is asked for. */
    EVP_PKEY *key = loaded.PEM_read_bio_PrivateKey(source, NULL, NULL, (char[]){""});
    EVP_MD_CTX *context = must(loaded.EVP_MD_CTX_new());
    unsigned char signature[2048];
    size_t size = sizeof(signature);
    bool is_signed =
        key && loaded.EVP_PKEY_base_id(key) == EVP_PKEY_RSA &&
        loaded.EVP_DigestSignInit(context, NULL, loaded.EVP_sha256(), NULL, key) == 1 &&
        loaded.EVP_DigestSign(context, signature, &size, (const unsigned char *)token->data,
                              token->length) == 1;

    loaded.EVP_MD_CTX_free(context);
    loaded.EVP_PKEY_free(key);
    loaded.BIO_free(source);
    if (!is_signed)
        return -EKEYREJECTED;
    text_add(token, ".", 1);
    add_base64url(token, signature, size);
    return 0;
}

int jwt_sign(const char *pem, const char *claims, char **ret) {
    static const struct library_symbol symbols[] = {SYMBOLS(LIBRARY_ROW)};
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    _cleanup_text_ struct text token = {0};
    int r = library_load(LIBCRYPTO, symbols, ELEMENTSOF(symbols));

    if (r < 0)
        return r;
    add_base64url(&token, header, strlen(header));
    text_add(&token, ".", 1);
    add_base64url(&token, claims, strlen(claims));
    r = add_signature(pem, &token);
    if (r >= 0)
        *ret = text_take(&token);
    return r;
}
