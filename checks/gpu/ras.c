/* gpu.ras: each GPU's error counts and retired pages. The counts go through the ledger, so that
 * `clear` can forgive them. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"
#include "common/version.h"

struct errors {
    uint64_t uncorrectable, deferred, corrected, corrected_lately;
    struct text uncorrectable_in, deferred_in;
};

static void errors_done(struct errors *errors) {
    text_done(&errors->uncorrectable_in);
    text_done(&errors->deferred_in);
}

static void count_block(const struct subject *subject, const struct ras_block *block,
                        struct errors *errors) {
    char name[48];

    PRINT_STRING(name, "%s uncorrectable", block->name);
    uint64_t uncorrectable = ledger_since_cleared(subject, name, block->uncorrectable);
    PRINT_STRING(name, "%s deferred", block->name);
    uint64_t deferred = ledger_since_cleared(subject, name, block->deferred);

    errors->uncorrectable += uncorrectable;
    errors->deferred += deferred;
    errors->corrected += block->corrected;
    if (uncorrectable)
        text_join(&errors->uncorrectable_in, ", ", "%s", block->name);
    if (deferred)
        text_join(&errors->deferred_in, ", ", "%s", block->name);
}

/* Until Linux 6.10, and AMD's own module 6.8, the driver called every retired page unretirable. */
static size_t count_unretirable(const struct subject *subject) {
    const struct pci_facts *pci = facts_pci(subject);
    const char *version = driver_version(pci);

    return version && version_in_range(version, *pci->module_version ? "<6.8" : "<6.10") > 0
               ? 0
               : facts_gpu_ras(subject)->n_unretirable;
}

static bool report_unreadable(const struct subject *subject, struct findings *findings) {
    const struct gpu_ras_facts *ras = facts_gpu_ras(subject);
    /* A guest can read the error counts only while its host allows it. */
    bool is_withheld = gpu_is_virtual(subject->gpu->device_id) &&
                       (!ras->mishap.error || is_unsupported(ras->mishap.error));
    size_t n_read = !ras->mishap.error && ras->n_blocks > 0;

    FOR_EACH(block, ras->blocks, ras->n_blocks)
        n_read += block->counted;
    bool used_to_work = n_read < ledger_best(subject, "files read", n_read);
    if (ras->asleep || is_withheld || !(ras->mishap.error || used_to_work))
        return false;

    struct finding *finding = ras->mishap.error ? report_mishap(subject, &ras->mishap, findings)
                                                : REPORT(findings, subject, STATUS_UNKNOWN,
                                                         "cannot find its error counts");
    if (used_to_work)
        fail_as_unreadable(subject, finding);
    return true;
}

static bool report_failure(const struct subject *subject, const struct errors *errors,
                           struct findings *findings) {
    const struct gpu_ras_facts *ras = facts_gpu_ras(subject);

    if (errors->uncorrectable) {
        struct finding *finding = REPORT(
            findings, subject, STATUS_FAIL, "%" PRIu64 " uncorrectable error%s in %s",
            errors->uncorrectable, plural(errors->uncorrectable), errors->uncorrectable_in.data);

        finding->latch_after_usec = 0;
        finding->cure = CURE_REBOOT;
        finding->points_at_hardware = true;
        finding_advise(finding,
                       "Reboot, so that the bad memory is retired. If errors come back, have the "
                       "GPU replaced.");
    } else if (count_unretirable(subject))
        finding_advise(REPORT(findings, subject, STATUS_FAIL,
                              "%zu bad page%s of VRAM could not be retired", ras->n_unretirable,
                              plural(ras->n_unretirable)),
                       "Reboot, so that the driver can set them aside before they are in use.")
            ->cure = CURE_REBOOT;
    else
        return report_unreadable(subject, findings);
    return true;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_ras_facts *ras = facts_gpu_ras(subject);
    const struct settings *settings = subject->settings;
    _cleanup_(errors_done) struct errors errors = {0};

    FOR_EACH(block, ras->blocks, ras->n_blocks)
        if (block->counted)
            count_block(subject, block, &errors);
    if (report_failure(subject, &errors, findings))
        return;

    size_t n_retired = ras->n_retired + ras->n_unretirable;

    errors.corrected_lately =
        ras->n_blocks ? ledger_within(subject, "corrected", errors.corrected, USEC_PER_HOUR) : 0;
    if (errors.deferred)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%" PRIu64
                              " deferred error%s in %s: bad data that no job has used yet",
                              errors.deferred, plural(errors.deferred), errors.deferred_in.data),
                       "Reboot when convenient. `runner-health clear gpu.ras` acknowledges them.");
    else if (errors.corrected_lately > settings->ras.corrected_per_hour)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%" PRIu64 " corrected errors within an hour, above %" PRIu64,
                              errors.corrected_lately, settings->ras.corrected_per_hour),
                       "The memory may be failing. Plan to have the GPU looked at.");
    else if (n_retired + ras->n_pending > settings->ras.retired_pages)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%zu pages of VRAM are retired, above %" PRIu64,
                              n_retired + ras->n_pending, settings->ras.retired_pages),
                       "Plan to have the GPU replaced.");
    else if (ras->n_pending)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%zu bad page%s of VRAM still await retirement", ras->n_pending,
                              plural(ras->n_pending)),
                       "Reboot when convenient.");
    else if (ras->pages_unread)
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "its bad pages are not read, since the driver keeps failing at their EEPROM"),
            "Plan to have the GPU looked at.");
    else if (ras->n_blocks == 0 || ras->mishap.error)
        REPORT(findings, subject, STATUS_SKIP, "this GPU counts no errors, or is asleep");
    else
        REPORT(findings, subject, STATUS_OK,
               "no new uncorrectable error; %" PRIu64 " corrected, %zu pages retired",
               errors.corrected, n_retired)
            ->second_look_usec = errors.corrected > settings->ras.corrected_per_hour &&
                                         !subject_sample(subject, PROBE_gpu_ras)->earlier_facts
                                     ? SECOND_LOOK_USEC
                                     : 0;
}

const struct check check_gpu_ras = {
    .manual =
        {
            .summary = "The GPU has had no uncorrectable hardware error.",
            .reads = "`ras/*_err_count` or `ras/aca_*`, and `ras/gpu_vram_bad_pages`. A GPU "
                     "without ECC is skipped. A count that cannot be read is never taken for zero.",
            .limits = "Fails on any uncorrectable error since the driver was loaded, even one from "
                      "before the daemon started. Fails if the counts can no longer be read. Fails "
                      "on a bad page that could not be retired, except with a driver older than "
                      "Linux 6.10 or AMD's 6.8, which reports every retired page that way. Warns "
                      "of deferred errors and of pages that await retirement. Warns above `[ras] "
                      "corrected_per_hour` and `[ras] retired_pages`.",
            .clears = "An uncorrectable error is latched. After `clear`, only new errors count.",
            .action = "Reboot. If errors come back, or retired pages keep growing, have the GPU "
                      "replaced.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS | TRAIT_MUST_ANSWER,
    .needs = PROBE_BIT(gpu_ras),
    .uses = PROBE_BIT(pci),
    .judge = judge,
};
