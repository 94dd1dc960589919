#include "daemon/jobs/jobs.h"

#include "common/file.h"
#include "daemon/jobs/job-record.h"
#include "daemon/jobs/job-result.h"
#include "node/policy/remember.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

/* How often we save that a job still runs. If the daemon dies, the job is known to have lasted at
 * least that long. */
#define SEEN_PACE_USEC (5 * USEC_PER_MINUTE)

/* Wakes the node as soon as a worker, a listener or a runner's waiting loop exits. */
struct exit_watch {
    struct node *node;
    struct process_id process;
    sd_event_source *source;
    bool is_wanted; /* the current pass has asked for this watch */
};

struct jobs {
    struct node *node;
    struct recorder *recorder;
    job_observer *on_recorded;
    void *userdata;
    struct exit_watch **watches;
    size_t n_watches;
};

static int on_process_exit(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    const struct exit_watch *watch = userdata;

    FOR_EACH(runner, node_world(watch->node)->runners, node_world(watch->node)->n_runners)
        if (process_id_equal((*runner)->listener, watch->process))
            node_discover(watch->node, now_usec());
    node_reshape(watch->node);
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static void watch_process(struct jobs *jobs, struct process_id process) {
    if (process.pid == 0)
        return;
    FOR_EACH(watch, jobs->watches, jobs->n_watches)
        if (process_id_equal((*watch)->process, process)) {
            (*watch)->is_wanted = true;
            return;
        }

    _cleanup_free_ struct exit_watch *watch = xcalloc(1, sizeof(*watch));
    _cleanup_close_ int fd = process_open(process);
    *watch = (struct exit_watch){.node = jobs->node, .process = process, .is_wanted = true};
    if (fd == -ESRCH)
        node_reshape(jobs->node);
    /* If the process cannot be watched, the next round still notices its exit. */
    if (fd < 0 || sd_event_add_io(node_event(jobs->node), &watch->source, fd, EPOLLIN,
                                  on_process_exit, watch) < 0)
        return;
    sd_event_source_set_io_fd_own(watch->source, true);
    fd = -1;
    *ARRAY_APPEND(jobs->watches, jobs->n_watches) = TAKE_PTR(watch);
}

static void drop_unwanted_watches(struct jobs *jobs) {
    for (size_t i = jobs->n_watches; i-- > 0;) {
        struct exit_watch *watch = jobs->watches[i];

        if (watch->is_wanted) {
            watch->is_wanted = false;
            continue;
        }
        sd_event_source_disable_unref(watch->source);
        free(watch);
        ARRAY_REMOVE(jobs->watches, jobs->n_watches, i);
    }
}

static void update_watches(struct jobs *jobs) {
    FOR_EACH(runner, node_world(jobs->node)->runners, node_world(jobs->node)->n_runners) {
        watch_process(jobs, (*runner)->stand_in);
        watch_process(jobs, runner_worker(*runner));
    }
    drop_unwanted_watches(jobs);
}

struct jobs *jobs_new(struct node *node, struct recorder *recorder, job_observer *on_recorded,
                      void *userdata) {
    return xmemdup(
        &(struct jobs){
            .node = node, .recorder = recorder, .on_recorded = on_recorded, .userdata = userdata},
        sizeof(struct jobs));
}

void jobs_free(struct jobs *jobs) {
    if (!jobs)
        return;
    drop_unwanted_watches(jobs);
    free(jobs->watches);
    free(jobs);
}

struct job *job_open(struct node *node, struct runner *runner, struct process_id worker) {
    struct subject subject = subject_of_runner(node_world(node), runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);
    struct job *job = runner_find_job(runner, worker);

    if (!job) {
        job = runner_add_job(runner, job_make(worker, process_start_wall_usec(worker)));
        node_reshape(node);
    }
    job->record = job->record ?: job_record_new(node_world(node));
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
    struct job_time now = {
        .moment = {.usec = node_now(node).usec, .wall_usec = clock_usec(CLOCK_REALTIME)},
        .ticks = ticks_now()};
    bool had_hook = job_is_ending(job);

    if (!job_advance(job, event, now))
        return;
    if (event == JOB_IS_ADMITTED)
        note_seen(job);
    if (event == JOB_EXITS)
        job_record_end(job, had_hook, job->end_wall_usec);

    bool is_hook_call = event == JOB_ASKS_TO_START || event == JOB_MAY_BE_ENDING;
    /* An admission does not reshape the world, since that would delay the answers to the other
     * hooks that wait in this pass. */
    if (is_hook_call || event == JOB_EXITS || event == JOB_STALLS)
        node_reshape(node);
    else
        node_wake(node);
}

/* Keeps the name of the workspace's folder that holds the path which the hook has told. */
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
    struct subject subject = subject_of_runner(node_world(node), runner);
    uint64_t digest = after_prefix(told.tracking_id, TRACKING_PREFIX)
                          ? digest_string(DIGEST_START, told.tracking_id)
                          : 0;

    /* The job tells us its tracking id, so it could claim a neighbour's processes by naming theirs.
     */
    FOR_EACH(other, node_world(node)->all_runners, node_world(node)->n_all_runners)
        FOR_EACH(theirs, (*other)->jobs, (*other)->n_jobs)
            if (*other != runner && theirs->tracking_digest == digest)
                digest = 0;
    job->tracking_digest = job->tracking_digest ?: digest;
    note_checkout(&subject, job, told.workspace);
    job_record_introduce(&job->record->facts, &told);
    if (!job->record->origin.work && *told.repository)
        job->record->origin = job_description_origin(&told);
    COPY_STRING(job->run_id, job->record->facts.run_id ?: "");
}

static void note_fault(const struct runner *runner, struct job *job) {
    if (!job->fault && runner->standing.confirmed_blocker)
        job->fault = finding_describe(runner->standing.confirmed_blocker);
}

static void follow_live(struct node *node, struct runner *runner, struct job *job) {
    job_open(node, runner, job->worker);
    if (!process_is_alive(job->worker)) {
        /* If the completed hook came, it has just run the slow probes, so the quick ones will do.
         */
        node_measure(node, runner, job_is_ending(job) ? DEPTH_QUICK : DEPTH_AFTER_JOB,
                     node_now(node).usec);
        job_note_event(node, job, JOB_EXITS);
        return;
    }
    /* The completed hook waits for the cleanup, so that time does not count towards a stall. */
    if (runner->cleaning && job_is_ending(job))
        job->state_usec = node_now(node).usec;
    if ((job->state == JOB_WAITING || job_is_ending(job)) &&
        node_has_reached(node, job->state_usec + JOB_ENDING_LIMIT_USEC))
        job_note_event(node, job, JOB_STALLS);
    if (job->admitted_wall_usec && node_now(node).wall_usec > job->seen_wall_usec + SEEN_PACE_USEC)
        note_seen(job);

    /* Before the node is ready, a runner may seem to have every GPU, and so every fault. */
    if (!runner->is_present || !node_is_ready(node))
        return;
    if (job->admitted_wall_usec)
        note_fault(runner, job);
    job_record_observe(job, node_world(node), runner);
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
    struct subject subject = subject_of_runner(node_world(node), runner);
    uint64_t version = sample_version(runner->samples[PROBE_containers]);

    if (job->record && version != job->containers_version)
        add_container_users(job, facts_containers(&subject));
    job->containers_version = version;
}

void jobs_follow(struct jobs *jobs) {
    struct node *node = jobs->node;

    FOR_EACH(runner, node_world(node)->all_runners, node_world(node)->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            if (job_is_live(job))
                follow_live(node, *runner, job);
            if (job->state == JOB_EXITED && node_is_ready(node) &&
                node_has_reached(node, job->state_usec + (*runner)->settings.cleanup.wait_usec +
                                           JOB_ENDING_LIMIT_USEC))
                job_note_event(node, job, JOB_STALLS);
            /* A container or a pod may end soon after its worker, and take the log with it. */
            if (job->state == JOB_EXITED && node_is_ready(node))
                job_result_read(node, *runner, job);
            note_container_users(node, *runner, job);
        }
    update_watches(jobs);
}

/* Adds the job's result, and what the slow probes find after the job. Returns false while it waits
 * for those. */
static bool complete_record(struct node *node, struct runner *runner, struct job *job) {
    if (job->worker.pid == 0)
        return true;
    if (!job_result_read(node, runner, job))
        return false;
    if (!runner->is_present)
        return true;
    if (!node_measure(node, runner, DEPTH_AFTER_JOB, job->over.moment.usec) &&
        !node_has_reached(node, job->state_usec + JOB_ENDING_LIMIT_USEC))
        return false;
    if (job->record->facts.hook_missed.value)
        job_record_observe(job, node_world(node), runner);
    job_record_unclaimed_findings(job, node, runner);
    sample_refresh(runner->samples[PROBE_workspace], node_now(node).usec);
    FOR_EACH(each, node_world(node)->runners, node_world(node)->n_runners)
        sample_refresh((*each)->samples[PROBE_images], node_now(node).usec);
    return true;
}

static void remember_once(struct node *node, const struct runner *runner, struct job *job,
                          const struct job_record *record) {
    if (!job->record->is_remembered)
        remember_job(node_world(node), runner, job, record, node_now(node).wall_usec);
    job->record->is_remembered = true;
    node_wake(node);
}

bool job_remember_hang(struct node *node, struct runner *runner, struct job *job) {
    bool has_hung = false;

    if (!job_is_over(job) || job->record->is_remembered)
        return false;
    FOR_EACH(cause, job->record->facts.causes.items, job->record->facts.causes.count)
        has_hung |= cause->kind == CAUSE_GPU_HANG;
    if (!has_hung)
        return false;

    _cleanup_record_ struct history_record record = job_record_finish(job, runner);
    remember_once(node, runner, job, &record.job);
    return true;
}

void jobs_record(struct jobs *jobs) {
    struct node *node = jobs->node;

    FOR_EACH(runner, node_world(node)->all_runners, node_world(node)->n_all_runners) {
        for (size_t i = (*runner)->n_jobs; i-- > 0;) {
            struct job *job = &(*runner)->jobs[i];

            if (job->state != JOB_TIDIED || !complete_record(node, *runner, job))
                continue;
            _cleanup_record_ struct history_record record = job_record_finish(job, *runner);

            remember_once(node, *runner, job, &record.job);
            jobs->on_recorded(jobs->userdata, *runner, &record);
            recorder_queue(jobs->recorder, &record);
            job_note_event(node, job, JOB_IS_RECORDED);
            job_done(job);
        }
        runner_forget_old_jobs(*runner);
    }
}

bool jobs_are_being_recorded(const struct jobs *jobs) {
    const struct world *world = node_world(jobs->node);

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job->state == JOB_EXITED || job->state == JOB_TIDIED)
                return true;
    return false;
}

void jobs_stop(struct jobs *jobs) {
    const struct world *world = node_world(jobs->node);

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job_is_live(job) ? process_is_alive(job->worker) : !job->tidied_wall_usec)
                note_seen(job);
}
