#include "daemon/api/hooks.h"

#include "common/file.h"
#include "common/log.h"
#include "daemon/api/caller.h"
#include "daemon/jobs/job-log.h"
#include "daemon/jobs/job-record.h"
#include "daemon/service/service.h"
#include "node/compute/schedule.h"
#include "node/policy/admission.h"
#include "node/view/job-variables.h"
#include "node/world/samples.h"

#define JOB_MESSAGE_ID "2b7e94d1f6c84a0e9c35d8a1407fb6e2"
/* How often a fault is measured while a job waits for it to pass. */
#define POLL_USEC (100 * USEC_PER_MSEC)
/* The completed hook waits this long for slow probes. */
#define SLOW_PROBES_USEC (500 * USEC_PER_MSEC)
/* One that is under way, and then a chain of three that each need the last one's facts. */
#define PROBES_IN_TURN_MAX 4

/* The job whose hook this is. NULL if it was run by hand, or from one of the job's steps. */
static struct job *find_job(struct api *api, const struct request *request, struct runner *runner) {
    if (!process_is_alive(request->worker) || json_get_bool(request->body, "from_step"))
        return NULL;

    struct job *job = job_open(api->node, runner, request->worker);
    job_introduce(api->node, runner, job, request->body);
    return job;
}

/* Returns false if the request has been dealt with. */
static bool find_known_runner(struct api *api, struct request *request, struct runner **ret) {
    if (!caller_find_runner(api, request, ret))
        return false;
    if (*ret)
        return true;

    json_t *reply = job_log_new(NULL, VERDICT_UNKNOWN);
    job_log_annotate(reply, "warning", WARNING_TITLE,
                     "runner-health does not know this runner, so the job runs unchecked.");
    request_reply(request, HTTP_OK, reply);
    return false;
}

static void log_job(const struct request *request, const struct runner *runner, const char *outcome,
                    const char *cause) {
    const char *repository = json_get_string(request->body, "repository"),
               *run_id = json_get_string(request->body, "run_id");

    log_fields(LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", JOB_MESSAGE_ID, "RUNNER", runner->name, "REPOSITORY",
                          repository, "RUN_ID", run_id),
               "runner %s: run %.24s of %.140s %s: %s", runner->name, run_id, repository, outcome,
               cause);
}

static void reply_to_hook(struct api *api, struct request *request, json_t *reply) {
    request_reply(request, HTTP_OK, reply);
    reports_note_hook(api->reports, path_basename(request->path),
                      usec_between(request_since_usec(request), now_usec()));
}

static void add_refusal(json_t *reply, const struct runner *runner, const char *cause) {
    const char *help_url = runner->settings.job.help_url;

    json_object_set_new(reply, "proceed", json_false());
    job_log_annotate(
        reply, "error", REFUSAL_TITLE,
        "The node of runner %s is at fault, not your change. Re-run the job. Cause: %s. Ask %s%s.",
        runner->name, cause, *help_url ? "at " : "the runner's operators if it happens again",
        help_url);
}

/* A hook may ask again after a restart. Returns whether the webhook is told, which is only once. */
static bool note_answer(struct api *api, const struct request *request, const struct runner *runner,
                        struct job *job, const char *cause, bool is_refused) {
    bool is_first = job->state == JOB_WAITING;

    if (cause && (is_first || !is_refused))
        log_job(request, runner, is_refused ? "was refused" : "would have been refused", cause);
    job_record_refusal(job, cause, is_refused);
    job_note_event(api->node, job, is_refused ? JOB_IS_REFUSED : JOB_IS_ADMITTED);
    if (!is_first)
        return false;
    _cleanup_record_ struct history_record record = job_record_finish(job, runner);

    return reports_note_job_start(api->reports, runner, &record);
}

/* Takes over `refusal`, which is the cause, or NULL to let the job run. */
static void answer_started(struct api *api, struct request *request, struct runner *runner,
                           struct job *job, char *refusal) {
    struct node *node = api->node;
    struct standing latest = verdict_decide(&node->findings, runner, VIEW_LATEST);
    _cleanup_free_ char *cause = refusal ?: latest.cause ? finding_describe(latest.cause) : NULL;
    json_t *reply = job_log_new(runner, latest.verdict);

    job_log_line(reply, "runner %s is %s", runner->name, verdict_name(latest.verdict));
    job_log_gpus(reply, node, runner);
    json_object_set_new(reply, "container_env", job_container_variables(node, runner));
    json_object_update_new(reply, json_pack("{so*}", "files", job_pod_files(node, runner)));
    job_log_findings(reply, node, runner);
    if (refusal)
        add_refusal(reply, runner, cause);
    else if (!runner_is_tended(runner))
        job_log_line(reply, "%s, so the job runs whatever the verdict, and is given no variables",
                     runner->settings.runner.enrolled ? "runner-health is in observe mode"
                                                      : "the runner is not enrolled");
    else
        json_object_set_new(reply, "env", job_variables(node, runner, true));
    if (!refusal && latest.verdict != VERDICT_HEALTHY && runner_is_tended(runner))
        job_log_annotate(
            reply, "warning", WARNING_TITLE, "The node%s, and the job runs anyway. Cause: %s.",
            latest.verdict == VERDICT_UNKNOWN ? "'s health is unknown" : " has a fault", cause);

    if (job_is_starting(job) &&
        note_answer(api, request, runner, job,
                    refusal || latest.verdict == VERDICT_UNHEALTHY ? cause : NULL, refusal))
        request->result = reply;
    else
        reply_to_hook(api, request, reply);
}

static void wait_for_faults(struct api *api, struct request *request,
                            const struct admission_query *query, const struct finding *cause) {
    _cleanup_free_ char *description = finding_describe(cause),
                        *reason =
                            xasprintf("%s (%sfor up to %s)", description,
                                      cause->ends_soon ? "it should end by itself; waiting " : "",
                                      DURATION(admission_wait_usec(query, cause)));
    struct node *node = api->node;

    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding_blocks(finding, query->runner))
            node_recheck(node, finding,
                         finding->sampled_usec < query->since_usec
                             ? query->since_usec
                             : finding->sampled_usec + POLL_USEC);
    node_wake_at(node, node->now.usec + POLL_USEC);
    request_keep_waiting(api, request, reason);
}

/* An engine may answer on old connections, while the job's new ones hang. */
static bool ping_anew(const struct runner *runner, uint64_t since_usec) {
    return sample_renew(runner->samples[PROBE_docker_ping], since_usec);
}

/* Each probe has a deadline, but one whose inputs keep changing is begun anew without end. The job
 * is then judged on the latest samples. */
static bool is_measured(struct node *node, const struct runner *runner, uint64_t since_usec) {
    uint64_t limit_usec = PROBES_IN_TURN_MAX * (runner->settings.daemon.probe_timeout_usec +
                                                runner->settings.docker.timeout_usec);

    bool has_pinged = ping_anew(runner, since_usec);

    return (node_measure(node, runner, DEPTH_QUICK, since_usec) && has_pinged) ||
           node_has_reached(node, since_usec + limit_usec);
}

/* A fault that can pass gets a sweep first, and its time to pass counts from the end of that. */
static bool is_cleaned_up(struct api *api, struct runner *runner, struct admission_query *query) {
    struct node *node = api->node;
    uint64_t limit_usec = query->since_usec + runner->settings.cleanup.wait_usec;
    bool is_blocked = false, by_disk = false;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (!finding_blocks(finding, runner) || !finding->may_pass || finding->latched)
            continue;
        is_blocked = true;
        by_disk |= (finding->traits & TRAIT_OF_DISKS) != 0;
    }
    if (is_blocked)
        cleanup_request(api->cleanup, runner, query->since_usec);

    uint64_t quiet_usec = MIN(cleanup_quiet_since_usec(api->cleanup, runner, by_disk), limit_usec);
    if (!node_has_reached(node, quiet_usec))
        return false;
    query->since_usec = MAX(query->since_usec, quiet_usec);
    return is_measured(node, runner, query->since_usec);
}

/* `job` is NULL for a call by hand or from a step, which a hold must not fail while its job may
 * run. */
static bool is_barred_by_hold(const struct node *node, const struct runner *runner,
                              const struct job *job) {
    if (!runner->placement.hold || runner->placement.side != SIDE_OUT)
        return false;
    if (!job)
        return runner->is_held_out;
    return job_is_starting(job) &&
           (runner->is_held_out || node->is_drained || !runner_may_be_stopped(runner));
}

static void decide_on_start(struct api *api, struct request *request, struct runner *runner) {
    struct node *node = api->node;
    struct job *job = find_job(api, request, runner);
    struct admission_query query = {runner, request_since_usec(request),
                                    runner->settings.job.wait_usec, node->now.usec};
    const struct finding *cause = NULL;

    if (job)
        job_note_event(node, job, JOB_ASKS_TO_START);
    bool is_new = !job || job_is_starting(job);

    if (job_is_starting(job) && tester_is_in_way(node, runner)) {
        request_keep_waiting(api, request, NULL);
        return;
    }
    if (!is_measured(node, runner, MAX(query.since_usec, runner->gpus_freed_usec))) {
        request_keep_waiting(api, request, NULL);
        return;
    }
    if (is_barred_by_hold(node, runner, job)) {
        const char *reason = runner->placement.hold->reason;

        answer_started(api, request, runner, job,
                       xasprintf("it is held for maintenance%s%s", *reason ? ": " : "", reason));
        return;
    }
    if (is_new && runner_is_tended(runner) && !is_cleaned_up(api, runner, &query)) {
        request_keep_waiting(api, request, "what an earlier job left is being cleaned up");
        return;
    }

    enum admission admission = runner_is_enforced(runner)
                                   ? admission_decide(&node->findings, &query, &cause)
                                   : ADMISSION_PASS;
    if (admission == ADMISSION_WAIT)
        wait_for_faults(api, request, &query, cause);
    else
        answer_started(api, request, runner, job,
                       admission == ADMISSION_REFUSE ? finding_describe(cause) : NULL);
}

void handle_job_started(struct api *api, struct request *request) {
    struct runner *runner;

    if (!request->result && find_known_runner(api, request, &runner))
        decide_on_start(api, request, runner);
    /* An answer that gave rise to an event waits until that is saved. */
    if (request->result && request_is_saved(api, request, false))
        reply_to_hook(api, request, TAKE_PTR(request->result));
}

static void answer_completed(struct api *api, struct request *request, struct runner *runner,
                             struct job *job) {
    struct node *node = api->node;
    enum verdict verdict = verdict_decide(&node->findings, runner, VIEW_LATEST).verdict;
    json_t *reply = job_log_new(runner, verdict);
    _cleanup_free_ char *fault = job && job->fault ? xstrdup(job->fault) : NULL;

    /* What the job itself leaves behind is named below, but is not the node's fault. */
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (!fault && finding_blocks(finding, runner) && !finding->provisional)
            fault = finding_describe(finding);

    job_log_line(reply, "runner %s is %s after the job", runner->name, verdict_name(verdict));
    job_log_findings(reply, node, runner);
    if (job) {
        if (fault && !job->fault && !job_was_refused(job))
            job->fault = xstrdup(fault);

        job_record_unclaimed_findings(job, node, runner);
        _cleanup_record_ struct history_record record = job_record_finish(job, runner);
        job_log_record(reply, &record);
        if (!fault && record.job.outcome == JOB_OUTCOME_FAULT)
            fault = xstrdup(record.job.cause);
    }
    if (runner->cleaning)
        job_log_line(reply, "cleaning up goes on in the background");
    if (fault && runner_is_tended(runner) && !(job && job_was_refused(job)))
        job_log_annotate(
            reply, "warning", WARNING_TITLE,
            "The node had a fault during this job. If the job failed, that may be why. Cause: %s.",
            fault);
    reply_to_hook(api, request, reply);
}

/* Whether a fault that the job's end will not cure is about to get its second sample. */
static bool is_confirming(const struct node *node, const struct runner *runner) {
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding_is_suspect(finding) && !finding->provisional &&
            finding_counts_against(finding, runner))
            return true;
    return false;
}

/* Only our own hook can tell that it is not run from a step, whose job must be left alone. */
static bool has_swept(struct api *api, const struct request *request, struct runner *runner,
                      struct job *job) {
    uint64_t since_usec = request_since_usec(request),
             limit_usec = since_usec + runner->settings.cleanup.wait_usec;

    if (request->worker.pid > 0 &&
        !(job && json_is_false(json_object_get(request->body, "from_step"))))
        return true;
    if (job)
        job_note_event(api->node, job, JOB_IS_OVER);
    return cleanup_request(api->cleanup, runner, job ? job->over.moment.usec : since_usec) ||
           node_has_reached(api->node, limit_usec);
}

void handle_job_completed(struct api *api, struct request *request) {
    enum {
        MEASURING,
        PAUSING
    };
    uint64_t since_usec = request_since_usec(request);
    struct node *node = api->node;
    struct runner *runner;

    if (!find_known_runner(api, request, &runner))
        return;

    struct job *job = find_job(api, request, runner);
    if (request->stage == MEASURING) {
        if (job)
            job_note_event(node, job, JOB_MAY_BE_ENDING);

        /* Asked for now, it shares a child with the rest. */
        ping_anew(runner, since_usec);
        bool all_done =
            node_measure(node, runner, DEPTH_AFTER_JOB, since_usec) && !is_confirming(node, runner);
        if (!has_swept(api, request, runner, job)) {
            request_keep_waiting(api, request, "what the job left");
            return;
        }

        /* Once it is answered, its worker may exit at any moment, and could not be found again. */
        bool is_saved = !job || request_is_saved(api, request, false);
        if (!is_measured(node, runner, since_usec) || !is_saved ||
            !(all_done || request_has_waited(api, request, SLOW_PROBES_USEC))) {
            request_keep_waiting(api, request, NULL);
            return;
        }
        request->stage = PAUSING;
        request->stage_usec = node->now.usec;
    }

    /* While this hook is open the job is not over, so the listener cannot have taken another. */
    if (job && service_await_pause(runner, request->stage_usec) &&
        !request_has_waited(api, request, HOOK_PAUSE_USEC))
        return;
    answer_completed(api, request, runner, job);
}

void handle_env(struct api *api, struct request *request) {
    struct runner *runner;

    if (!caller_find_runner(api, request, &runner))
        return;
    if (!runner)
        request_refuse(request, HTTP_NOT_FOUND, "the caller is of no runner");
    else if (node_measure(api->node, runner, DEPTH_QUICK, 0))
        request_reply(request, HTTP_OK,
                      json_pack("{so}", "env", job_variables(api->node, runner, true)));
}
