#include "daemon/jobs/jobs.h"

#include "common/file.h"
#include "daemon/cleanup/sweep.h"
#include "daemon/jobs/container-users.h"
#include "daemon/jobs/job-record.h"
#include "daemon/report/events.h"
#include "daemon/report/metrics.h"

/* How often it is saved that a job is still there. */
#define SEEN_PACE_USEC (5 * USEC_PER_MINUTE)

struct job *job_find(const struct daemon *daemon, struct process_id worker) {
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (job->phase != JOB_NONE && process_id_equal(job->span.worker, worker))
            return job;
    return NULL;
}

/* Jobs are kept in the order in which they were opened. */
static void show_spans(const struct daemon *daemon, struct runner *runner) {
    runner->n_spans = 0;
    for (size_t i = daemon->n_jobs; i-- > 0 && runner->n_spans < JOB_SPANS_MAX;)
        if (daemon->jobs[i].span.worker.pid > 0 && streq(daemon->jobs[i].runner, runner->name))
            runner->spans[runner->n_spans++] = daemon->jobs[i].span;
}

static void show_in_world(struct daemon *daemon, const struct job *job) {
    struct runner *runner = node_find_runner(daemon->node, job->runner);

    if (!runner)
        return;
    show_spans(daemon, runner);
    if (job->phase == JOB_NONE ||
        (runner->phase == job->phase && process_id_equal(runner->worker, job->span.worker)))
        return;
    /* A worker whose listener was killed may overlap with the next listener's. The newer counts. */
    if (runner->worker.start_ticks > job->span.worker.start_ticks)
        return;
    /* An admission changes only the findings, so hooks that came together leave together. */
    if (job->phase == JOB_RUNNING && process_id_equal(runner->worker, job->span.worker))
        node_wake(daemon->node);
    else
        node_reshape(daemon->node);
    runner->worker = job->span.worker;
    runner->phase = job->phase;
}

struct job *job_open(struct daemon *daemon, struct runner *runner, struct process_id worker) {
    struct subject subject = subject_of_runner(&daemon->node->world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);
    struct job *job = job_find(daemon, worker);

    if (!job) {
        job = ARRAY_APPEND(daemon->jobs, daemon->n_jobs);
        *job = (struct job){.span = {worker, process_start_wall_usec(worker),
                                     .end_ticks = UINT64_MAX, .end_wall_usec = UINT64_MAX},
                            .phase = JOB_RUNNING,
                            .record = job_record_new(&daemon->node->world)};
    }
    COPY_STRING(job->runner, runner->name);
    /* An ephemeral runner is registered anew, under another label, for each job. */
    if (files && *files->docker_label && !job->span.over_wall_usec)
        COPY_STRING(job->span.docker_label, files->docker_label);
    return job;
}

void job_set_phase(struct daemon *daemon, struct job *job, enum job_phase phase) {
    /* A waiting hook keeps its job at the gate, but no call prolongs an ending. */
    if (job->phase != phase || phase == JOB_AT_GATE)
        job->phase_usec = daemon->node->now.usec;
    daemon->node->hurried |= job->phase != phase && phase != JOB_RUNNING;
    job->phase = phase;
    show_in_world(daemon, job);
}

void job_set_over(struct daemon *daemon, struct job *job) {
    if (job->over_usec)
        return;
    job->over_usec = daemon->node->now.usec;
    job->span.over_wall_usec = daemon->node->now.wall_usec;
    job->span.over_ticks = ticks_now();
    show_in_world(daemon, job);
}

void job_note_seen(struct job *job) {
    job->seen_ticks = ticks_now();
    job->seen_wall_usec = clock_usec(CLOCK_REALTIME);
}

static void note_checkout(struct daemon *daemon, struct job *job, const char *path) {
    struct runner *runner = node_find_runner(daemon->node, job->runner);

    if (!runner || *job->span.checkout)
        return;
    struct subject subject = subject_of_runner(&daemon->node->world, runner);
    _cleanup_free_ char *workspace = runner_workspace(&subject);
    const char *name = path_is_within(path, workspace) ? path + strlen(workspace) : "";

    name += strspn(name, "/");
    PRINT_STRING(job->span.checkout, "%.*s", (int)strcspn(name, "/"), name);
}

void job_introduce(struct daemon *daemon, struct job *job, const json_t *description) {
    const char *tracking_id = json_get_string(description, "tracking_id");
    uint64_t digest =
        after_prefix(tracking_id, TRACKING_PREFIX) ? digest_string(DIGEST_START, tracking_id) : 0;

    FOR_EACH(other, daemon->jobs, daemon->n_jobs)
        digest = other->span.tracking_digest == digest && !streq(other->runner, job->runner)
                     ? 0
                     : digest;
    job->span.tracking_digest = job->span.tracking_digest ?: digest;
    note_checkout(daemon, job, json_get_string(description, "workspace"));
    job_record_introduce(job->record, description);
    COPY_STRING(job->span.run_id, json_get_string(job->record, "run_id"));
    show_in_world(daemon, job);
}

void job_close(struct daemon *daemon, struct job *job, bool seen) {
    struct node *node = daemon->node;
    const struct runner *runner = node_find_runner(node, job->runner);

    /* The completed hook, if it came, has just run the slow probes. */
    if (runner)
        node_measure(node, runner, job->phase == JOB_ENDING ? DEPTH_QUICK : DEPTH_FULL,
                     node->now.usec);
    if (runner && process_id_equal(runner->worker, job->span.worker))
        node_reshape(node);
    job_record_end(job->record, job->over_usec || job->phase == JOB_ENDING,
                   seen ? node->now.wall_usec : 0);
    job->phase = JOB_NONE;
    job->phase_usec = node->now.usec;
    job->span.end_ticks = seen ? ticks_now() + 1 : job->seen_ticks;
    job->span.end_wall_usec =
        seen ? node->now.wall_usec : MAX(job->seen_wall_usec, job->span.over_wall_usec);
    if (!seen)
        job->span.tidied_wall_usec = MAX(job->span.end_wall_usec, 1);
    job_set_over(daemon, job);
}

static void note_fault(const struct node *node, struct job *job) {
    int index = node_runner_index(node, node_find_runner(node, job->runner));

    FOR_EACH(finding, node->findings.items, job->admitted && index >= 0 ? node->findings.count : 0)
        if (!job->fault && finding->status == STATUS_FAIL &&
            (finding->measured == STATUS_FAIL || finding->latched) &&
            bitset_has(&finding->runners, (size_t)index))
            job->fault = finding_describe(finding);
}

static void follow_live(struct daemon *daemon, struct job *job) {
    struct node *node = daemon->node;
    struct runner *runner = node_find_runner(node, job->runner);

    if (runner && runner->cleaning && job->phase == JOB_ENDING)
        job->phase_usec = node->now.usec;
    /* At the gate, its hook may have given up on us, and let it run. */
    if (job->phase == JOB_ENDING || (job->phase == JOB_AT_GATE && !job->refused)) {
        if (node->now.usec < job->phase_usec + JOB_ENDING_LIMIT_USEC) {
            node_wake_at(node, job->phase_usec + JOB_ENDING_LIMIT_USEC);
        } else {
            job->phase = JOB_RUNNING;
            job->over_usec = job->span.over_wall_usec = 0;
        }
    }
    show_in_world(daemon, job);
    if (node->now.wall_usec > job->seen_wall_usec + SEEN_PACE_USEC && job->admitted)
        job_note_seen(job);
    /* Until then, a runner may seem to have every GPU. */
    if (!runner || !daemon->ready)
        return;
    note_fault(node, job);
    job_record_observe(job, &node->world, runner);
}

/* Its record waits for the cleaning, and for what the slow probes make of it. */
static void follow_ended(struct daemon *daemon, struct job *job) {
    struct node *node = daemon->node;
    struct runner *runner = node_find_runner(node, job->runner);

    if (!job->record || !daemon->ready)
        return;
    if (runner && job->span.worker.pid > 0) {
        uint64_t limit_usec =
            job->phase_usec + runner->settings.cleanup.wait_usec + JOB_ENDING_LIMIT_USEC;
        bool is_through = sweep_request(daemon, runner, job->phase_usec) &&
                          !sweep_lingers(daemon, runner) &&
                          node_measure(node, runner, DEPTH_FULL, job->over_usec);

        if (!is_through && node->now.usec < limit_usec) {
            node_wake_at(node, limit_usec);
            return;
        }
        if (job->over_usec == job->phase_usec)
            job_record_observe(job, &node->world, runner);
        job_record_unclaimed_findings(job, node, runner);
        sample_refresh(runner->samples[PROBE_workspace], node->now.usec);
    }
    FOR_EACH(each, node->world.runners, node->world.n_runners)
        sample_refresh((*each)->samples[PROBE_images], node->now.usec);

    job->span.tidied_wall_usec = job->span.tidied_wall_usec ?: node->now.wall_usec;
    show_in_world(daemon, job);
    json_t *record = job_record_finish(job, runner);
    metrics_count_job(daemon, runner, json_get_string(record, "outcome"));
    events_add_job(daemon, "completed", runner, record);
    recorder_add(&daemon->recorder, record);
    json_decref(TAKE_PTR(job->record));
}

static void job_done(struct job *job) {
    free(job->fault);
    json_decref(job->record);
    json_decref(job->saved_record);
}

static void forget_old(struct daemon *daemon) {
    size_t count = 0;

    FOR_EACH(job, daemon->jobs, daemon->n_jobs) {
        const struct runner *runner =
            job->record ? NULL : node_find_runner(daemon->node, job->runner);
        bool is_shown = false;

        FOR_EACH(span, runner ? runner->spans : NULL, runner ? runner->n_spans : 0)
            is_shown |= process_id_equal(span->worker, job->span.worker);
        if (job->record || is_shown || !daemon->ready)
            daemon->jobs[count++] = *job;
        else
            job_done(job);
    }
    daemon->n_jobs = count;
}

static void note_container_users(struct node *node, struct job *job) {
    struct runner *runner = job->record ? node_find_runner(node, job->runner) : NULL;
    uint64_t version = runner ? sample_version(runner->samples[PROBE_containers]) : 0;

    if (!runner || version == job->containers_version)
        return;
    struct subject subject = subject_of_runner(&node->world, runner);

    job->containers_version = version;
    container_users_update(&subject, &job->span);
}

void jobs_update(struct daemon *daemon) {
    struct node *node = daemon->node;

    FOR_EACH(job, daemon->jobs, daemon->n_jobs) {
        if (job->phase != JOB_NONE && !process_is_alive(job->span.worker))
            job_close(daemon, job, true);
        note_container_users(node, job);
    }
    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        if ((*runner)->worker.pid > 0 && !node->must_reshape)
            job_open(daemon, *runner, (*runner)->worker);
        show_spans(daemon, *runner);
    }
    FOR_EACH(job, daemon->jobs, daemon->n_jobs) {
        if (job->phase == JOB_NONE)
            follow_ended(daemon, job);
        else
            follow_live(daemon, job);
    }
    forget_old(daemon);
}

bool jobs_are_being_recorded(const struct daemon *daemon) {
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (job->phase == JOB_NONE && job->record)
            return true;
    return false;
}

void jobs_done(struct daemon *daemon) {
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        job_done(job);
    free(daemon->jobs);
}
