/* Gives the workspace back to the runner's user. Where that is, a job may have had a say in. */
#include <inttypes.h>

#include "common/file.h"
#include "daemon/remedies/handback.h"
#include "daemon/remedies/remedy.h"
#include "node/node.h"

#define PROOF "they are in the runner's workspace"
#define WHAT "other users' files in the workspace"

static void plan(const struct patient *patient, struct targets *targets) {
    const struct workspace_facts *seen = facts_workspace(&patient->subject);
    const struct runner *runner = patient->subject.runner;
    struct claim claim = {CLAIM_FINISHED, runner, .proof = PROOF};
    char id[64];

    if (!runner->has_credentials || runner->credentials.uid == 0)
        return;
    FOR_EACH(span, runner->spans, runner->n_spans)
        claim.job = claim.job || !span->over_wall_usec ? claim.job : span;

    /* After each job unseen, since the check's look is too short to be sure. */
    if (claim.job && patient->may_act) {
        PRINT_STRING(id, "after %" PRIu64, claim.job->over_wall_usec);
        targets_add(targets, claim, id, WHAT);
    }
    if (seen && seen->n_foreign > 0 && runner->phase == JOB_NONE) {
        PRINT_STRING(id, "seen %" PRIx64, digest_string(seen->n_foreign, seen->example));
        targets_add(targets, claim, id, WHAT);
    }
}

/* Opens `path` below a folder, through no link and never upwards. */
static int open_below(int start_fd, const char *path) {
    _cleanup_free_ char *copy = xstrdup(path);
    _cleanup_close_ int fd = -1;

    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        if (streq(name, ".."))
            return -EXDEV;

        _cleanup_close_ int above_fd = TAKE_FD(fd);
        fd = openat(above_fd < 0 ? start_fd : above_fd, name,
                    O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            return errno == ENOTDIR || errno == ELOOP ? -EXDEV : negative_errno();
    }
    return fd < 0 ? -EXDEV : TAKE_FD(fd);
}

static int describe(int fd, struct statx *ret) {
    return statx(fd, "", AT_EMPTY_PATH, STATX_UID | STATX_MNT_ID, ret) < 0 ? negative_errno() : 0;
}

static bool holds_other_runner(const struct subject *subject) {
    _cleanup_free_ char *spelled = runner_workspace(subject), *real = realpath(spelled, NULL);

    FOR_EACH(runner, subject->world->runners, real ? subject->world->n_runners : 0) {
        _cleanup_free_ char *other =
            watched_of(*runner)->section ? realpath((*runner)->directory, NULL) : NULL;

        if (other && *runner != subject->runner &&
            (path_is_within(other, real) ||
             (path_is_within(real, other) && !path_is_within(subject->runner->directory, other))))
            return true;
    }
    return false;
}

/* -EXDEV if nothing but the runner's own word says that it is the runner's. */
static int open_workspace(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);
    const char *listed = subject->settings->runner.workspace, *work = runner_work_folder(subject);
    _cleanup_close_ int top_fd =
        open(*listed ? "/" : subject->runner->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    uid_t uid = subject->runner->credentials.uid;
    struct statx top, workspace;

    if (top_fd < 0)
        return negative_errno();
    if (holds_other_runner(subject))
        return -EXDEV;
    if (*listed)
        return open_below(top_fd, listed);
    if (*work == '/' && !(account && path_is_within(work, account->real_directory)))
        return -EXDEV;

    _cleanup_close_ int fd =
        open_below(top_fd, work + (*work == '/' ? strlen(account->real_directory) : 0));
    int r = fd < 0 ? fd : describe(top_fd, &top) ?: describe(fd, &workspace);
    if (r < 0)
        return r;
    /* Docker makes a missing folder as root, so its own owner need not be the runner. */
    bool is_runners = (top.stx_uid == uid || top.stx_uid == 0) &&
                      (workspace.stx_uid == uid ||
                       (top.stx_uid == uid && top.stx_mnt_id == workspace.stx_mnt_id));
    return is_runners ? TAKE_FD(fd) : -EXDEV;
}

/* A job that waits for its started hook has run no container yet, while the last one's may still
 * be writing. */
static uint64_t cutoff_wall_usec(const struct runner *runner) {
    const struct job_span *live =
        runner->n_spans > 0 && !runner->spans->over_wall_usec ? runner->spans : NULL;

    if (live && live->admitted_wall_usec)
        return live->admitted_wall_usec;
    return live && !variables_get(&runner->variables, HOOK_STARTED_VARIABLE)
               ? live->start_wall_usec
               : clock_usec(CLOCK_REALTIME);
}

static int apply(const struct patient *patient, const struct targets *targets, struct work *work) {
    const struct runner *runner = patient->subject.runner;
    struct handback handback = {runner->credentials.uid, runner->credentials.gid,
                                cutoff_wall_usec(runner), &work->unhurried};
    _cleanup_close_ int fd = open_workspace(&patient->subject);
    int r = fd < 0 ? fd : handback_run(&handback, fd);
    uint64_t n_given = handback.n_given, n_left = handback.n_left;

    FOR_EACH(outcome, work->outcomes, targets->count)
        outcome->kind = OUTCOME_NEEDLESS;
    if (fd == -EXDEV || r == -ENOSYS)
        PRINT_STRING(work->remark, "the workspace is not given back: %s",
                     r == -ENOSYS ? "that needs Linux 5.8"
                                  : "it is a link, or not the runner's own; give its real path as "
                                    "[runner] workspace");
    else if (r < 0 && fd != -ENOENT)
        outcome_set(work->outcomes, OUTCOME_FAILED, "%" PRIu64 " given back, but not all: %s",
                    n_given, error_text(r));
    else if (n_given > 0 && n_left > 0)
        outcome_set(work->outcomes, OUTCOME_CLEANED,
                    "%" PRIu64 " given back, and %" PRIu64 " hard links and devices left", n_given,
                    n_left);
    else if (n_given > 0)
        outcome_set(work->outcomes, OUTCOME_CLEANED, "%" PRIu64 " given back", n_given);
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.workspace;
}

const struct remedy remedy_workspace = {
    .name = "workspace",
    .stage = STAGE_TIDY,
    .needs = PROBE_BIT(workspace),
    .timeout_usec = USEC_PER_HOUR,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
