/* Reads the label by which a job pod names its runner, since the kubelet's list has no labels. Also
 * posts an Event on a job pod whose GPU fails: its runner may be on another node, and then nothing
 * else there can tell of the fault.
 *
 * The API server is asked once for each pod, and only about one that may do the job of a runner
 * here, or whose GPU has failed. */
#include "probes/pod/job-pods.h"

#include "clients/kubernetes.h"
#include "common/string-list.h"
#include "daemon/report/cluster-events.h"
#include "daemon/report/context.h"

struct gpu_pod {
    struct pod pod;
    char gpu[PCI_ADDRESS_SIZE], check[CHECK_NAME_SIZE]; /* its first fault; or empty */
};

static const struct field gpu_pod_fields[] = {
    FIELD(struct gpu_pod, "uid", pod.uid),
    FIELD(struct gpu_pod, "gpu", gpu),
    FIELD(struct gpu_pod, "check", check),
    {0},
};

struct order {
    struct gpu_pod *pods;
    size_t n_pods;
};

static const struct field order_fields[] = {
    FIELD_LIST(struct order, "pods", pods, n_pods, gpu_pod_fields),
    {0},
};

struct receipt {
    struct pod_labels labels;
    struct string_list warned; /* the UIDs of the pods that have had their Event */
};

static const struct field label_fields[] = {
    FIELD(struct pod_label, "uid", uid),
    FIELD(struct pod_label, "runner_pod", runner_pod),
    {0},
};

static const struct field known_fields[] = {
    FIELD_ARRAY(struct receipt, "labels", labels.items, labels.count, label_fields,
                .flags = FIELD_OMIT_EMPTY),
    FIELD_STRING_LIST(struct receipt, "warned", warned, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field receipt_fields[] = {
    FIELD_GROUP("job_pods", known_fields, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static bool has_runners(const struct settings *settings, const char *namespace) {
    _cleanup_free_ char *list = xasprintf(",%s,", settings->kubernetes.namespaces),
                        *item = xasprintf(",%s,", namespace);

    return !*settings->kubernetes.namespaces || strstr(list, item);
}

static const struct finding *find_fault(const struct findings *findings,
                                        const struct kfd_node *node) {
    FOR_EACH(finding, findings->items, findings->count)
        if (finding->status == STATUS_FAIL && finding_is_of_gpu(finding, node->address) &&
            (!finding->partitions || (finding->partitions & BIT(node->partition))))
            return finding;
    return NULL;
}

static struct gpu_pod *find_or_add(struct order *order, const struct pod *pod) {
    FOR_EACH(listed, order->pods, order->n_pods)
        if (streq(listed->pod.uid, pod->uid))
            return listed;

    struct gpu_pod *added = ARRAY_APPEND(order->pods, order->n_pods);
    added->pod = *pod;
    return added;
}

static void add_pods(const struct reports *reports, const struct topology *topology,
                     struct order *order) {
    const struct world *world = reports->world;

    FOR_EACH(node, topology->nodes, topology->count) {
        const struct pod *pod = pods_find_owner(last_pods(world), node);

        if (!pod || !*pod->uid || !has_runners(world->settings, pod->namespace))
            continue;

        const struct finding *fault = find_fault(node_findings(reports->node), node);
        if (!pod_labels_find(&world->cluster.labels, pod->uid) &&
            (pod_is_runner(world, pod) || !(fault || pod_may_do_a_job(world, pod))))
            continue;

        struct gpu_pod *listed = find_or_add(order, pod);
        if (fault && !*listed->check) {
            COPY_STRING(listed->gpu, node->address);
            COPY_STRING(listed->check, fault->check);
        }
    }
}

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct receipt *receipt = untyped_receipt;
    struct order *order = untyped_order;
    struct world *world = reports->world;
    struct pod_labels *labels = &world->cluster.labels;

    if (labels->count != receipt->labels.count ||
        memcmp(labels->items, receipt->labels.items, labels->count * sizeof(labels->items[0])) !=
            0) {
        *labels = receipt->labels;
        node_reshape(reports->node);
    }
    if (!world->settings->kubernetes.enabled || !last_pods(world))
        return PLAN_OFF;
    /* A GPU that has fallen off the bus is only in the remembered topology. */
    add_pods(reports, &world->live, order);
    add_pods(reports, &world->remembered, order);
    return order->n_pods > 0 || labels->count > 0 ? PLAN_WORK : PLAN_OFF;
}

/* Our account may list pods, but not get one. A pod that has gone has no label. */
static int read_label(struct delivery *delivery, const struct pod *pod, struct pod_label *ret) {
    const struct kubernetes api = {.settings = delivery->reports->world->settings,
                                   .trouble = &delivery->trouble};
    _cleanup_free_ char *namespace = http_escape(pod->namespace), *name = http_escape(pod->name);
    _cleanup_json_ json_t *list = NULL;
    int r = kubernetes_call(&api, (struct kubernetes_call){0}, &list,
                            "/api/v1/namespaces/%s/pods?fieldSelector=metadata.name%%3D%s",
                            namespace, name);
    const json_t *found = json_array_get(json_object_get(list, "items"), 0);

    *ret = (struct pod_label){0};
    COPY_STRING(ret->uid, pod->uid);
    if (streq(object_string(found, "metadata.uid"), pod->uid))
        COPY_STRING(ret->runner_pod, object_string(found, "metadata.labels." RUNNER_POD_LABEL));
    return r;
}

/* A finding's message may name another namespace's pods, so the Event has only the check. */
static void warn(struct delivery *delivery, const struct gpu_pod *listed) {
    const struct pod *pod = &listed->pod;
    _cleanup_free_ char *message = xasprintf("GPU %s of the job pod %s/%s fails the check %s on "
                                             "node %s. If the job failed, that may be why.",
                                             listed->gpu, pod->namespace, pod->name, listed->check,
                                             node_name(delivery->reports->world->settings));

    cluster_event_post(delivery, &(struct cluster_event){.pod_namespace = pod->namespace,
                                                         .pod_name = pod->name,
                                                         .pod_uid = pod->uid,
                                                         .reason = "GpuFault",
                                                         .message = message});
}

/* The new receipt has only the order's pods, so those that have ended are forgotten. */
static int apply(struct delivery *delivery, const void *untyped_order, void *untyped_receipt) {
    const struct order *order = untyped_order;
    struct receipt *receipt = untyped_receipt, next = {0};
    int result = 0;

    FOR_EACH(listed, order->pods, MIN(order->n_pods, ELEMENTSOF(next.labels.items))) {
        const struct pod_label *known = pod_labels_find(&receipt->labels, listed->pod.uid);
        struct pod_label label = known ? *known : (struct pod_label){0};
        bool was_warned = string_list_has(&receipt->warned, listed->pod.uid);
        int r = known ? 0 : read_label(delivery, &listed->pod, &label);

        if (r < 0) {
            result = r;
            continue;
        }
        next.labels.items[next.labels.count++] = label;

        bool has_fault = *label.runner_pod && *listed->check;
        if (has_fault && !was_warned)
            warn(delivery, listed);
        if (has_fault || was_warned)
            string_list_addf(&next.warned, "%s", label.uid);
    }
    fields_release(receipt_fields, receipt);
    *receipt = next;
    return result;
}

const struct orchestrator orchestrator_job_pods = {
    .name = "job-pods",
    .timeout_usec = USEC_PER_MINUTE,
    .last_retry_usec = USEC_PER_MINUTE,
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = receipt_fields,
    .receipt_size = sizeof(struct receipt),
    .plan = plan,
    .apply = apply,
};
