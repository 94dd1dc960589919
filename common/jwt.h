#pragma once

/* A JSON Web Token, signed with RS256. -EKEYREJECTED if `pem` is no plain RSA private key. */
int jwt_sign(const char *pem, const char *claims, char **ret);
