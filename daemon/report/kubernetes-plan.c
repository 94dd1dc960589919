#include "daemon/report/kubernetes-plan.h"

#include "clients/kubernetes.h"
#include "node/policy/placement.h"

static const char *const reasons[] = {
    [CONDITION_HEALTHY] = "Healthy",          [CONDITION_HELD] = "Held",
    [CONDITION_BRAKED] = REASON_BRAKED,       [CONDITION_UNHEALTHY] = "Unhealthy",
    [CONDITION_NOT_MEASURED] = "NotMeasured",
};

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
            (runner_is_pod(runner) && runner->listener.pid > 0 && !runner_live_job(runner) &&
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

    const struct condition *condition = &node->world.cluster.condition;
    const struct finding *cause = condition->cause;
    bool is_tainted = json_get_bool(receipt, "tainted");
    bool is_good_news = (is_tainted && !condition->deserves_taint) ||
                        (condition->state == CONDITION_HEALTHY && json_get_bool(receipt, "sick"));

    /* After a restart or a hold, a fault that is still there takes two samples to show again. */
    if (condition->in_doubt && is_good_news)
        return json_null();

    bool taint = placement_wants_taint(&node->world, is_tainted);
    json_t *idle = json_array(), *out = plan_runners(reports, idle);
    return must(json_pack("{ss ss ss sI sb so so}", "reason", reasons[condition->state], "check",
                          cause ? cause->check : "", "subject", cause ? cause->subject : "", "gpus",
                          (json_int_t)condition->failed_gpus, "taint", taint, "out", out, "idle",
                          idle));
}

char *kubernetes_explain(const struct node *node, const struct runner *runner) {
    const struct hold *hold = node_placement(node, runner)->hold;
    const struct condition *condition = &node->world.cluster.condition;
    const struct finding *cause = runner ? runner->standing.cause : condition->cause;

    if (hold)
        return xasprintf("held%s%s", *hold->reason ? ": " : "", hold->reason);
    if (!cause)
        cause = condition->braked;
    return cause ? finding_describe(cause)
                 : xstrdup(node->recovery_needs == RECOVERY_NEEDS_NOTHING
                               ? "no check fails"
                               : "the node is being recovered");
}
