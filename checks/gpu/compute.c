#include "checks/gpu/compute-links.h"
#include "checks/gpu/compute-remarks.h"
#include "common/alloc.h"

#define RETEST "Run `runner-health test --deep`. If it still fails, reboot. " POWER_CYCLE_ADVICE

static void rest_on(struct finding *finding, const struct test_result *result) {
    finding->tested_usec = MAX(result->began.usec, 1);
}

static void make_failure(const struct subject *subject, struct finding *finding, bool counts) {
    if (!counts) {
        finding_advise(finding,
                       "No GPU here has passed that step with this ROCr, driver and mode, so the "
                       "test itself is in doubt, and no runner is taken out for it.");
        return;
    }
    finding->status = STATUS_FAIL;
    finding->costly = finding->is_confirmed = true;
    finding->points_at_hardware = true;
    finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    finding_advise(finding, RETEST);
}

static struct finding *report_own_failure(const struct subject *subject,
                                          const struct gpu_record *record,
                                          struct findings *findings) {
    _cleanup_free_ char *failure = result_describe(&record->last, subject->gpu->n_partitions);
    struct finding *finding = REPORT(findings, subject, STATUS_WARN, "%s", failure);

    if (result_needs_repeat(&record->last, record->n_failures) && !record->is_sick)
        finding_advise(finding, "It counts if it happens again, in the next test.");
    else
        make_failure(subject, finding,
                     record->is_sick || result_is_proven(&subject->world->compute, &record->last));
    if (*record->not_tested)
        finding_reword(finding, "%s; not tested since: %s", finding->message, record->not_tested);
    finding->stuck_since_usec = record->stuck_since_usec;
    return finding;
}

static struct finding *report_no_failure(const struct subject *subject,
                                         const struct gpu_record *record,
                                         struct findings *findings) {
    _cleanup_free_ char *pass = result_describe(&record->last, subject->gpu->n_partitions),
                        *remarks = compute_remarks(&subject->world->compute, record);

    if (record->stuck_since_usec) {
        struct finding *finding = REPORT(findings, subject, STATUS_WARN,
                                         "its test is stuck in the driver, and no other is begun");

        finding->stuck_since_usec = record->stuck_since_usec;
        return finding;
    }
    if (record->is_overdue)
        return finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "it is back in service without the deep test, which could not begin: %s",
                   record->waiting
                       ?: *record->not_tested ? record->not_tested
                                              : "it had to wait its turn"),
            "It runs once it can.");
    if (*record->not_tested)
        return REPORT(findings, subject, STATUS_SKIP, "not tested: %s", record->not_tested);
    if (record->last.outcome != TEST_PASSED)
        return REPORT(findings, subject, STATUS_SKIP, "not tested yet%s%s",
                      record->waiting ? ": " : "", record->waiting ?: "");
    if (*remarks)
        return finding_advise(REPORT(findings, subject, STATUS_WARN, "%s, but %s", pass, remarks),
                              "Compare it with its siblings, by `runner-health test --deep`.");
    return REPORT(findings, subject, STATUS_OK, "%s", pass);
}

static void judge_gpu(const struct subject *subject, const struct gpu_record *record,
                      struct findings *findings) {
    _cleanup_text_ struct text partners = {0};
    const struct link_record *link = links_blame_gpu(subject->world, record->address, &partners);
    struct finding *finding;

    if (record->n_failures > 0) {
        finding = report_own_failure(subject, record, findings);
    } else if (link) {
        finding = REPORT(findings, subject, STATUS_WARN, SEVERAL_PEERS_FORMAT, partners.data);
        make_failure(subject, finding, result_is_proven(&subject->world->compute, &link->last));
    } else {
        finding = report_no_failure(subject, record, findings);
    }
    rest_on(finding, link ? &link->last : &record->last);
    COPY_STRING(finding->gpu, record->address);
}

/* Only a job that has both ends can come to harm. */
static void judge_link(const struct subject *subject, const struct link_record *link,
                       struct findings *findings) {
    const struct world *world = subject->world;
    bool is_in_order = strcmp(link->reader, link->peer) < 0;
    _cleanup_free_ char *name = xasprintf("%s to %s", is_in_order ? link->reader : link->peer,
                                          is_in_order ? link->peer : link->reader),
                        *failure = result_describe(&link->last, 1),
                        *message = xasprintf("the link is bad: %s", failure);
    size_t count_before = findings->count;

    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!runner_uses_gpu(*runner, (size_t)world_find_gpu(world, link->reader), 0) ||
            !runner_uses_gpu(*runner, (size_t)world_find_gpu(world, link->peer), 0))
            continue;

        struct finding *finding = findings_add(findings, STATUS_WARN, name, "%s", message);
        finding->runner = *runner;
        rest_on(finding, &link->last);
        make_failure(subject, finding, result_is_proven(&world->compute, &link->last));
    }
    if (findings->count == count_before)
        finding_advise(findings_add(findings, STATUS_WARN, name, "%s", message),
                       "No runner has both GPUs. " RETEST);
}

static void hold_back(const struct world *world, struct findings *findings) {
    FOR_EACH(record, world->compute.gpus, world->compute.n_gpus) {
        _cleanup_free_ char *name = xasprintf("%s for pods", record->address);

        if (!record->awaits_test)
            continue;

        struct finding *finding =
            findings_add(findings, STATUS_WARN, name, "it returns only after the deep test");
        COPY_STRING(finding->gpu, record->address);
        finding->delays_return = true;
    }
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!(*runner)->awaits_test || !(*runner)->stopped_by_us)
            continue;

        struct finding *finding = findings_add(findings, STATUS_WARN, (*runner)->name,
                                               "it returns only after the deep test of its GPUs");
        finding->runner = *runner;
        finding->delays_return = true;
    }
}

static void judge(const struct subject *subject, struct findings *findings) {
    struct world *world = subject->world;
    const struct compute *compute = &world->compute;
    size_t first = findings->count;

    if (compute->is_halted)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "testing has stopped, since a reset or a reboot interrupted its "
                              "first run with this ROCr, driver and mode"),
                       "See the kernel's log. `runner-health test` tries again.");
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct gpu_record *record = compute_find(compute, gpu->address);
        struct subject of_gpu = subject_of_gpu(world, gpu);

        if (gpu->node && record)
            judge_gpu(&of_gpu, record, findings);
    }
    FOR_EACH(link, compute->links, compute->n_links)
        if (link_is_to_blame(world, link))
            judge_link(subject, link, findings);
    hold_back(world, findings);
    if (findings->count == first)
        REPORT(findings, subject, STATUS_SKIP,
               "not tested: the daemon begins once `runner-health test` has passed");
    FOR_EACH(finding, findings->items + first, findings->count - first)
        finding->needs_no_sample = true;
}

static const char *exemption(const struct subject *subject) {
    return subject->settings->compute.enabled == COMPUTE_NO ? "[compute] enabled is no"
                                                            : exempt_without_gpus(subject);
}

const struct check check_gpu_compute = {
    .manual =
        {
            .summary = "Each GPU runs a small kernel, and gives the right answers.",
            .reads = "The results of the built-in test, which the daemon runs between jobs once "
                     "`runner-health test` has passed. `check` runs none, and shows the latest.",
            .limits = "Fails on a hang, and on a wrong result, fault, reset, refusal or crash that "
                      "comes twice. It only warns unless a GPU here has passed with the same ROCr, "
                      "driver and mode. A bad link fails the runners that have both its ends. "
                      "Warns below 70% of the siblings' speed and its own best, and for a day of "
                      "a wrong result that did not come again. Without ROCr it is skipped.",
            .clears = "By itself, when it passes again. It is tried after six rounds, and then "
                      "ever more seldom. It is latched if it still fails after `[daemon] "
                      "latch_after`.",
            .action = "Run `runner-health test --deep`. If it still fails after a reboot and a "
                      "power cycle, have the GPU looked at.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS,
    .exemption = exemption,
    .judge = judge,
};
