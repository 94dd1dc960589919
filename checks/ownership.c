#include "checks/ownership.h"

static struct claim claim_for(const struct runner *runner, const struct job *job,
                              const char *proof) {
    return (struct claim){.kind = !job || job_is_over(job) ? CLAIM_FINISHED : CLAIM_LIVE,
                          .runner = runner,
                          .job = job,
                          .proof = proof};
}

/* Something that began after the completed hook, such as a wrapper's own tidying, counts as live
 * until the worker exits. */
static struct claim unless_later(struct claim claim, uint64_t ticks, uint64_t wall_usec) {
    const struct job *job = claim.job;

    if (claim.kind == CLAIM_FINISHED && job && job->end_ticks == UINT64_MAX &&
        (ticks > job->over.ticks || wall_usec > job->over.moment.wall_usec))
        claim.kind = CLAIM_LIVE;
    return claim;
}

static struct claim claim_live(const struct runner *runner) {
    return (struct claim){.kind = CLAIM_LIVE, .runner = runner};
}

static const struct job *find_job_at(const struct runner *runner, uint64_t wall_usec,
                                     uint64_t resolution_usec) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (wall_usec + resolution_usec > job->start_wall_usec && wall_usec < job->end_wall_usec)
            return job;
    return NULL;
}

static const struct job *find_last_over_before(const struct runner *runner, uint64_t ticks) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job_is_over(job) && ticks >= job->worker.start_ticks)
            return job;
    return NULL;
}

/* Returns a job of another runner that was running at that time, or NULL. A live job is preferred.
 */
static const struct job *find_rival_at(const struct subject *subject, uint64_t wall_usec) {
    const struct job *found = NULL;

    FOR_EACH(other, subject->world->runners, subject->world->n_runners) {
        const struct job *rival =
            *other == subject->runner ? NULL : find_job_at(*other, wall_usec, 0);

        if (rival && (!found || !job_is_over(rival)))
            found = rival;
    }
    return found;
}

/* A job reports its own tracking id, and so could give a neighbour's. */
static bool is_tracked_by_other(const struct world *world, const struct runner *runner,
                                uint64_t digest) {
    FOR_EACH(other, world->runners, world->n_runners)
        FOR_EACH(job, (*other)->jobs, (*other)->n_jobs)
            if (*other != runner && job->tracking_digest == digest)
                return true;
    return false;
}

/* Whether a worker of this runner, whose job is not known to be over, was there at that time. */
static bool has_live_worker_at(const struct subject *subject, uint64_t ticks) {
    const struct stray_facts *found = facts_strays(subject);
    const struct account_facts *account = facts_account(subject);
    uint64_t digest = account ? digest_string(DIGEST_START, account->real_directory) : 0;

    FOR_EACH(worker, found->workers, found->n_workers) {
        const struct job *job = runner_find_job(subject->runner, worker->id);

        if ((job || worker->directory_digest == digest || !account) &&
            worker->id.start_ticks <= ticks && !(job && job_is_over(job)))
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

    /* Runners in containers of one image have the same user and paths, so the container must match
     * too. */
    if (runner_is_in_container(subject->runner) &&
        stray->container_digest != container_digest(subject->runner->container.id))
        return false;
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
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (stray->unit_origin_ticks >= job->worker.start_ticks &&
            stray->unit_origin_ticks < job->end_ticks)
            return claim_for(runner, job, "it began in the runner's unit during the job");
    return (struct claim){0};
}

/* A process that a job has kept on purpose, by clearing its tracking id, still has the job's other
 * variables. */
static struct claim claim_untracked(const struct subject *subject, const struct stray *stray) {
    struct claim claim = claim_by_unit(subject, stray);

    if (claim.kind != CLAIM_NONE || !stray->marks.is_untracked || !has_runners_temp(subject, stray))
        return claim;
    if (has_live_worker_at(subject, stray->id.start_ticks))
        return claim_live(subject->runner);
    return claim_for(subject->runner, find_last_over_before(subject->runner, stray->id.start_ticks),
                     "it has the variables of a job of this runner");
}

static struct claim claim_by_tracking(const struct subject *subject, const struct stray *stray) {
    const struct runner *runner = subject->runner;
    uint64_t digest = stray->marks.tracking_digest;

    if (!digest)
        return claim_untracked(subject, stray);
    if (is_tracked_by_other(subject->world, runner, digest))
        return (struct claim){0};
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job->tracking_digest == digest && stray->id.start_ticks >= job->worker.start_ticks)
            return claim_for(runner, job, "it has the job's tracking id");
    if (!has_runners_temp(subject, stray))
        return claim_by_unit(subject, stray);
    if (has_live_worker_at(subject, stray->tracking_origin_ticks))
        return claim_live(runner);

    return claim_for(runner, find_last_over_before(runner, stray->tracking_origin_ticks),
                     "it has the tracking id of an earlier job of this runner");
}

struct claim claim_stray(const struct subject *subject, const struct stray *stray) {
    return unless_later(claim_by_tracking(subject, stray), stray->id.start_ticks, 0);
}

/* A listing gives a container's time in whole seconds. */
static bool may_be_of_live_job(const struct subject *subject, const struct docker_marks *marks,
                               uint64_t resolution_usec) {
    const struct container_facts *found = facts_containers(subject);
    const struct runner *runner = subject->runner;
    const struct job *newest = runner->n_jobs > 0 ? runner->jobs : NULL;

    /* A step of the clock could make anything seem older than a running job, so the daemon does not
     * go by the time. `check` keeps no record and removes nothing, and may trust the clock. */
    if (newest && !job_is_over(newest))
        return (newest->record && !job_is_starting(newest)) ||
               marks->created_wall_usec + resolution_usec > newest->start_wall_usec;
    return found->worker.pid > 0 && !runner_find_job(runner, found->worker) &&
           marks->created_wall_usec + resolution_usec > found->worker_wall_usec;
}

static struct claim claim_by_marks(const struct subject *subject, const struct docker_marks *marks,
                                   const char *circumstance) {
    uint64_t resolution_usec = marks->is_exact ? 0 : USEC_PER_SEC;
    const struct runner *runner = subject->runner;
    const struct job *job = marks->job.pid > 0 ? runner_find_job(runner, marks->job) : NULL;

    if (job)
        return claim_for(runner, job, "it has the job's label");
    /* A remote engine may serve another node's runner of the same name. */
    if (marks->job.pid > 0 && facts_containers(subject)->is_local)
        return marks->job_alive ? claim_live(runner)
                                : claim_for(runner, NULL, "it has the label of an earlier job");

    job = find_job_at(runner, marks->created_wall_usec, resolution_usec);
    if (marks->job.pid > 0 || !(*marks->label || (circumstance && job && !marks->of_others)))
        return (struct claim){0};
    if (job && !job_is_over(job))
        return claim_for(runner, job, NULL);
    if (may_be_of_live_job(subject, marks, resolution_usec))
        return (struct claim){.kind = job || !*marks->label ? CLAIM_NONE : CLAIM_LIVE,
                              .runner = runner};
    return claim_for(runner, job, *marks->label ? "it has the runner's label" : circumstance);
}

static bool holds_runners_gpu(const struct subject *subject, const struct container *container) {
    const struct holder_facts *holders = facts_holders(subject);
    const struct selection *selected = &subject->runner->scope.selected;

    for (size_t i = 0; holders && i < holders->count; i++)
        if (holding_is_in(&holders->holdings[i], container->id))
            FOR_EACH(node, selected->nodes, selected->count)
                if (subject->world->live.nodes[*node].gpu_id == holders->holdings[i].gpu_id)
                    return true;
    return false;
}

static struct claim claim_if(const struct subject *subject, const struct container *container,
                             const char *circumstance) {
    return unless_later(claim_by_marks(subject, &container->marks, circumstance), 0,
                        container->marks.created_wall_usec);
}

struct claim claim_container(const struct subject *subject, const struct container *container) {
    /* A job has no use for a restart policy, so a container that has one is taken for an operator's
     * service. */
    if (container->restarts)
        return claim_if(subject, container, NULL);
    if (container->mounts_workspace)
        return claim_if(subject, container, "it was made during the job, and mounts its workspace");

    if (!subject->settings->cleanup.unmarked_containers || !holds_runners_gpu(subject, container))
        return claim_if(subject, container, NULL);
    const struct job *rival = find_rival_at(subject, container->marks.created_wall_usec);

    return claim_if(subject, container,
                    rival && !job_is_over(rival) ? NULL
                                                 : "it was made during the job, and holds its GPU");
}

struct claim suspect_container(const struct subject *subject, const struct container *container) {
    if (container->mounts_workspace)
        return claim_if(subject, container, "it was made during the job, and mounts its workspace");
    bool is_alone =
        !container->restarts && !find_rival_at(subject, container->marks.created_wall_usec);

    return claim_if(subject, container,
                    container->running && is_alone ? "it was made during the job" : NULL);
}

struct claim claim_network(const struct subject *subject, const struct network *network) {
    const char *circumstance = "it was made during the job, and only its containers use it";

    return unless_later(
        claim_by_marks(subject, &network->marks, network->serves_marked ? circumstance : NULL), 0,
        network->marks.created_wall_usec);
}

/* Shared memory has no marks, so a file may be any job's that was running when it was made. */
struct claim suspect_shm_file(const struct subject *subject, const struct shm_file *file) {
    const struct runner *runner = subject->runner;
    const struct job *job = find_job_at(runner, file->born_wall_usec, 0);

    FOR_EACH(other, subject->world->runners, subject->world->n_runners)
        if (*other != runner && (*other)->credentials.uid == runner->credentials.uid &&
            find_job_at(*other, file->born_wall_usec, 0))
            return (struct claim){0};
    if (!job)
        return (struct claim){0};
    return unless_later(claim_for(runner, job, "the runner's user made it during the job"), 0,
                        file->born_wall_usec);
}

static int compare_pid(const void *id, const void *stray) {
    return (int)(((const struct process_id *)id)->pid - ((const struct stray *)stray)->id.pid);
}

const struct stray *find_stray_of(struct world *world, const struct holding *holding) {
    struct subject subject = subject_of_node(world);
    const struct stray_facts *found = facts_strays(&subject);
    const struct stray *stray =
        found ? bsearch(&holding->process, found->strays, found->count, sizeof(*stray), compare_pid)
              : NULL;

    return stray && process_id_equal(stray->id, holding->process) ? stray : NULL;
}

const struct stray *find_parent_of(const struct stray_facts *strays, const struct stray *child) {
    const struct stray *parent = bsearch(&(struct process_id){.pid = child->parent}, strays->strays,
                                         strays->count, sizeof(*parent), compare_pid);

    return parent && parent != child && parent->id.start_ticks <= child->id.start_ticks ? parent
                                                                                        : NULL;
}

static struct claim claim_by_worker(const struct world *world, const struct holding *holding) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_find_job(*runner, holding->worker);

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

    for (size_t i = 0; listed && *holding->container && i < listed->count; i++) {
        const struct container *container = &listed->containers[i];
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

    const struct stray *stray = find_stray_of(world, holding);
    if (!stray && !*holding->container)
        return best;
    FOR_EACH(runner, world->runners, world->n_runners) {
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
