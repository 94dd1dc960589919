#include <inttypes.h>

#include "checks/check.h"

static const char *hip_variable(const struct runner *runner) {
    if (variables_get(&runner->variables, HIP_VARIABLE))
        return HIP_VARIABLE;
    return variables_get(&runner->variables, CUDA_VARIABLE) ? CUDA_VARIABLE : NULL;
}

/* What chose the runner's GPUs, such as "ROCR_VISIBLE_DEVICES=0,1". */
static char *describe_choice(const struct runner *runner) {
    const char *rocr = variables_get(&runner->variables, ROCR_VARIABLE),
               *hip = hip_variable(runner);
    struct text text = {0};

    if (runner->scope.source == SCOPE_CONFIG)
        return xasprintf("gpus = %.200s", runner->settings.runner.gpus);
    if (runner->scope.source == SCOPE_POD)
        text_addf(&text, "the pod's render nodes");
    if (rocr)
        text_join(&text, " with ", ROCR_VARIABLE "=%.200s", rocr);
    if (hip)
        text_join(&text, " with ", "%s=%.200s", hip, variables_get(&runner->variables, hip));
    return text.length ? text_take(&text) : xstrdup("no list");
}

static void explain_bad_entry(const struct runner *runner, struct finding *finding) {
    const struct scope *scope = &runner->scope;

    if (!scope->bad_source) {
        finding_advise(finding, "Give the runner more GPUs, or lower [gpu] min_per_runner.");
        return;
    }
    finding_reword(finding, "%s; \"%s\" in %s is a repeat or names no GPU", finding->message,
                   scope->bad_entry, scope->bad_source);
    if (streq_ptr(scope->bad_source, hip_variable(runner)) &&
        variables_get(&runner->variables, ROCR_VARIABLE))
        finding_advise(finding,
                       "%s counts from 0 within the %zu GPU%s that " ROCR_VARIABLE
                       " leaves. Set only one of the two.",
                       scope->bad_source, scope->n_before_hip, plural(scope->n_before_hip));
    else
        finding_advise(finding, "Correct the list%s.",
                       ends_with(scope->bad_source, "_DEVICES")
                           ? ", which ROCm ends at that entry, and restart the runner"
                           : "");
}

static const struct kfd_node *first_shared(const struct world *world, const struct selection *a,
                                           const struct selection *b) {
    FOR_EACH(node, a->nodes, a->count)
        if (selection_has(b, *node))
            return &world->live.nodes[*node];
    return NULL;
}

static bool warn_of_clash(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    const struct scope *scope = &runner->scope;
    bool has_variables = hip_variable(runner) || variables_get(&runner->variables, ROCR_VARIABLE);

    FOR_EACH(node, scope->visible.nodes, scope->visible.count)
        if (has_variables && !selection_has(&scope->selected, *node)) {
            finding_advise(
                REPORT(
                    findings, subject, STATUS_WARN,
                    "its visibility variables show jobs %s, which is not among its configured gpus",
                    subject->world->live.nodes[*node].address),
                "Make the variables and [runner %s] gpus agree.", runner->name);
            return true;
        }
    FOR_EACH(other, subject->world->runners, subject->world->n_runners) {
        const struct kfd_node *shared =
            *other == runner
                ? NULL
                : first_shared(subject->world, &scope->selected, &(*other)->scope.selected);
        if (!shared)
            continue;
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "it shares %s (renderD%u) with runner %s", shared->address,
                              shared->render_minor, (*other)->name),
                       "Give each runner its own GPUs with " ROCR_VARIABLE
                       ", unless they are meant to share.");
        return true;
    }
    return false;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    const struct scope *scope = &runner->scope;
    _cleanup_free_ char *choice = describe_choice(runner);
    uint64_t needed = subject->settings->gpu.min_per_runner;
    size_t count = scope->selected.count, usable = MIN(count, scope->visible.count);

    if (!subject->world->live_known) {
        REPORT(findings, subject, STATUS_UNKNOWN, "KFD's topology could not be read whole");
        return;
    }
    if (scope->shifted && scope->source != SCOPE_ALL) {
        struct finding *finding =
            REPORT(findings, subject, count < scope->n_intended ? STATUS_FAIL : STATUS_WARN,
                   "with GPUs missing, %s selects %zu of its %zu GPUs%s", choice, count,
                   scope->n_intended, scope->by_index ? ", and the indices have shifted" : "");

        finding_advise(finding,
                       "See gpu.inventory. A list of UUIDs in " ROCR_VARIABLE " does not shift.");
        return;
    }
    if (usable < needed) {
        explain_bad_entry(runner, REPORT(findings, subject, STATUS_FAIL,
                                         "with %s, jobs see %zu GPU%s and need %" PRIu64, choice,
                                         usable, plural(usable), needed));
        return;
    }
    if (scope->bad_source && needed > 0)
        explain_bad_entry(runner,
                          REPORT(findings, subject, STATUS_WARN, "with %s, jobs see only %zu GPU%s",
                                 choice, usable, plural(usable)));
    else if (!warn_of_clash(subject, findings))
        REPORT(findings, subject, STATUS_OK, "with %s, it has %zu of the node's %zu logical GPU%s",
               choice, count, subject->world->live.count, plural(subject->world->live.count));
}

const struct check check_gpu_visibility = {
    .manual =
        {
            .summary = "The runner's visibility variables select the GPUs that were meant, and "
                       "enough of them.",
            .reads =
                "`ROCR_VISIBLE_DEVICES`, then `HIP_VISIBLE_DEVICES` or `CUDA_VISIBLE_DEVICES`, by "
                "ROCm's own rules, and the runner's `gpus` setting.",
            .limits = "Fails below `[gpu] min_per_runner`, or when a missing GPU leaves it fewer "
                      "than before. Warns of an entry at which ROCm ends the list, of shifted "
                      "indices, and of a GPU shared with another runner.",
            .clears = "By itself, once the runner has been restarted with right variables.",
            .action = "Correct the variables in the runner's `.env`. HIP's indices count within "
                      "what ROCr's list leaves, so set only one of the two.",
        },
    .per = PER_RUNNER,
    .traits = TRAIT_OF_GPUS,
    .needs = PROBE_BIT(topology) | PROBE_BIT(runner_files),
    .exemption = exempt_without_gpus,
    .judge = judge,
};
