#include "clients/kubernetes.h"

#include <unistd.h>

#include "common/fields.h"
#include "common/quantity.h"

#define POD_SECRETS "/var/run/secrets/kubernetes.io/serviceaccount"
#define TIMEOUT_USEC (10 * USEC_PER_SEC)
#define REPLY_MAX_BYTES (32 * MIB)
#define PAGES_MAX 1000

static char *server_url(const struct settings *settings) {
    const char *url = settings->kubernetes.url, *host = getenv("KUBERNETES_SERVICE_HOST");

    if (*url)
        return xstrndup(url, strlen(url) - ends_with(url, "/"));
    if (is_empty(host))
        return NULL;
    return xasprintf(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host,
                     getenv("KUBERNETES_SERVICE_PORT") ?: "443");
}

/* The pod's token and CA are the default only for the pod's own API server. A server that the
 * settings name must not see that token, and may need none, as with `kubectl proxy`. */
static const char *file_or_pods(const struct settings *settings, const char *given,
                                const char *pods) {
    return *given || *settings->kubernetes.url ? given : pods;
}

static int send_call(const struct kubernetes *api, const struct kubernetes_call *call,
                     const char *path, struct http_reply *ret, char **ret_token) {
    const struct settings *settings = api->settings;
    const char *token_file =
        file_or_pods(settings, settings->kubernetes.token_file, POD_SECRETS "/token");
    _cleanup_free_ char *server = server_url(settings);

    if (!server)
        return trouble_set(api->trouble, -EINVAL,
                           "[kubernetes] url is not set, and this is no pod");
    /* The token is read for each call, because the kubelet replaces it before it expires. */
    if (*token_file && token_read(token_file, ret_token, api->trouble) < 0)
        return -ENOKEY;

    _cleanup_free_ char *url = xasprintf("%s%s", server, path),
                        *body = call->body ? must(json_dumps(call->body, JSON_COMPACT)) : NULL,
                        *authorization =
                            *ret_token ? xasprintf("Authorization: Bearer %s", *ret_token) : NULL;
    int r = http_perform(
        &(struct http_request){
            .url = url,
            .method = call->method,
            .json_body = body,
            .content_type = call->content_type,
            .headers = (const char *const[]){"Accept: application/json", authorization, NULL},
            .ca_file = file_or_pods(settings, settings->kubernetes.ca_file, POD_SECRETS "/ca.crt"),
            .timeout_usec = TIMEOUT_USEC,
            .max_size = REPLY_MAX_BYTES},
        ret);
    return r < 0 ? trouble_set(api->trouble, r, "no answer from %s: %s", server, http_error_text(r))
                 : 0;
}

int kubernetes_call(const struct kubernetes *api, struct kubernetes_call call, json_t **ret,
                    const char *format, ...) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *token = NULL;

    _cleanup_free_ char *path = XFORMAT(format);

    int r = send_call(api, &call, path, &reply, &token);
    json_decref(call.body);
    if (r < 0)
        return r;

    _cleanup_json_ json_t *result = json_loads(text_string(&reply.body), JSON_ALLOW_NUL, NULL);
    if (reply.status / 100 == 2 && json_is_object(result)) {
        if (ret)
            *ret = TAKE_PTR(result);
        return 0;
    }
    api->trouble->wait_usec = reply_retry_usec(&reply);
    trouble_set(api->trouble, 0, "the API server answers %ld: %.300s", reply.status,
                json_get_string(result, "message"));
    trouble_hide(api->trouble, token);
    if (reply.status == 404)
        return -ENOENT;
    return reply.status == 409 ? -EAGAIN : -EREMOTEIO;
}

int kubernetes_list(const struct kubernetes *api, const char *path, json_t **ret) {
    _cleanup_json_ json_t *items = json_array();
    _cleanup_free_ char *place = xstrdup("");

    for (int n_pages = 0; n_pages < PAGES_MAX; n_pages++) {
        _cleanup_json_ json_t *page = NULL;
        int r = kubernetes_call(api, (struct kubernetes_call){0}, &page, "%s&limit=250&continue=%s",
                                path, place);

        if (r < 0)
            return r;
        json_array_extend(items, json_object_get(page, "items"));
        replace_string(&place, http_escape(object_string(page, "metadata.continue")));
        if (!*place) {
            *ret = TAKE_PTR(items);
            return 0;
        }
    }
    return trouble_set(api->trouble, -E2BIG, "the API server's list does not end");
}

int kubernetes_list_in_namespaces(const struct kubernetes *api, const char *group, const char *kind,
                                  json_t **ret) {
    _cleanup_free_ char *namespaces = xstrdup(api->settings->kubernetes.namespaces);
    _cleanup_json_ json_t *all = json_array();

    for (char *rest = namespaces, *name; (name = strsep(&rest, ","));) {
        _cleanup_free_ char *path =
            xasprintf("%s%s%s/%s", group, *name ? "/namespaces/" : "", name, kind);
        _cleanup_json_ json_t *items = NULL;
        int r = kubernetes_list(api, path, &items);

        if (r < 0)
            return r;
        json_array_extend(all, items);
    }
    *ret = TAKE_PTR(all);
    return 0;
}

json_t *object_get(const json_t *object, const char *path) {
    _cleanup_free_ char *copy = xstrdup(path);

    for (char *rest = copy, *key; (key = strsep(&rest, "."));)
        object = json_object_get(object, key);
    return (json_t *)object;
}

const char *object_string(const json_t *object, const char *path) {
    return json_string_value(object_get(object, path)) ?: "";
}

const char *const problem_status_names[] = {
    [PROBLEM_FALSE] = "False",
    [PROBLEM_UNKNOWN] = "Unknown",
    [PROBLEM_TRUE] = "True",
};

bool node_condition_read(const json_t *node, struct node_condition *ret) {
    static const struct field fields[] = {
        FIELD_ENUM(struct node_condition, "status", status, problem_status_names),
        FIELD(struct node_condition, "reason", reason),
        FIELD(struct node_condition, "lastTransitionTime", since),
        {0},
    };
    const json_t *condition =
        json_array_find(object_get(node, "status.conditions"), "type", NODE_CONDITION);

    *ret = (struct node_condition){0};
    fields_read(fields, ret, condition);
    return condition != NULL;
}
