/* workspace.owner: files in the workspace that are not the runner's, and that its next checkout
 * could not remove. */
#include <inttypes.h>

#include "checks/check.h"

static void report_obstacles(const struct subject *subject, struct findings *findings) {
    const struct workspace_facts *workspace = facts_workspace(subject);
    struct finding *finding =
        REPORT(findings, subject, STATUS_WARN, "the runner cannot empty %" PRIu64 " folder%s",
               workspace->n_foreign, plural(workspace->n_foreign));

    finding->public_length = strlen(finding->message);
    finding_reword(finding, "%s, such as %s of uid %u", finding->message, workspace->example,
                   workspace->example_uid);
    finding_advise(finding,
                   "A checkout there will fail. %s`runner-health clean %s` gives back what the "
                   "runner could already read.",
                   subject->settings->runner.enrolled ? "" : "Once it is enrolled, ",
                   subject->runner->name);
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct workspace_facts *workspace = facts_workspace(subject);

    if (!workspace->present)
        REPORT(findings, subject, STATUS_SKIP, "there is no workspace yet");
    else if (workspace->n_foreign == 0)
        REPORT(findings, subject, STATUS_OK,
               "the runner can remove %s %" PRIu64 " entries of its workspace",
               workspace->whole ? "all" : "the first", workspace->n_entries);
    else
        report_obstacles(subject, findings);
}

static const char *exemption(const struct subject *subject) {
    return subject->runner && subject->runner->has_credentials &&
                   subject->runner->credentials.uid == 0
               ? "the runner is root, and can remove anything"
               : NULL;
}

const struct check check_workspace_owner = {
    .manual =
        {
            .summary = "The runner can remove what is in its workspace.",
            .reads = "The owner and mode of the workspace's folders, hidden ones too, for up to "
                     "half a second, after each job and every sixtieth idle round.",
            .limits = "Warns of another user's folder that the runner cannot empty. It never "
                      "fails, since only that repository's jobs are affected.",
            .clears = "By itself, once cleanup or you have given the files back.",
            .action = "Run `runner-health clean`, and leave `[cleanup] workspace` on or run "
                      "containers with `--user`.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(workspace),
    .exemption = exemption,
    .judge = judge,
};
