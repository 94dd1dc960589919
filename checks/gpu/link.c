/* gpu.link: each GPU's PCIe and xGMI links, and their error counts. What a reading means depends on
 * the model, and on whether we are a guest. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"

/* A Radeon that is busier than this has brought its link up from the idle setting. */
#define BUSY_PERCENT 50
#define FIRST_DECI_GTS 25

static const uint64_t *metrics_of(const struct subject *subject) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);

    return sensors && !sensors->asleep && sensors->metrics_error == 0 ? sensors->metrics.values
                                                                      : NULL;
}

static size_t count_hive_peers(const struct subject *subject) {
    const struct kfd_node *own = subject->gpu->node;
    size_t count = 0;

    if (!own || !own->hive_id)
        return 0;
    FOR_EACH(gpu, subject->world->gpus, subject->world->n_gpus)
        count += gpu != subject->gpu && gpu->node && gpu->node->hive_id == own->hive_id;
    return count;
}

/* An 8-GPU board uses 7 of a GPU's 8 xGMI slots, and the unused slot may read as down. */
static bool report_xgmi(const struct subject *subject, struct text *summary,
                        struct findings *findings) {
    const uint64_t *metrics = metrics_of(subject);
    size_t n_up = 0, n_down = 0;

    for (size_t i = 0; metrics && i < XGMI_LINKS_MAX; i++) {
        n_up += metrics[METRIC_XGMI_STATUS + i] == 1;
        n_down += metrics[METRIC_XGMI_STATUS + i] == 0;
    }
    /* A guest's driver cannot read the links, and before 2026 called them all down. A part that we
     * do not know may be a virtual function too. */
    if (n_up + n_down == 0 || gpu_is_virtual(subject->gpu->device_id) ||
        (!gpu_model_find(subject->gpu->device_id) && !ledger_best(subject, "XGMI links", n_up)))
        return false;

    uint64_t best = ledger_best(subject, "XGMI links", n_up),
             expected = MAX(best, MIN(count_hive_peers(subject), XGMI_LINKS_MAX - 1));
    if (n_up >= expected) {
        text_join(summary, "; ", "%zu XGMI links up", n_up);
        return false;
    }

    struct finding *finding =
        REPORT(findings, subject, n_down > 0 || n_up < best ? STATUS_FAIL : STATUS_WARN,
               "only %zu of %" PRIu64 " XGMI links are up", n_up, expected);
    finding->may_pass = true;
    finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    finding->points_at_hardware = true;
    finding->cure = CURE_PERSON;
    finding_advise(finding, "Jobs on several GPUs will hang or crawl. Power-cycle the node.");
    return true;
}

static bool report_errors(const struct subject *subject, struct findings *findings) {
    const struct gpu_link_facts *link = facts_gpu_link(subject);
    const uint64_t *metrics = metrics_of(subject);
    uint64_t limit = subject->settings->link.errors_per_hour;
    bool has_metric = metrics && metrics[METRIC_REPLAYS] != METRIC_ABSENT;

    /* The sysfs count of replays is always 0 on MI300, and on other parts it can be garbage during
     * a reset. */
    uint64_t replays = 0;
    if (has_metric)
        replays = ledger_within(subject, "replays", metrics[METRIC_REPLAYS], USEC_PER_HOUR);
    else if (link->has_replays && link->replays < INT32_MAX)
        replays = ledger_within(subject, "replay register", link->replays, USEC_PER_HOUR);

    uint64_t corrected =
        link->has_aer ? ledger_within(subject, "corrected", link->corrected, USEC_PER_HOUR) : 0;
    uint64_t nonfatal =
        link->has_aer ? ledger_within(subject, "nonfatal", link->nonfatal, USEC_PER_HOUR) : 0;
    uint64_t fatal_lately =
        link->has_aer ? ledger_within(subject, "fatal lately", link->fatal, USEC_PER_HOUR) : 0;
    uint64_t fatal = link->has_aer ? ledger_since_cleared(subject, "fatal", link->fatal) : 0;
    struct finding *finding;

    if (fatal) {
        finding =
            REPORT(findings, subject, fatal_lately ? STATUS_FAIL : STATUS_WARN,
                   "%" PRIu64 " fatal PCIe error%s on its link since boot", fatal, plural(fatal));
        finding->latch_after_usec = 0;
        finding->points_at_hardware = true;
    } else if (nonfatal) {
        finding = REPORT(findings, subject, STATUS_WARN,
                         "%" PRIu64 " uncorrected PCIe error%s within an hour", nonfatal,
                         plural(nonfatal));
    } else if (corrected > limit || replays > limit) {
        finding = REPORT(findings, subject, STATUS_WARN,
                         "%" PRIu64 " %s within an hour, above %" PRIu64, MAX(corrected, replays),
                         corrected > replays ? "corrected PCIe errors" : "PCIe replays", limit);
    } else {
        return false;
    }
    finding_advise(finding, gpu_is_virtual(subject->gpu->device_id)
                                ? "Tell whoever runs the host."
                                : "Reseat the GPU, or its riser or cable.");
    return true;
}

static bool report_training(const struct subject *subject, struct text *summary,
                            struct findings *findings) {
    const struct gpu_link_facts *link = facts_gpu_link(subject);
    const struct gpu_model *model = gpu_model_find(subject->gpu->device_id);
    const uint64_t *metrics = metrics_of(subject);

    /* What a guest sees of the link is up to its hypervisor, and MI300A has none. */
    if (model && model->kind != MODEL_PLAIN)
        return false;
    if (!link->lanes || !link->deci_gts) {
        if (metrics && metrics[METRIC_LINK_LANES] != METRIC_ABSENT &&
            metrics[METRIC_LINK_DECI_GTS] != METRIC_ABSENT && metrics[METRIC_LINK_LANES])
            text_join(summary, "; ", "PCIe x%" PRIu64 " at %.1f GT/s, by the firmware",
                      metrics[METRIC_LINK_LANES], (double)metrics[METRIC_LINK_DECI_GTS] / 10);
        return false;
    }

    /* The firmware reports the slot's link, even where a board has bridges of its own in between.
     */
    uint64_t lanes = link->lanes, deci_gts = link->deci_gts;
    if (metrics && model && model->dies && metrics[METRIC_LINK_LANES] > 0)
        lanes = MIN(lanes, metrics[METRIC_LINK_LANES]);
    if (metrics && model && model->dies && metrics[METRIC_LINK_DECI_GTS] >= FIRST_DECI_GTS)
        deci_gts = MIN(deci_gts, metrics[METRIC_LINK_DECI_GTS]);

    /* An idle Radeon lowers both width and speed, and parts before MI300 may lower the speed. */
    bool busy = link->busy_percent >= BUSY_PERCENT;
    bool narrow =
        lanes < link->max_lanes && (busy || (model && after_prefix(model->product, "MI")));
    bool slow = deci_gts < link->max_deci_gts && (busy || (model && model->dies));

    if (!narrow && !slow) {
        text_join(summary, "; ", "PCIe x%u at %.1f GT/s", link->lanes, link->deci_gts / 10.0);
        return false;
    }
    finding_advise(REPORT(findings, subject, STATUS_WARN,
                          "its slot has trained at x%" PRIu64
                          " and %.1f GT/s, and can do x%u and %.1f GT/s",
                          lanes, (double)deci_gts / 10, link->max_lanes, link->max_deci_gts / 10.0),
                   "Transfers are slow. Power-cycle the node, and then reseat the GPU.");
    return true;
}

static bool has_xgmi_states(const uint64_t *metrics) {
    for (size_t i = 0; i < XGMI_LINKS_MAX; i++)
        if (metrics[METRIC_XGMI_STATUS + i] <= 1)
            return true;
    return false;
}

/* A port that no longer answers gives an "Unknown" speed, and a width of 0 or 63. */
static bool report_nonsense(const struct subject *subject, struct findings *findings) {
    const struct gpu_link_facts *link = facts_gpu_link(subject);
    const uint64_t *metrics = metrics_of(subject);
    bool has_rate = link->lanes && link->deci_gts;
    const char *what;

    if (ledger_best(subject, "rate read", has_rate) && !has_rate && !link->asleep)
        what = "the width and speed of its slot";
    else if (metrics && ledger_best(subject, "XGMI links", 0) && !has_xgmi_states(metrics))
        what = "the states of its XGMI links";
    else
        return false;
    finding_advise(REPORT(findings, subject, STATUS_WARN,
                          "%s used to be readable, and are now nonsense", what),
                   "Look for its address in `dmesg`. If it stays so, power-cycle the node.");
    return true;
}

/* Returns whether a count is high enough to be a fault if a second sample shows it rising. */
static bool needs_second_look(const struct subject *subject) {
    const struct gpu_link_facts *link = facts_gpu_link(subject);
    const uint64_t *metrics = metrics_of(subject);
    uint64_t replays = metrics && metrics[METRIC_REPLAYS] != METRIC_ABSENT ? metrics[METRIC_REPLAYS]
                                                                           : link->replays;

    return !subject_sample(subject, PROBE_gpu_link)->earlier_facts &&
           (link->nonfatal ||
            MAX(link->corrected, replays) > subject->settings->link.errors_per_hour);
}

static void judge(const struct subject *subject, struct findings *findings) {
    _cleanup_text_ struct text summary = {0};

    if (report_xgmi(subject, &summary, findings) || report_errors(subject, findings) ||
        report_nonsense(subject, findings) || report_training(subject, &summary, findings))
        return;
    if (summary.length == 0 && !facts_gpu_link(subject)->has_aer)
        REPORT(findings, subject, STATUS_SKIP,
               "no link of this GPU can be seen from here, or it is asleep");
    else
        REPORT(findings, subject, STATUS_OK, "%s", summary.length ? summary.data : "no PCIe errors")
            ->second_look_usec = needs_second_look(subject) ? SECOND_LOOK_USEC : 0;
}

const struct check check_gpu_link = {
    .manual =
        {
            .summary = "The GPU's PCIe and XGMI links are up, at full rate, and quiet.",
            .reads = "Width, speed and AER counts at the bridge that faces the slot, since the "
                     "GPU's own files describe a link inside its package. Replays and XGMI states "
                     "come from `gpu_metrics`.",
            .limits = "Fails when an XGMI link is down, and on a new fatal PCIe error. Warns of "
                      "older fatal errors, of new non-fatal ones, and above `[link] "
                      "errors_per_hour`. Warns of a link that is slower than both ends can go, and "
                      "of an XGMI link that has been disabled from the start. Warns if a rate or "
                      "state begins to read as nonsense. A Radeon's rate is judged only under "
                      "load. A virtual function's rate and XGMI states are not judged.",
            .clears = "A fatal error is latched, and so is a link that stays down for `[daemon] "
                      "latch_after`. The rest ends by itself.",
            .action = "Power-cycle the node. If the fault returns, reseat the GPU.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS,
    .needs = PROBE_BIT(gpu_link),
    .uses = PROBE_BIT(gpu_sensors),
    .judge = judge,
};
