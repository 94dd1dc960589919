#include "checks/gpu/compute.h"

#include "common/alloc.h"
#include "common/quantity.h"

#define RETEST "Run `runner-health test --deep`. If it still fails, reboot. " POWER_CYCLE_ADVICE
#define SLOW_PERCENT 70

static bool is_well_alone(const struct world *world, const char *address) {
    const struct gpu_record *record = compute_find(&world->compute, address);
    int index = world_find_gpu(world, address);

    return index >= 0 && world->gpus[index].node && record && record->n_failures == 0;
}

/* Returns whether the link has failed for certain, and neither end is gone or fails by itself. */
static bool link_is_bad(const struct world *world, const struct link_record *link) {
    return !result_needs_repeat(&link->last, link->n_failures) &&
           is_well_alone(world, link->reader) && is_well_alone(world, link->peer);
}

static bool stands_for_its_pair(const struct world *world, const struct link_record *link) {
    FOR_EACH(other, world->compute.links, world->compute.n_links)
        if (streq(other->reader, link->peer) && streq(other->peer, link->reader) &&
            other->last.began.wall_usec > link->last.began.wall_usec && link_is_bad(world, other))
            return false;
    return link_is_bad(world, link);
}

static size_t count_bad_pairs(const struct world *world, const char *address) {
    size_t count = 0;

    FOR_EACH(link, world->compute.links, world->compute.n_links)
        count += link_has_end(link, address) && stands_for_its_pair(world, link);
    return count;
}

/* A pair counts against the end that is in more bad pairs. Otherwise two bad GPUs would condemn all
 * the others. */
const struct link_record *links_blame_gpu(const struct world *world, const char *address,
                                          struct text *partners) {
    size_t n_own = count_bad_pairs(world, address), n_blamed = 0;
    const struct link_record *newest = NULL;

    FOR_EACH(link, world->compute.links, world->compute.n_links) {
        const char *other = streq(link->reader, address) ? link->peer : link->reader;

        if (!link_has_end(link, address) || !stands_for_its_pair(world, link) ||
            count_bad_pairs(world, other) > n_own)
            continue;
        n_blamed++;
        text_join(partners, ", ", "%s", other);
        if (!newest || link->last.began.wall_usec > newest->last.began.wall_usec)
            newest = link;
    }
    return n_blamed > 1 ? newest : NULL;
}

bool link_is_to_blame(const struct world *world, const struct link_record *link) {
    _cleanup_text_ struct text unused = {0};

    return stands_for_its_pair(world, link) && !links_blame_gpu(world, link->reader, &unused) &&
           !links_blame_gpu(world, link->peer, &unused);
}

/* Returns the median speed of the other GPUs with the same setup, or 0 if there are none. */
static uint64_t siblings_median(const struct compute *compute, const struct gpu_record *record,
                                enum test_speed speed) {
    uint64_t sorted[GPUS_MAX];
    size_t count = 0;

    FOR_EACH(other, compute->gpus, compute->n_gpus) {
        if (other == record || other->speeds_setup != record->speeds_setup ||
            !other->speeds[speed] || count == GPUS_MAX)
            continue;

        size_t place = count++;
        for (; place > 0 && sorted[place - 1] > other->speeds[speed]; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = other->speeds[speed];
    }
    return count > 0 ? sorted[count / 2] : 0;
}

/* Slots and links differ by design, so a GPU must be slower than both its siblings and its own
 * best, where both are known. */
static void add_slowness(const struct compute *compute, const struct gpu_record *record,
                         enum test_speed speed, struct text *remarks) {
    uint64_t median = siblings_median(compute, record, speed), best = record->best_speeds[speed],
             usual = median && best ? MIN(median, best) : MAX(median, best);

    if (record->speeds[speed] && record->speeds[speed] * 100 < usual * SLOW_PERCENT)
        text_join(remarks, "; ", "its %s speed is %.1f GB/s, against %s %.1f",
                  test_speed_name(speed), (double)record->speeds[speed] / 1000,
                  usual == median ? "its siblings'" : "its own best of", (double)usual / 1000);
}

char *compute_remarks(const struct compute *compute, const struct gpu_record *record) {
    struct text remarks = {0};

    if (record->fluke_wall_usec)
        text_addf(&remarks, "it gave wrong results once, at %s", DATE(record->fluke_wall_usec));
    for (enum test_speed speed = 0; speed < SPEED_COUNT; speed++)
        add_slowness(compute, record, speed, &remarks);
    return text_take(&remarks);
}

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
    finding->cure = CURE_RESET;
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

static const char *explain_delay(const struct gpu_record *record) {
    if (record->waiting)
        return record->waiting;
    return *record->not_tested ? record->not_tested : "it had to wait its turn";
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
                   explain_delay(record)),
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

/* A bad link fails only the runners that have both its ends, since no other job can use it. */
static void judge_link(const struct subject *subject, const struct link_record *link,
                       struct findings *findings) {
    const struct world *world = subject->world;
    bool is_reader_first = strcmp(link->reader, link->peer) < 0;
    _cleanup_free_ char *name = xasprintf("%s to %s", is_reader_first ? link->reader : link->peer,
                                          is_reader_first ? link->peer : link->reader),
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
            .limits =
                "Fails on a hang. Fails if a wrong result, fault, reset, refusal or crash happens "
                "twice. These are only warnings until a GPU on this node has passed with the same "
                "ROCr, driver and mode. A bad link fails the runners that have both of its GPUs. "
                "Warns if a speed is below 70% of both the other GPUs' and this GPU's best. Warns "
                "for a day after a single wrong result. Without ROCr, the check is skipped.",
            .clears = "By itself, when it passes again. The test is repeated after six rounds, and "
                      "then at growing intervals. It is latched if it still fails after `[daemon] "
                      "latch_after`.",
            .action = "Run `runner-health test --deep`. If it still fails after a reboot and a "
                      "power cycle, have the GPU looked at.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS,
    .exemption = exemption,
    .judge = judge,
};
