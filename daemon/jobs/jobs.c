#include "daemon/jobs/jobs.h"

#include "common/file.h"
#include "daemon/jobs/job-record.h"
#include "daemon/jobs/watches.h"
#include "node/policy/verdict.h"
#include "node/world/samples.h"

/* How often it is saved that a job is still there. */
#define SEEN_PACE_USEC (5 * USEC_PER_MINUTE)

struct jobs {
    struct node *node;
    struct recorder *recorder;
    job_observer *on_recorded;
    void *userdata;
    struct watches watches;
};

struct jobs *jobs_new(struct node *node, struct recorder *recorder, job_observer *on_recorded,
                      void *userdata) {
    return xmemdup(&(struct jobs){node, recorder, on_recorded, userdata}, sizeof(struct jobs));
}

void jobs_free(struct jobs *jobs) {
    if (jobs)
        watches_done(&jobs->watches);
    free(jobs);
}

struct job *job_open(struct node *node, struct runner *runner, struct process_id worker) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);
    struct job *job = runner_find_job(runner, worker);

    if (!job) {
        job = runner_add_job(runner, job_make(worker, process_start_wall_usec(worker)));
        node_reshape(node);
    }
    job->record = job->record ?: job_record_new(&node->world);
    /* An ephemeral runner is registered anew, under another label, for each job. */
    if (files && *files->docker_label && !job_is_over(job))
        COPY_STRING(job->docker_label, files->docker_label);
    return job;
}

static void note_seen(struct job *job) {
    job->seen_ticks = ticks_now();
    job->seen_wall_usec = clock_usec(CLOCK_REALTIME);
}

void job_note_event(struct node *node, struct job *job, enum job_event event) {
    bool had_hook = job_is_ending(job);

    if (!job_advance(job, event,
                     (struct job_time){{node->now.usec, clock_usec(CLOCK_REALTIME)}, ticks_now()}))
        return;
    if (event == JOB_IS_ADMITTED)
        note_seen(job);
    if (event == JOB_EXITS)
        job_record_end(job, had_hook, job->end_wall_usec);

    bool is_hook_call = event == JOB_ASKS_TO_START || event == JOB_MAY_BE_ENDING;
    /* An admission changes only the findings, so hooks that came together leave together. */
    if (is_hook_call || event == JOB_EXITS || event == JOB_STALLS)
        node_reshape(node);
    else
        node_wake(node);
}

static void note_checkout(const struct subject *subject, struct job *job, const char *told) {
    _cleanup_free_ char *workspace = runner_workspace(subject),
                        *path = path_simplify(xstrdup(told));
    const char *name = path_is_within(path, workspace) ? path + strlen(workspace) : "";

    name += strspn(name, "/");
    if (!*job->checkout)
        PRINT_STRING(job->checkout, "%.*s", (int)strcspn(name, "/"), name);
}

void job_introduce(struct node *node, struct runner *runner, struct job *job,
                   const json_t *request) {
    struct job_description told = {0};

    fields_read(job_description_fields, &told, request);
    struct subject subject = subject_of_runner(&node->world, runner);
    uint64_t digest = after_prefix(told.tracking_id, TRACKING_PREFIX)
                          ? digest_string(DIGEST_START, told.tracking_id)
                          : 0;

    /* A job tells its own tracking id, and so could name a neighbour's. */
    FOR_EACH(other, node->world.all_runners, node->world.n_all_runners)
        FOR_EACH(theirs, (*other)->jobs, (*other)->n_jobs)
            if (*other != runner && theirs->tracking_digest == digest)
                digest = 0;
    job->tracking_digest = job->tracking_digest ?: digest;
    note_checkout(&subject, job, told.workspace);
    job_record_introduce(&job->record->facts, &told);
    COPY_STRING(job->run_id, job->record->facts.run_id ?: "");
}

static void note_fault(const struct node *node, const struct runner *runner, struct job *job) {
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (!job->fault && finding->status == STATUS_FAIL && finding_blocks(finding, runner))
            job->fault = finding_describe(finding);
}

static void follow_live(struct node *node, struct runner *runner, struct job *job) {
    job_open(node, runner, job->worker);
    if (!process_is_alive(job->worker)) {
        /* The completed hook, if it came, has just run the slow probes. */
        node_measure(node, runner, job_is_ending(job) ? DEPTH_QUICK : DEPTH_AFTER_JOB,
                     node->now.usec);
        job_note_event(node, job, JOB_EXITS);
        return;
    }
    if (runner->cleaning && job_is_ending(job))
        job->state_usec = node->now.usec;
    if ((job->state == JOB_WAITING || job_is_ending(job)) &&
        node_has_reached(node, job->state_usec + JOB_ENDING_LIMIT_USEC))
        job_note_event(node, job, JOB_STALLS);
    if (job->admitted_wall_usec && node->now.wall_usec > job->seen_wall_usec + SEEN_PACE_USEC)
        note_seen(job);

    /* Until then, a runner may seem to have every GPU. */
    if (!runner->is_present || !node->is_ready)
        return;
    if (job->admitted_wall_usec)
        note_fault(node, runner, job);
    job_record_observe(job, &node->world, runner);
}

static void add_container_user(struct container_users *users, struct container_user user) {
    FOR_EACH(known, users->items, users->count)
        if (known->uid == user.uid) {
            known->in_shm |= user.in_shm;
            known->in_tmp |= user.in_tmp;
            return;
        }
    if (users->count < CONTAINER_USERS_MAX)
        users->items[users->count++] = user;
}

static bool container_is_of_job(const struct container *container, const struct job *job) {
    const struct docker_marks *marks = &container->marks;

    if (marks->job.pid > 0)
        return process_id_equal(marks->job, job->worker);
    return (*marks->label || container->mounts_workspace) && !marks->of_others &&
           marks->created_wall_usec >= job->start_wall_usec &&
           marks->created_wall_usec < job->end_wall_usec;
}

/* Notes as whom the job's containers ran. With the job's times, that tells which temporary files
 * the job made. */
static void add_container_users(struct job *job, const struct container_facts *found) {
    /* A rootless engine can write only as the runner's user, whatever user it reports. */
    if (!found || !found->is_roots)
        return;
    FOR_EACH(container, found->containers, found->count)
        if (container->has_user && !container->restarts && container_is_of_job(container, job))
            add_container_user(&job->container_users, container->user);
    /* A container that was removed before we saw it cannot be asked. It is taken to have run as
     * most GPU tests do: as root, with --ipc=host. */
    if (process_id_equal(found->job_with_vanished, job->worker))
        add_container_user(&job->container_users,
                           (struct container_user){.uid = 0, .in_shm = true});
}

static void note_container_users(struct node *node, struct runner *runner, struct job *job) {
    struct subject subject = subject_of_runner(&node->world, runner);
    uint64_t version = sample_version(runner->samples[PROBE_containers]);

    if (job->record && version != job->containers_version)
        add_container_users(job, facts_containers(&subject));
    job->containers_version = version;
}

void jobs_follow(struct jobs *jobs) {
    struct node *node = jobs->node;

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            if (job_is_live(job))
                follow_live(node, *runner, job);
            if (job->state == JOB_EXITED && node->is_ready &&
                node_has_reached(node, job->state_usec + (*runner)->settings.cleanup.wait_usec +
                                           JOB_ENDING_LIMIT_USEC))
                job_note_event(node, job, JOB_STALLS);
            note_container_users(node, *runner, job);
        }
    watches_update(&jobs->watches, node);
}

/* A record waits for what the slow probes make of the job. */
static bool complete_record(struct node *node, struct runner *runner, struct job *job) {
    if (!runner->is_present || job->worker.pid == 0)
        return true;
    if (!node_measure(node, runner, DEPTH_AFTER_JOB, job->over.moment.usec) &&
        !node_has_reached(node, job->state_usec + JOB_ENDING_LIMIT_USEC))
        return false;
    if (job->record->facts.hook_missed.value)
        job_record_observe(job, &node->world, runner);
    job_record_unclaimed_findings(job, node, runner);
    sample_refresh(runner->samples[PROBE_workspace], node->now.usec);
    FOR_EACH(each, node->world.runners, node->world.n_runners)
        sample_refresh((*each)->samples[PROBE_images], node->now.usec);
    return true;
}

void jobs_record(struct jobs *jobs) {
    struct node *node = jobs->node;

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners) {
        for (size_t i = (*runner)->n_jobs; i-- > 0;) {
            struct job *job = &(*runner)->jobs[i];

            if (job->state != JOB_TIDIED || !complete_record(node, *runner, job))
                continue;
            _cleanup_record_ struct history_record record = job_record_finish(job, *runner);

            jobs->on_recorded(jobs->userdata, *runner, &record);
            recorder_queue(jobs->recorder, &record);
            job_note_event(node, job, JOB_IS_RECORDED);
            job_done(job);
        }
        runner_forget_old_jobs(*runner);
    }
}

bool jobs_are_being_recorded(const struct jobs *jobs) {
    const struct world *world = &jobs->node->world;

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job->state == JOB_EXITED || job->state == JOB_TIDIED)
                return true;
    return false;
}

void jobs_stop(struct jobs *jobs) {
    const struct world *world = &jobs->node->world;

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job_is_live(job) ? process_is_alive(job->worker) : !job->tidied_wall_usec)
                note_seen(job);
}
