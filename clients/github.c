#include "clients/github.h"

#include <inttypes.h>

#include "common/crypto.h"
#include "common/quantity.h"

/* GitHub Enterprise Server knows no later API version before its release 3.21. */
#define API_VERSION "2022-11-28"
/* A page of 100 runners with 100 labels each is under 1 MiB. */
#define REPLY_MAX_BYTES (4 * MIB)
#define REDIRECTS_MAX 5
#define PAGES_MAX 1000
/* GitHub asks for a second between writes, and for a minute after a limit that names no time. */
#define WRITE_SPACING_USEC USEC_PER_SEC
#define LIMIT_WAIT_USEC USEC_PER_MINUTE

int github_init(struct github *github, const struct settings *settings, struct trouble *trouble) {
    *github = (struct github){.settings = settings, .trouble = trouble};
    if (github_url_parse(settings->github.url, &github->url) < 0)
        return trouble_set(trouble, -EINVAL, "[github] url is not set");
    if (*settings->github.api_url)
        PRINT_STRING(
            github->url.api, "%.*s",
            (int)(strlen(settings->github.api_url) - ends_with(settings->github.api_url, "/")),
            settings->github.api_url);
    return 0;
}

void github_done(struct github *github) {
    free(TAKE_PTR(github->token));
}

void github_call_done(struct github_call *call) {
    json_decref(TAKE_PTR(call->result));
    free(TAKE_PTR(call->next_url));
}

/* Makes a full URL of a link or a redirect. Returns NULL unless that has the API's own scheme, host
 * and port. */
static char *resolve(const struct github *github, const char *target) {
    const char *api = github->url.api, *host = strstr(api, "://") + strlen("://");
    int length = (int)((size_t)(host - api) + strcspn(host, "/"));

    if (*target == '/' && target[1] != '/')
        return xasprintf("%.*s%s", length, api, target);
    return strncasecmp(target, api, (size_t)length) == 0 && target[length] == '/' ? xstrdup(target)
                                                                                  : NULL;
}

static int find_next_page(const struct github *github, const struct http_reply *reply, char **ret) {
    char links[4096];
    char *relation = http_reply_header(reply, "Link", links, sizeof(links))
                         ? strstr(links, ">; rel=\"next\"")
                         : NULL;

    if (!relation)
        return 0;
    *relation = '\0';
    *ret = strrchr(links, '<') ? resolve(github, strrchr(links, '<') + 1) : NULL;
    return *ret ? 0 : trouble_set(github->trouble, -EXDEV, "GitHub's next page is on another host");
}

static uint64_t limit_wait_usec(const struct http_reply *reply, const char *message) {
    char value[32];
    uint64_t reset;

    if (reply->status != 403 && reply->status != 429)
        return 0;
    if (reply_retry_usec(reply))
        return reply_retry_usec(reply);
    if (http_reply_header(reply, "X-RateLimit-Remaining", value, sizeof(value)) &&
        streq(value, "0") && http_reply_header(reply, "X-RateLimit-Reset", value, sizeof(value)) &&
        parse_u64(value, 10, &reset) >= 0)
        return MIN(usec_between(clock_usec(CLOCK_REALTIME), MIN(reset, UINT32_MAX) * USEC_PER_SEC),
                   USEC_PER_HOUR) +
               USEC_PER_SEC;
    return reply->status == 429 || strcasestr(message, "rate limit") ? LIMIT_WAIT_USEC : 0;
}

static int error_of_status(long status) {
    if (status == 404)
        return -ENOENT;
    return status == 401 ? -EKEYREJECTED : -EREMOTEIO;
}

static int explain_refusal(struct github *github, const struct http_reply *reply,
                           const json_t *body) {
    const char *message = json_get_string(body, "message");
    char needs[128] = "";

    github->trouble->wait_usec = limit_wait_usec(reply, message);
    github->trouble->wait_doubles = github->trouble->wait_usec == LIMIT_WAIT_USEC;
    if (github->trouble->wait_usec)
        return trouble_set(github->trouble, -EDQUOT,
                           "GitHub's rate limit is reached; it asks for a wait of %s",
                           DURATION(github->trouble->wait_usec));
    if (reply->status == 403)
        http_reply_header(reply, "X-Accepted-GitHub-Permissions", needs, sizeof(needs));
    return trouble_set(github->trouble, error_of_status(reply->status),
                       "GitHub answers %ld for %.100s: %.120s%s%s%s", reply->status,
                       github->url.scope, message, *needs ? "; the token needs " : "", needs,
                       reply->status == 404 ? "; it also says so to a token without access" : "");
}

static int send_once(const struct github *github, const struct github_call *call, const char *url,
                     const char *token, struct http_reply *ret) {
    _cleanup_free_ char *body = call->body ? must(json_dumps(call->body, JSON_COMPACT)) : NULL,
                        *authorization = xasprintf("Authorization: Bearer %s", token),
                        *condition = is_empty(call->etag)
                                         ? NULL
                                         : xasprintf("If-None-Match: %s", call->etag);
    const char *const headers[] = {authorization, "Accept: application/vnd.github+json",
                                   ("X-GitHub-Api-Version: " API_VERSION), condition, NULL};

    return http_perform(
        &(struct http_request){.url = url,
                               .method = call->method,
                               .json_body = body,
                               .headers = headers,
                               .proxy = github->settings->github.proxy,
                               .ca_file = github->settings->github.ca_file,
                               .timeout_usec = github->settings->github.timeout_usec,
                               .max_size = REPLY_MAX_BYTES},
        ret);
}

/* We follow redirects ourselves. libcurl would turn a POST into a GET, which succeeds without
 * adding any label. */
static int send_call(struct github *github, struct github_call *call, const char *first_url,
                     const char *token) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *url = xstrdup(first_url);
    char location[2048];

    for (int n_redirects = 0;; n_redirects++) {
        int r = send_once(github, call, url, token, &reply);
        if (r < 0)
            return trouble_set(github->trouble, r, "no answer from %s: %s", github->url.api,
                               http_error_text(r));
        if (reply.status / 100 != 3 ||
            !http_reply_header(&reply, "Location", location, sizeof(location)))
            break;
        replace_string(&url, resolve(github, location));
        if (!url || n_redirects == REDIRECTS_MAX)
            return trouble_set(github->trouble, -EXDEV, "GitHub redirects %s",
                               url ? "too often" : "to another host");
        http_reply_done(&reply);
    }

    call->status = reply.status;
    call->result = json_loads(text_string(&reply.body), 0, NULL);
    if (reply.status == 304 && !is_empty(call->etag))
        return 0;
    if (reply.status / 100 != 2)
        return explain_refusal(github, &reply, call->result);
    if (!json_is_object(call->result))
        return trouble_set(github->trouble, -EBADMSG, "%s does not answer with JSON",
                           github->url.api);
    if (!http_reply_header(&reply, "ETag", call->result_etag, sizeof(call->result_etag)))
        *call->result_etag = '\0';
    return find_next_page(github, &reply, &call->next_url);
}

static int call_as(struct github *github, struct github_call *call, const char *url,
                   const char *token) {
    int r = send_call(github, call, url, token);

    if (r < 0)
        trouble_hide(github->trouble, token);
    return r;
}

static int sign_as_app(struct github *github, char **ret) {
    const struct settings *settings = github->settings;
    json_int_t seconds = (json_int_t)(clock_usec(CLOCK_REALTIME) / USEC_PER_SEC);
    /* GitHub takes a token for at most ten minutes. Ours is dated a minute back, in case our clock
     * is fast. */
    _cleanup_json_ json_t *claims = json_pack("{sI sI ss}", "iat", seconds - 60, "exp",
                                              seconds + 540, "iss", settings->github.app_id);
    _cleanup_free_ char *text = must(json_dumps(claims, JSON_COMPACT)), *key = NULL;
    int r = secret_read(settings->github.app_key_file, &key, github->trouble);

    if (r >= 0 && jwt_sign(key, text, ret) < 0)
        return trouble_set(github->trouble, -EKEYREJECTED,
                           "%s is not an RSA private key in PEM form, without a passphrase",
                           settings->github.app_key_file);
    return r;
}

static int fetch_app_token(struct github *github) {
    bool is_repository = after_prefix(github->url.scope, "/repos/");
    /* The token gets only the permission that our calls need, whatever else the App may do. */
    _cleanup_json_ json_t *body =
        json_pack("{s{ss}}", "permissions",
                  is_repository ? "administration" : "organization_self_hosted_runners",
                  github->only_reads ? "read" : "write");
    _cleanup_(github_call_done) struct github_call installation = {0},
                                                   grant = {.method = "POST", .body = body};
    _cleanup_free_ char *jwt = NULL,
                        *url = xasprintf("%s%s/installation", github->url.api, github->url.scope);

    if (after_prefix(github->url.scope, "/enterprises/"))
        return trouble_set(github->trouble, -EINVAL,
                           "an enterprise's runners are closed to Apps; give [github] token_file");

    int r = sign_as_app(github, &jwt) ?: call_as(github, &installation, url, jwt);
    if (r == -ENOENT && jwt)
        return trouble_set(github->trouble, -EKEYREJECTED, "the App is not installed on %s",
                           github->url.scope);
    if (r < 0)
        return r;
    replace_string(&url, xasprintf("%s/app/installations/%" PRIu64 "/access_tokens",
                                   github->url.api, json_get_u64(installation.result, "id")));
    r = call_as(github, &grant, url, jwt);
    if (r < 0)
        return r;

    const char *token = json_get_string(grant.result, "token");
    if (!*token || strpbrk(token, WHITESPACE))
        return trouble_set(github->trouble, -EBADMSG, "GitHub gave the App no token");
    github->token = xstrdup(token);
    return 0;
}

static int authenticate(struct github *github) {
    const struct settings *settings = github->settings;

    if (github->token)
        return 0;
    if (*settings->github.token_file)
        return token_read(settings->github.token_file, &github->token, github->trouble);
    if (*settings->github.app_id && *settings->github.app_key_file)
        return fetch_app_token(github);
    return trouble_set(github->trouble, -ENOKEY,
                       "[github] needs token_file, or app_id and app_key_file");
}

static int call_url(struct github *github, struct github_call *call, const char *url) {
    int r = authenticate(github);

    if (r < 0)
        return r == -ENOENT ? -ENOKEY : r;
    if (call->method && github->wrote_usec)
        sleep_usec(usec_between(now_usec(), github->wrote_usec + WRITE_SPACING_USEC));
    r = call_as(github, call, url, github->token);
    github->wrote_usec = call->method ? now_usec() : github->wrote_usec;
    return r;
}

int github_call(struct github *github, struct github_call *call, const char *format, ...) {
    _cleanup_free_ char *path = XFORMAT(format);

    _cleanup_free_ char *url =
        xasprintf("%s%s/actions/runners%s", github->url.api, github->url.scope, path);
    return call_url(github, call, url);
}

int github_list_runners(struct github *github, json_t **ret) {
    _cleanup_(github_call_done) struct github_call call = {0};
    _cleanup_json_ json_t *runners = json_array();
    int r = github_call(github, &call, "?per_page=100");

    for (int n_pages = 1; r >= 0; n_pages++) {
        if (json_array_extend(runners, json_object_get(call.result, "runners")) < 0 ||
            n_pages > PAGES_MAX)
            return trouble_set(github->trouble, -EBADMSG, "%s gives no whole list of runners",
                               github->url.api);

        _cleanup_free_ char *next_url = TAKE_PTR(call.next_url);
        if (!next_url) {
            *ret = TAKE_PTR(runners);
            return 0;
        }
        github_call_done(&call);
        r = call_url(github, &call, next_url);
    }
    return r;
}
