#pragma once

#include "common/text.h"

struct hash_text {
    char string[65];
};

struct hash_text sha256_hex(const void *data, size_t size);
struct hash_text hmac_sha256_hex(const struct text *key, const char *data);

/* A JSON Web Token, signed with RS256. -EKEYREJECTED if `pem` is no plain RSA private key. */
int jwt_sign(const char *pem, const char *claims, char **ret);
