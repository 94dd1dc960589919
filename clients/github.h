/* Calls GitHub's REST API for self-hosted runners, with a token or as an App. Redirects and links
 * to further pages are checked here, so that the token goes only to the address in the settings. */
#pragma once

#include "clients/api.h"
#include "config/github-url.h"
#include "config/settings.h"

struct github {
    const struct settings *settings;
    struct github_url url;
    char *token; /* fetched at the first call, unless it is given */
    struct trouble *trouble;
    bool only_reads;     /* an App's token is then asked for without the right to write */
    uint64_t wrote_usec; /* when we last changed something */
};

#define ETAG_SIZE 160

struct github_call {
    const char *method; /* NULL for GET */
    const json_t *body;
    const char *etag;

    /* The call fills in the rest. */
    long status;
    json_t *result;
    char result_etag[ETAG_SIZE];
    char *next_url;
};

int github_init(struct github *github, const struct settings *settings, struct trouble *trouble);
void github_done(struct github *github);
void github_call_done(struct github_call *call);

/* Calls a path below SCOPE/actions/runners. Returns -ENOENT for 404, -EKEYREJECTED if the token or
 * the certificate is refused, and -EDQUOT at a rate limit. After either of the last two, further
 * calls are of no use. */
int github_call(struct github *github, struct github_call *call, const char *format, ...)
    _printf_(3, 4);
/* All runners, from every page. */
int github_list_runners(struct github *github, json_t **ret);
