/* Answers the hooks that a runner calls before and after each job.
 *
 * Each hook is a sequence of phases. A phase returns true when it is over, and is otherwise called
 * again on the next pass. The node changes while a hook waits, so each pass first checks that what
 * the finished phases established still holds. resume_start() and resume_end() are the only ways
 * back to an earlier phase.
 *
 * A hook that has waited for a second is told so, and asks again in a new request. All times count
 * from its first request, so the new one passes straight through the phases that are over. */
#include "common/file.h"
#include "common/log.h"
#include "daemon/api/request.h"
#include "daemon/jobs/job-log.h"
#include "daemon/jobs/job-record.h"
#include "daemon/jobs/job-result.h"
#include "daemon/service/service.h"
#include "node/compute/container-tests.h"
#include "node/compute/schedule.h"
#include "node/policy/admission.h"
#include "node/sampling/sampler.h"
#include "node/view/job-variables.h"
#include "node/world/samples.h"

#define JOB_MESSAGE_ID "2b7e94d1f6c84a0e9c35d8a1407fb6e2"
/* How often a fault is measured while a job waits for it to pass. */
#define POLL_USEC (100 * USEC_PER_MSEC)
/* The completed hook waits this long for slow probes. */
#define SLOW_PROBES_USEC (500 * USEC_PER_MSEC)
/* At worst a hook waits for one running probe and three dependent ones. */
#define PROBES_IN_TURN_MAX 4

/* A hook's request during one pass. Its runner and its job may move or go before the next. */
struct call {
    struct api *api;
    struct node *node;
    struct request *request;
    uint64_t since_usec; /* when the hook first asked */
    struct runner *runner;
    struct job *job; /* NULL if the hook was run by hand, or by one of the job's steps */
};

typedef bool phase_function(struct call *call);

static struct call begin_call(struct api *api, struct request *request) {
    return (struct call){.api = api,
                         .node = api->node,
                         .request = request,
                         .since_usec = request_since_usec(request)};
}

static void run_phases(struct call *call, phase_function *const *phases, size_t count) {
    struct request *request = call->request;

    while (request->phase < count && phases[request->phase](call)) {
        request->phase++;
        request->phase_usec = node_now(call->node).usec;
    }
}

/* Returns false, so that a phase can end with it. The job's log shows `reason`, unless it is NULL.
 */
static bool keep_waiting(const struct call *call, const char *reason) {
    request_keep_waiting(call->api, call->request, reason);
    return false;
}

static void reply_to_hook(const struct call *call, json_t *reply) {
    request_reply(call->request, HTTP_OK, reply);
    reports_note_hook(call->api->reports, path_basename(call->request->path),
                      usec_between(call->since_usec, now_usec()));
}

static void open_job(struct call *call) {
    const struct request *request = call->request;

    if (!process_is_alive(request->worker) || request->arguments.origin == HOOK_FROM_STEP)
        return;
    call->job = job_open(call->node, call->runner, request->worker);
    job_introduce(call->node, call->runner, call->job, request->body);
}

/* Finds the caller's runner and job. The hook of a runner that we do not know is answered here. */
static bool identify(struct call *call) {
    if (!request_find_own_runner(call->api, call->request, &call->runner))
        return false;
    if (!call->runner) {
        json_t *reply = job_log_new(NULL, VERDICT_UNKNOWN);

        job_log_annotate(reply, "warning", WARNING_TITLE,
                         "runner-health does not know this runner, so the job runs unchecked.");
        request_reply(call->request, HTTP_OK, reply);
        return false;
    }
    COPY_STRING(call->request->runner_id, call->runner->id);
    open_job(call);
    return true;
}

/* Looks up what identify() found on an earlier pass. Returns false if the runner has left. */
static bool recall(struct call *call) {
    const struct world *world = node_world(call->node);

    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq((*runner)->id, call->request->runner_id)) {
            call->runner = *runner;
            open_job(call);
            return true;
        }
    return false;
}

/* Asks for a ping on a new connection. An engine may still answer on its old connections while the
 * job's new ones would hang. */
static bool ping_anew(const struct runner *runner, uint64_t since_usec) {
    return sample_renew(runner->samples[PROBE_docker_ping], since_usec);
}

/* Asks for the quick samples, and returns whether they are there. A probe whose inputs keep
 * changing starts over without end, so after a limit the latest samples have to do. */
static bool is_measured(const struct call *call, uint64_t since_usec) {
    const struct settings *settings = &call->runner->settings;
    uint64_t limit_usec =
        PROBES_IN_TURN_MAX * (settings->daemon.probe_timeout_usec + settings->docker.timeout_usec);
    bool has_pinged = ping_anew(call->runner, since_usec);

    return (node_measure(call->node, call->runner, DEPTH_QUICK, since_usec) && has_pinged) ||
           node_has_reached(call->node, since_usec + limit_usec);
}

static void log_job(const struct call *call, const char *outcome, const char *cause) {
    const struct arguments *arguments = &call->request->arguments;
    const char *name = call->runner->name;

    log_fields(LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", JOB_MESSAGE_ID, "RUNNER", name, "REPOSITORY",
                          arguments->repository, "RUN_ID", arguments->run_id),
               "runner %s: run %.24s of %.140s %s: %s", name, arguments->run_id,
               arguments->repository, outcome, cause);
}

/* What the started hook is told. */
struct decision {
    enum start_outcome {
        ADMITTED,
        REFUSED_AS_FAULTY,
        REFUSED_AS_HELD,
    } outcome;
    enum verdict verdict;
    const char *cause; /* of the refusal, or else of a verdict other than healthy */
};

static void add_refusal(json_t *reply, const struct runner *runner,
                        const struct decision *decision) {
    const char *help_url = runner->settings.job.help_url;
    _cleanup_free_ char *opening = decision->outcome == REFUSED_AS_HELD
                                       ? xasprintf(REFUSED_FOR_HOLD, runner->name)
                                       : xasprintf(REFUSED_FOR_FAULT, runner->name);

    json_object_set_new(reply, "proceed", json_false());
    job_log_annotate(reply, "error", REFUSAL_TITLE, "%s Cause: %s. Ask %s%s.", opening,
                     decision->cause,
                     *help_url ? "at " : "the runner's operators if it happens again", help_url);
}

static json_t *describe_decision(struct node *node, struct runner *runner,
                                 const struct decision *decision) {
    json_t *reply = job_log_new(runner, decision->verdict);

    job_log_line(reply, "runner %s is %s", runner->name, verdict_name(decision->verdict));
    job_log_gpus(reply, node, runner);
    json_object_set_new(reply, "container_env", job_container_variables(node, runner));
    json_object_update_new(reply, json_pack("{so*}", "files", job_pod_files(node, runner)));
    job_log_findings(reply, node, runner);
    if (decision->outcome != ADMITTED) {
        add_refusal(reply, runner, decision);
    } else if (!runner_is_tended(runner)) {
        job_log_line(reply, "%s, so the job runs whatever the verdict, and is given no variables",
                     runner->settings.runner.enrolled ? "runner-health is in observe mode"
                                                      : "the runner is not enrolled");
    } else {
        json_object_set_new(reply, "env", job_variables(node, runner, true));
        if (decision->verdict != VERDICT_HEALTHY)
            job_log_annotate(
                reply, "warning", WARNING_TITLE, "The node%s, and the job runs anyway. Cause: %s.",
                decision->verdict == VERDICT_UNKNOWN ? "'s health is unknown" : " has a fault",
                decision->cause);
    }
    return reply;
}

/* Notes the decision in the job. Returns whether that has made an event for the webhook, which
 * happens only once, though a hook may ask again after the daemon has restarted. */
static bool note_decision(const struct call *call, const struct decision *decision) {
    struct api *api = call->api;
    const struct runner *runner = call->runner;
    struct job *job = call->job;
    bool is_refused = decision->outcome != ADMITTED;
    const char *cause =
        is_refused || decision->verdict == VERDICT_UNHEALTHY ? decision->cause : NULL;
    bool is_first = job->state == JOB_WAITING;

    if (cause && (is_first || !is_refused))
        log_job(call, is_refused ? "was refused" : "would have been refused", cause);
    job_record_refusal(job, cause, is_refused);
    job_note_event(api->node, job, is_refused ? JOB_IS_REFUSED : JOB_IS_ADMITTED);
    if (!is_first)
        return false;
    _cleanup_record_ struct history_record record = job_record_finish(job, runner);

    return reports_note_job_start(api->reports, runner, &record);
}

/* Makes the reply, which the next phase sends. `fault` is the cause of REFUSED_AS_FAULTY. */
static void conclude(const struct call *call, enum start_outcome outcome,
                     const struct finding *fault) {
    struct standing latest = verdict_decide(node_findings(call->node), call->runner, VIEW_LATEST);
    _cleanup_free_ char *cause = NULL;

    if (outcome == REFUSED_AS_HELD) {
        const char *reason = call->runner->placement.hold->reason;

        cause = xasprintf("it is held for maintenance%s%s", *reason ? ": " : "", reason);
    } else if (fault || latest.cause) {
        cause = finding_describe(fault ?: latest.cause);
    }

    struct decision decision = {.outcome = outcome, .verdict = latest.verdict, .cause = cause};
    call->request->result = describe_decision(call->node, call->runner, &decision);
    if (job_is_starting(call->job) && note_decision(call, &decision))
        request_begin_saving(call->api, call->request);
}

/* A hold lets a job finish that came before it. A hook that is run by hand or by a step may belong
 * to such a job, so it is refused only once the runner has none left. */
static bool is_barred_by_hold(const struct call *call) {
    const struct runner *runner = call->runner;

    if (!runner->placement.hold || runner->placement.side != SIDE_OUT)
        return false;
    if (!call->job)
        return runner->is_held_out;
    return job_is_starting(call->job) &&
           (runner->is_held_out || node_is_drained(call->node) || !runner_may_be_stopped(runner));
}

/* A job that waits makes tests give way, and it counts as waiting only while its hook asks. */
static void note_start(const struct call *call) {
    if (call->job)
        job_note_event(call->node, call->job, JOB_ASKS_TO_START);
}

static bool are_gpus_free(const struct call *call) {
    return !job_is_starting(call->job) || !tester_is_in_way(call->node, call->runner);
}

/* A sample from before a test left the GPUs would show that test's VRAM as a leak. */
static bool is_measured_for_start(const struct call *call) {
    return is_measured(call, MAX(call->since_usec, call->runner->gpus_freed_usec));
}

/* Asks for a sweep if a fault might yield to one. Returns when cleanup last changed anything or, if
 * it is still at work, when we stop waiting for it. The time is never before the hook's call. */
static uint64_t await_cleanup(const struct call *call) {
    struct runner *runner = call->runner;

    if (!runner_is_tended(runner) || (call->job && !job_is_starting(call->job)) ||
        is_barred_by_hold(call))
        return call->since_usec;
    if (runner->standing.blocker_may_pass)
        cleanup_request(call->api->cleanup, runner, call->since_usec);

    uint64_t quiet_usec = cleanup_quiet_since_usec(call->api->cleanup, runner,
                                                   runner->standing.disk_blocker_may_pass);
    return MAX(call->since_usec,
               MIN(quiet_usec, call->since_usec + runner->settings.cleanup.wait_usec));
}

static bool start_identify(struct call *call) {
    if (!identify(call))
        return false;
    note_start(call);
    return true;
}

static bool start_free_gpus(struct call *call) {
    return are_gpus_free(call) || keep_waiting(call, NULL);
}

static bool start_measure(struct call *call) {
    return is_measured_for_start(call) || keep_waiting(call, NULL);
}

/* Waits for cleanup to end, and for samples that show its effect. */
static bool start_sweep(struct call *call) {
    uint64_t swept_usec = call->request->swept_usec = await_cleanup(call);

    return (node_has_reached(call->node, swept_usec) && is_measured(call, swept_usec)) ||
           keep_waiting(call, "what an earlier job left is being cleaned up");
}

/* Has each fault that is in the job's way measured again soon, and tells the job why it waits. */
static bool wait_for_faults(const struct call *call, const struct admission_query *query,
                            const struct finding *cause) {
    _cleanup_free_ char *description = finding_describe(cause),
                        *reason =
                            xasprintf("%s (%sfor up to %s)", description,
                                      cause->ends_soon ? "it should end by itself; waiting " : "",
                                      DURATION(admission_wait_usec(query, cause)));
    const struct findings *findings = node_findings(call->node);

    FOR_EACH(finding, findings->items, findings->count)
        if (finding_blocks(finding, call->runner))
            node_recheck(call->node, finding,
                         finding->sampled_usec < query->since_usec
                             ? query->since_usec
                             : finding->sampled_usec + POLL_USEC);
    node_wake_at(call->node, query->now_usec + POLL_USEC);
    return keep_waiting(call, reason);
}

/* A fault's time to pass counts from the end of the sweep. */
static bool start_admit(struct call *call) {
    struct admission_query query = {.runner = call->runner,
                                    .since_usec = call->request->swept_usec,
                                    .wait_usec = call->runner->settings.job.wait_usec,
                                    .now_usec = node_now(call->node).usec};
    enum admission admission = ADMISSION_PASS;
    const struct finding *fault = NULL;

    if (is_barred_by_hold(call)) {
        conclude(call, REFUSED_AS_HELD, NULL);
        return true;
    }
    if (runner_is_enforced(call->runner))
        admission = admission_decide(node_findings(call->node), &query, &fault);
    if (admission == ADMISSION_WAIT)
        return wait_for_faults(call, &query, fault);
    conclude(call, admission == ADMISSION_REFUSE ? REFUSED_AS_FAULTY : ADMITTED, fault);
    return true;
}

/* A decision that made an event is sent only once that event is saved. The runner may have left by
 * now, so this phase must not use it. */
static bool start_save(struct call *call) {
    struct request *request = call->request;

    if (request->marked_usec && !request_is_saved(call->api, request, false))
        return false;
    reply_to_hook(call, TAKE_PTR(request->result));
    return true;
}

enum start_phase {
    START_IDENTIFY,
    START_FREE_GPUS,
    START_MEASURE,
    START_SWEEP,
    START_ADMIT,
    START_SAVE,
};

/* Returns the phase in which a waiting started hook goes on. */
static enum start_phase resume_start(struct call *call, enum start_phase phase) {
    if (phase == START_IDENTIFY || phase == START_SAVE)
        return phase;
    if (!recall(call))
        return START_IDENTIFY;
    note_start(call);

    /* The runner may have turned out to have other GPUs, with a test on them. */
    if (phase > START_FREE_GPUS && !are_gpus_free(call))
        return START_FREE_GPUS;
    /* A reload or a change to the runner makes its samples void. */
    if (phase > START_MEASURE && !is_measured_for_start(call))
        return START_MEASURE;
    /* A new fault gets its own sweep, and a later sweep needs new samples. */
    if (phase > START_SWEEP && (await_cleanup(call) != call->request->swept_usec ||
                                !is_measured(call, call->request->swept_usec)))
        return START_SWEEP;
    return phase;
}

void handle_job_started(struct api *api, struct request *request) {
    static phase_function *const phases[] = {
        [START_IDENTIFY] = start_identify, [START_FREE_GPUS] = start_free_gpus,
        [START_MEASURE] = start_measure,   [START_SWEEP] = start_sweep,
        [START_ADMIT] = start_admit,       [START_SAVE] = start_save,
    };
    struct call call = begin_call(api, request);

    request->phase = resume_start(&call, request->phase);
    run_phases(&call, phases, ELEMENTSOF(phases));
}

/* True if the job is certainly over. A step can call this route too, and its job must be left
 * alone, so we need our own hook's word that the runner called it. */
static bool has_job_ended(const struct call *call) {
    return call->job && call->request->arguments.origin == HOOK_FROM_RUNNER;
}

static void note_end(const struct call *call) {
    if (call->job)
        job_note_event(call->node, call->job, JOB_MAY_BE_ENDING);
    if (has_job_ended(call))
        job_note_event(call->node, call->job, JOB_IS_OVER);
}

/* Asks for all the samples that follow a job at once, so that they share a child. Returns whether
 * they are there, and no fault awaits the sample that would confirm it. */
static bool is_measured_in_full(const struct call *call) {
    ping_anew(call->runner, call->since_usec);
    return node_measure(call->node, call->runner, DEPTH_AFTER_JOB, call->since_usec) &&
           !call->runner->standing.is_confirming;
}

/* Asks for the job's result, and returns whether its record has all that the log tells. */
static bool is_log_read(const struct call *call) {
    return !job_is_over(call->job) || job_result_read(call->node, call->runner, call->job);
}

static bool end_identify(struct call *call) {
    if (!identify(call))
        return false;
    note_end(call);
    return true;
}

static bool end_sweep(struct call *call) {
    uint64_t limit_usec = call->since_usec + call->runner->settings.cleanup.wait_usec;
    bool is_by_hand = call->request->worker.pid == 0;

    /* The log is read and the probes run while the sweep does. Later phases wait for them. */
    is_log_read(call);
    is_measured_in_full(call);
    if (!is_by_hand && !has_job_ended(call))
        return true;
    return cleanup_request(call->api->cleanup, call->runner,
                           call->job ? call->job->over.moment.usec : call->since_usec) ||
           node_has_reached(call->node, limit_usec) || keep_waiting(call, "what the job left");
}

static bool end_read_log(struct call *call) {
    return is_log_read(call) || keep_waiting(call, NULL);
}

/* Only the container test can tell whether a failure in the job's containers was the node's. */
static bool end_test_container(struct call *call) {
    return !call->job || !job_failed_in_container_setup(&call->job->record->facts) ||
           !container_tests_will_tell(call->node, call->runner) || keep_waiting(call, NULL);
}

/* The quick probes are waited for in any case, and the slow ones only briefly. */
static bool end_measure(struct call *call) {
    bool is_complete = is_measured_in_full(call);

    /* The save that the next phase waits for runs beside the probes. */
    if (call->job)
        request_begin_saving(call->api, call->request);
    if (!is_measured(call, call->since_usec))
        return keep_waiting(call, NULL);
    return is_complete ||
           node_has_reached(call->node, call->request->arrived_usec + SLOW_PROBES_USEC) ||
           keep_waiting(call, NULL);
}

/* This job's hang may be the one that takes its GPU out. That must be known while the hook is open,
 * or the listener would take one more job. */
static bool end_remember(struct call *call) {
    return !job_remember_hang(call->node, call->runner, call->job) || keep_waiting(call, NULL);
}

/* Once the hook is answered its worker may exit, and a new daemon could not find the job again. */
static bool end_save(struct call *call) {
    return !call->job || request_is_saved(call->api, call->request, false) ||
           keep_waiting(call, NULL);
}

/* While this hook is open the listener cannot take another job, so it is safe to pause it now. */
static bool end_pause(struct call *call) {
    return !call->job || !service_await_pause(call->runner, call->request->phase_usec) ||
           request_has_waited(call->api, call->request, HOOK_PAUSE_USEC);
}

static bool end_answer(struct call *call) {
    struct node *node = call->node;
    struct runner *runner = call->runner;
    struct job *job = call->job;
    enum verdict verdict = verdict_decide(node_findings(node), runner, VIEW_LATEST).verdict;
    json_t *reply = job_log_new(runner, verdict);
    const struct finding *present = runner->standing.lasting_blocker;
    _cleanup_free_ char *fault = present ? finding_describe(present) : NULL;

    job_log_line(reply, "runner %s is %s after the job", runner->name, verdict_name(verdict));
    job_log_findings(reply, node, runner);
    if (job) {
        if (fault && !job->fault && !job_was_refused(job))
            job->fault = xstrdup(fault);

        job_record_unclaimed_findings(job, node, runner);
        _cleanup_record_ struct history_record record = job_record_finish(job, runner);
        job_log_record(reply, runner, job, &record);
    } else {
        job_log_fault(reply, runner, fault);
    }
    if (runner->cleaning)
        job_log_line(reply, "cleaning up goes on in the background");
    reply_to_hook(call, reply);
    return true;
}

enum end_phase {
    END_IDENTIFY,
    END_SWEEP,
    END_READ_LOG,
    END_TEST_CONTAINER,
    END_MEASURE,
    END_REMEMBER,
    END_SAVE,
    END_PAUSE,
    END_ANSWER,
};

/* Returns the phase in which a waiting completed hook goes on. */
static enum end_phase resume_end(struct call *call, enum end_phase phase) {
    if (phase == END_IDENTIFY || !recall(call))
        return END_IDENTIFY;
    /* A job that has been ending for a minute is taken to be running again, unless its hook asks.
     */
    if (phase < END_PAUSE)
        note_end(call);
    return phase;
}

void handle_job_completed(struct api *api, struct request *request) {
    static phase_function *const phases[] = {
        [END_IDENTIFY] = end_identify, [END_SWEEP] = end_sweep,
        [END_READ_LOG] = end_read_log, [END_TEST_CONTAINER] = end_test_container,
        [END_MEASURE] = end_measure,   [END_REMEMBER] = end_remember,
        [END_SAVE] = end_save,         [END_PAUSE] = end_pause,
        [END_ANSWER] = end_answer,
    };
    struct call call = begin_call(api, request);

    request->phase = resume_end(&call, request->phase);
    run_phases(&call, phases, ELEMENTSOF(phases));
}

void handle_env(struct api *api, struct request *request) {
    struct runner *runner;

    if (!request_find_own_runner(api, request, &runner))
        return;
    if (!runner)
        request_refuse(request, HTTP_NOT_FOUND, "the caller is of no runner");
    else if (node_measure(api->node, runner, DEPTH_QUICK, 0))
        request_reply(request, HTTP_OK,
                      json_pack("{so}", "env", job_variables(api->node, runner, true)));
}
