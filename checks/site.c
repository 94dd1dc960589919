/* Turns the latest result of an operator's site command into a finding. node/gpu-use/sites.c runs
 * the commands. */
#include "checks/check.h"
#include "common/file.h"

/* A shell reports a death by signal as this plus the signal's number. ROCm aborts when a GPU hangs.
 */
#define SIGNAL_STATUS 128

static enum status status_of(const struct site *site) {
    static const enum status by_exit_status[] = {STATUS_OK, STATUS_WARN, STATUS_FAIL};
    static const enum status on_timeout[] = {STATUS_FAIL, STATUS_WARN, STATUS_UNKNOWN};
    const struct command_result *result = &site->result;

    if (result->error == -ETIME)
        return on_timeout[site->settings->site.on_timeout];
    if (result->error < 0)
        return STATUS_UNKNOWN;
    if (result->exit_status < ELEMENTSOF(by_exit_status))
        return by_exit_status[result->exit_status];
    return result->exit_status > SIGNAL_STATUS ? STATUS_FAIL : STATUS_UNKNOWN;
}

static void report_result(const struct subject *subject, struct findings *findings) {
    const struct site *site = subject->site;
    const struct command_result *result = &site->result;
    struct finding *finding = REPORT(findings, subject, status_of(site), "%s", result->output);

    if (result->error == -ETIME)
        finding_reword(finding, "it did not finish within %s%s%s",
                       DURATION(site->settings->site.timeout_usec), *result->output ? ": " : "",
                       result->output);
    else if (result->error < 0)
        finding_reword(finding, "it could not be run%s%s: %s", *result->output ? " " : "",
                       result->output, error_text(result->error));
    else if (!*result->output || result->exit_status > 3)
        finding_reword(finding, "it exited with status %u%s%s", result->exit_status,
                       *result->output ? ": " : "", result->output);
    if (finding->status > STATUS_OK)
        finding_advise(finding, "See the command under [site %s].",
                       site->name + strlen(SITE_CHECK_PREFIX));
    finding->stuck_since_usec = site->stuck_since_usec;
    finding->costly = true;
}

static void hold_back_runners(const struct subject *subject, struct findings *findings) {
    const struct site *site = subject->site;
    bool passed = site->sampled_usec && status_of(site) == STATUS_OK;

    FOR_EACH(each, subject->world->runners, subject->world->n_runners) {
        const struct runner *runner = *each;

        if (!site_guards(subject->world, site, runner) ||
            (passed && runner->fit_since_usec && site->sampled_usec >= runner->fit_since_usec))
            continue;

        struct finding *finding =
            findings_add(findings, STATUS_WARN, runner->name,
                         "it must pass on %s before the runner returns", subject_name(subject));
        finding->runner = runner;
        finding->delays_return = true;
    }
}

static void judge(const struct subject *subject, struct findings *findings) {
    if (subject->site->sampled_usec)
        report_result(subject, findings);
    else
        REPORT(findings, subject, STATUS_SKIP, "it has not run yet%s%s",
               subject->site->obstacle ? ": " : "", subject->site->obstacle ?: "")
            ->costly = true;
    hold_back_runners(subject, findings);
}

const struct check check_site = {
    .manual =
        {
            .summary = "`site.NAME` is a command of the operator's own.",
            .reads =
                "The exit status and first line of `[site NAME] command`, run by `/bin/sh` as "
                "`user`. With `when = idle`, it runs once for each GPU that is unused, not held "
                "and healthy. It then gets `ROCR_VISIBLE_DEVICES` and `RUNNER_GPU_ADDRESS`, and is "
                "ended if a job arrives. `check` runs such a command only if `--only` names it.",
            .limits = "As for a Nagios plugin, 0 is ok, 1 a warning, 2 a failure and any other "
                      "status unknown. Fails if a signal kills the command, and by default if it "
                      "reaches `timeout`. With `before_return`, a withdrawn runner stays out until "
                      "a new run has exited 0.",
            .clears = "By itself, after good runs. No second run is started while one is stuck.",
            .action = "Run the command by hand, as that user.",
        },
    .per = PER_SITE,
    .judge = judge,
};
