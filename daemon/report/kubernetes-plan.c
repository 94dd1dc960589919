#include "daemon/report/kubernetes-plan.h"

#include "clients/kubernetes.h"
#include "node/policy/verdict.h"

/* The GPUs that fail, as a mask. All of its bits stand for a fault of the whole node. */
static uint64_t find_failed_gpus(const struct node *node) {
    uint64_t failed = 0;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        int gpu = world_find_gpu(&node->world, finding->gpu);

        if (!finding->runner && finding->status == STATUS_FAIL && !finding->is_of_held_gpu)
            failed |= gpu >= 0 ? BIT(gpu) : UINT64_MAX;
    }
    return failed;
}

/* One runner's fault, or a few GPUs', is no reason to keep every pod away. */
static bool deserves_taint(const struct node *node, uint64_t failed_gpus) {
    const struct settings *settings = node->world.settings;
    size_t n_failed = (size_t)__builtin_popcountll(failed_gpus);

    if (!settings->kubernetes.taint || node->placement.side != SIDE_OUT)
        return false;
    return node->placement.hold || node->recovery_needs != RECOVERY_NEEDS_NOTHING ||
           (n_failed > 0 &&
            n_failed >=
                MIN(node->world.cluster.is_polled ? GPUS_MAX : settings->kubernetes.taint_gpus,
                    world_count_live_gpus(&node->world)));
}

static bool is_confirming_site(const struct node *node) {
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (!finding->runner && finding->costly && finding_is_suspect(finding))
            return true;
    return false;
}

/* A message's figures move all the time, so an order names only what it is about. */
static json_t *plan_runners(const struct reports *reports, json_t *idle) {
    const struct node *node = reports->node;
    json_t *out = must(json_object());

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        const struct runner *runner = *each;
        const struct finding *cause = node_standing(node, runner)->cause;

        if (runner->placement.side != SIDE_OUT)
            continue;
        json_object_set_new(out, runner->name, json_text(cause ? cause->check : "hold"));
        if (pod_waits_in_vain(&node->world, runner) ||
            (runner->home == &home_pod && runner->listener.pid > 0 && !runner_live_job(runner) &&
             node->world.settings->kubernetes.remove_idle))
            json_array_append_new(idle, json_text(runner->pod));
    }
    return out;
}

json_t *kubernetes_plan(struct reports *reports, const json_t *receipt) {
    struct node *node = reports->node;

    if (node->world.cluster.is_tainted != json_get_bool(receipt, "confirmed")) {
        node->world.cluster.is_tainted = json_get_bool(receipt, "confirmed");
        node_wake(node);
    }

    if (!node->world.settings->kubernetes.enabled && !json_get_bool(receipt, "present"))
        return NULL;
    if (!node->world.settings->kubernetes.enabled || reports->leaving)
        return json_get_bool(receipt, "present") ? json_pack("{sb}", "leave", true) : json_null();

    if (reports->awaits_brake)
        return json_null();

    struct standing own = verdict_decide(&node->findings, NULL, VIEW_NODE_ONLY);
    const struct finding *cause = own.cause;
    uint64_t failed_gpus = find_failed_gpus(node);
    bool taint = deserves_taint(node, failed_gpus);
    const char *reason = node->placement.hold                      ? "Held"
                         : !cause && node->world.cluster.is_braked ? REASON_BRAKED
                         : !cause                                  ? "Healthy"
                         : cause->status == STATUS_FAIL            ? "Unhealthy"
                                                                   : "NotMeasured";
    /* After a restart or a hold, a fault that is still there takes two samples to show again. */
    if ((own.in_doubt || is_confirming_site(node)) &&
        (taint < json_get_bool(receipt, "tainted") ||
         (streq(reason, "Healthy") && json_get_bool(receipt, "sick"))))
        return json_null();
    /* The taint keeps pods off while the GPUs are tested. */
    taint |= json_get_bool(receipt, "tainted") && node->world.settings->kubernetes.taint &&
             node->world.settings->daemon.mode == MODE_ENFORCE &&
             testing_holds_fit_gpu(&node->world.compute);

    json_t *idle = json_array(), *out = plan_runners(reports, idle);
    return must(json_pack("{ss ss ss sI sb so so}", "reason", reason, "check",
                          cause ? cause->check : "", "subject", cause ? cause->subject : "", "gpus",
                          (json_int_t)failed_gpus, "taint", taint, "out", out, "idle", idle));
}

char *kubernetes_explain(const struct node *node, const struct runner *runner) {
    const struct hold *hold = node_placement(node, runner)->hold;
    const struct finding *cause = runner
                                      ? node_standing(node, runner)->cause
                                      : verdict_decide(&node->findings, NULL, VIEW_NODE_ONLY).cause;

    if (hold)
        return xasprintf("held%s%s", *hold->reason ? ": " : "", hold->reason);
    FOR_EACH(finding, node->findings.items, node->findings.count)
        cause = cause ?: finding->is_braked ? finding : NULL;
    return cause ? finding_describe(cause)
                 : xstrdup(node->recovery_needs == RECOVERY_NEEDS_NOTHING
                               ? "no check fails"
                               : "the node is being recovered");
}
