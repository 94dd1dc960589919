/* Asks the kubelet which pod has which GPUs. It names a pod, and a cgroup gives only the UID. The
 * folders of the pods' logs have both, as NAMESPACE_NAME_UID. */
#include <pod-resources.pb-c.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/grpc.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

#define SERVICE "/v1.PodResourcesLister/"
#define DRA_DRIVER "gpu.amd.com"

static void read_logs(const char *folder, struct pod_facts *facts) {
    probe_note("%s", folder);
    _cleanup_closedir_ DIR *entries = directory_open(folder);

    for (const char *entry;
         entries && facts->count < PODS_MAX && (entry = directory_next(entries));) {
        _cleanup_free_ char *copy = xstrdup(entry);
        char *uid = copy, *namespace = strsep(&uid, "_"), *name = strsep(&uid, "_");
        struct statx status;

        if (!uid || file_look(dirfd(entries), entry, &status) < 0)
            continue;

        struct pod *pod = &facts->pods[facts->count++];
        COPY_STRING(pod->uid, uid);
        COPY_STRING(pod->namespace, namespace);
        COPY_STRING(pod->name, name);
        pod->made_wall_usec = statx_birth_usec(&status);
    }
}

/* An earlier pod of that name may still have its folder. Returns PODS_MAX if there is no room. */
static size_t find_or_add(struct pod_facts *facts, const Kubelet__Pod *listed) {
    struct pod *newest = NULL;

    FOR_EACH(pod, facts->pods, facts->count)
        if (streq(pod->name, listed->name) && streq(pod->namespace, listed->in_namespace) &&
            (!newest || pod->made_wall_usec > newest->made_wall_usec))
            newest = pod;
    if (!newest && facts->count < PODS_MAX) {
        newest = &facts->pods[facts->count++];
        COPY_STRING(newest->namespace, listed->in_namespace);
        COPY_STRING(newest->name, listed->name);
    }
    return newest ? (size_t)(newest - facts->pods) : PODS_MAX;
}

static bool are_gpus(const Kubelet__Devices *devices) {
    return after_gpu_resource_prefix(devices->resource);
}

static void take_devices(const Kubelet__Pod *listed, const Kubelet__Devices *devices,
                         struct pod_facts *facts) {
    FOR_EACH(id, devices->ids, devices->n_ids) {
        size_t pod = are_gpus(devices) ? find_or_add(facts, listed) : PODS_MAX;

        if (pod == PODS_MAX || facts->n_allotted == KFD_NODES_MAX)
            continue;
        facts->allotted[facts->n_allotted].pod = pod;
        copy_string(facts->allotted[facts->n_allotted++].device, DEVICE_ID_SIZE, *id);
    }
}

/* AMD's driver names a GPU or a partition gpu-CARD-RENDERMINOR. Returns 0 for any other name. */
static uint32_t parse_render_minor(const char *name) {
    const char *card = after_prefix(name, "gpu-") ?: "";
    const char *minor = after_prefix(card + strspn(card, DIGITS), "-");
    uint64_t number;

    return minor && parse_u64(minor, 10, &number) >= 0 && number <= UINT32_MAX ? (uint32_t)number
                                                                               : 0;
}

static void take_claim(const Kubelet__Pod *listed, const Kubelet__Claim *claim,
                       struct pod_facts *facts) {
    FOR_EACH(device, claim->devices, claim->n_devices) {
        if (!streq((*device)->driver, DRA_DRIVER))
            continue;

        struct claimed_gpu gpu = {.render_minor = parse_render_minor((*device)->name),
                                  .pod = (uint32_t)find_or_add(facts, listed)};
        if (gpu.render_minor == 0 || gpu.pod == PODS_MAX ||
            facts->n_claimed == ELEMENTSOF(facts->claimed))
            facts->has_unknown_claim = true;
        else
            facts->claimed[facts->n_claimed++] = gpu;
    }
}

static void take_pod(const Kubelet__Pod *listed, struct pod_facts *facts) {
    FOR_EACH(container, listed->containers, listed->n_containers) {
        FOR_EACH(devices, (*container)->devices, (*container)->n_devices)
            take_devices(listed, *devices, facts);
        FOR_EACH(claim, (*container)->claims, (*container)->n_claims)
            take_claim(listed, *claim, facts);
    }
}

static int read_pods(const struct text *reply, struct pod_facts *facts) {
    Kubelet__Pods *listed =
        kubelet__pods__unpack(NULL, reply->length, (const uint8_t *)reply->data);

    if (!listed)
        return -EBADMSG;
    FOR_EACH(pod, listed->pods, listed->n_pods)
        take_pod(*pod, facts);
    kubelet__pods__free_unpacked(listed, NULL);
    return 0;
}

static int read_offer(const struct text *reply, struct pod_facts *facts) {
    Kubelet__Offer *offer =
        kubelet__offer__unpack(NULL, reply->length, (const uint8_t *)reply->data);

    if (!offer)
        return -EBADMSG;
    FOR_EACH(devices, offer->devices, offer->n_devices)
        FOR_EACH(id, (*devices)->ids, (*devices)->n_ids)
            if (are_gpus(*devices) && facts->n_offered < KFD_NODES_MAX)
                copy_string(facts->offered[facts->n_offered++], DEVICE_ID_SIZE, *id);
    kubelet__offer__free_unpacked(offer, NULL);
    return 0;
}

static int compare_ids(const void *a, const void *b) {
    return strcmp(a, b);
}

static int compare_claimed(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct claimed_gpu));
}

static int observe(const struct subject *subject, void *untyped) {
    const struct settings *settings = subject->settings;
    const char *path = settings->kubernetes.kubelet_socket;
    uint64_t timeout_usec = settings->daemon.probe_timeout_usec / 3;
    _cleanup_text_ struct text pods = {0}, offer = {0};
    struct pod_facts *facts = untyped;

    read_logs(settings->kubernetes.pod_logs, facts);
    probe_note("%s", path);
    /* A kubelet that restarts makes its socket anew. */
    if (access(path, F_OK) < 0 &&
        !(last_pods(subject->world) && last_pods(subject->world)->has_kubelet))
        return 0;

    int r = grpc_call(path, SERVICE "List", timeout_usec, &pods) ?: read_pods(&pods, facts);
    r = r ?: grpc_call(path, SERVICE "GetAllocatableResources", timeout_usec, &offer) ?: read_offer(&offer, facts);
    facts->has_kubelet = true;
    /* The kubelet lists the devices in a random sequence, and any change in these facts has the
     * whole world updated. */
    qsort(facts->offered, facts->n_offered, sizeof(facts->offered[0]), compare_ids);
    qsort(facts->allotted, facts->n_allotted, sizeof(facts->allotted[0]), compare_ids);
    qsort(facts->claimed, facts->n_claimed, sizeof(facts->claimed[0]), compare_claimed);
    return r;
}

DEFINE_USED_SIZE(pod_facts, pods, count)

const struct probe probe_pods = {
    .name = "pods",
    .per = PER_NODE,
    .shapes = true,
    .observe = observe,
    .used_size = pod_facts_size,
};
