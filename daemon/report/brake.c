/* The fleet-wide brake. A fault that shows on many nodes at once is more likely ours, or a shared
 * service's, than theirs. So a node with a fault that is not latched counts the nodes that went out
 * before it, and if they are too many, its fault only warns. The nodes share nothing but their
 * conditions, so the brake lifts by itself. */
#include <inttypes.h>

#include "clients/kubernetes.h"
#include "daemon/report/context.h"

#define RECOUNT_ROUNDS 3

struct order {
    bool asks; /* if false, the last answer is to be forgotten */
};

static const struct field order_fields[] = {FIELD(struct order, "asks", asks), {0}};

struct receipt {
    bool has_answer, is_braked;
};

/* The receipt is saved as {"braked": BOOL}, and left out while there is no answer. */
static json_t *write_receipt(const struct field *field, const void *member) {
    const struct receipt *receipt = member;

    return receipt->has_answer ? json_pack("{sb}", "braked", receipt->is_braked) : json_null();
}

static void read_receipt(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    const json_t *braked = json_object_get(value, "braked");

    *(struct receipt *)member =
        (struct receipt){.has_answer = braked != NULL, .is_braked = json_is_true(braked)};
}

static const struct field_type receipt_type = {.write = write_receipt, .read = read_receipt};

static const struct field receipt_fields[] = {
    {.key = "brake", .type = &receipt_type, .flags = FIELD_OMIT_EMPTY},
    {0},
};

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct receipt *receipt = untyped_receipt;
    struct order *order = untyped_order;
    struct cluster *cluster = &reports->world->cluster;
    const struct settings *settings = reports->world->settings;
    const struct limit *limit = &settings->kubernetes.max_out;
    bool is_on = settings->kubernetes.enabled && settings->daemon.mode == MODE_ENFORCE &&
                 (limit->amount > 0 || limit->permyriad > 0);

    order->asks = is_on && cluster->condition.asks_brake;

    bool is_braked = order->asks && receipt->is_braked;
    if (is_braked != cluster->is_braked)
        node_wake(reports->node);
    cluster->is_braked = is_braked;
    /* If the API server cannot be asked, we stop waiting and the fault counts. */
    reports->awaits_brake =
        order->asks && !receipt->has_answer && !reports->channels[ORCHESTRATOR_brake].problem;
    if (order->asks || receipt->has_answer)
        return PLAN_WORK;
    return is_on ? PLAN_IDLE : PLAN_OFF;
}

struct census {
    uint64_t n_nodes; /* those that run this daemon, with our own */
    uint64_t n_ahead; /* those that have a better claim to be out than ours */
};

/* Nodes that are out rank by when they went out, and braked nodes rank behind them by name. So
 * nodes that fail together agree on which stay out, and a free place goes to only one. */
static bool is_ahead(const struct node_condition *other, const struct node_condition *own,
                     int by_name) {
    if (own->status == PROBLEM_TRUE)
        return other->status == PROBLEM_TRUE && (strcmp(other->since, own->since) ?: by_name) < 0;
    return other->status == PROBLEM_TRUE || (streq(other->reason, REASON_BRAKED) && by_name < 0);
}

static struct census take_census(const json_t *nodes, const char *own_name) {
    struct census census = {.n_nodes = 1};
    struct node_condition own = {0}, other;
    const json_t *item;
    size_t i;

    json_array_foreach(nodes, i, item)
        if (streq(object_string(item, "metadata.name"), own_name))
            node_condition_read(item, &own);
    json_array_foreach(nodes, i, item) {
        int by_name = strcmp(object_string(item, "metadata.name"), own_name);

        if (by_name == 0 || !node_condition_read(item, &other))
            continue;
        census.n_nodes++;
        census.n_ahead += is_ahead(&other, &own, by_name);
    }
    return census;
}

static int apply(struct delivery *delivery, const void *untyped_order, void *untyped_receipt) {
    const struct order *order = untyped_order;
    struct receipt *receipt = untyped_receipt;
    const struct settings *settings = delivery->reports->world->settings;
    const struct limit *limit = &settings->kubernetes.max_out;
    const struct kubernetes api = {.settings = settings, .trouble = &delivery->trouble};
    _cleanup_json_ json_t *nodes = NULL;

    if (!order->asks) {
        *receipt = (struct receipt){0};
        return 0;
    }

    int r = kubernetes_list(&api, "/api/v1/nodes?", &nodes);
    if (r < 0)
        return r;

    struct census census = take_census(nodes, node_name(settings));
    bool is_braked =
        census.n_ahead >= MAX(limit->amount, howmany(census.n_nodes * limit->permyriad, 10000));
    if (is_braked && !receipt->is_braked)
        delivery_note(delivery,
                      "%" PRIu64 " of %" PRIu64 " nodes are out, so this node's fault only warns",
                      census.n_ahead, census.n_nodes);
    else if (!is_braked && receipt->is_braked)
        delivery_note(delivery, "it has lifted, so this node's fault counts");
    *receipt = (struct receipt){.has_answer = true, .is_braked = is_braked};
    return 0;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return RECOUNT_ROUNDS * settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_brake = {
    .name = "brake",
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
