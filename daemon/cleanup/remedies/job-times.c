#include "daemon/cleanup/remedies/job-times.h"

#include "daemon/jobs/container-users.h"
#include "node/storage/history.h"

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

void job_times_load(struct job_times *times, const struct remedy_input *input) {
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

void job_times_done(struct job_times *times) {
    free(times->past);
}

const char *ground_find_veto(enum ground ground, const struct runner *runner) {
    const struct settings *settings = &runner->settings;

    if (ground == GROUND_SHM)
        return settings->cleanup.shm == SHM_NONE ? "[cleanup] shm is no" : NULL;
    if (ground == GROUND_CHECKOUT)
        return settings->cleanup.checkouts ? NULL : "[cleanup] checkouts is no";
    return settings->cleanup.tmp ? NULL : "[cleanup] tmp is no";
}

static bool could_write_as(const struct past_job *job, uid_t uid, enum ground ground) {
    /* The host's temporary folders are not those of a runner in a container. */
    if ((ground == GROUND_CHECKOUT || !job->runner->home->has_own_view) &&
        (uid == job->runner->credentials.uid ||
         (ground == GROUND_SHM && job->runner->settings.cleanup.shm == SHM_ALL)))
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

/* Writing sets both times, while a job that unpacks a file may give it any mtime. */
static bool was_written_outside_jobs(const struct job_times *times, const struct statx *status) {
    uint64_t wall_usec = MIN(statx_usec(status->stx_mtime), statx_usec(status->stx_ctime));
    size_t n_begun = count_begun(times, wall_usec);

    return S_ISREG(status->stx_mode) && wall_usec > statx_guess_birth_usec(status) &&
           (n_begun == 0 || times->past[n_begun - 1].latest_end_wall_usec < wall_usec);
}

const char *job_times_find_maker(const struct job_times *times, const struct statx *status,
                                 enum ground ground, const struct past_job **ret) {
    uint64_t born_wall_usec = statx_guess_birth_usec(status);
    const struct past_job *found = NULL;
    bool is_during_job = false;

    for (size_t i = count_begun(times, born_wall_usec);
         i-- > 0 && times->past[i].latest_end_wall_usec >= born_wall_usec;) {
        const struct past_job *job = &times->past[i];

        if (job->end_wall_usec < born_wall_usec)
            continue;
        is_during_job = true;
        if (!could_write_as(job, status->stx_uid, ground))
            continue;
        if (ground != GROUND_CHECKOUT && ground_find_veto(ground, job->runner))
            return ground_find_veto(ground, job->runner);
        if (!found || found->worker.pid == 0)
            found = job;
    }
    *ret = found;
    if (found)
        return was_written_outside_jobs(times, status) ? "it was written to outside a job" : NULL;
    if (is_during_job && ground == GROUND_SHM)
        return "another user made files there; [cleanup] shm = all would let them go";
    return "no finished job made all of it";
}

bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec) {
    FOR_EACH(job, times->past, times->n_past)
        if (job->runner == runner && job->start_wall_usec <= wall_usec &&
            wall_usec <= job->end_wall_usec)
            return true;
    return false;
}
