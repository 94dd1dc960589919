#include "daemon/jobs/job-causes.h"

#include "checks/ownership.h"
#include "common/quantity.h"
#include "node/sampling/sampler.h"
#include "probes/pod/job-pods.h"

/* A watch that begins this late has missed nothing, since counters and the kernel's log cover it.
 */
#define WATCH_DELAY_USEC (10 * USEC_PER_SEC)

/* What happens before a job is admitted comes of an earlier job. And if a job ended while there was
 * no daemon, what we see now may have come long after it. */
static bool is_followed(const struct job *job) {
    return !job_is_starting(job) && !job_was_refused(job) &&
           (job_is_live(job) || job->record->facts.end_wall_usec);
}

static uint64_t begin_wall_usec(const struct job *job) {
    return job->admitted_wall_usec ?: job->start_wall_usec;
}

static bool is_within_job(const struct job *job, uint64_t wall_usec) {
    return wall_usec >= begin_wall_usec(job) && wall_usec <= job->end_wall_usec;
}

static uint64_t sampled_wall_usec(const struct sample *sample) {
    return usec_between(usec_between(sample->started_usec, now_usec()), clock_usec(CLOCK_REALTIME));
}

_printf_(3, 4) static void note(struct job *job, struct cause cause, const char *format, ...) {
    _cleanup_free_ char *text = XFORMAT(format);

    cause.text = text;
    cause.first_wall_usec =
        MAX(cause.first_wall_usec ?: cause.last_wall_usec, begin_wall_usec(job));
    cause.last_wall_usec = MAX(cause.last_wall_usec, cause.first_wall_usec);
    causes_add(&job->record->facts.causes, &cause);
}

/* What a sample shows may have begun at any time since the round before. */
static struct cause cause_in_sample(const struct subject *subject, enum probe_id probe,
                                    enum cause_kind kind, enum blame blame) {
    uint64_t wall_usec = sampled_wall_usec(subject_sample(subject, probe));

    return (struct cause){
        .kind = kind,
        .blame = blame,
        .first_wall_usec = usec_between(subject->world->settings->daemon.interval_usec, wall_usec),
        .last_wall_usec = wall_usec};
}

/* Whether the probe's latest sample has facts, and was taken since the job began. */
static bool is_sampled_in_job(const struct job *job, const struct subject *subject,
                              enum probe_id probe) {
    const struct sample *sample = subject_sample(subject, probe);

    return sample && sample->facts && sampled_wall_usec(sample) >= begin_wall_usec(job);
}

/* The driver's own lines may name a neighbour's process, so they stay out of the text. */
void job_causes_take_gpu_event(struct job *job, const struct kernel_history *history,
                               const struct kernel_event *event) {
    uint64_t age_usec = usec_between(event->last_usec, history->now_usec);
    struct cause cause = {.kind = CAUSE_GPU_HANG,
                          .blame = BLAME_EITHER,
                          .last_wall_usec = usec_between(age_usec, clock_usec(CLOCK_REALTIME))};

    if (!is_followed(job) || (event->kind != KERNEL_HANG && event->kind != KERNEL_CONTAINED))
        return;
    COPY_STRING(cause.gpu, event->address);
    note(job, cause, "%s%s hung%s", *cause.gpu ? "GPU " : "a GPU", cause.gpu,
         event->kind == KERNEL_CONTAINED ? ", and the driver reset only the queue" : "");
}

static bool is_jobs_container(const struct job *job, const struct subject *subject,
                              const char *id) {
    const struct container_facts *found = facts_containers(subject);

    if (!found)
        return false;
    FOR_EACH(killed, found->killed, found->n_killed)
        if (streq(killed->id, id))
            return true;
    FOR_EACH(container, found->containers, found->count)
        if (streq(container->id, id))
            return claim_container(subject, container).job == job;
    return false;
}

/* Whether the cgroup is the runner's service, container or pod, or lies within that. */
static bool is_runners_cgroup(const struct runner *runner, const char *cgroup) {
    char id[CONTAINER_ID_SIZE], pod[POD_UID_SIZE];
    struct unit_id unit;

    return (unit_from_cgroup(cgroup, &unit) && unit_id_equal(&unit, &runner->unit)) ||
           (cgroup_container_id(cgroup, id) && streq(id, runner->container.id)) ||
           (cgroup_pod_uid(cgroup, pod) && streq(pod, runner->pod));
}

static bool is_job_pods_cgroup(const struct world *world, const struct runner *runner,
                               const char *cgroup) {
    char uid[POD_UID_SIZE];

    return cgroup_pod_uid(cgroup, uid) &&
           pod_does_job_of(world, pods_find(last_pods(world), uid), runner);
}

static enum party trace_cgroup(const struct job *job, const struct subject *subject,
                               const char *cgroup) {
    struct world *world = subject->world;
    char id[CONTAINER_ID_SIZE];
    bool is_container = cgroup_container_id(cgroup, id);

    if ((is_container && is_jobs_container(job, subject, id)) ||
        is_job_pods_cgroup(world, subject->runner, cgroup))
        return PARTY_JOB;
    if (is_runners_cgroup(subject->runner, cgroup))
        return PARTY_RUNNER;
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject neighbour = subject_of_runner(world, *runner);
        const struct job *theirs = runner_live_job(*runner);

        if (theirs &&
            (is_runners_cgroup(*runner, cgroup) || is_job_pods_cgroup(world, *runner, cgroup) ||
             (is_container && is_jobs_container(theirs, &neighbour, id))))
            return PARTY_OTHER_JOB;
    }
    return PARTY_UNKNOWN;
}

static enum party trace_holder(const struct job *job, const struct subject *subject,
                               const struct memory_holder *holder) {
    if (holder->worker.pid == 0)
        return trace_cgroup(job, subject, holder->cgroup);
    return process_id_equal(holder->worker, job->worker) ? PARTY_JOB : PARTY_OTHER_JOB;
}

static void take_kill(struct job *job, const struct subject *subject,
                      const struct memory_kill *kill) {
    const struct limit_facts *limits = facts_limits(subject);
    struct traced_kill traced = {.kill = kill,
                                 .limit = trace_cgroup(job, subject, kill->limit),
                                 .node_bytes = limits ? limits->total_bytes : 0};

    for (size_t i = 0; i < kill->n_holders; i++)
        traced.holders[i] = trace_holder(job, subject, &kill->holders[i]);
    causes_judge_kill(&job->record->facts.causes, &traced);
}

/* A container may be newer than the last listing, so a kill that involves one is traced only after
 * the next. */
static bool can_be_traced(const struct subject *subject, const struct memory_kill *kill) {
    const struct sample *listing = subject_sample(subject, PROBE_containers);
    char id[CONTAINER_ID_SIZE];

    FOR_EACH(holder, kill->holders, listing ? kill->n_holders : 0)
        if (cgroup_container_id(holder->cgroup, id))
            return sample_refresh(listing, kill->moment.usec);
    return true;
}

static bool watch_kernel_log(struct job *job, const struct subject *subject) {
    const struct kernel_history *history = &subject->world->kernel;
    const struct host_events *host = &history->host;
    uint64_t *next = &job->record->watch.n_kills;

    if (host->n_kills > *next + MEMORY_KILLS_KEPT)
        *next = host->n_kills - MEMORY_KILLS_KEPT;
    for (; *next < host->n_kills; ++*next) {
        const struct memory_kill *kill = &host->kills[*next % MEMORY_KILLS_KEPT];

        if (!is_within_job(job, kill->moment.wall_usec))
            continue;
        if (job_is_live(job) && !can_be_traced(subject, kill))
            break;
        take_kill(job, subject, kill);
    }
    /* The kernel names a device, and we cannot tell whether the job used it. */
    if (is_within_job(job, host->disk_error_wall_usec))
        note(job,
             (struct cause){.kind = CAUSE_DISK_ERROR,
                            .blame = BLAME_EITHER,
                            .last_wall_usec = host->disk_error_wall_usec},
             "disk %s gave errors", host->failing_disk);
    /* The log has a time only once it has been opened, which takes a check that reads it. */
    return history->now_ticks && !history->error;
}

/* An engine that was not running when the job began, and that the job starts, has not restarted. */
static bool watch_docker(struct job *job, const struct subject *subject) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);
    struct cause_watch *watch = &job->record->watch;

    if (!ping)
        return false;
    if (ping->outcome.kind == DOCKER_ANSWERED) {
        if (watch->has_engine && ping->started_wall_usec > watch->engine_wall_usec &&
            is_within_job(job, ping->started_wall_usec)) {
            struct cause cause =
                cause_in_sample(subject, PROBE_docker_ping, CAUSE_DOCKER, BLAME_NODE);

            cause.last_wall_usec = ping->started_wall_usec;
            cause.first_wall_usec = MIN(cause.first_wall_usec, cause.last_wall_usec);
            note(job, cause, "Docker was restarted");
        }
        watch->has_engine = true;
        watch->engine_wall_usec = ping->started_wall_usec;
    } else if (watch->has_engine &&
               (ping->outcome.kind == DOCKER_STOPPED || ping->outcome.kind == DOCKER_UNREACHABLE)) {
        note(job, cause_in_sample(subject, PROBE_docker_ping, CAUSE_DOCKER, BLAME_NODE),
             "Docker stopped%s", ping->outcome.error == -ETIMEDOUT ? " answering" : "");
    }
    return watch->has_engine;
}

static void watch_disk(struct job *job, const struct subject *subject) {
    const struct disk_facts *disk = facts_disk(subject);
    const char *role = subject->place->role;
    int error = disk->error ?: disk->write_error;

    if (error == -EIO || error == -ESTALE || error == -EUCLEAN)
        note(job, cause_in_sample(subject, PROBE_disk, CAUSE_DISK_ERROR, BLAME_NODE),
             "the disk of %s gave errors: %s", role, error_text(error));
    else if (error == -ENOSPC || error == -EDQUOT || place_is_full(subject->place, disk))
        note(job, cause_in_sample(subject, PROBE_disk, CAUSE_DISK_FULL, BLAME_EITHER),
             "the disk of %s filled up, with %s left", role, BYTES(disk->free_bytes));
}

static bool watch_disks(struct job *job, const struct subject *subject) {
    struct subject of_place = *subject;
    bool is_watched = false;

    FOR_EACH(place, subject->runner->places.items, subject->runner->places.count) {
        of_place.place = place;
        is_watched |= facts_disk(&of_place) != NULL;
        if (is_sampled_in_job(job, &of_place, PROBE_disk))
            watch_disk(job, &of_place);
    }
    return is_watched;
}

static bool watch_links(struct job *job, const struct subject *subject) {
    const struct strain_facts *now = facts_strain(subject);

    if (!is_sampled_in_job(job, subject, PROBE_strain))
        return now && now->n_links > 0;

    const struct strain_facts *before = subject_sample(subject, PROBE_strain)->earlier_facts;
    FOR_EACH(link, now->links, before ? now->n_links : 0)
        FOR_EACH(earlier, before->links, before->n_links)
            if (streq(earlier->name, link->name) && link->n_drops > earlier->n_drops)
                note(job, cause_in_sample(subject, PROBE_strain, CAUSE_LINK_DOWN, BLAME_EITHER),
                     "network link %s dropped", link->name);
    return now->n_links > 0;
}

/* A job that starves the listener can cut it off too. */
static bool watch_listener(struct job *job, const struct subject *subject) {
    const struct session_facts *session = facts_session(subject);

    if (session && is_within_job(job, session->failed_call_wall_usec))
        note(job,
             (struct cause){.kind = CAUSE_SERVICE_LOST,
                            .blame = BLAME_EITHER,
                            .last_wall_usec = session->failed_call_wall_usec},
             "the runner's listener lost its connection to GitHub");
    return session && session->has_log;
}

static bool watch_pressure(struct job *job, const struct subject *subject) {
    const struct sample *sample = subject_sample(subject, PROBE_strain);
    const struct strain_facts *strain = facts_strain(subject);
    struct cause_watch *watch = &job->record->watch;

    if (!strain || !strain->has_pressure)
        return false;
    if (sample->started_usec == watch->pressure_usec)
        return true;

    struct pressure_point point = {.wall_usec = sampled_wall_usec(sample)};
    memcpy(point.waited_usec, strain->waited_usec, sizeof(point.waited_usec));
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners)
        point.n_other_jobs += *runner != subject->runner && runner_live_job(*runner);
    pressure_series_add(&watch->pressure, &point);
    watch->pressure_usec = sample->started_usec;
    return true;
}

/* Each function notes its causes, and returns whether it is able to see any. */
static const struct {
    bool (*watch)(struct job *job, const struct subject *subject);
    const char *name;
} watchers[] = {
    {.watch = watch_kernel_log, .name = "the kernel's log (GPU hangs, memory, disk errors)"},
    {.watch = watch_docker, .name = "Docker"},
    {.watch = watch_disks, .name = "disk space"},
    {.watch = watch_links, .name = "network links"},
    {.watch = watch_listener, .name = "the connection to GitHub"},
    {.watch = watch_pressure, .name = "waits for CPU, memory and I/O"},
};

void job_causes_observe(struct job *job, struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    struct cause_watch *watch = &job->record->watch;

    if (!is_followed(job))
        return;
    watch->since_wall_usec = watch->since_wall_usec ?: clock_usec(CLOCK_REALTIME);
    watch->watched = 0;
    for (size_t i = 0; i < ELEMENTSOF(watchers); i++)
        if (watchers[i].watch(job, &subject))
            watch->watched |= BIT(i);
}

char *job_causes_describe_watch(const struct job *job) {
    const struct cause_watch *watch = &job->record->watch;
    _cleanup_text_ struct text text = {0};

    for (size_t i = 0; i < ELEMENTSOF(watchers); i++)
        if (watch->watched & BIT(i))
            text_join(&text, "; ", "%s", watchers[i].name);
    if (text.length == 0)
        return xstrdup("nothing");
    /* The daemon was started, or started again, while the job ran. */
    if (watch->since_wall_usec > begin_wall_usec(job) + WATCH_DELAY_USEC)
        text_addf(&text, "; without a gap only since %s", DATE(watch->since_wall_usec));
    return text_take(&text);
}

static struct period failing_step(const struct job_record *record) {
    return (struct period){.from_wall_usec = record->failed_step.start_wall_usec,
                           .until_wall_usec = record->failed_step.end_wall_usec};
}

void job_causes_finish(const struct job *job, struct job_record *finished) {
    causes_judge_pressure(&finished->causes, &job->record->watch.pressure, failing_step(finished));
}

struct explanation job_causes_explain(const struct job_record *finished) {
    return causes_explain(&finished->causes, failing_step(finished));
}
