/* gpu.partition: whether each GPU has the partition mode and the partitions that are expected. We
 * only report, and never change a mode. */
#include "checks/check.h"
#include "checks/ledger.h"

static size_t count_dies(const struct gpu *gpu) {
    const struct gpu_model *model = gpu_model_find(gpu->device_id);

    return model ? model->dies : 0;
}

/* Returns NULL for a GPU that has no modes. If sysfs does not give the mode, the size of a
 * partition does. */
static const char *compute_mode(const struct subject *subject) {
    static const char *const by_count[] = {NULL, "SPX", "DPX", "TPX", "QPX"};
    const struct gpu_partition_facts *modes = facts_gpu_partition(subject);
    const struct gpu *gpu = subject->gpu;

    if (modes && *modes->compute)
        return modes->compute;
    if (!gpu->node || !gpu->node->compute_dies || !count_dies(gpu))
        return NULL;

    size_t count = count_dies(gpu) / gpu->node->compute_dies;
    if (gpu->node->compute_dies == 1)
        return "CPX";
    return count < ELEMENTSOF(by_count) ? by_count[count] : NULL;
}

/* A virtual function has only what its host gives it. */
static size_t count_expected(const struct subject *subject, const char *mode) {
    static const char initials[] = "SDTQ";
    const struct gpu_model *model = gpu_model_find(subject->gpu->device_id);

    if (!mode || !model || model->kind == MODEL_VIRTUAL)
        return 0;
    if (streq(mode, "CPX"))
        return model->dies;

    const char *initial = strchr(initials, *mode);
    return initial ? (size_t)(initial - initials) + 1 : 0;
}

static uint32_t mask_of(const struct topology *topology, const char *address) {
    uint32_t mask = 0;

    FOR_EACH(node, topology->nodes, topology->count)
        mask |= streq(node->address, address) ? UINT32_C(1) << node->partition : 0;
    return mask;
}

static struct finding *report_wrong_mode(const struct subject *subject,
                                         const struct settings *settings,
                                         struct findings *findings) {
    const struct gpu_partition_facts *modes = facts_gpu_partition(subject);
    const char *compute = compute_mode(subject) ?: "SPX";
    const char *wrong = NULL, *key = NULL;
    _cleanup_free_ char *expected = NULL;

    if (settings->gpu.partition) {
        expected = setting_choice(setting_find("gpu", key = "partition"), settings->gpu.partition);
        wrong = streq(compute, expected) ? NULL : compute;
    }
    if (!wrong && settings->gpu.memory_partition && *modes->memory) {
        replace_string(&expected, setting_choice(setting_find("gpu", key = "memory_partition"),
                                                 settings->gpu.memory_partition));
        wrong = streq(modes->memory, expected) ? NULL : modes->memory;
    }
    if (!wrong)
        return NULL;
    return finding_advise(
        REPORT(findings, subject, STATUS_FAIL, "it is in %s mode, but [gpu] %s is %s", wrong, key,
               expected),
        "Hold the node and change the mode, or correct the setting. We never repartition.");
}

/* A partition that KFD has never listed cannot be traced to a runner. The runners that lack it are
 * those whose lists run past the last GPU. */
static void report_to_those_left_short(const struct subject *subject, struct findings *findings) {
    const struct world *world = subject->world;

    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;
        uint64_t index;

        if (!runner->scope.bad_source || parse_u64(runner->scope.bad_entry, 10, &index) < 0 ||
            index < world->live.count)
            continue;

        struct finding *finding =
            REPORT(findings, subject, STATUS_FAIL,
                   "a partition is missing, so GPU %s of runner %s does not exist",
                   runner->scope.bad_entry, runner->name);
        finding->runner = runner;
        finding_advise(finding, "Take that index out of the runner's list.");
    }
}

static bool report_missing_partitions(const struct subject *subject, const char *mode,
                                      struct findings *findings) {
    const struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;
    uint32_t lost =
        mask_of(&world->remembered, gpu->address) & ~mask_of(&world->live, gpu->address);
    size_t expected = count_expected(subject, mode);

    if (!gpu->node || gpu->n_partitions >= expected ||
        (facts_topology(subject) && facts_topology(subject)->n_denied))
        return false;

    struct finding *finding = REPORT(findings, subject, lost ? STATUS_FAIL : STATUS_WARN,
                                     "KFD has only %zu of its %zu partitions in %s mode",
                                     gpu->n_partitions, expected, mode);
    finding->partitions =
        lost ?: ((UINT32_C(1) << expected) - 1) & ~mask_of(&world->live, gpu->address);
    finding_advise(finding, "Older kernels run out of DRM minors at 64 partitions; look for \"Skip "
                            "xcp node\" in `dmesg`.");
    if (!lost)
        report_to_those_left_short(subject, findings);
    return true;
}

static bool report_lost_mode(const struct subject *subject, const char *kind, const char *mode,
                             struct findings *findings) {
    if (!ledger_best(subject, kind, *mode != '\0') || *mode)
        return false;
    fail_as_unreadable(subject, REPORT(findings, subject, STATUS_FAIL,
                                       "current_%s_partition gives no known mode", kind));
    return true;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_partition_facts *modes = facts_gpu_partition(subject);
    const struct world *world = subject->world;
    const char *mode = compute_mode(subject);

    if (report_lost_mode(subject, "compute", modes->compute, findings) ||
        report_lost_mode(subject, "memory", modes->memory, findings) ||
        report_wrong_mode(subject, subject->settings, findings))
        return;
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct finding *own = runner_uses_gpu(*runner, (size_t)(subject->gpu - world->gpus), 0)
                                  ? report_wrong_mode(subject, &(*runner)->settings, findings)
                                  : NULL;
        if (own)
            own->runner = *runner;
    }
    if (!mode)
        REPORT(findings, subject, STATUS_SKIP, "this GPU has no partition modes");
    else if (!report_missing_partitions(subject, mode, findings))
        REPORT(findings, subject, STATUS_OK, "%s%s%s, with %zu partition%s", mode,
               *modes->memory ? " and " : "", modes->memory, subject->gpu->n_partitions,
               plural(subject->gpu->n_partitions));
}

const struct check check_gpu_partition = {
    .manual =
        {
            .summary = "Each GPU is in the expected partition mode, with all of its partitions.",
            .reads = "`current_compute_partition` and `current_memory_partition`, and KFD's nodes. "
                     "A GPU without modes counts as SPX.",
            .limits = "Fails if a mode differs from `[gpu] partition` or `[gpu] memory_partition`. "
                      "Also fails if the mode reads as nonsense and did not earlier in this boot, "
                      "which happens on a hung GPU. A missing partition fails the runners that had "
                      "it or name it. For others it is a warning.",
            .clears = "By itself, once the mode is right or the partition is back. A mode that "
                      "stays nonsense is latched after `[daemon] latch_after`.",
            .action = "Run `runner-health hold`, change the mode, and release. To go on with fewer "
                      "partitions, use `clear --accept`.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS,
    .needs = PROBE_BIT(gpu_partition),
    .judge = judge,
};
