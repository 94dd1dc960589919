#pragma once

#include "common/text.h"

struct hash_text {
    char string[65];
};

struct hash_text sha256_hex(const void *data, size_t size);
struct hash_text hmac_sha256_hex(const struct text *key, const char *data);

int base64_decode(const char *encoded, struct text *ret);
