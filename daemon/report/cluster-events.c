#include "daemon/report/cluster-events.h"

#include "clients/kubernetes.h"
#include "daemon/report/context.h"

#define QUEUED_MAX 100

/* `kubectl describe` finds a Node's Events by either its UID or its name in the place of the UID.
 * The kubelet gives the name too, and it saves us a call. */
static json_t *make_event(const char *node, const struct cluster_event *event) {
    json_t *now = json_date(clock_usec(CLOCK_REALTIME)),
           *object = event->pod_name
                         ? json_pack("{ss so so so}", "kind", "Pod", "namespace",
                                     json_text(event->pod_namespace), "name",
                                     json_text(event->pod_name), "uid", json_text(event->pod_uid))
                         : json_pack("{ss so so}", "kind", "Node", "name", json_text(node), "uid",
                                     json_text(node));

    return must(json_pack("{s{so} so ss ss so s{ss so} sO so si}", "metadata", "generateName",
                          json_textf("%s.", event->pod_name ?: node), "involvedObject", object,
                          "type", event->is_good ? "Normal" : "Warning", "reason", event->reason,
                          "message", json_textf("%.4000s", event->message), "source", "component",
                          "runner-health", "host", json_text(node), "firstTimestamp", now,
                          "lastTimestamp", now, "count", 1));
}

/* Takes over `event`. It must be in its pod's namespace, and a Node's in "default". */
static void post(struct delivery *delivery, json_t *event) {
    struct kubernetes api = {.settings = delivery->reports->world->settings,
                             .trouble = &(struct trouble){.text = ""}};
    _cleanup_free_ char *namespace =
        http_escape(json_string_value(object_get(event, "involvedObject.namespace")) ?: "default");

    delivery_note(delivery, "%s: %s", json_get_string(event, "reason"),
                  json_get_string(event, "message"));
    if (kubernetes_call(&api, (struct kubernetes_call){.method = "POST", .body = event}, NULL,
                        "/api/v1/namespaces/%s/events", namespace) < 0)
        delivery_note(delivery, "that Event was not posted: %s", api.trouble->text);
}

void cluster_event_post(struct delivery *delivery, const struct cluster_event *event) {
    post(delivery, make_event(node_name(delivery->reports->world->settings), event));
}

void cluster_event_queue(struct reports *reports, const struct cluster_event *event) {
    const struct settings *settings = reports->world->settings;

    if (!settings->kubernetes.enabled || backlog_count(&reports->cluster_events) >= QUEUED_MAX)
        return;
    backlog_add(&reports->cluster_events,
                json_pack("{so}", "event", make_event(node_name(settings), event)));
    node_wake(reports->node);
}

/* An order names the last Event to post, and a receipt the last that was posted. */
struct bookmark {
    char id[64];
};

static const struct field bookmark_fields[] = {
    FIELD(struct bookmark, "cluster_event", id, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct bookmark *receipt = untyped_receipt;
    struct bookmark *order = untyped_order;
    struct backlog *queue = &reports->cluster_events;

    while (json_array_find(queue->items, "id", receipt->id))
        backlog_remove(queue, 0);
    if (backlog_count(queue) == 0)
        return PLAN_OFF;
    COPY_STRING(order->id, json_get_string(backlog_get(queue, backlog_count(queue) - 1), "id"));
    return PLAN_WORK;
}

static int apply(struct delivery *delivery, const void *order, void *receipt) {
    const json_t *item;
    size_t i;

    json_array_foreach(delivery->reports->cluster_events.items, i, item)
        post(delivery, json_incref(json_object_get(item, "event")));
    *(struct bookmark *)receipt = *(const struct bookmark *)order;
    return 0;
}

const struct orchestrator orchestrator_events = {
    .name = "events",
    .timeout_usec = 20 * USEC_PER_MINUTE, /* enough for each call to run into its own limit */
    .last_retry_usec = USEC_PER_MINUTE,
    .order_fields = bookmark_fields,
    .order_size = sizeof(struct bookmark),
    .receipt_fields = bookmark_fields,
    .receipt_size = sizeof(struct bookmark),
    .plan = plan,
    .apply = apply,
};
