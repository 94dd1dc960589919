#include "daemon/report/idle-pods.h"

#include "clients/kubernetes.h"
#include "daemon/report/cluster-events.h"
#include "daemon/report/context.h"
#include "node/policy/placement.h"

void idle_pods_list(const struct world *world, struct string_list *uids) {
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        if (runner->placement.side != SIDE_OUT || !*runner->pod)
            continue;
        if (pod_waits_in_vain(world, runner) ||
            (runner_is_pod(runner) && runner->listener.pid > 0 && !runner_live_job(runner) &&
             world->settings->kubernetes.remove_idle))
            string_list_addf(uids, "%s", runner->pod);
    }
}

/* Deletes the pod's EphemeralRunner. ARC then unregisters the runner before it ends the pod, and
 * waits if a job has just come. Deleting the pod itself could lose that job. */
static int remove_pod(struct delivery *delivery, const struct kubernetes *api, const json_t *pod) {
    const char *namespace = object_string(pod, "metadata.namespace");
    const json_t *owner =
        json_array_find(object_get(pod, "metadata.ownerReferences"), "kind", "EphemeralRunner");
    _cleanup_free_ char *name = http_escape(json_get_string(owner, "name"));
    _cleanup_json_ json_t *runner = NULL;
    int r = owner ? kubernetes_call(api, (struct kubernetes_call){0}, &runner,
                                    EPHEMERAL_RUNNERS "/%s", namespace, name)
                  : -ENOENT;

    if (r < 0 || *object_string(runner, "status.jobId") ||
        *object_string(runner, "metadata.deletionTimestamp"))
        return r == -ENOENT ? 0 : r;
    r = kubernetes_call(
        api,
        (struct kubernetes_call){
            .method = "DELETE",
            .body = json_pack("{s{ss}}", "preconditions", "uid", json_get_string(owner, "uid"))},
        NULL, EPHEMERAL_RUNNERS "/%s", namespace, name);
    if (r >= 0) {
        _cleanup_free_ char *message =
            xasprintf("the runner %s is out of service and has no job, and was removed", name);

        cluster_event_post(
            delivery, &(struct cluster_event){.reason = "RunnerPodRemoved", .message = message});
    }
    return r == -ENOENT ? 0 : r;
}

int idle_pods_remove(struct delivery *delivery, const struct string_list *uids) {
    const struct kubernetes api = {.settings = delivery->reports->world->settings,
                                   .trouble = &delivery->trouble};
    _cleanup_json_ json_t *pods = NULL;
    const json_t *pod;
    size_t i;

    if (uids->count == 0)
        return 0;

    _cleanup_free_ char *node = http_escape(node_name(api.settings)),
                        *kind = xasprintf("pods?fieldSelector=spec.nodeName%%3D%s", node);
    int r = kubernetes_list_in_namespaces(&api, "/api/v1", kind, &pods);
    json_array_foreach(pods, i, pod)
        if (string_list_has(uids, object_string(pod, "metadata.uid")))
            r = remove_pod(delivery, &api, pod) ?: r;
    return r;
}
