/* Caps how many nodes run the recovery command at once. The cluster has as many Leases as the cap,
 * and a node that wants to recover takes one and keeps renewing it. A Lease lasts long enough for a
 * reboot, and then expires, so a node that never comes back does not keep it. */
#include "clients/kubernetes.h"
#include "common/alloc.h"
#include "common/http.h"
#include "common/quantity.h"
#include "daemon/report/context.h"

#define REBOOT_USEC (20 * USEC_PER_MINUTE)
/* A Lease that we have not renewed for this long may be another node's by the time that we act. */
#define TRUSTED_USEC USEC_PER_MINUTE

struct order {
    bool is_needed; /* if false, the Lease is to be given back */
};

static const struct field order_fields[] = {FIELD(struct order, "needed", is_needed), {0}};

struct receipt {
    char name[64]; /* of the Lease that we hold; else empty */
    uint64_t renewed_wall_usec;
};

static const struct field held_fields[] = {
    FIELD(struct receipt, "name", name, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "renewed_usec", renewed_wall_usec, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field receipt_fields[] = {
    FIELD_GROUP("lease", held_fields, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct receipt *receipt = untyped_receipt;
    struct order *order = untyped_order;
    struct world *world = reports->world;
    bool is_ours = *receipt->name;
    /* After the command, we keep the Lease until the GPUs have been measured and tested. */
    bool is_proving = is_ours && (node_standing(reports->node, NULL)->in_doubt ||
                                  testing_holds_fit_gpu(&world->compute));
    bool has_lease =
        is_ours && usec_between(receipt->renewed_wall_usec, node_now(reports->node).wall_usec) <
                       TRUSTED_USEC + world->settings->daemon.interval_usec;

    if (has_lease != world->cluster.has_lease)
        node_wake(reports->node);
    world->cluster.has_lease = has_lease;
    order->is_needed = !reports->is_leaving && (world->cluster.wants_lease || is_proving);
    return order->is_needed || is_ours ? PLAN_WORK : PLAN_OFF;
}

struct lease_spec {
    char holder[256];
    uint64_t renewed_wall_usec, seconds;
};

static bool is_free_for(const json_t *lease, const char *node) {
    static const struct field fields[] = {
        FIELD(struct lease_spec, "holderIdentity", holder),
        FIELD_DATE(struct lease_spec, "renewTime", renewed_wall_usec),
        FIELD(struct lease_spec, "leaseDurationSeconds", seconds),
        {0},
    };
    struct lease_spec spec = {0};

    fields_read(fields, &spec, json_object_get(lease, "spec"));
    return !*spec.holder || streq(spec.holder, node) ||
           clock_usec(CLOCK_REALTIME) > spec.renewed_wall_usec + spec.seconds * USEC_PER_SEC;
}

static json_t *make_spec(const struct settings *settings) {
    struct short_text now = format_date(clock_usec(CLOCK_REALTIME));
    uint64_t usec = settings->recovery.timeout_usec + settings->recovery.settle_usec + REBOOT_USEC;

    /* The API server takes only a time with microseconds here. */
    return json_pack("{ss so so}", "holderIdentity", node_name(settings), "renewTime",
                     json_textf("%.19s.000000Z", now.string), "leaseDurationSeconds",
                     json_u64(usec / USEC_PER_SEC));
}

/* Takes, renews or gives back one Lease. Returns -EAGAIN if another node holds it. Two nodes cannot
 * both take it, because the API server refuses a write to an object that changed since our read. */
static int claim(struct delivery *delivery, const char *name, bool is_needed) {
    const struct settings *settings = delivery->reports->world->settings;
    const struct kubernetes api = {.settings = settings, .trouble = &delivery->trouble};
    _cleanup_free_ char *namespace = http_escape(settings->kubernetes.lease_namespace);
    _cleanup_json_ json_t *lease = NULL;
    int r =
        kubernetes_call(&api, (struct kubernetes_call){0}, &lease, LEASES "/%s", namespace, name);

    if (r == -ENOENT && is_needed)
        return kubernetes_call(
            &api,
            (struct kubernetes_call){.method = "POST",
                                     .body = json_pack("{s{ss} so}", "metadata", "name", name,
                                                       "spec", make_spec(settings))},
            NULL, LEASES, namespace);
    if (r < 0 || !is_free_for(lease, node_name(settings)))
        return r < 0 && r != -ENOENT ? r : -EAGAIN;
    json_object_set_new(lease, "spec", is_needed ? make_spec(settings) : json_object());
    return kubernetes_call(&api,
                           (struct kubernetes_call){.method = "PUT", .body = json_incref(lease)},
                           NULL, LEASES "/%s", namespace, name);
}

static int apply(struct delivery *delivery, const void *untyped_order, void *untyped_receipt) {
    const struct order *order = untyped_order;
    struct receipt *receipt = untyped_receipt, next = *receipt;
    uint64_t n_leases = delivery->reports->world->settings->kubernetes.max_recovering;
    int r = *next.name ? claim(delivery, next.name, order->is_needed) : -EAGAIN;

    for (uint64_t i = 0; order->is_needed && r == -EAGAIN && i < n_leases; i++) {
        PRINT_STRING(next.name, LEASE_PREFIX "%u", (unsigned)i);
        r = claim(delivery, next.name, true);
    }
    if (r < 0 && r != -EAGAIN)
        return r;
    next.renewed_wall_usec = clock_usec(CLOCK_REALTIME);
    *receipt = r == 0 && order->is_needed ? next : (struct receipt){0};
    return 0;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_lease = {
    .name = "lease",
    .timeout_usec = USEC_PER_MINUTE,
    .last_retry_usec = USEC_PER_MINUTE,
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = receipt_fields,
    .receipt_size = sizeof(struct receipt),
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
