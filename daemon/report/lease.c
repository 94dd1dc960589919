/* Caps how many nodes recover at once. Each takes one of as many Leases, and renews it. A Lease
 * lasts long enough for a reboot, and is then free for another node. */
#include "clients/kubernetes.h"
#include "common/alloc.h"
#include "common/http.h"
#include "common/quantity.h"
#include "daemon/report/orchestrator.h"

#define LEASES "/apis/coordination.k8s.io/v1/namespaces/%s/leases"
#define REBOOT_USEC (20 * USEC_PER_MINUTE)
/* One that we have not renewed for this long may be another's by the time that we act on it. */
#define TRUSTED_USEC USEC_PER_MINUTE

static json_t *plan(struct reports *reports, const json_t *receipt) {
    struct node *node = reports->node;
    struct cluster *cluster = &node->world.cluster;
    bool is_ours = *json_get_string(receipt, "name");
    /* After the command, it is kept until the GPUs have been measured and tested. */
    bool is_needed =
        !reports->leaving &&
        (cluster->wants_lease ||
         (is_ours && (node->standing.in_doubt || testing_holds_fit_gpu(&node->world.compute))));
    bool has_lease =
        is_ours && usec_between(json_get_u64(receipt, "renewed_usec"), node->now.wall_usec) <
                       TRUSTED_USEC + node->world.settings->daemon.interval_usec;

    if (has_lease != cluster->has_lease)
        node_wake(node);
    cluster->has_lease = has_lease;
    return is_needed || is_ours ? json_pack("{sb}", "needed", is_needed) : NULL;
}

static bool is_free_for(const json_t *lease, const char *node) {
    const json_t *spec = json_object_get(lease, "spec");
    const char *holder = json_get_string(spec, "holderIdentity");

    return !*holder || streq(holder, node) ||
           clock_usec(CLOCK_REALTIME) >
               json_get_date(spec, "renewTime") +
                   json_get_u64(spec, "leaseDurationSeconds") * USEC_PER_SEC;
}

static json_t *make_spec(const struct settings *settings) {
    struct short_text now = format_date(clock_usec(CLOCK_REALTIME));
    uint64_t usec = settings->recovery.timeout_usec + settings->recovery.settle_usec + REBOOT_USEC;

    /* The API server takes only a time with microseconds here. */
    return json_pack("{ss so so}", "holderIdentity", node_name(settings), "renewTime",
                     json_textf("%.19s.000000Z", now.string), "leaseDurationSeconds",
                     json_u64(usec / USEC_PER_SEC));
}

/* Takes, renews or gives back. -EAGAIN if it is another's: the write fails if it has changed. */
static int claim(struct delivery *delivery, const char *name, bool is_needed) {
    const struct settings *settings = delivery->reports->node->world.settings;
    const struct kubernetes api = {settings, &delivery->trouble};
    _cleanup_free_ char *namespace = http_escape(settings->kubernetes.lease_namespace);
    _cleanup_json_ json_t *lease = NULL;
    int r =
        kubernetes_call(&api, (struct kubernetes_call){0}, &lease, LEASES "/%s", namespace, name);

    if (r == -ENOENT && is_needed)
        return kubernetes_call(
            &api,
            (struct kubernetes_call){"POST", .body = json_pack("{s{ss} so}", "metadata", "name",
                                                               name, "spec", make_spec(settings))},
            NULL, LEASES, namespace);
    if (r < 0 || !is_free_for(lease, node_name(settings)))
        return r < 0 && r != -ENOENT ? r : -EAGAIN;
    json_object_set_new(lease, "spec", is_needed ? make_spec(settings) : json_object());
    return kubernetes_call(&api, (struct kubernetes_call){"PUT", .body = json_incref(lease)}, NULL,
                           LEASES "/%s", namespace, name);
}

static int apply(struct delivery *delivery) {
    const struct settings *settings = delivery->reports->node->world.settings;
    _cleanup_free_ char *name = xstrdup(json_get_string(delivery->receipt, "name"));
    bool is_needed = json_get_bool(delivery->order, "needed");
    int r = *name ? claim(delivery, name, is_needed) : -EAGAIN;

    for (uint64_t i = 0; is_needed && r == -EAGAIN && i < settings->kubernetes.max_recovering;
         i++) {
        replace_string(&name, xasprintf("runner-health-recovery-%u", (unsigned)i));
        r = claim(delivery, name, true);
    }
    if (r < 0 && r != -EAGAIN)
        return r;
    json_object_clear(delivery->receipt);
    if (r == 0 && is_needed)
        json_object_update_new(delivery->receipt, json_pack("{ss so}", "name", name, "renewed_usec",
                                                            json_u64(clock_usec(CLOCK_REALTIME))));
    return 0;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_lease = {
    .name = "lease",
    .timeout_usec = USEC_PER_MINUTE,
    .last_retry_usec = USEC_PER_MINUTE,
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
