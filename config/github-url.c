#include "config/github-url.h"

#include "common/text.h"

static bool is_name(const char *name, const char *punctuation) {
    return is_made_of(name, punctuation) && name[strspn(name, ".")];
}

int github_url_parse(const char *url, struct github_url *ret) {
    const char *after_scheme = after_prefix(url, "https://") ?: after_prefix(url, "http://");
    _cleanup_free_ char *copy = xstrdup(after_scheme ?: "");
    char *rest = copy, *host = strsep(&rest, "/");
    const char *first = strsep(&rest, "/") ?: "", *second = strsep(&rest, "/") ?: "";

    if (!is_name(host, ".:-") || !is_name(first, "._-") || (*second && !is_name(second, "._-")) ||
        !is_empty(rest))
        return -EINVAL;
    make_lower(host);

    if (streq(after_prefix(host, "www.") ?: host, "github.com"))
        COPY_STRING(ret->api, "https://api.github.com");
    else if (ends_with(host, ".ghe.com"))
        PRINT_STRING(ret->api, "https://api.%s", host);
    else
        PRINT_STRING(ret->api, "%.*s%s/api/v3", (int)(after_scheme - url), url, host);

    if (!*second)
        PRINT_STRING(ret->scope, "/orgs/%s", first);
    else if (strcasecmp(first, "enterprises") == 0)
        PRINT_STRING(ret->scope, "/enterprises/%s", second);
    else
        PRINT_STRING(ret->scope, "/repos/%s/%s", first, second);
    return 0;
}
