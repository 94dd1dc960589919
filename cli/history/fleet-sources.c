#include "cli/history/fleet-sources.h"

#include "clients/github.h"
#include "clients/kubernetes.h"
#include "clients/labels.h"
#include "node/node.h"

#define SCALE_SET_LABEL "actions.github.com/scale-set-name"

static void add_row(json_t *rows, const char *name, const char *state, json_t *labels,
                    const char *node, const char *cause) {
    json_array_append_new(rows,
                          must(json_pack("{so ss so so so}", "name", json_text(name), "state",
                                         state, "labels", labels, "node", json_text_or_null(node),
                                         "cause", json_text_or_null(cause))));
}

/* All that GitHub shows of a runner whose labels we have taken off. */
static bool lacks_our_labels(const struct settings *settings, const json_t *runner,
                             const json_t *labels) {
    _cleanup_json_ json_t *ours = labels_parse(settings->github.labels);

    if (labels_have(ours, "*"))
        return !json_array_find(json_object_get(runner, "labels"), "type", "custom");
    FOR_EACH_LABEL(label, ours)
        if (labels_have(labels, label))
            return false;
    return json_array_size(ours) > 0;
}

static void add_github_runner(const struct settings *settings, const json_t *runner, json_t *rows) {
    json_t *labels = must(json_array());
    const json_t *label;
    size_t i;

    json_array_foreach(json_object_get(runner, "labels"), i, label)
        json_array_append_new(labels, json_text(json_get_string(label, "name")));

    bool is_online = streq(json_get_string(runner, "status"), "online"),
         is_out = is_online && lacks_our_labels(settings, runner, labels);
    add_row(rows, json_get_string(runner, "name"),
            !is_online                      ? "offline"
            : is_out                        ? "out"
            : json_get_bool(runner, "busy") ? "busy"
                                            : "online",
            labels, NULL, is_out ? "it has none of [github] labels" : NULL);
}

int fleet_from_github(const struct settings *settings, json_t **ret, struct trouble *trouble) {
    _cleanup_(github_done) struct github github = {0};
    _cleanup_json_ json_t *runners = NULL;
    const char *token = is_empty(getenv("GH_TOKEN")) ? getenv("GITHUB_TOKEN") : getenv("GH_TOKEN");
    const json_t *runner;
    size_t i;
    int r = github_init(&github, settings, trouble);

    github.only_reads = true;
    if (r >= 0 && !*settings->github.token_file && !*settings->github.app_id) {
        _cleanup_free_ char *copy = xstrdup(token ?: "");

        if (!*trim(copy) || strpbrk(trim(copy), WHITESPACE))
            return trouble_set(
                trouble, -ENOKEY,
                "a token is needed, in $GH_TOKEN, or in [github] token_file beside this url");
        github.token = xstrdup(trim(copy));
    }
    r = r ?: github_list_runners(&github, &runners);
    if (r < 0)
        return r;
    *ret = must(json_array());
    json_array_foreach(runners, i, runner)
        add_github_runner(settings, runner, *ret);
    return 0;
}

static json_t *index_by(const char *key, const json_t *items) {
    json_t *index = must(json_object()), *item;
    size_t i;

    json_array_foreach(items, i, item)
        json_object_set(index, object_string(item, key), item);
    return index;
}

static const json_t *find_condition(const json_t *node, const char *type) {
    return json_array_find(object_get(node, "status.conditions"), "type", type);
}

static json_t *runners_out_on(const json_t *node) {
    return json_loads(json_get_string(object_get(node, "metadata.annotations"), NODE_ANNOTATION), 0,
                      NULL);
}

static void add_pod(const json_t *pod, const json_t *nodes, const json_t *runners, json_t *rows) {
    const char *name = object_string(pod, "metadata.name"),
               *node_name = object_string(pod, "spec.nodeName"),
               *phase = object_string(pod, "status.phase");
    const json_t *node = json_object_get(nodes, node_name), *ready = find_condition(node, "Ready");
    _cleanup_json_ json_t *out = runners_out_on(node);
    _cleanup_free_ char *key = xasprintf(POD_NAME_PREFIX "%s", object_string(pod, "metadata.uid"));
    const char *cause = json_get_string(out, key), *state = "offline";

    if (*cause)
        state = "out";
    else if (ready && !streq(json_get_string(ready, "status"), "True"))
        cause = "its node is not ready";
    else if (streq(phase, "Running"))
        state = *object_string(
                    json_object_get(
                        runners,
                        json_get_string(
                            json_array_get(object_get(pod, "metadata.ownerReferences"), 0), "uid")),
                    "status.jobId")
                    ? "busy"
                    : "online";
    else if (streq(phase, "Pending"))
        state = "starting";
    add_row(rows, name, state,
            json_pack("[o]", json_text(json_get_string(object_get(pod, "metadata.labels"),
                                                       SCALE_SET_LABEL))),
            node_name, cause);
}

/* A sick node may have no pod left to show it, or have runners on the host. */
static void add_node(const json_t *node, json_t *rows) {
    const json_t *condition = find_condition(node, NODE_CONDITION), *cause;
    const char *name = object_string(node, "metadata.name"), *runner;
    _cleanup_json_ json_t *out = runners_out_on(node);
    _cleanup_free_ char *row_name = xasprintf("node/%s", name);

    if (streq(json_get_string(condition, "status"), "True"))
        add_row(rows, row_name,
                json_array_find(object_get(node, "spec.taints"), "key", NODE_TAINT) ? "out"
                                                                                    : "degraded",
                json_array(), name, json_get_string(condition, "message"));
    json_object_foreach(out, runner, cause)
        if (!after_prefix(runner, POD_NAME_PREFIX))
            add_row(rows, runner, "out", json_array(), name, json_string_value(cause));
}

int fleet_from_kubernetes(const struct settings *settings, json_t **ret, struct trouble *trouble) {
    const struct kubernetes api = {settings, trouble};
    _cleanup_json_ json_t *nodes = NULL, *pods = NULL, *runners = NULL;
    int r = kubernetes_list(&api, "/api/v1/nodes?", &nodes)
                ?: kubernetes_list_in_namespaces(
                       &api, "/api/v1", "pods?labelSelector=actions-ephemeral-runner", &pods);
    const json_t *item;
    size_t i;

    if (r < 0)
        return r;
    /* A cluster without ARC has no such kind. */
    r = kubernetes_list_in_namespaces(&api, ARC_GROUP, "ephemeralrunners?", &runners);
    if (r < 0 && r != -ENOENT)
        return r;

    _cleanup_json_ json_t *nodes_by_name = index_by("metadata.name", nodes),
                          *runners_by_uid = index_by("metadata.uid", runners);
    *ret = must(json_array());
    json_array_foreach(nodes, i, item)
        add_node(item, *ret);
    json_array_foreach(pods, i, item)
        add_pod(item, nodes_by_name, runners_by_uid, *ret);
    return 0;
}
