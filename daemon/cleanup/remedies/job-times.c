#include "daemon/cleanup/remedies/job-times.h"

#include "daemon/jobs/container-users.h"
#include "node/storage/history.h"
#include "probes/runner/listeners.h"

static bool may_be_cleared(const struct runner *runner) {
    return runner_has_files_swept(runner) && runner_is_tended(runner) && runner->has_credentials;
}

static void add_recent(struct job_times *times, const struct runner *runner) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job_is_over(job))
            *ARRAY_APPEND(times->past, times->n_past) =
                (struct past_job){runner, job->start_wall_usec,
                                  job->tidied_wall_usec
                                      ?: job->end_ticks == UINT64_MAX ? job->over.moment.wall_usec
                                                                      : clock_usec(CLOCK_REALTIME),
                                  .worker = job->worker, .container_users = job->container_users};
}

/* A record's times are cut to the second. No step runs in a job's first or last. */
static void add_recorded(struct job_times *times, const struct runner *runner,
                         const json_t *record) {
    uint64_t start_wall_usec = json_get_date(record, "started") + USEC_PER_SEC,
             end_wall_usec = json_get_date(record, "ended");

    if (start_wall_usec < end_wall_usec && streq(json_get_string(record, "runner"), runner->name))
        *ARRAY_APPEND(times->past, times->n_past) =
            (struct past_job){runner, start_wall_usec, end_wall_usec,
                              .container_users = container_users_from_json(
                                  json_object_get(record, "container_users"))};
}

static int compare_starts(const void *a, const void *b) {
    const struct past_job *first = a, *second = b;

    return (first->start_wall_usec > second->start_wall_usec) -
           (first->start_wall_usec < second->start_wall_usec);
}

static void load_past(struct job_times *times, const struct remedy_input *input) {
    const struct history_filter filter = {
        .until_wall_usec = UINT64_MAX, .type = "job", .limit = HISTORY_LIMIT_MAX};
    const struct world *world = input->subject.world;
    _cleanup_json_ json_t *history = NULL;
    uint64_t latest_wall_usec = 0;
    const json_t *record;
    size_t i;

    history_read(input->state_dir, &filter, NULL, &history);
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!may_be_cleared(*runner))
            continue;
        add_recent(times, *runner);
        json_array_foreach(json_object_get(history, "records"), i, record)
            add_recorded(times, *runner, record);
    }
    if (times->past)
        qsort(times->past, times->n_past, sizeof(*times->past), compare_starts);
    FOR_EACH(job, times->past, times->n_past)
        job->latest_end_wall_usec = latest_wall_usec = MAX(latest_wall_usec, job->end_wall_usec);
}

/* When the worker's job began; USEC_NEVER if it runs no step, being in one of our hooks. */
static uint64_t working_since_wall_usec(const struct world *world, struct process_id worker) {
    uint64_t wall_usec = process_start_wall_usec(worker);

    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            if (!process_id_equal(job->worker, worker))
                continue;
            if (job_is_over(job) ||
                (job_is_starting(runner_live_job(*runner)) && may_be_cleared(*runner) &&
                 process_id_equal(runner_worker(*runner), worker)))
                return USEC_NEVER;
            /* The two differ after a step of the clock. */
            wall_usec = MIN(wall_usec, job->start_wall_usec);
        }
    return wall_usec;
}

int job_times_load(struct job_times *times, const struct remedy_input *input) {
    load_past(times, input);

    /* Last, since the history may take seconds to read. */
    _cleanup_closedir_ DIR *proc = opendir("/proc");
    if (!proc)
        return negative_errno();
    for (struct process process; process_next(proc, &process);) {
        struct live_job job = {0};
        struct credentials user;

        if (!streq(process.name, WORKER_NAME) ||
            process_read_credentials((pid_t)process.id.pid, &user) < 0)
            continue;
        runner_program_directory((pid_t)process.id.pid, WORKER_NAME, job.directory);
        job.uid = user.uid;
        job.start_wall_usec = working_since_wall_usec(input->subject.world, process.id);
        if (job.start_wall_usec != USEC_NEVER)
            *ARRAY_APPEND(times->live, times->n_live) = job;
    }
    return 0;
}

void job_times_done(struct job_times *times) {
    free(times->past);
    free(times->live);
}

static bool lets_go(const struct past_job *job, uid_t uid, enum ground ground) {
    const struct settings *settings = &job->runner->settings;

    if (ground == GROUND_SHM ? settings->cleanup.shm == SHM_NONE
                             : ground != GROUND_CHECKOUT && !settings->cleanup.tmp)
        return false;
    /* The host's temporary folders are not those of a runner in a container. */
    if ((ground == GROUND_CHECKOUT || !job->runner->home->has_own_view) &&
        (uid == job->runner->credentials.uid ||
         (ground == GROUND_SHM && settings->cleanup.shm == SHM_ALL)))
        return true;
    FOR_EACH(user, job->container_users.items, job->container_users.count)
        if (user->uid == uid &&
            (ground == GROUND_CHECKOUT || (ground == GROUND_SHM && user->in_shm) ||
             (ground == GROUND_TMP && user->in_tmp)))
            return true;
    return false;
}

/* How many jobs had begun by then. */
static size_t count_begun(const struct job_times *times, uint64_t wall_usec) {
    size_t low = 0;

    for (size_t high = times->n_past; low < high;) {
        size_t middle = (low + high) / 2;

        if (times->past[middle].start_wall_usec <= wall_usec)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct past_job *job_times_find_maker(const struct job_times *times,
                                            const struct statx *status, enum ground ground,
                                            const struct runner *only) {
    uint64_t born_wall_usec = statx_guess_birth_usec(status);
    const struct past_job *found = NULL;

    for (size_t i = count_begun(times, born_wall_usec);
         i-- > 0 && times->past[i].latest_end_wall_usec >= born_wall_usec;) {
        const struct past_job *job = &times->past[i];

        if (job->end_wall_usec >= born_wall_usec && (!only || job->runner == only) &&
            (!found || found->worker.pid == 0) && lets_go(job, status->stx_uid, ground))
            found = job;
    }
    return found;
}

bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec) {
    FOR_EACH(job, times->past, times->n_past)
        if (job->runner == runner && job->start_wall_usec <= wall_usec &&
            wall_usec <= job->end_wall_usec)
            return true;
    return false;
}

static bool is_a_runners_user(const struct job_times *times, uid_t uid) {
    FOR_EACH(job, times->past, times->n_past)
        if (job->runner->credentials.uid == uid)
            return uid != 0;
    return false;
}

bool job_times_may_be_live(const struct job_times *times, const struct statx *status) {
    /* Our own walk reads the folders. */
    uint64_t used_wall_usec = MAX(statx_usec(status->stx_ctime),
                                  S_ISDIR(status->stx_mode) ? 0 : statx_usec(status->stx_atime));

    /* Any job's container can run as a user that is no runner's. */
    FOR_EACH(job, times->live, times->n_live)
        if (used_wall_usec >= job->start_wall_usec &&
            (job->uid == status->stx_uid || !is_a_runners_user(times, status->stx_uid)))
            return true;
    return false;
}

bool job_times_has_live_job(const struct job_times *times, const char *directory) {
    FOR_EACH(job, times->live, times->n_live)
        if (streq(job->directory, directory))
            return true;
    return false;
}
