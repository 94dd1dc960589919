/* Hashes, signatures and base64, all from Nettle. That library is small enough to link, so a probe
 * can hash inside a runner's mounts, where nothing may be loaded. The daemon maps it in any case,
 * because libmicrohttpd does. */
#pragma once

#include "common/text.h"

struct hash_text {
    char string[65];
};

struct hash_text sha256_hex(const void *data, size_t size);
struct hash_text hmac_sha256_hex(const struct text *key, const char *data);

/* Skips white space. Returns -EBADMSG if the rest is not base64. */
int base64_decode(const char *encoded, struct text *ret);

/* Makes a JSON Web Token that is signed with RS256. Returns -EKEYREJECTED unless `pem` holds an
 * unencrypted RSA private key, in the form of PKCS #1 or PKCS #8. */
int jwt_sign(const char *pem, const char *claims, char **ret);
