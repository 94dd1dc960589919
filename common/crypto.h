#pragma once

#include "common/text.h"

struct hash_text {
    char string[65];
};

struct hash_text sha256_hex(const void *data, size_t size);
