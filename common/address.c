#include "common/address.h"

#include <arpa/inet.h>

#include "common/text.h"

int address_parse(const char *string, struct sockaddr_storage *ret) {
    struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)ret;
    struct sockaddr_in *v4 = (struct sockaddr_in *)ret;
    const char *colon = strrchr(string, ':');
    uint64_t port;

    if (!colon || parse_u64(colon + 1, 10, &port) < 0 || port == 0 || port > UINT16_MAX)
        return -EINVAL;

    _cleanup_free_ char *host = xstrndup(string, (size_t)(colon - string));
    memset(ret, 0, sizeof(*ret));
    if (*host == '[' && ends_with(host, "]")) {
        host[strlen(host) - 1] = '\0';
        *v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
        return inet_pton(AF_INET6, host + 1, &v6->sin6_addr) == 1 ? 0 : -EINVAL;
    }
    *v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    if (!*host)
        return 0;
    const char *numeric = streq(host, "localhost") ? "127.0.0.1" : host;

    return inet_pton(AF_INET, numeric, &v4->sin_addr) == 1 ? 0 : -EINVAL;
}
