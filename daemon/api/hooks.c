/* The routes that the two hooks call. */
#include "common/file.h"
#include "common/log.h"
#include "daemon/api/caller.h"
#include "daemon/api/routes.h"
#include "daemon/cleanup/sweep.h"
#include "daemon/jobs/job-log.h"
#include "daemon/jobs/job-record.h"
#include "daemon/report/events.h"
#include "daemon/report/metrics.h"
#include "daemon/service/reconcile.h"
#include "node/job-variables.h"
#include "node/policy/admission.h"

#define JOB_MESSAGE_ID "2b7e94d1f6c84a0e9c35d8a1407fb6e2"
/* How often a fault is measured while a job waits for it to pass. */
#define POLL_USEC (100 * USEC_PER_MSEC)
/* The completed hook waits this long for slow probes. */
#define SLOW_PROBES_USEC (500 * USEC_PER_MSEC)

/* The job whose hook this is. NULL if it was run by hand, or from one of the job's steps. */
static struct job *find_job(struct daemon *daemon, const struct request *request,
                            struct runner *runner) {
    if (!process_is_alive(request->worker) || json_get_bool(request->body, "from_step"))
        return NULL;

    struct job *job = job_open(daemon, runner, request->worker);
    job_introduce(daemon, job, request->body);
    return job;
}

/* Returns false if the request has been dealt with. */
static bool find_known_runner(struct daemon *daemon, struct request *request, struct runner **ret) {
    if (!caller_find_runner(daemon, request, ret))
        return false;
    if (*ret)
        return true;

    json_t *reply = job_log_new(NULL, VERDICT_UNKNOWN);
    job_log_annotate(reply, "warning", WARNING_TITLE,
                     "runner-health does not know this runner, so the job runs unchecked.");
    request_reply(request, HTTP_OK, reply);
    return false;
}

/* What the samples say now. Policy may still be counting good ones. */
static enum verdict present_verdict(const struct node *node, const struct runner *runner,
                                    const struct finding **ret_cause) {
    size_t index = (size_t)node_runner_index(node, runner);
    enum verdict verdict = VERDICT_HEALTHY;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        bool unmeasured = finding->required && finding->measured == STATUS_UNKNOWN &&
                          bitset_has(&finding->runners, index);
        enum verdict own = finding_blocks(finding, index) && finding->status == STATUS_FAIL
                               ? VERDICT_UNHEALTHY
                           : unmeasured ? VERDICT_UNKNOWN
                                        : VERDICT_HEALTHY;

        if (own > verdict) {
            verdict = own;
            *ret_cause = finding;
        }
    }
    return verdict;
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

static void reply_to_hook(struct daemon *daemon, struct request *request, json_t *reply) {
    request_reply(request, HTTP_OK, reply);
    metrics_count_hook(daemon, path_basename(request->path),
                       usec_between(request_since_usec(request), now_usec()));
}

/* Only its first answer is news. */
static void announce_start(struct daemon *daemon, const struct runner *runner,
                           const struct job *job, bool is_first) {
    _cleanup_json_ json_t *record = job && is_first ? job_record_finish(job, runner) : NULL;

    if (!record)
        return;
    json_object_set_new(record, "proceed", json_boolean(!job->refused));
    json_object_del(record, "outcome");
    events_add_job(daemon, "started", runner, record);
}

static void refuse_job(struct request *request, const struct runner *runner, struct job *job,
                       json_t *reply, const char *cause) {
    const char *help_url = runner->settings.job.help_url;

    json_object_set_new(reply, "proceed", json_false());
    job_log_annotate(
        reply, "error", REFUSAL_TITLE,
        "The node of runner %s is at fault, not your change. Re-run the job. Cause: %s. Ask %s%s.",
        runner->name, cause, *help_url ? "at " : "the runner's operators if it happens again",
        help_url);
    if (!job || job->refused)
        return;
    job->refused = true;
    job_record_refusal(job->record, cause, true);
    log_job(request, runner, "was refused", cause);
}

/* Takes over `refusal`, which is the cause, or NULL to let the job run. */
static void answer_started(struct daemon *daemon, struct request *request, struct runner *runner,
                           struct job *job, char *refusal) {
    _cleanup_free_ char *cause_of_refusal = refusal;
    bool is_first = job && !job->admitted && !job->refused;
    struct node *node = daemon->node;
    const struct finding *cause = NULL;
    enum verdict verdict = present_verdict(node, runner, &cause);
    json_t *reply = job_log_new(runner, verdict);

    job_log_line(reply, "runner %s is %s", runner->name, verdict_name(verdict));
    job_log_gpus(reply, node, runner);
    json_object_set_new(reply, "container_env", job_container_variables(node, runner));
    job_log_findings(reply, node, runner);
    if (refusal) {
        refuse_job(request, runner, job, reply, refusal);
        announce_start(daemon, runner, job, is_first);
        reply_to_hook(daemon, request, reply);
        return;
    }

    if (!runner_is_enforced(runner)) {
        job_log_line(reply, "%s, so the job runs whatever the verdict, and is given no variables",
                     runner->settings.runner.enrolled ? "runner-health is in observe mode"
                                                      : "the runner is not enrolled");
    } else {
        json_object_set_new(reply, "env", job_variables(node, runner, true));
    }

    _cleanup_free_ char *description = cause ? finding_describe(cause) : NULL;
    if (verdict == VERDICT_UNKNOWN && runner_is_enforced(runner))
        job_log_annotate(reply, "warning", WARNING_TITLE,
                         "The node's health is unknown, and the job runs anyway. Cause: %s.",
                         description);
    if (verdict == VERDICT_UNHEALTHY && job && !job->admitted)
        log_job(request, runner, "would have been refused", description);
    if (job && !job->admitted) {
        job_record_refusal(job->record, verdict == VERDICT_UNHEALTHY ? description : NULL, false);
        job->admitted = true;
        job->span.admitted_wall_usec = clock_usec(CLOCK_REALTIME);
        job_note_seen(job);
        job->refused = false;
        job_set_phase(daemon, job, JOB_RUNNING);
    }
    announce_start(daemon, runner, job, is_first);
    reply_to_hook(daemon, request, reply);
}

static void wait_for_faults(struct daemon *daemon, struct request *request,
                            const struct admission_query *query, const struct finding *cause) {
    _cleanup_free_ char *description = finding_describe(cause);
    struct node *node = daemon->node;

    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding_blocks(finding, query->runner))
            node_recheck(node, finding,
                         finding->sampled_usec < query->since_usec
                             ? query->since_usec
                             : finding->sampled_usec + POLL_USEC);
    node_wake_at(node, node->now.usec + POLL_USEC);
    request_keep_waiting(daemon, request, description);
}

/* A fault that can pass gets a sweep first, and its time to pass counts from the end of that. */
static bool is_cleaned_up(struct daemon *daemon, struct runner *runner,
                          struct admission_query *query) {
    struct node *node = daemon->node;
    uint64_t limit_usec = query->since_usec + runner->settings.cleanup.wait_usec;
    bool is_blocked = false, by_disk = false;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (!finding_blocks(finding, query->runner) || !finding->may_pass || finding->latched)
            continue;
        is_blocked = true;
        by_disk |= after_prefix(finding->check, "disk.") != NULL;
    }
    if (is_blocked)
        sweep_request(daemon, runner, query->since_usec);

    uint64_t quiet_usec = MIN(sweep_quiet_since_usec(daemon, runner, by_disk), limit_usec);
    if (quiet_usec > node->now.usec) {
        node_wake_at(node, limit_usec);
        return false;
    }
    query->since_usec = MAX(query->since_usec, quiet_usec);
    return node_measure(node, runner, DEPTH_QUICK, query->since_usec);
}

void handle_job_started(struct daemon *daemon, struct request *request) {
    struct node *node = daemon->node;
    struct runner *runner;

    if (!find_known_runner(daemon, request, &runner))
        return;

    struct job *job = find_job(daemon, request, runner);
    if (job && !job->admitted && job->phase != JOB_ENDING)
        job_set_phase(daemon, job, JOB_AT_GATE);
    if (!node_measure(node, runner, DEPTH_QUICK, request_since_usec(request))) {
        request_keep_waiting(daemon, request, NULL);
        return;
    }

    /* A job that is waited for when a hold begins may run. One that comes later may not. */
    if (service_is_held_out(daemon, runner) && !(job && job->admitted)) {
        const char *reason = policy_find_hold(&node->policy, runner->name)->reason;

        answer_started(daemon, request, runner, job,
                       xasprintf("it is held for maintenance%s%s", *reason ? ": " : "", reason));
        return;
    }

    const struct finding *cause = NULL;
    struct admission_query query = {(size_t)node_runner_index(node, runner),
                                    request_since_usec(request), runner->settings.job.wait_usec,
                                    node->now.usec};
    if (runner_is_enforced(runner) && !(job && job->admitted) &&
        !is_cleaned_up(daemon, runner, &query)) {
        request_keep_waiting(daemon, request, "what an earlier job left is being cleaned up");
        return;
    }

    enum admission admission = runner_is_enforced(runner)
                                   ? admission_decide(&node->findings, &query, &cause)
                                   : ADMISSION_PASS;
    if (admission == ADMISSION_WAIT)
        wait_for_faults(daemon, request, &query, cause);
    else
        answer_started(daemon, request, runner, job,
                       admission == ADMISSION_REFUSE ? finding_describe(cause) : NULL);
}

static void answer_completed(struct daemon *daemon, struct request *request, struct runner *runner,
                             struct job *job) {
    struct node *node = daemon->node;
    size_t index = (size_t)node_runner_index(node, runner);
    const struct finding *cause = NULL;
    enum verdict verdict = present_verdict(node, runner, &cause);
    json_t *reply = job_log_new(runner, verdict);
    _cleanup_free_ char *fault = job && job->fault ? xstrdup(job->fault) : NULL;

    /* What the job itself leaves behind is named below, but is not the node's fault. */
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (!fault && finding_blocks(finding, index) && !finding->provisional)
            fault = finding_describe(finding);

    job_log_line(reply, "runner %s is %s after the job", runner->name, verdict_name(verdict));
    job_log_findings(reply, node, runner);
    if (job) {
        if (fault && !job->fault && !job->refused)
            job->fault = xstrdup(fault);

        job_record_unclaimed_findings(job, node, runner);
        _cleanup_json_ json_t *record = job_record_finish(job, runner);
        job_log_record(reply, record);
        if (!fault && streq(json_get_string(record, "outcome"), "fault"))
            fault = xstrdup(json_get_string(record, "cause"));
    }
    if (runner->cleaning)
        job_log_line(reply, "cleaning up goes on in the background");
    if (fault && runner_is_enforced(runner) && !(job && job->refused))
        job_log_annotate(
            reply, "warning", WARNING_TITLE,
            "The node had a fault during this job. If the job failed, that may be why. Cause: %s.",
            fault);
    reply_to_hook(daemon, request, reply);
}

/* Whether a fault that the job's end will not cure is about to get its second sample. */
static bool is_confirming(const struct node *node, const struct runner *runner) {
    size_t index = (size_t)node_runner_index(node, runner);

    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding_is_suspect(finding) && !finding->provisional &&
            bitset_has(&finding->runners, index))
            return true;
    return false;
}

/* Only our own hook can tell that it is not run from a step, whose job must be left alone. */
static bool has_swept(struct daemon *daemon, const struct request *request, struct runner *runner,
                      struct job *job) {
    uint64_t since_usec = request_since_usec(request),
             limit_usec = since_usec + runner->settings.cleanup.wait_usec;

    if (request->worker.pid > 0 &&
        !(job && json_is_false(json_object_get(request->body, "from_step"))))
        return true;
    if (job)
        job_set_over(daemon, job);
    if (limit_usec > daemon->node->now.usec)
        node_wake_at(daemon->node, limit_usec);
    return sweep_request(daemon, runner, job ? job->over_usec : since_usec) ||
           daemon->node->now.usec >= limit_usec;
}

void handle_job_completed(struct daemon *daemon, struct request *request) {
    enum {
        MEASURING,
        PAUSING
    };
    uint64_t since_usec = request_since_usec(request);
    struct node *node = daemon->node;
    struct runner *runner;

    if (!find_known_runner(daemon, request, &runner))
        return;

    struct job *job = find_job(daemon, request, runner);
    if (request->stage == MEASURING) {
        if (job)
            job_set_phase(daemon, job, JOB_ENDING);

        bool all_done =
            node_measure(node, runner, DEPTH_FULL, since_usec) && !is_confirming(node, runner);
        if (!has_swept(daemon, request, runner, job)) {
            request_keep_waiting(daemon, request, "what the job left");
            return;
        }

        bool quick_done = node_measure(node, runner, DEPTH_QUICK, since_usec);
        if (!quick_done || !(all_done || request_has_waited(daemon, request, SLOW_PROBES_USEC))) {
            request_keep_waiting(daemon, request, NULL);
            return;
        }
        request->stage = PAUSING;
        request->stage_usec = node->now.usec;
    }

    /* While this hook is open the job is not over, so the listener cannot have taken another. */
    if (job && service_await_pause(daemon, runner, request->stage_usec) &&
        !request_has_waited(daemon, request, HOOK_PAUSE_USEC))
        return;
    answer_completed(daemon, request, runner, job);
}
