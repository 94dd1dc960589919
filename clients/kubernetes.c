#include "clients/kubernetes.h"

#include <unistd.h>

#include "common/fields.h"
#include "common/quantity.h"

#define POD_SECRETS "/var/run/secrets/kubernetes.io/serviceaccount"
#define TIMEOUT_USEC (10 * USEC_PER_SEC)
#define REPLY_MAX_BYTES (32 * MIB)
#define PAGES_MAX 1000
#define WATCH_SEC 300
#define CONFLICTS_MAX 8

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

static void take_event(struct watch *watch, json_t *event) {
    const char *type = json_get_string(event, "type");
    json_t *object = json_object_get(event, "object");

    if (streq(type, "ADDED") || streq(type, "MODIFIED"))
        watch->found = watch->is_wanted(object, watch->userdata) ? json_incref(object) : NULL;
    else if (!streq(type, "DELETED") && !streq(type, "BOOKMARK"))
        watch->status = json_incref(object ?: event) ?: json_null();
}

bool watch_take_events(struct watch *watch, struct text *body) {
    for (char *end; !watch->found && !watch->status && body->length > 0 &&
                    (end = memchr(body->data, '\n', body->length));) {
        size_t length = (size_t)(end - body->data) + 1;
        _cleanup_json_ json_t *event = json_loadb(body->data, length, JSON_ALLOW_NUL, NULL);

        take_event(watch, event);
        body->length -= length;
        memmove(body->data, end + 1, body->length + 1);
    }
    return watch->found || watch->status;
}

static bool on_watched(struct text *body, void *watch) {
    return watch_take_events(watch, body);
}

static int send_call(const struct kubernetes *api, const struct kubernetes_call *call,
                     const char *path, struct watch *watch, struct http_reply *ret,
                     char **ret_token) {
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
            .timeout_usec = TIMEOUT_USEC + (watch ? WATCH_SEC * USEC_PER_SEC : 0),
            .max_size = REPLY_MAX_BYTES,
            .on_body = watch ? on_watched : NULL,
            .userdata = watch},
        ret);
    return r < 0 ? trouble_set(api->trouble, r, "no answer from %s: %s", server, http_error_text(r))
                 : 0;
}

static int note_refusal(const struct kubernetes *api, const struct http_reply *reply,
                        const json_t *status, const char *token) {
    api->trouble->wait_usec = reply_retry_usec(reply);
    trouble_set(api->trouble, 0, "the API server answers %ld: %.300s", reply->status,
                json_get_string(status, "message"));
    trouble_hide(api->trouble, token);
    if (reply->status == 404)
        return -ENOENT;
    return reply->status == 409 ? -EAGAIN : -EREMOTEIO;
}

int kubernetes_call(const struct kubernetes *api, struct kubernetes_call call, json_t **ret,
                    const char *format, ...) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *token = NULL;

    _cleanup_free_ char *path = XFORMAT(format);

    int r = send_call(api, &call, path, NULL, &reply, &token);
    json_decref(call.body);
    if (r < 0)
        return r;

    _cleanup_json_ json_t *result = json_loads(text_string(&reply.body), JSON_ALLOW_NUL, NULL);
    if (reply.status / 100 == 2 && json_is_object(result)) {
        if (ret)
            *ret = TAKE_PTR(result);
        return 0;
    }
    return note_refusal(api, &reply, result, token);
}

/* With resourceVersion=0 the watch opens with the Node as it is, out of the API server's cache. */
int kubernetes_watch_node(const struct kubernetes *api, const char *name, struct watch *watch) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *token = NULL, *escaped = http_escape(name),
                        *path =
                            xasprintf("/api/v1/nodes?watch=1&resourceVersion=0&timeoutSeconds=%d"
                                      "&fieldSelector=metadata.name%%3D%s",
                                      WATCH_SEC, escaped);
    int r = send_call(api, &(struct kubernetes_call){0}, path, watch, &reply, &token);
    _cleanup_json_ json_t *status = TAKE_PTR(watch->status);

    if (r < 0 || (reply.status == 200 && !status))
        return r;
    status = status ?: json_loads(text_string(&reply.body), 0, NULL);
    if (reply.status == 200)
        reply.status = (long)json_get_u64(status, "code");
    return note_refusal(api, &reply, status, token);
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

const char *node_annotation(const json_t *node, const char *key) {
    return json_string_value(json_object_get(object_get(node, "metadata.annotations"), key));
}

bool node_is_tainted(const json_t *node) {
    return json_array_find(object_get(node, "spec.taints"), "key", NODE_TAINT) != NULL;
}

json_t *node_annotations_to_erase(const json_t *node) {
    json_t *annotations = must(json_object()), *value;
    const char *key;

    json_object_foreach(object_get(node, "metadata.annotations"), key, value)
        if (after_prefix(key, ANNOTATION_PREFIX))
            json_object_set_new(annotations, key, json_null());
    return annotations;
}

static json_t *make_taints(const json_t *node, bool with_ours) {
    json_t *taints = json_array(), *taint;
    size_t i;

    json_array_foreach(object_get(node, "spec.taints"), i, taint)
        if (!streq(json_get_string(taint, "key"), NODE_TAINT))
            json_array_append(taints, taint);
    /* The stronger effect, NoExecute, would end running jobs. */
    if (with_ours)
        json_array_append_new(taints,
                              json_pack("{ss ss}", "key", NODE_TAINT, "effect", "NoSchedule"));
    return taints;
}

int node_update(const struct kubernetes *api, const json_t *node, json_t *annotations,
                bool is_tainted) {
    _cleanup_free_ char *name = http_escape(object_string(node, "metadata.name"));
    _cleanup_json_ json_t *patch = must(json_pack("{s{ss sO}}", "metadata", "resourceVersion",
                                                  object_string(node, "metadata.resourceVersion"),
                                                  "annotations", annotations));
    bool has_change = is_tainted != node_is_tainted(node);
    const char *key;
    json_t *value;

    if (has_change)
        json_object_set_new(patch, "spec",
                            json_pack("{so}", "taints", make_taints(node, is_tainted)));
    json_object_foreach(annotations, key, value)
        has_change |= !streq_ptr(json_string_value(value), node_annotation(node, key));
    if (!has_change)
        return 0;
    return kubernetes_call(api,
                           (struct kubernetes_call){.method = "PATCH",
                                                    .content_type = "application/merge-patch+json",
                                                    .body = TAKE_PTR(patch)},
                           NULL, "/api/v1/nodes/%s", name);
}

int node_change(const struct kubernetes *api, const char *name,
                int (*change)(const json_t *node, void *userdata), void *userdata, json_t **ret) {
    _cleanup_free_ char *escaped = http_escape(name);
    int r = -EAGAIN;

    for (int n_conflicts = 0; r == -EAGAIN && n_conflicts < CONFLICTS_MAX; n_conflicts++) {
        json_decref(TAKE_PTR(*ret));
        r = kubernetes_call(api, (struct kubernetes_call){0}, ret, "/api/v1/nodes/%s", escaped)
                ?: change(*ret, userdata);
    }
    return r;
}

int node_set_condition(const struct kubernetes *api, const json_t *node, json_t *condition) {
    _cleanup_free_ char *name = http_escape(object_string(node, "metadata.name"));

    condition = condition ?: json_pack("{ss ss}", "type", NODE_CONDITION, "$patch", "delete");
    /* A plain merge patch would erase the kubelet's conditions. */
    return kubernetes_call(
        api,
        (struct kubernetes_call){.method = "PATCH",
                                 .content_type = "application/strategic-merge-patch+json",
                                 .body = json_pack("{s{s[o]}}", "status", "conditions", condition)},
        NULL, "/api/v1/nodes/%s/status", name);
}
