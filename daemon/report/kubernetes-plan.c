#include "daemon/report/kubernetes-plan.h"

#include "daemon/service/reconcile.h"

/* What is wrong with the node itself, and not with one runner. */
struct diagnosis {
    const struct finding *cause;
    bool is_node_wide, in_doubt;
    uint64_t failed_gpus;
};

static struct diagnosis diagnose(const struct node *node) {
    struct diagnosis diagnosis = {0};

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        int gpu = *finding->gpu ? world_find_gpu(&node->world, finding->gpu) : -1;

        diagnosis.in_doubt |=
            !*finding->runner && (finding->pending || finding_is_suspect(finding));
        if (*finding->runner || finding->pending || finding_verdict(finding) == VERDICT_HEALTHY)
            continue;
        if (!diagnosis.cause || finding_verdict(finding) > finding_verdict(diagnosis.cause))
            diagnosis.cause = finding;
        if (finding->status == STATUS_FAIL && gpu >= 0)
            diagnosis.failed_gpus |= BIT(gpu);
        diagnosis.is_node_wide |= finding->status == STATUS_FAIL && gpu < 0;
    }
    return diagnosis;
}

static bool deserves_taint(const struct daemon *daemon, const struct diagnosis *diagnosis) {
    const struct node *node = daemon->node;
    const struct settings *settings = node->world.settings;
    size_t n_failed = (size_t)__builtin_popcountll(diagnosis->failed_gpus);

    if (!settings->kubernetes.taint || settings->daemon.mode == MODE_OBSERVE)
        return false;
    return node->standing.held || recovery_wants_out(&daemon->recovery, NULL) ||
           diagnosis->is_node_wide ||
           (n_failed > 0 &&
            n_failed >= MIN(settings->kubernetes.taint_gpus, world_count_live_gpus(&node->world)));
}

/* A message's figures move all the time, so an order names only what it is about. */
static json_t *plan_runners(const struct daemon *daemon, json_t *idle) {
    const struct node *node = daemon->node;
    json_t *out = must(json_object());

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        const struct runner *runner = *each;
        const struct finding *cause = node_cause(node, runner);

        if (service_placement(daemon, runner) != PLACE_OUT)
            continue;
        json_object_set_new(out, runner->name, json_text(cause ? cause->check : "hold"));
        if (*runner->pod && runner->listener.pid > 0 && runner->phase == JOB_NONE &&
            node->world.settings->kubernetes.remove_idle)
            json_array_append_new(idle, json_text(runner->pod));
    }
    return out;
}

json_t *kubernetes_plan(struct daemon *daemon, const json_t *receipt) {
    const struct node *node = daemon->node;

    if (!node->world.settings->kubernetes.enabled && !json_get_bool(receipt, "present"))
        return NULL;
    if (!node->world.settings->kubernetes.enabled || daemon->leaving)
        return json_get_bool(receipt, "present") ? json_pack("{sb}", "leave", true) : json_null();

    struct diagnosis diagnosis = diagnose(node);
    const struct finding *cause = diagnosis.cause;
    bool taint = deserves_taint(daemon, &diagnosis);
    const char *reason = node->standing.held            ? "Held"
                         : !cause                       ? "Healthy"
                         : cause->status == STATUS_FAIL ? "Unhealthy"
                                                        : "NotMeasured";
    /* After a restart or a hold, a fault that is still there takes two samples to show again. */
    if (diagnosis.in_doubt && (taint < json_get_bool(receipt, "tainted") ||
                               (streq(reason, "Healthy") && json_get_bool(receipt, "sick"))))
        return json_null();

    json_t *idle = json_array(), *out = plan_runners(daemon, idle);
    return must(json_pack("{ss ss ss sI sb so so}", "reason", reason, "check",
                          cause ? cause->check : "", "subject", cause ? cause->subject : "", "gpus",
                          (json_int_t)diagnosis.failed_gpus, "taint", taint, "out", out, "idle",
                          idle));
}

char *kubernetes_explain(const struct node *node, const struct runner *runner) {
    const struct hold *hold = policy_find_hold(&node->policy, runner ? runner->name : "");
    const struct finding *cause = runner ? node_cause(node, runner) : diagnose(node).cause;

    if (hold)
        return xasprintf("held%s%s", *hold->reason ? ": " : "", hold->reason);
    return cause ? finding_describe(cause) : xstrdup("no check fails");
}
