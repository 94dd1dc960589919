#include "checks/check.h"

#include "common/file.h"

static const char *reading_error_text(int error) {
    switch (error) {
    case -ENODATA:
        return "it is empty";
    case -EBADMSG:
        return "its content is not what the kernel writes";
    case -EFBIG:
        return "it is too large";
    default:
        return error_text(error);
    }
}

struct finding *report_missing(const struct subject *subject, const struct sample *sample,
                               const char *name, struct findings *findings) {
    struct finding *finding = findings_add(findings, STATUS_UNKNOWN, name, "not measured yet");

    finding->pending = !sample || sample->started_usec == 0;
    if (finding->pending)
        return finding;

    finding->stuck_since_usec = sample->stuck_since_usec;
    finding->our_trouble = sample_is_our_trouble(sample);
    if (sample->error == -ETIME)
        finding_reword(finding, "no answer in time from %s",
                       *sample->reading ? sample->reading : "the probe");
    else if (*sample->reading)
        finding_reword(finding, "cannot read %s: %s", sample->reading,
                       reading_error_text(sample->error));
    else
        finding_reword(finding, "the probe could not run: %s", error_text(sample->error));
    if (sample->error == -EPERM || sample->error == -EACCES)
        finding_advise(finding, "Run as root, with access to the devices.");
    return finding;
}

struct finding *report_mishap(const struct subject *subject, const struct mishap *mishap,
                              struct findings *findings) {
    return REPORT(findings, subject, STATUS_UNKNOWN, "cannot read %s: %s", mishap->path,
                  reading_error_text(mishap->error));
}

void fail_as_unreadable(const struct subject *subject, struct finding *finding) {
    finding->status = STATUS_FAIL;
    finding->may_pass = true;
    finding->cure = CURE_RESET;
    finding->confirm_usec = 2 * USEC_PER_SEC;
    finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    finding_reword(finding, "%s, though that used to work", finding->message);
    finding_advise(
        finding,
        "The GPU or its driver may be wedged. If it stays so, reboot. " POWER_CYCLE_ADVICE);
}

const char *exempt_without_gpus(const struct subject *subject) {
    if (subject->runner && runner_needs_no_gpu(subject->runner))
        return "this runner needs no GPU";
    return subject->world->live_known && subject->world->live.count == 0 ? "KFD lists no GPU"
                                                                         : NULL;
}

const char *exempt_without_hardware(const struct subject *subject) {
    return subject->world->n_gpus == 0 ? "there is no GPU to look at" : NULL;
}

void advise_on_group(const struct subject *subject, struct finding *finding, gid_t gid,
                     const char *group) {
    const struct account_facts *account = facts_account(subject);

    if (!account || !account->in_database) {
        finding_advise(finding, "Start the runner with gid %u among its groups.", gid);
        return;
    }
    if (!credentials_have_group(&account->configured, gid)) {
        finding_advise(finding, "Run `usermod -aG %s %s`, then restart the runner.", group,
                       account->user);
        return;
    }
    finding_reword(finding, "%s; %s was added to %s, but the runner was not restarted",
                   finding->message, account->user, group);
    finding_advise(finding,
                   "Restart the runner%s: a process keeps the groups that it started with.",
                   subject->runner->unit.of_user ? "'s user manager" : "");
}
