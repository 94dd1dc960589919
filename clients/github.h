/* GitHub's REST API for self-hosted runners. The token goes only to the address that the settings
 * give, wherever a reply may point. */
#pragma once

#include "clients/api.h"
#include "config/github-url.h"
#include "config/settings.h"

struct github {
    const struct settings *settings;
    struct github_url url;
    char *token; /* fetched at the first call, unless it is given */
    struct trouble *trouble;
    bool only_reads;
    uint64_t wrote_usec;
};

#define ETAG_SIZE 160

struct github_call {
    const char *method; /* NULL for GET */
    const json_t *body;
    const char *etag;

    long status;
    json_t *result;
    char result_etag[ETAG_SIZE];
    char *next_url;
};

int github_init(struct github *github, const struct settings *settings, struct trouble *trouble);
void github_done(struct github *github);
void github_call_done(struct github_call *call);

/* Calls a path below SCOPE/actions/runners. -ENOENT for 404; -EKEYREJECTED if the token or the
 * certificate is refused, and -EDQUOT at a rate limit, so that no further call can succeed. */
int github_call(struct github *github, struct github_call *call, const char *format, ...)
    _printf_(3, 4);
/* All runners, from every page. */
int github_list_runners(struct github *github, json_t **ret);
