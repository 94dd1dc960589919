/* Keeps our condition, taint and annotations on the Node, and has ARC remove the idle runner pods
 * that are out. The condition and the taint are decided in placement.c. The receipt remembers what
 * the cluster was last told, so that a restarted daemon neither takes a taint off too early nor
 * leaves one behind. */
#include "clients/kubernetes.h"

#include "daemon/report/cluster-events.h"
#include "daemon/report/context.h"
#include "daemon/report/gpu-states.h"
#include "daemon/report/idle-pods.h"
#include "node/policy/placement.h"

#define HEARTBEAT_USEC (5 * USEC_PER_MINUTE)

static const char *const reasons[] = {
    [CONDITION_HEALTHY] = "Healthy",          [CONDITION_HELD] = "Held",
    [CONDITION_BRAKED] = REASON_BRAKED,       [CONDITION_UNHEALTHY] = "Unhealthy",
    [CONDITION_NOT_MEASURED] = "NotMeasured",
};

struct runner_out {
    char name[RUNNER_NAME_SIZE];
    char check[CHECK_NAME_SIZE];
};

static const struct field runner_out_fields[] = {
    FIELD(struct runner_out, "name", name),
    FIELD(struct runner_out, "check", check),
    {0},
};

/* The figures in a finding's message change all the time, and each change of an order costs calls.
 * So an order names only the check and its subject, and the child words the messages. */
struct order {
    bool leaves; /* all that is ours is to be taken off the Node */
    enum condition_state state;
    char *check, *subject, *hold_reason;
    struct gpu_states gpus;
    uint64_t failed_gpus;
    bool wants_taint;
    struct runner_out *out;
    size_t n_out;
    struct string_list idle_pods;
};

static const struct field order_fields[] = {
    FIELD(struct order, "leave", leaves),
    FIELD_ENUM(struct order, "reason", state, reasons),
    FIELD(struct order, "check", check),
    FIELD(struct order, "subject", subject),
    FIELD(struct order, "hold_reason", hold_reason),
    FIELD_STRUCT(struct order, "states", gpus, gpu_states_fields),
    FIELD_HEX(struct order, "gpus", failed_gpus),
    FIELD(struct order, "taint", wants_taint),
    FIELD_LIST(struct order, "out", out, n_out, runner_out_fields),
    FIELD_STRING_LIST(struct order, "idle_pods", idle_pods),
    {0},
};

struct receipt {
    bool is_present;          /* the Node may have something of ours */
    bool is_tainted, is_sick; /* what we last tried to tell the cluster */
    bool is_confirmed;        /* the API server has accepted the taint */
    uint64_t unwell_gpus;     /* a mask of those that we last tried to show as other than healthy */
};

static const struct field told_fields[] = {
    FIELD(struct receipt, "present", is_present, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "tainted", is_tainted, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "sick", is_sick, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "confirmed", is_confirmed, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "unwell_gpus", unwell_gpus, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field receipt_fields[] = {
    FIELD_GROUP("kubernetes", told_fields, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static void plan_runners(const struct world *world, struct order *order) {
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;
        const struct finding *cause = runner->standing.cause;

        if (runner->placement.side != SIDE_OUT)
            continue;

        struct runner_out *out = ARRAY_APPEND(order->out, order->n_out);
        COPY_STRING(out->name, runner->name);
        COPY_STRING(out->check, cause ? cause->check : "hold");
    }
}

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct receipt *receipt = untyped_receipt;
    struct order *order = untyped_order;
    struct world *world = reports->world;
    const struct condition *condition = &world->cluster.condition;

    if (world->cluster.is_tainted != receipt->is_confirmed) {
        world->cluster.is_tainted = receipt->is_confirmed;
        node_wake(reports->node);
    }

    if (!world->settings->kubernetes.enabled && !receipt->is_present)
        return PLAN_OFF;
    order->leaves = !world->settings->kubernetes.enabled || reports->is_leaving;
    if (order->leaves)
        return receipt->is_present ? PLAN_WORK : PLAN_IDLE;

    /* After a restart or a hold, a fault that is still there takes two samples to show again. */
    bool is_good_news = (receipt->is_tainted && !condition->deserves_taint) ||
                        (receipt->is_sick && condition->state == CONDITION_HEALTHY);
    if (reports->awaits_brake || (is_good_news && condition->in_doubt))
        return PLAN_IDLE;

    order->state = condition->state;
    if (condition->cause) {
        order->check = xstrdup(condition->cause->check);
        order->subject = xstrdup(condition->cause->subject);
    }
    if (world->hold.is_set)
        order->hold_reason = xstrdup(world->hold.reason);
    gpu_states_plan(reports->node, receipt->unwell_gpus, &order->gpus);
    order->failed_gpus = condition->failed_gpus;
    order->wants_taint = placement_wants_taint(world, receipt->is_tainted);
    plan_runners(world, order);
    idle_pods_list(world, &order->idle_pods);
    return PLAN_WORK;
}

/* Says why a runner or, with NULL, the node is in its present state. */
static char *explain(const struct reports *reports, const struct runner *runner) {
    const struct hold *hold = node_placement(reports->node, runner)->hold;
    const struct condition *condition = &reports->world->cluster.condition;
    const struct finding *cause = runner ? runner->standing.cause : condition->cause;

    if (hold)
        return xasprintf("held%s%s", *hold->reason ? ": " : "", hold->reason);
    if (!cause)
        cause = condition->braked;
    if (cause)
        return finding_describe(cause);
    if (node_is_recovering(reports->node))
        return xstrdup("the node is being recovered");
    /* Where nothing withholds a held GPU, it is the reason for the taint. */
    FOR_EACH(of_gpu, reports->world->gpu_holds, reports->world->n_gpu_holds)
        if ((*of_gpu)->is_set && condition->deserves_taint)
            return xasprintf("no check fails, but GPU %s is held", (*of_gpu)->gpu);
    return xstrdup("no check fails");
}

/* What the child needs while it carries out one order. */
struct visit {
    struct delivery *delivery;
    const struct order *order;
    struct kubernetes api;
    json_t *object; /* the Node, as last seen */
    char *message;
};

static void visit_done(struct visit *visit) {
    free(visit->message);
    json_decref(visit->object);
}

static void post_event(const struct visit *visit, bool is_good, const char *reason,
                       const char *message) {
    cluster_event_post(
        visit->delivery,
        &(struct cluster_event){.is_good = is_good, .reason = reason, .message = message});
}

static enum problem_status status_of(enum condition_state state) {
    if (state == CONDITION_HEALTHY || state == CONDITION_BRAKED)
        return PROBLEM_FALSE;
    return state == CONDITION_NOT_MEASURED ? PROBLEM_UNKNOWN : PROBLEM_TRUE;
}

static int set_condition(struct visit *visit) {
    const struct order *order = visit->order;
    const char *reason = reasons[order->state];
    enum problem_status status = status_of(order->state);
    struct node_condition old;
    bool has_old = node_condition_read(visit->object, &old);
    json_t *now = json_date(clock_usec(CLOCK_REALTIME)),
           *condition = json_pack("{ss ss ss so so}", "type", NODE_CONDITION, "status",
                                  problem_status_names[status], "reason", reason, "message",
                                  json_text(visit->message), "lastHeartbeatTime", now);

    if (!has_old || old.status != status)
        json_object_set(condition, "lastTransitionTime", now);

    int r = node_set_condition(&visit->api, visit->object, condition);
    if (r >= 0 && !streq(has_old ? old.reason : reasons[CONDITION_HEALTHY], reason)) {
        _cleanup_free_ char *event = xasprintf("RunnerNode%s", reason);

        post_event(visit, order->state == CONDITION_HEALTHY, event, visit->message);
    }
    return r;
}

/* The annotation is a JSON object with the cause for each runner that is out, or null for none. */
static json_t *make_annotation(const struct visit *visit) {
    const struct reports *reports = visit->delivery->reports;
    _cleanup_json_ json_t *causes = json_object();

    FOR_EACH(out, visit->order->out, visit->order->n_out) {
        const struct runner *runner = world_find_runner(reports->world, out->name);
        _cleanup_free_ char *cause = explain(reports, runner),
                            *key = runner && *runner->pod
                                       ? xasprintf(POD_NAME_PREFIX "%s", runner->pod)
                                       : xstrdup(out->name);

        json_object_set_new(causes, key, json_textf("%.300s", cause));
    }

    _cleanup_free_ char *text =
        json_object_size(causes) > 0 ? json_dumps(causes, JSON_COMPACT) : NULL;
    return json_text(text);
}

static int set_taint_and_annotations(const json_t *node, void *userdata) {
    const struct visit *visit = userdata;
    const struct order *order = visit->order;
    _cleanup_free_ char *gpus =
        gpu_states_format(visit->delivery->reports->node, &order->gpus, node);
    _cleanup_json_ json_t *annotations =
        order->leaves
            ? node_annotations_to_erase(node)
            : json_pack("{so so so}", NODE_ANNOTATION, make_annotation(visit), GPUS_ANNOTATION,
                        json_lines(*gpus ? gpus : NULL), RELEASE_ANNOTATION,
                        json_text_or_null(visit->api.settings->kubernetes.release));
    int r = node_update(&visit->api, node, annotations, order->wants_taint);

    if (r < 0)
        return r;
    gpu_states_post_events(visit->delivery, &order->gpus, node);
    if (order->wants_taint != node_is_tainted(node))
        post_event(visit, !order->wants_taint,
                   order->wants_taint ? "RunnerNodeTainted" : "RunnerNodeUntainted",
                   visit->message);
    return 0;
}

static int apply(struct delivery *delivery, const void *untyped_order, void *untyped_receipt) {
    const struct order *order = untyped_order;
    struct receipt *receipt = untyped_receipt;
    const struct settings *settings = delivery->reports->world->settings;
    _cleanup_(visit_done) struct visit visit = {
        .delivery = delivery,
        .order = order,
        .api = {.settings = settings, .trouble = &delivery->trouble},
        .message = explain(delivery->reports, NULL),
    };

    /* Our first mark on the Node is saved before it is made, so that a crash cannot orphan it. */
    if (!order->leaves && !receipt->is_present) {
        receipt->is_present = true;
        return -EINPROGRESS;
    }
    receipt->is_tainted = order->wants_taint;
    receipt->is_sick = order->leaves || order->state != CONDITION_HEALTHY;
    receipt->unwell_gpus = gpu_states_unwell(&order->gpus);

    int r = node_change(&visit.api, node_name(settings), set_taint_and_annotations, &visit,
                        &visit.object);
    if (r >= 0)
        receipt->is_confirmed = order->wants_taint;
    /* We go on after a refused taint, since an identity such as the kubelet's may still set the
     * condition. */
    if (visit.object && order->leaves)
        r = node_set_condition(&visit.api, visit.object, NULL) ?: r;
    else if (visit.object)
        r = set_condition(&visit) ?: idle_pods_remove(delivery, &order->idle_pods) ?: r;
    /* There is nothing to take off if the Node is gone, or the settings no longer name a server. */
    if (order->leaves && (r >= 0 || r == -ENOENT || r == -EINVAL)) {
        *receipt = (struct receipt){0};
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
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = receipt_fields,
    .receipt_size = sizeof(struct receipt),
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
