/* Gives the runner what its jobs' containers have made in the workspace, or the next checkout could
 * not remove it. */
#include "daemon/cleanup/remedies/workspace.h"

#include <inttypes.h>

#include "daemon/cleanup/remedies/remedy.h"

#define PROOF "they were made or changed in its workspace during the job"
#define WHAT "other users' files in the workspace"

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct workspace_facts *seen = facts_workspace(&input->subject);
    const struct runner *runner = input->subject.runner;
    struct claim claim = {CLAIM_FINISHED, runner, .proof = PROOF};
    char id[64];

    FOR_EACH(job, runner->jobs, runner->n_jobs)
        claim.job = claim.job || !job_is_over(job) ? claim.job : job;
    if (!claim.job || (input->may_act && claim.job->was_observed) || !runner->has_credentials ||
        runner->credentials.uid == 0)
        return;

    PRINT_STRING(id, "after %" PRIu64, claim.job->over.moment.wall_usec);
    /* Where we may act, it is done unseen, since the check's look is too short to be sure. */
    if (input->may_act || (seen && seen->changed_wall_usec >= claim.job->start_wall_usec &&
                           seen->changed_wall_usec <= (claim.job->tidied_wall_usec ?: UINT64_MAX)))
        targets_add(targets, claim, id, WHAT);
}

/* A job that waits for its started hook has run no container yet, while the last one's may still
 * be writing. */
static uint64_t cutoff_wall_usec(const struct runner *runner) {
    const struct job *live = runner->n_jobs > 0 && !job_is_over(runner->jobs) ? runner->jobs : NULL;

    if (live && live->admitted_wall_usec)
        return live->admitted_wall_usec;
    return live && !variables_get(&runner->variables, HOOK_STARTED_VARIABLE)
               ? live->start_wall_usec
               : clock_usec(CLOCK_REALTIME);
}

int workspace_repair(const struct subject *subject, bool on_request, bool dry_run,
                     atomic_bool *unhurried, struct handback_result *result) {
    const struct runner *runner = subject->runner;
    _cleanup_close_ int fd = work_folder_open(subject);

    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;

    _cleanup_(checkouts_done) struct checkouts checkouts = checkouts_list(runner, fd);
    _cleanup_(kept_paths_done) struct kept_paths kept = {0};
    struct handback handback = {&runner->credentials,   &checkouts,      &kept, .dry_run = dry_run,
                                .unhurried = unhurried, .result = result};
    uint64_t cutoff = cutoff_wall_usec(runner);

    kept_paths_load(&kept, subject->world);
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job_is_over(job) && (on_request || !job->was_observed) &&
            handback.n_periods < RECORDED_JOBS_KEPT)
            handback.periods[handback.n_periods++] = (struct period){
                job->start_wall_usec, MIN(job->tidied_wall_usec ?: cutoff, cutoff), true};
    if (on_request)
        handback.periods[handback.n_periods++] = (struct period){0, cutoff, false};
    return handback_run(&handback, fd);
}

const char *workspace_obstacle(int error) {
    return error == -ENOSYS ? "that needs Linux 5.8"
           : error == -EXDEV
               ? "it is a link, or not the runner's own; give its real path as [runner] workspace"
               : NULL;
}

static void add_notes(const struct subject *subject, const struct handback_result *result,
                      struct work *work) {
    _cleanup_free_ char *workspace = runner_workspace(subject);

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX)) {
        struct note *note = work_add_note(work);

        PRINT_STRING(note->what, "%s/%s of uid %u", workspace, entry->path, entry->uid);
        PRINT_STRING(note->outcome, "%s%s", entry->left ? "left, since " : "given to the runner",
                     entry->left ?: "");
    }
}

static void sum_up(const struct handback_result *result, int error, struct outcome *outcome) {
    uint64_t n_given = result->n_given, n_left = result->n_left;
    _cleanup_text_ struct text text = {0};
    const struct handback_path *example = NULL;

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX))
        example = example || entry->left ? example : entry;
    text_addf(&text, "%" PRIu64 " given back", n_given);
    if (example)
        text_addf(&text, ", such as %.100s of uid %u", example->path, example->uid);
    if (n_left > 0)
        text_addf(&text, ", and %" PRIu64 " left as they are", n_left);

    if (error < 0)
        outcome_set(outcome, OUTCOME_FAILED, "%s; not all: %s", text.data, error_text(error));
    else if (n_given > 0)
        outcome_set(outcome, OUTCOME_CLEANED, "%s", text.data);
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    _cleanup_free_ struct handback_result *result = xcalloc(1, sizeof(*result));
    int r = workspace_repair(&input->subject, false, false, &work->unhurried, result);

    work->outcomes->kind = OUTCOME_NEEDLESS;
    add_notes(&input->subject, result, work);
    if (workspace_obstacle(r))
        PRINT_STRING(work->remark, "the workspace is not given back: %s", workspace_obstacle(r));
    else
        sum_up(result, r, work->outcomes);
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
    .by_path = true,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
