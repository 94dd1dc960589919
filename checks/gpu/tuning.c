/* gpu.tuning: settings of a GPU that slow its jobs, and that an earlier job or tool may have left
 * behind. */
#include "checks/check.h"
#include "checks/ledger.h"

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_tuning_facts *tuning = facts_gpu_tuning(subject);
    const struct settings *settings = subject->settings;
    const struct gpu *gpu = subject->gpu;
    uint32_t expected_watts = settings->gpu.power_cap_watts
                                  ? (uint32_t)settings->gpu.power_cap_watts
                                  : tuning->default_cap_watts;

    bool has_odd_level =
             *tuning->level && strcasecmp(tuning->level, settings->gpu.performance_level) != 0,
         has_odd_cap = tuning->cap_watts && expected_watts && tuning->cap_watts != expected_watts;

    /* A setting that a guest has had from the start is its host's choice, so only a change counts.
     */
    if (gpu_is_virtual(gpu->device_id)) {
        has_odd_level &= ledger_best(subject, "usual level", *tuning->level && !has_odd_level) > 0;
        has_odd_cap &= ledger_best(subject, "usual cap", tuning->cap_watts && !has_odd_cap) > 0;
    }
    bool had_cap = ledger_best(subject, "cap read", tuning->cap_watts > 0);
    if (!*tuning->level && !tuning->cap_watts)
        REPORT(findings, subject, STATUS_SKIP, "this GPU shows no tuning, or is asleep");
    else if (had_cap && !tuning->cap_watts)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "its power cap used to be readable, and now reads 0"),
                       "Its power firmware may have failed. Reboot when convenient.");
    else if (gpu_has_job(subject->world, gpu, job_runs_steps))
        REPORT(findings, subject, STATUS_OK, "a job is running, and may tune it");
    else if (has_odd_level)
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "its performance level is %s, not %s, and carries into later jobs",
                   tuning->level, settings->gpu.performance_level),
            "Run `runner-health repair`, or write %s to power_dpm_force_performance_level of %s, "
            "or set [gpu] performance_level.",
            settings->gpu.performance_level, gpu->address);
    else if (has_odd_cap)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "its power cap is %u W, not %u W, and carries into later jobs",
                              tuning->cap_watts, expected_watts),
                       "Run `runner-health repair`, or restore power1_cap of %s, "
                       "or set [gpu] power_cap_watts.",
                       gpu->address);
    else
        REPORT(findings, subject, STATUS_OK, "its performance level and power cap are as expected");
}

const struct check check_gpu_tuning = {
    .manual =
        {
            .summary = "No clock lock or power cap has outlived its job.",
            .reads = "`power_dpm_force_performance_level`, and hwmon's `power1_cap`.",
            .limits = "Between jobs, warns if they differ from `[gpu] performance_level` and "
                      "`[gpu] power_cap_watts`. On a virtual function, it warns only if they were "
                      "right earlier in this boot. Also warns if the cap changes to 0.",
            .clears = "By itself, once they are set back. `[cleanup] tuning` does that for a clock "
                      "lock or a raised cap that a job has provably left.",
            .action = "Set them back, and have the workflow do so in an `always()` step. If the "
                      "tuning is meant, put it in the config.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS,
    .needs = PROBE_BIT(gpu_tuning),
    .judge = judge,
};
