/* gpu.visibility: whether a runner's list of GPUs selects what it was meant to. A number's meaning
 * changes when a GPU goes or is partitioned, so the ledger remembers what each list meant. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"

static const char *hip_variable(const struct runner *runner) {
    if (variables_get(&runner->variables, HIP_VARIABLE))
        return HIP_VARIABLE;
    return variables_get(&runner->variables, CUDA_VARIABLE) ? CUDA_VARIABLE : NULL;
}

/* Returns what chose the runner's GPUs, such as "ROCR_VISIBLE_DEVICES=0,1". */
static char *describe_choice(const struct runner *runner) {
    const char *rocr = variables_get(&runner->variables, ROCR_VARIABLE),
               *hip = hip_variable(runner);
    struct text text = {0};

    if (runner->scope.source == SCOPE_CONFIG)
        return xasprintf("gpus = %.200s", runner->settings.runner.gpus);
    if (runner->scope.source == SCOPE_POD)
        text_addf(&text, "the %s's render nodes",
                  runner_is_in_container(runner) ? "container" : "pod");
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
            *other == runner || !runner->is_known || !(*other)->is_known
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

static bool has_index_beyond(const char *list, size_t count) {
    for (const char *entry = list; *entry; entry += strcspn(entry, ","), entry += *entry == ',')
        if (strtoull(entry, NULL, 10) >= count)
            return true;
    return false;
}

/* All three variables count within the GPUs that ROCr leaves. HIP obeys the first two and OpenCL
 * the last. ROCm's profiler library, which frameworks load, may abort if any two differ. */
static bool warn_of_contradiction(const struct subject *subject, struct findings *findings) {
    static const char *const masks[] = {HIP_VARIABLE, CUDA_VARIABLE, ORDINAL_VARIABLE};
    const struct runner *runner = subject->runner;
    const char *rocr = variables_get(&runner->variables, ROCR_VARIABLE),
               *ordinal = variables_get(&runner->variables, ORDINAL_VARIABLE), *first = NULL;

    FOR_EACH(mask, masks, ELEMENTSOF(masks)) {
        const char *value = variables_get(&runner->variables, *mask);

        if (!value)
            continue;
        first = first ?: *mask;
        if (streq(value, variables_get(&runner->variables, first)))
            continue;
        finding_advise(REPORT(findings, subject, STATUS_WARN, "%s=%.200s contradicts %s=%.200s",
                              first, variables_get(&runner->variables, first), *mask, value),
                       "HIP obeys the first, and other parts of ROCm and some frameworks the "
                       "second. Set only one.");
        return true;
    }
    if (!rocr || !ordinal || !has_index_beyond(ordinal, runner->scope.n_before_hip))
        return false;
    finding_advise(REPORT(findings, subject, STATUS_WARN,
                          ROCR_VARIABLE "=%.200s contradicts " ORDINAL_VARIABLE "=%.200s", rocr,
                          ordinal),
                   "The second counts from 0 within what the first leaves. Set only one.");
    return true;
}

static bool is_same_gpu(const struct kfd_node *a, const struct kfd_node *b) {
    return streq(a->address, b->address) &&
           (a->partition == b->partition || a->compute_units != b->compute_units);
}

/* Returns the runner that had this logical GPU in the remembered topology, or NULL. */
static const struct runner *find_owner_before(const struct world *world,
                                              const struct kfd_node *node) {
    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(index, (*runner)->scope.intended.nodes, (*runner)->scope.intended.count)
            if ((*runner)->scope.source != SCOPE_ALL &&
                is_same_gpu(&world->remembered.nodes[*index], node))
                return *runner;
    return NULL;
}

static void report_shift(const struct subject *subject, const char *choice,
                         struct findings *findings) {
    const struct scope *scope = &subject->runner->scope;
    struct finding *finding =
        REPORT(findings, subject,
               scope->selected.count < scope->intended.count ? STATUS_FAIL : STATUS_WARN,
               "with GPUs missing, %s selects %zu of its %zu GPUs%s", choice, scope->selected.count,
               scope->intended.count, scope->by_index ? ", and the indices have shifted" : "");

    finding->may_pass = true;
    /* A GPU that is changing its mode is missing only for a moment. */
    FOR_EACH(other, findings->items, findings->count)
        finding->ends_soon |=
            other->ends_soon && streq(other->check, check_name(CHECK_gpu_inventory));
    finding_advise(finding,
                   "See gpu.inventory. A list of UUIDs in " ROCR_VARIABLE " does not shift.");
    FOR_EACH(index, scope->selected.nodes, scope->selected.count) {
        const struct kfd_node *node = &subject->world->live.nodes[*index];
        const struct runner *owner = find_owner_before(subject->world, node);

        if (scope->by_index && owner && owner != subject->runner) {
            finding->status = STATUS_FAIL;
            finding_reword(finding, "%s onto %s, which is runner %s's", finding->message,
                           node->address, owner->name);
            return;
        }
    }
}

static uint64_t digest_selection(const struct topology *topology,
                                 const struct selection *selection) {
    uint64_t digest = DIGEST_START;

    FOR_EACH(index, selection->nodes, selection->count) {
        const struct kfd_node *node = &topology->nodes[*index];

        digest = digest_string(digest, node->address) * 31 + node->partition * UINT64_C(1000) +
                 node->compute_units;
    }
    return digest;
}

/* Returns a digest of every GPU's mode that does not depend on KFD's sequence. */
static uint64_t digest_layout(const struct topology *topology) {
    uint64_t digest = 0;

    FOR_EACH(node, topology->nodes, topology->count)
        digest += digest_string(DIGEST_START + node->compute_units, node->address);
    return digest;
}

static int compare_addresses(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The addresses are sorted, so that a new sequence among one runner's GPUs is no change. */
static char *list_addresses(const struct topology *topology, const struct selection *selection) {
    const char *addresses[KFD_NODES_MAX];
    struct text text = {0};

    for (size_t i = 0; i < selection->count; i++)
        addresses[i] = topology->nodes[selection->nodes[i]].address;
    qsort(addresses, selection->count, sizeof(addresses[0]), compare_addresses);
    for (size_t i = 0; i < selection->count; i++)
        if (i == 0 || !streq(addresses[i], addresses[i - 1]))
            text_join(&text, ", ", "%s", addresses[i]);
    return text.length ? text_take(&text) : xstrdup("no GPU");
}

enum meaning {
    MEANING_KEPT,
    MEANING_MOVED, /* the same GPUs in the same modes, but KFD lists them in another sequence */
    MEANING_LOST,  /* a change of partition mode has taken the meaning away */
};

/* Notes what the runner's list means, and returns how that has changed. A new list, and
 * `clear --accept`, start afresh. */
static enum meaning follow_meaning(const struct subject *subject, const char *choice) {
    const struct world *world = subject->world;
    const struct scope *scope = &subject->runner->scope;
    char list[48], gpus[24], modes[24], layout[24];

    if (!scope->is_numbered || !subject->runner->is_known || world->remembered.count == 0)
        return MEANING_KEPT;
    PRINT_STRING(list, "%" PRIx64 " %" PRIu64, digest_string(DIGEST_START, choice),
                 world->n_accepts);
    PRINT_STRING(gpus, "%" PRIx64, digest_selection(&world->remembered, &scope->intended));
    PRINT_STRING(modes, "%" PRIu64, world->n_mode_changes);
    PRINT_STRING(layout, "%" PRIx64, digest_layout(&world->remembered));

    _cleanup_free_ char *addresses = list_addresses(&world->remembered, &scope->intended);
    if (streq(ledger_recall(subject, "list"), list) &&
        !streq(ledger_recall(subject, "gpus"), gpus)) {
        if (!streq(ledger_recall(subject, "modes"), modes) &&
            !streq(ledger_recall(subject, "layout"), layout))
            return MEANING_LOST;
        if (*ledger_recall(subject, "addresses") &&
            !streq(ledger_recall(subject, "addresses"), addresses))
            return MEANING_MOVED;
    }
    ledger_replaced(subject, "list", list, 0);
    ledger_replaced(subject, "gpus", gpus, 0);
    ledger_replaced(subject, "modes", modes, 0);
    ledger_replaced(subject, "layout", layout, 0);
    ledger_replaced(subject, "addresses", addresses, 0);
    return MEANING_KEPT;
}

/* If all runners choose GPUs by number, they only swap GPUs and their jobs still pass. A runner
 * that chooses by UUID or address keeps its GPUs, and would meet this runner's jobs on them. */
static void report_move(const struct subject *subject, const char *choice,
                        struct findings *findings) {
    const struct world *world = subject->world;
    const struct scope *scope = &subject->runner->scope;
    const char *before = ledger_recall(subject, "addresses");
    _cleanup_free_ char *now = list_addresses(&world->remembered, &scope->intended);
    struct finding *finding =
        REPORT(findings, subject, STATUS_WARN,
               "KFD's order of GPUs has changed, and %s now means %s, not %s", choice, now, before);

    finding_advise(finding, "A change of partition mode moves a GPU to the end. Name the GPUs by "
                            "UUID in " ROCR_VARIABLE ", or reboot. If it is right as it is, run "
                            "`runner-health clear --accept`.");
    FOR_EACH(other, world->runners, world->n_runners) {
        const struct scope *theirs = &(*other)->scope;

        if (theirs->is_numbered || theirs->source == SCOPE_ALL)
            continue;
        FOR_EACH(node, scope->selected.nodes, scope->selected.count)
            if (selection_has(&theirs->selected, *node) &&
                !strstr(before, world->live.nodes[*node].address)) {
                finding->status = STATUS_FAIL;
                finding->may_pass = true;
                finding_reword(finding, "%s; %s is runner %s's", finding->message,
                               world->live.nodes[*node].address, (*other)->name);
                return;
            }
    }
}

/* A node without any GPU is passed over, since hooks that we take to pin their pods evidently do
 * not. */
static bool is_too_small(const struct world *world, const struct runner *runner) {
    return world->live_known && world->n_gpus > 0 &&
           job_pods_need_here(&runner->job_pods) > world->live.count;
}

/* A GPU's own fault counts against such a runner through node/world/room.h. This check has the
 * shortages that no fault explains. */
static bool lacks_gpus_for_job_pods(const struct subject *subject) {
    return subject->runner && (is_too_small(subject->world, subject->runner) ||
                               job_pod_awaits_offer(subject->world, subject->runner));
}

static void report_job_pods(const struct subject *subject, struct findings *findings) {
    uint32_t n_wanted = subject->runner->job_pods.n_wanted;
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "its job pods need %u logical GPU%s", n_wanted,
               plural(n_wanted));

    finding->may_pass = true;
    if (is_too_small(subject->world, subject->runner)) {
        finding_reword(finding, "%s, and this node has %zu", finding->message,
                       subject->world->live.count);
        finding_advise(finding, "Keep this scale set's runners on nodes that have enough GPUs.");
        return;
    }
    finding->ends_soon = true;
    finding->is_consequence = subject->runner->job_pods.lacked_gpus != 0;
    finding_reword(finding, "%s, and the kubelet does not offer just those that are fit",
                   finding->message);
    finding_advise(finding, "If that outlasts the device plugin's pulse, look at the plugin.");
}

static const char *exempt(const struct subject *subject) {
    return lacks_gpus_for_job_pods(subject) ? NULL : exempt_without_gpus(subject);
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
    if (lacks_gpus_for_job_pods(subject)) {
        report_job_pods(subject, findings);
        return;
    }

    enum meaning meaning = follow_meaning(subject, choice);
    if (meaning == MEANING_LOST) {
        finding_advise(
            REPORT(findings, subject, STATUS_FAIL,
                   "a partition mode has changed, and %s now means other GPUs, or slices of them",
                   choice),
            "Change the mode back, or correct the list. If it is right as it is, run "
            "`runner-health clear --accept`.")
            ->may_pass = true;
        return;
    }
    if (scope->shifted && scope->source != SCOPE_ALL) {
        report_shift(subject, choice, findings);
        return;
    }
    if (usable < needed) {
        explain_bad_entry(runner, REPORT(findings, subject, STATUS_FAIL,
                                         "with %s, jobs see %zu GPU%s and need %" PRIu64, choice,
                                         usable, plural(usable), needed));
        return;
    }
    if (meaning == MEANING_MOVED)
        report_move(subject, choice, findings);
    else if (scope->bad_source && needed > 0)
        explain_bad_entry(runner,
                          REPORT(findings, subject, STATUS_WARN, "with %s, jobs see only %zu GPU%s",
                                 choice, usable, plural(usable)));
    else if (!warn_of_clash(subject, findings) && !warn_of_contradiction(subject, findings))
        REPORT(findings, subject, STATUS_OK, "with %s, it has %zu of the node's %zu logical GPU%s",
               choice, count, subject->world->live.count, plural(subject->world->live.count));
}

const struct check check_gpu_visibility = {
    .manual =
        {
            .summary = "The runner's visibility variables select the GPUs that were meant, and "
                       "enough of them.",
            .reads = "`ROCR_VISIBLE_DEVICES`, then `HIP_VISIBLE_DEVICES` or "
                     "`CUDA_VISIBLE_DEVICES`, by ROCm's own rules, and the runner's `gpus` "
                     "setting. `GPU_DEVICE_ORDINAL` is only checked for agreement with the others.",
            .limits = "Fails if the runner has fewer GPUs than `[gpu] min_per_runner`. Fails if "
                      "its job pod must run on this node, and needs more GPUs than the node has. "
                      "Such a runner also fails until the kubelet has heard which GPUs are fit. "
                      "Fails if a missing GPU leaves it fewer than before, or shifts its indices "
                      "onto another runner's GPU. Fails if a new partition mode changes what its "
                      "indices mean. Any other shift of its indices is a warning, unless another "
                      "runner names one of those GPUs by UUID or address. Also warns of an entry "
                      "that makes ROCm ignore the rest of the list, of variables that contradict "
                      "each other, and of a GPU that another runner has too.",
            .clears =
                "By itself, once the GPUs are as they were, or the runner has been restarted with "
                "right variables. `clear --accept` accepts the GPUs that the indices now mean.",
            .action = "Correct the variables in the runner's `.env`. HIP's indices count within "
                      "what ROCr's list leaves, so set only one of the two.",
        },
    .per = PER_RUNNER,
    .traits = TRAIT_OF_GPUS,
    .needs = PROBE_BIT(topology) | PROBE_BIT(runner_files),
    .uses = PROBE_BIT(pods),
    .exemption = exempt,
    .judge = judge,
};
