/* Keeps a condition, a taint and an annotation on the Node, and has ARC remove idle runner pods
 * that are out. */
#include "clients/kubernetes.h"

#include "daemon/report/kubernetes-plan.h"

#define STRATEGIC_PATCH "application/strategic-merge-patch+json"
#define MERGE_PATCH "application/merge-patch+json"
#define CONFLICTS_MAX 8
#define HEARTBEAT_USEC (5 * USEC_PER_MINUTE)

struct visit {
    struct delivery *delivery;
    struct kubernetes api;
    char *path;
    json_t *object; /* the Node, as last seen */
    char *message;
};

static void visit_done(struct visit *visit) {
    free(visit->path);
    free(visit->message);
    json_decref(visit->object);
}

/* Events only inform, so one that is refused stops nothing. */
static void post_event(const struct visit *visit, bool is_good, const char *reason,
                       const char *message) {
    const char *name = object_string(visit->object, "metadata.name");
    json_t *now = json_date(clock_usec(CLOCK_REALTIME));
    struct kubernetes api = {visit->api.settings, &(struct trouble){.text = ""}};

    delivery_note(visit->delivery, "%s: %s", reason, message);
    if (kubernetes_call(
            &api,
            (struct kubernetes_call){
                "POST", .body = json_pack("{s{so} s{ss ss ss} ss ss so s{ss ss} sO so si}",
                                          "metadata", "generateName", json_textf("%s.", name),
                                          "involvedObject", "kind", "Node", "name", name, "uid",
                                          object_string(visit->object, "metadata.uid"), "type",
                                          is_good ? "Normal" : "Warning", "reason", reason,
                                          "message", json_textf("%.1000s", message), "source",
                                          "component", "runner-health", "host", name,
                                          "firstTimestamp", now, "lastTimestamp", now, "count", 1)},
            NULL, "/api/v1/namespaces/default/events") < 0)
        delivery_note(visit->delivery, "that Event was not posted: %s", api.trouble->text);
}

static int set_condition(struct visit *visit) {
    const char *reason = json_get_string(visit->delivery->order, "reason"),
               *status = streq(reason, "Healthy") || streq(reason, REASON_BRAKED) ? "False"
                         : streq(reason, "NotMeasured")                           ? "Unknown"
                                                                                  : "True";
    const json_t *old =
        json_array_find(object_get(visit->object, "status.conditions"), "type", NODE_CONDITION);
    json_t *now = json_date(clock_usec(CLOCK_REALTIME)),
           *condition =
               json_pack("{ss ss ss so so}", "type", NODE_CONDITION, "status", status, "reason",
                         reason, "message", json_text(visit->message), "lastHeartbeatTime", now);

    if (!streq(json_get_string(old, "status"), status))
        json_object_set(condition, "lastTransitionTime", now);
    if (json_get_bool(visit->delivery->order, "leave"))
        json_object_set_new(condition, "$patch", json_string("delete"));

    /* A plain merge patch would erase the kubelet's conditions. */
    int r = kubernetes_call(
        &visit->api,
        (struct kubernetes_call){"PATCH", STRATEGIC_PATCH,
                                 json_pack("{s{s[o]}}", "status", "conditions", condition)},
        NULL, "%s/status", visit->path);
    if (r >= 0 && *reason && !streq(old ? json_get_string(old, "reason") : "Healthy", reason)) {
        _cleanup_free_ char *event = xasprintf("RunnerNode%s", reason);

        post_event(visit, streq(reason, "Healthy"), event, visit->message);
    }
    return r;
}

static json_t *make_annotation(const struct visit *visit) {
    const struct node *node = visit->delivery->reports->node;
    _cleanup_json_ json_t *causes = json_object();
    const json_t *check;
    const char *name;

    json_object_foreach(json_object_get(visit->delivery->order, "out"), name, check) {
        const struct runner *runner = world_find_runner(&node->world, name);
        _cleanup_free_ char *cause = kubernetes_explain(node, runner),
                            *key = runner && *runner->pod
                                       ? xasprintf(POD_NAME_PREFIX "%s", runner->pod)
                                       : xstrdup(name);

        json_object_set_new(causes, key, json_textf("%.300s", cause));
    }

    _cleanup_free_ char *text =
        json_object_size(causes) > 0 ? json_dumps(causes, JSON_COMPACT) : NULL;
    return json_text(text);
}

/* A patch replaces the whole list of taints, so it must fail if that has changed since we read it.
 */
static int set_taint(struct visit *visit) {
    bool wanted = json_get_bool(visit->delivery->order, "taint"), is_there = false;
    _cleanup_json_ json_t *taints = json_array(), *annotation = make_annotation(visit);
    json_t *taint;
    size_t i;

    json_array_foreach(object_get(visit->object, "spec.taints"), i, taint) {
        is_there |= streq(json_get_string(taint, "key"), NODE_TAINT);
        if (wanted || !streq(json_get_string(taint, "key"), NODE_TAINT))
            json_array_append(taints, taint);
    }
    /* NoExecute would end running jobs. */
    if (wanted && !is_there)
        json_array_append_new(taints,
                              json_pack("{ss ss}", "key", NODE_TAINT, "effect", "NoSchedule"));
    if (wanted == is_there &&
        streq(json_string_value(annotation) ?: "",
              json_get_string(object_get(visit->object, "metadata.annotations"), NODE_ANNOTATION)))
        return 0;

    int r = kubernetes_call(
        &visit->api,
        (struct kubernetes_call){"PATCH", MERGE_PATCH,
                                 json_pack("{s{ss s{sO}} s{sO}}", "metadata", "resourceVersion",
                                           object_string(visit->object, "metadata.resourceVersion"),
                                           "annotations", NODE_ANNOTATION, annotation, "spec",
                                           "taints", taints)},
        NULL, "%s", visit->path);
    if (r >= 0 && wanted != is_there)
        post_event(visit, !wanted, wanted ? "RunnerNodeTainted" : "RunnerNodeUntainted",
                   visit->message);
    return r;
}

/* ARC unregisters an EphemeralRunner before it ends the pod, and waits if a job has just come.
 * Deleting the pod itself could lose that job. */
static int remove_pod(struct visit *visit, const json_t *pod) {
    const char *namespace = object_string(pod, "metadata.namespace");
    const json_t *owner =
        json_array_find(object_get(pod, "metadata.ownerReferences"), "kind", "EphemeralRunner");
    _cleanup_free_ char *name = http_escape(json_get_string(owner, "name"));
    _cleanup_json_ json_t *runner = NULL;
    int r = owner ? kubernetes_call(&visit->api, (struct kubernetes_call){0}, &runner,
                                    EPHEMERAL_RUNNERS "/%s", namespace, name)
                  : -ENOENT;

    if (r < 0 || *object_string(runner, "status.jobId") ||
        *object_string(runner, "metadata.deletionTimestamp"))
        return r == -ENOENT ? 0 : r;
    r = kubernetes_call(
        &visit->api,
        (struct kubernetes_call){"DELETE", .body = json_pack("{s{ss}}", "preconditions", "uid",
                                                             json_get_string(owner, "uid"))},
        NULL, EPHEMERAL_RUNNERS "/%s", namespace, name);
    if (r >= 0) {
        _cleanup_free_ char *message =
            xasprintf("the runner %s is out of service and has no job, and was removed", name);

        post_event(visit, false, "RunnerPodRemoved", message);
    }
    return r == -ENOENT ? 0 : r;
}

static int remove_idle_pods(struct visit *visit) {
    const json_t *idle = json_object_get(visit->delivery->order, "idle"), *pod;
    _cleanup_free_ char *kind = xasprintf("pods?fieldSelector=spec.nodeName%%3D%s",
                                          object_string(visit->object, "metadata.name"));
    _cleanup_json_ json_t *pods = NULL;
    int r = json_array_size(idle) > 0
                ? kubernetes_list_in_namespaces(&visit->api, "/api/v1", kind, &pods)
                : 0;
    size_t i;

    json_array_foreach(pods, i, pod)
        if (json_array_has_string(idle, object_string(pod, "metadata.uid")))
            r = remove_pod(visit, pod) ?: r;
    return r;
}

static int apply(struct delivery *delivery) {
    const struct node *node = delivery->reports->node;
    _cleanup_free_ char *name = http_escape(node_name(node->world.settings));
    _cleanup_(visit_done) struct visit visit = {delivery,
                                                {node->world.settings, &delivery->trouble},
                                                xasprintf("/api/v1/nodes/%s", name),
                                                .message = kubernetes_explain(node, NULL)};
    bool leaves = json_get_bool(delivery->order, "leave");
    int r = -EAGAIN;

    if (!leaves && !json_get_bool(delivery->receipt, "present")) {
        json_object_set_new(delivery->receipt, "present", json_true());
        return -EINPROGRESS;
    }
    json_object_set_new(delivery->receipt, "tainted",
                        json_boolean(json_get_bool(delivery->order, "taint")));
    json_object_set_new(
        delivery->receipt, "sick",
        json_boolean(!streq(json_get_string(delivery->order, "reason"), "Healthy")));
    for (int n_conflicts = 0; r == -EAGAIN && n_conflicts < CONFLICTS_MAX; n_conflicts++) {
        json_decref(TAKE_PTR(visit.object));
        r = kubernetes_call(&visit.api, (struct kubernetes_call){0}, &visit.object, "%s",
                            visit.path)
                ?: set_taint(&visit);
    }
    if (r >= 0)
        json_object_set_new(delivery->receipt, "confirmed",
                            json_boolean(json_get_bool(delivery->order, "taint")));
    /* An identity such as the kubelet's may set conditions and no taints. */
    if (visit.object)
        r = set_condition(&visit) ?: remove_idle_pods(&visit) ?: r;
    if (leaves && (r >= 0 || r == -ENOENT || r == -EINVAL)) {
        json_object_clear(delivery->receipt);
        return 0;
    }
    return r;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return HEARTBEAT_USEC;
}

const struct orchestrator orchestrator_kubernetes = {
    .name = "kubernetes",
    .timeout_usec = 5 * USEC_PER_MINUTE,
    .last_retry_usec = USEC_PER_MINUTE,
    .plan = kubernetes_plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
