/* The fleet-wide brake. A fault on many nodes at once is more likely ours, or a shared service's,
 * than theirs. So a node with a fault that is not latched counts the nodes that went out before it.
 * There is no shared state but the Nodes' conditions, and so the brake lifts by itself. */
#include "clients/kubernetes.h"
#include "daemon/report/orchestrator.h"
#include <inttypes.h>

#define RECOUNT_ROUNDS 3

static json_t *plan(struct reports *reports, const json_t *receipt) {
    struct node *node = reports->node;
    const struct settings *settings = node->world.settings;
    const struct limit *limit = &settings->kubernetes.max_out;
    bool is_on = settings->kubernetes.enabled && settings->daemon.mode == MODE_ENFORCE &&
                 (limit->amount > 0 || limit->permyriad > 0),
         asks = is_on && node->world.cluster.condition.asks_brake,
         is_braked = asks && json_get_bool(receipt, "braked");

    if (is_braked != node->world.cluster.is_braked)
        node_wake(node);
    node->world.cluster.is_braked = is_braked;
    /* Without an answer, the fault counts. */
    reports->awaits_brake = asks && json_object_size(receipt) == 0 &&
                            !json_is_string(json_object_get(reports->troubles, "brake"));
    if (asks || json_object_size(receipt) > 0)
        return json_pack("{sb}", "asks", asks);
    return is_on ? json_null() : NULL;
}

struct census {
    uint64_t n_nodes, n_ahead;
};

static const json_t *condition_of(const json_t *object) {
    return json_array_find(object_get(object, "status.conditions"), "type", NODE_CONDITION);
}

static bool is_out(const json_t *condition) {
    return streq(json_get_string(condition, "status"), "True");
}

/* Those that are out stand in the order in which they went out, and behind them the braked ones by
 * name. So nodes that fail at once agree on which stay out, and a free place goes to only one. */
static struct census take_census(const json_t *nodes, const char *own_name) {
    struct census census = {.n_nodes = 1};
    const json_t *item, *own = NULL;
    size_t i;

    json_array_foreach(nodes, i, item)
        if (streq(object_string(item, "metadata.name"), own_name))
            own = condition_of(item);
    json_array_foreach(nodes, i, item) {
        const json_t *other = condition_of(item);
        int by_name = strcmp(object_string(item, "metadata.name"), own_name),
            by_time = strcmp(json_get_string(other, "lastTransitionTime"),
                             json_get_string(own, "lastTransitionTime"));

        if (!other || by_name == 0)
            continue;
        census.n_nodes++;
        if (is_out(own))
            census.n_ahead += is_out(other) && (by_time ?: by_name) < 0;
        else
            census.n_ahead +=
                is_out(other) ||
                (streq(json_get_string(other, "reason"), REASON_BRAKED) && by_name < 0);
    }
    return census;
}

static int apply(struct delivery *delivery) {
    const struct settings *settings = delivery->reports->node->world.settings;
    const struct limit *limit = &settings->kubernetes.max_out;
    _cleanup_json_ json_t *nodes = NULL;

    if (!json_get_bool(delivery->order, "asks"))
        return json_object_clear(delivery->receipt);

    int r = kubernetes_list(&(struct kubernetes){settings, &delivery->trouble}, "/api/v1/nodes?",
                            &nodes);
    if (r < 0)
        return r;

    struct census census = take_census(nodes, node_name(settings));
    bool is_braked =
        census.n_ahead >= MAX(limit->amount, howmany(census.n_nodes * limit->permyriad, 10000));
    if (is_braked && !json_get_bool(delivery->receipt, "braked"))
        delivery_note(delivery,
                      "%" PRIu64 " of %" PRIu64 " nodes are out, so this node's fault only warns",
                      census.n_ahead, census.n_nodes);
    else if (!is_braked && json_get_bool(delivery->receipt, "braked"))
        delivery_note(delivery, "it has lifted, so this node's fault counts");
    return json_object_set_new(delivery->receipt, "braked", json_boolean(is_braked));
}

static uint64_t refresh_usec(const struct settings *settings) {
    return RECOUNT_ROUNDS * settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_brake = {
    .name = "brake",
    .timeout_usec = USEC_PER_MINUTE,
    .last_retry_usec = USEC_PER_MINUTE,
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
