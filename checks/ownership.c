#include "checks/ownership.h"

static struct claim claim_for(const struct runner *runner, const struct job_span *job,
                              const char *proof) {
    return (struct claim){!job || job->over_wall_usec ? CLAIM_FINISHED : CLAIM_LIVE, runner, job,
                          proof};
}

/* What begins after the completed hook, such as a wrapper's own tidying, lasts while the worker
 * does. */
static struct claim unless_later(struct claim claim, uint64_t ticks, uint64_t wall_usec) {
    const struct job_span *job = claim.job;

    if (claim.kind == CLAIM_FINISHED && job && job->end_ticks == UINT64_MAX &&
        (ticks > job->over_ticks || wall_usec > job->over_wall_usec))
        claim.kind = CLAIM_LIVE;
    return claim;
}

static struct claim claim_live(const struct runner *runner) {
    return (struct claim){CLAIM_LIVE, runner};
}

static const struct job_span *find_job(const struct runner *runner, struct process_id worker) {
    FOR_EACH(span, runner->spans, runner->n_spans)
        if (process_id_equal(span->worker, worker))
            return span;
    return NULL;
}

static const struct job_span *find_job_at(const struct runner *runner, uint64_t wall_usec,
                                          uint64_t resolution_usec) {
    FOR_EACH(span, runner->spans, runner->n_spans)
        if (wall_usec + resolution_usec > span->start_wall_usec && wall_usec < span->end_wall_usec)
            return span;
    return NULL;
}

/* A job tells its own tracking id, and so could name a neighbour's. */
static bool is_tracked_by_other(const struct world *world, const struct runner *runner,
                                uint64_t digest) {
    FOR_EACH(other, world->runners, world->n_runners)
        FOR_EACH(span, (*other)->spans, *other == runner ? 0 : (*other)->n_spans)
            if (span->tracking_digest == digest)
                return true;
    return false;
}

/* Whether a worker of this runner, whose job is not known to be over, was there at that time. */
static bool has_live_worker_at(const struct subject *subject, uint64_t ticks) {
    const struct stray_facts *found = facts_strays(subject);
    const struct account_facts *account = facts_account(subject);
    uint64_t digest = account ? digest_string(DIGEST_START, account->real_directory) : 0;

    FOR_EACH(worker, found->workers, found->n_workers) {
        const struct job_span *job = find_job(subject->runner, worker->id);

        if ((job || worker->directory_digest == digest || !account) &&
            worker->id.start_ticks <= ticks && !(job && job->over_wall_usec))
            return true;
    }
    return false;
}

static bool has_own_unit(const struct world *world, const struct runner *runner) {
    FOR_EACH(other, world->runners, world->n_runners)
        if (*other != runner && unit_id_equal(&(*other)->unit, &runner->unit))
            return false;
    return *runner->unit.name;
}

static bool has_runners_temp(const struct subject *subject, const struct stray *stray) {
    _cleanup_free_ char *workspace = runner_workspace(subject),
                        *temp = xasprintf("%s/_temp", workspace);

    return stray->uid == subject->runner->credentials.uid &&
           stray->marks.temp_digest == digest_string(DIGEST_START, temp);
}

static struct claim claim_by_unit(const struct subject *subject, const struct stray *stray) {
    const struct runner *runner = subject->runner;

    /* What systemd or the runner's wrapper started has the service's variables, and no job's. */
    if (stray->unit_digest != unit_digest(&runner->unit) || !has_own_unit(subject->world, runner) ||
        (stray->marks.from_service && !stray->marks.from_job))
        return (struct claim){0};
    if (has_live_worker_at(subject, stray->unit_origin_ticks))
        return claim_live(runner);
    FOR_EACH(span, runner->spans, runner->n_spans)
        if (stray->unit_origin_ticks >= span->worker.start_ticks &&
            stray->unit_origin_ticks < span->end_ticks)
            return claim_for(runner, span, "it began in the runner's unit during the job");
    return (struct claim){0};
}

static struct claim claim_by_tracking(const struct subject *subject, const struct stray *stray) {
    const struct runner *runner = subject->runner;
    uint64_t digest = stray->marks.tracking_digest;

    if (!digest)
        return claim_by_unit(subject, stray);
    if (is_tracked_by_other(subject->world, runner, digest))
        return (struct claim){0};
    FOR_EACH(span, runner->spans, runner->n_spans)
        if (span->tracking_digest == digest && stray->id.start_ticks >= span->worker.start_ticks)
            return claim_for(runner, span, "it has the job's tracking id");
    if (!has_runners_temp(subject, stray))
        return claim_by_unit(subject, stray);
    if (has_live_worker_at(subject, stray->tracking_origin_ticks))
        return claim_live(runner);

    const struct job_span *job = NULL;
    FOR_EACH(span, runner->spans, runner->n_spans)
        if (!job && span->over_wall_usec &&
            stray->tracking_origin_ticks >= span->worker.start_ticks)
            job = span;
    return claim_for(runner, job, "it has the tracking id of an earlier job of this runner");
}

struct claim claim_stray(const struct subject *subject, const struct stray *stray) {
    return unless_later(claim_by_tracking(subject, stray), stray->id.start_ticks, 0);
}

/* A listing gives a container's time in whole seconds. */
static bool may_be_of_live_job(const struct subject *subject, const struct docker_marks *marks,
                               uint64_t resolution_usec) {
    const struct container_facts *found = facts_containers(subject);
    const struct runner *runner = subject->runner;
    const struct job_span *newest = runner->n_spans > 0 ? runner->spans : NULL;

    /* A step of the clock could make anything seem older than a running job. */
    if (newest && !newest->over_wall_usec)
        return runner->phase != JOB_AT_GATE ||
               marks->created_wall_usec + resolution_usec > newest->start_wall_usec;
    return found->worker.pid > 0 && !find_job(runner, found->worker) &&
           marks->created_wall_usec + resolution_usec > found->worker_wall_usec;
}

static struct claim claim_by_marks(const struct subject *subject, const struct docker_marks *marks,
                                   const char *circumstance) {
    uint64_t resolution_usec = marks->is_exact ? 0 : USEC_PER_SEC;
    const struct runner *runner = subject->runner;
    const struct job_span *job = marks->job.pid > 0 ? find_job(runner, marks->job) : NULL;

    if (job)
        return claim_for(runner, job, "it has the job's label");
    /* A remote engine may serve another node's runner of the same name. */
    if (marks->job.pid > 0 && facts_containers(subject)->is_local)
        return marks->job_alive ? claim_live(runner)
                                : claim_for(runner, NULL, "it has the label of an earlier job");

    job = find_job_at(runner, marks->created_wall_usec, resolution_usec);
    if (marks->job.pid > 0 || !(*marks->label || (circumstance && job && !marks->of_others)))
        return (struct claim){0};
    if (job && !job->over_wall_usec)
        return claim_for(runner, job, NULL);
    if (may_be_of_live_job(subject, marks, resolution_usec))
        return (struct claim){job || !*marks->label ? CLAIM_NONE : CLAIM_LIVE, runner};
    return claim_for(runner, job, *marks->label ? "it has the runner's label" : circumstance);
}

struct claim claim_container(const struct subject *subject, const struct container *container) {
    const char *circumstance = "it was made during the job, and mounts its workspace";

    return unless_later(claim_by_marks(subject, &container->marks,
                                       container->mounts_workspace ? circumstance : NULL),
                        0, container->marks.created_wall_usec);
}

struct claim claim_network(const struct subject *subject, const struct network *network) {
    const char *circumstance = "it was made during the job, and only its containers use it";

    return unless_later(
        claim_by_marks(subject, &network->marks, network->serves_marked ? circumstance : NULL), 0,
        network->marks.created_wall_usec);
}

/* Shared memory has no marks, so a file may be any job's that was running when it was made. */
struct claim claim_shm_file(const struct subject *subject, const struct shm_file *file) {
    const struct runner *runner = subject->runner;
    const struct job_span *job = find_job_at(runner, file->born_wall_usec, 0);
    bool is_own = file->uid == runner->credentials.uid, is_shared = false;

    if (!job || (!is_own && subject->settings->cleanup.shm != SHM_ALL))
        return (struct claim){0};

    struct claim claim =
        unless_later(claim_for(runner, job, "it was made during the job"), 0, file->born_wall_usec);
    FOR_EACH(other, subject->world->runners, subject->world->n_runners) {
        const struct job_span *rival =
            *other == runner || (is_own && file->uid != (*other)->credentials.uid)
                ? NULL
                : find_job_at(*other, file->born_wall_usec, 0);

        if (rival && !rival->over_wall_usec)
            return (struct claim){0};
        is_shared |= rival != NULL;
    }
    return is_shared && claim.kind == CLAIM_FINISHED
               ? claim_for(runner, NULL, "it was made during jobs that are all over")
               : claim;
}

static int compare_pid(const void *id, const void *stray) {
    return (int)(((const struct process_id *)id)->pid - ((const struct stray *)stray)->id.pid);
}

static const struct stray *find_stray(struct world *world, const struct holding *holding) {
    struct subject subject = subject_of_node(world);
    const struct stray_facts *found = facts_strays(&subject);
    const struct stray *stray =
        found ? bsearch(&holding->process, found->strays, found->count, sizeof(*stray), compare_pid)
              : NULL;

    return stray && process_id_equal(stray->id, holding->process) ? stray : NULL;
}

static struct claim claim_by_worker(const struct world *world, const struct holding *holding) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job_span *job = find_job(*runner, holding->worker);

        if (job)
            return unless_later(claim_for(*runner, job, "it descends from the job's worker"),
                                holding->process.start_ticks, 0);
    }
    return (struct claim){0};
}

static struct claim claim_holding_for(const struct subject *subject, const struct holding *holding,
                                      const struct stray *stray,
                                      const struct container **ret_container) {
    const struct container_facts *listed = facts_containers(subject);

    FOR_EACH(container, listed ? listed->containers : NULL,
             listed && *holding->container ? listed->count : 0) {
        struct claim claim = holding_is_in(holding, container->id)
                                 ? claim_container(subject, container)
                                 : (struct claim){0};
        if (claim.kind != CLAIM_NONE) {
            *ret_container = container;
            return claim;
        }
    }

    return stray ? claim_stray(subject, stray) : (struct claim){0};
}

struct claim claim_holding(struct world *world, const struct holding *holding,
                           const struct container **ret_container) {
    struct claim best = {0};

    *ret_container = NULL;
    if (holding->exited)
        return best;
    if (holding->worker.pid > 0)
        return claim_by_worker(world, holding);

    const struct stray *stray = find_stray(world, holding);
    FOR_EACH(runner, world->runners, stray || *holding->container ? world->n_runners : 0) {
        struct subject subject = subject_of_runner(world, *runner);
        const struct container *container = NULL;
        struct claim claim = claim_holding_for(&subject, holding, stray, &container);

        if (claim.kind != CLAIM_NONE && best.kind != CLAIM_LIVE) {
            best = claim;
            *ret_container = container;
        }
    }
    return best;
}
