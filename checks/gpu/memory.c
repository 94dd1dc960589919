/* gpu.memory: whether a GPU's VRAM is free for the next job. Each holding is first given an owner
 * and added to a tally, since memory that a live job holds is no fault. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/gpu/activity.h"
#include "checks/ownership.h"

/* A kernel worker frees VRAM some time after its process exits. */
#define RELEASE_USEC (2 * USEC_PER_SEC)

/* A neighbour's job has filled a GPU once it holds one part in this many. */
#define FILLED_SHARE 4
/* Page tables and queues add at most one part in this many to what KFD lists for a process. */
#define OVERHEAD_SHARE 32

enum owner {
    OWNER_NOBODY, /* the process has exited */
    OWNER_LIVE_JOB,
    OWNER_INTRUDER, /* the live job of a runner that was not given this GPU, or a share of it */
    OWNER_ENDING_JOB,
    OWNER_FINISHED_JOB,
    OWNER_STRANGER,
    OWNER_UNTRACED, /* a container that began during a neighbour's job */
};

/* The memory on one GPU, added up by owner. */
struct tally {
    uint64_t live_bytes, held_bytes;
    uint64_t dead_bytes; /* listed by KFD for processes that have exited and have no heir */
    bool live;           /* a job that was given the GPU may be using it */
    size_t n_held;       /* holdings outside live jobs */
    uint64_t partition_bytes[PARTITIONS_MAX];
    uint64_t ending_bytes, intruding_bytes;
    uint32_t intruded; /* a mask of partitions */
    const struct holding *largest, *intrusion;
    enum owner largest_owner;
    const struct runner *intruder;
};

/* A process that has left its worker's tree still has the runner's name in its environment. */
static bool is_of_job(struct world *world, const struct holding *holding, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    if (holding->worker.pid > 0)
        return process_id_equal(holding->worker, runner_worker(runner));
    return files &&
           holding->marks.runner_digest == digest_string(DIGEST_START, files->agent_name) &&
           holding->process.start_ticks >= runner_worker(runner).start_ticks &&
           !job_is_starting(runner_live_job(runner));
}

static bool is_named(const struct world *world, size_t gpu, uint32_t partition) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->scope.source != SCOPE_ALL && runner_uses_gpu(*runner, gpu, partition))
            return true;
    return false;
}

/* A runner that names no GPUs was given only those that no other names. */
static bool was_given(const struct world *world, const struct runner *runner, size_t gpu,
                      uint32_t partition) {
    return runner_uses_gpu(runner, gpu, partition) &&
           (runner->scope.source != SCOPE_ALL || !is_named(world, gpu, partition));
}

static enum owner owner_of_job(const struct runner *runner, bool was_given_gpu) {
    if (job_is_ending(runner_live_job(runner)))
        return OWNER_ENDING_JOB;
    return was_given_gpu ? OWNER_LIVE_JOB : OWNER_INTRUDER;
}

/* Guesses the owner of a holding that ownership.c cannot prove to be anyone's. */
static enum owner guess_owner(struct world *world, const struct holding *holding, size_t gpu,
                              uint32_t partition, const struct runner **ret_runner) {
    enum owner guess = holding->marks.from_job ? OWNER_FINISHED_JOB : OWNER_STRANGER;

    if (holding->worker.pid > 0)
        guess = OWNER_LIVE_JOB;

    if (holding->exited)
        return OWNER_NOBODY;
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        if (!runner_live_job(runner))
            continue;
        bool given = was_given(world, runner, gpu, partition);

        if (is_of_job(world, holding, *each)) {
            *ret_runner = runner;
            return owner_of_job(runner, given);
        }
        /* A job's containers and daemons do not descend from its worker, so a process that began on
         * the job's GPU during the job gets the benefit of the doubt. If the runner names no GPUs,
         * only a container does. */
        if (holding->worker.pid > 0 ||
            (runner->scope.source == SCOPE_ALL && !*holding->container) ||
            holding->process.start_ticks < runner_worker(runner).start_ticks)
            continue;
        if (!given)
            guess = guess == OWNER_STRANGER && *holding->container ? OWNER_UNTRACED : guess;
        else if (job_runs_steps(runner_live_job(runner)))
            guess = OWNER_LIVE_JOB;
        else if (job_is_ending(runner_live_job(runner)) && guess != OWNER_LIVE_JOB)
            guess = OWNER_ENDING_JOB;
    }
    return guess;
}

/* On cgroup v2, the containers of a pod's Docker sidecar lie outside the pod's cgroup. Without the
 * kubelet's word, a GPU that no runner has may have been given to any other pod. */
static bool is_pods_own(const struct world *world, const struct holding *holding,
                        const struct kfd_node *node, size_t gpu) {
    const struct pod *owner = pods_find_owner(last_pods(world), node);

    if (owner && *holding->pod)
        return !*owner->uid || pod_has_gpu(last_pods(world), holding->pod, node);
    if (owner)
        return *holding->container && holding->start_wall_usec >= owner->made_wall_usec;
    if (!*holding->pod || !world_has_pods(world))
        return false;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, gpu, UINT32_C(1) << node->partition) && *(*runner)->pod)
            return streq((*runner)->pod, holding->pod);
    return !pods_have_plugin(world);
}

static enum owner find_owner(struct world *world, const struct holding *holding, size_t gpu,
                             uint32_t partition, const struct runner **ret_runner) {
    const struct container *container;
    struct claim claim =
        holding->worker.pid > 0 ? (struct claim){0} : claim_holding(world, holding, &container);

    if (claim.kind == CLAIM_NONE)
        return guess_owner(world, holding, gpu, partition, ret_runner);
    *ret_runner = claim.runner;
    if (job_is_ending(runner_live_job(claim.runner)) && claim.job == claim.runner->jobs)
        return OWNER_ENDING_JOB;
    if (claim.kind == CLAIM_FINISHED)
        return OWNER_FINISHED_JOB;
    return was_given(world, claim.runner, gpu, partition) ? OWNER_LIVE_JOB : OWNER_INTRUDER;
}

static void count_holding(struct world *world, const struct holding *holding,
                          const struct kfd_node *node, size_t gpu, struct tally *tally) {
    uint32_t partition = UINT32_C(1) << node->partition;
    const struct runner *runner = NULL;
    bool is_of_pod = is_pods_own(world, holding, node, gpu);
    enum owner owner =
        is_of_pod ? OWNER_LIVE_JOB : find_owner(world, holding, gpu, partition, &runner);

    if (owner == OWNER_NOBODY) {
        tally->dead_bytes += holding->bytes;
        return;
    }
    if (owner == OWNER_INTRUDER) {
        tally->intruding_bytes += holding->bytes;
        tally->intruded |= partition;
    }
    if (owner == OWNER_INTRUDER &&
        (!tally->intrusion || holding->bytes > tally->intrusion->bytes)) {
        tally->intrusion = holding;
        tally->intruder = runner;
    }
    if (owner == OWNER_LIVE_JOB || owner == OWNER_INTRUDER) {
        tally->live |= owner == OWNER_LIVE_JOB && (is_named(world, gpu, partition) || is_of_pod);
        tally->live_bytes += holding->bytes;
        return;
    }
    tally->n_held++;
    tally->held_bytes += holding->bytes;
    tally->partition_bytes[__builtin_ctz(partition)] += holding->bytes;
    tally->ending_bytes += owner == OWNER_ENDING_JOB ? holding->bytes : 0;
    if (!tally->largest || holding->bytes > tally->largest->bytes) {
        tally->largest = holding;
        tally->largest_owner = owner;
    }
}

static struct tally tally_take(const struct subject *subject, size_t gpu) {
    const struct holder_facts *holders = facts_holders(subject);
    struct world *world = subject->world;
    struct tally tally = {0};

    if (!holders)
        return tally;
    FOR_EACH(node, world->live.nodes, world->live.count) {
        if (!streq(node->address, subject->gpu->address))
            continue;
        FOR_EACH(holding, holders->holdings, holders->count)
            if (holding->gpu_id == node->gpu_id)
                count_holding(world, holding, node, gpu, &tally);
    }
    return tally;
}

/* Anybody may read a finding, and a container's name may tell of a private project. */
static char *describe_process(struct world *world, const struct holding *holding) {
    const struct pod *pod = pods_find(last_pods(world), holding->pod);

    if (pod)
        return xasprintf("pid %" PRId64 " (%s, pod %s/%s)", holding->process.pid, holding->name,
                         pod->namespace, pod->name);
    return xasprintf("pid %" PRId64 " (%s%s%s)", holding->process.pid, holding->name,
                     *holding->container ? ", container " : "", holding->container);
}

static const char *find_run_id(struct world *world, const struct holding *holding) {
    const struct container *container;
    struct claim claim = claim_holding(world, holding, &container);

    return claim.job && *claim.job->run_id ? claim.job->run_id : holding->marks.run_id;
}

/* The memory that heirs keep is freed only when the last of them ends. */
static char *list_pids_to_end(const struct subject *subject, const struct holding *holding) {
    const struct holder_facts *holders = facts_holders(subject);
    struct text pids = {0};

    FOR_EACH(other, holders->holdings, holders->count)
        if (other == holding ||
            (holding->dead_parent > 0 && other->dead_parent == holding->dead_parent &&
             other->gpu_id == holding->gpu_id))
            text_join(&pids, " ", "%" PRId64, other->process.pid);
    return text_take(&pids);
}

static struct finding *report_held(const struct subject *subject, enum status status,
                                   const struct tally *tally, struct findings *findings) {
    const struct holding *largest = tally->largest;
    _cleanup_free_ char *process = describe_process(subject->world, largest);
    _cleanup_text_ struct text text = {0};

    text_addf(&text, "%s held by %s", BYTES(tally->held_bytes), process);
    if (tally->n_held > 1)
        text_addf(&text, " and %zu more", tally->n_held - 1);
    if (tally->largest_owner == OWNER_STRANGER)
        text_addf(&text, ", which belongs to no running job");
    else if (tally->largest_owner == OWNER_UNTRACED)
        text_addf(&text,
                  ", which may belong to the live job of a runner that was not given this GPU");
    else if (tally->largest_owner == OWNER_ENDING_JOB)
        text_addf(&text, ", left by the job that is ending");
    else if (*find_run_id(subject->world, largest))
        text_addf(&text, ", left by run %s", find_run_id(subject->world, largest));
    else
        text_addf(&text, ", left by a finished job");
    if (largest->dead_parent > 0)
        text_addf(&text, "; it was forked from pid %" PRId64 ", which has exited",
                  largest->dead_parent);

    struct finding *finding = REPORT(findings, subject, status, "%s", text.data);
    const struct container *container;

    finding->is_unclaimed = claim_holding(subject->world, largest, &container).kind == CLAIM_NONE;
    finding->began_ticks = largest->process.start_ticks;
    if (holding_is_stuck(largest)) {
        finding->ends_soon = true;
        finding->cure = CURE_RESET;
        return finding_advise(finding,
                              "It %s, so no signal helps. The driver may yet free it; if not, "
                              "reboot. " POWER_CYCLE_ADVICE,
                              largest->state == 'Z' ? "has exited already"
                                                    : "is stuck in the kernel");
    }
    if (*largest->pod)
        return finding_advise(
            finding,
            "Its pod was not given this GPU. If that does not end by itself, delete the pod.");
    if (tally->largest_owner == OWNER_UNTRACED)
        return finding_advise(finding, "See `docker inspect %s` before you stop it.",
                              largest->container);
    if (*largest->container)
        return finding_advise(finding, "If it is not needed, run `docker stop %s`.",
                              largest->container);

    _cleanup_free_ char *pids = list_pids_to_end(subject, largest);
    return finding_advise(finding, "If it is not needed, run `kill %s`. SIGKILL can leak its VRAM.",
                          pids);
}

static struct finding *report_ownerless(const struct subject *subject, uint64_t bytes,
                                        uint64_t total_bytes, struct findings *findings) {
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "%s of %s is in use, and %s", BYTES(bytes),
               BYTES(total_bytes),
               facts_holders(subject) ? "no process holds it" : "its holders could not be read");

    finding->is_unclaimed = true;
    finding->ends_soon = gpu_is_in_teardown(subject);
    finding->cure = finding->ends_soon ? CURE_RESET : CURE_REBOOT;
    /* The memory may belong to a running job in a way that we cannot trace, so it latches only on a
     * GPU that has none. */
    if (facts_holders(subject) && !gpu_has_job(subject->world, subject->gpu, job_runs_steps))
        finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    return finding_advise(finding, "If it stays, the driver has leaked it: reboot.");
}

static struct finding *report_intrusion(const struct subject *subject, enum status status,
                                        const struct tally *tally, struct findings *findings) {
    _cleanup_free_ char *process = describe_process(subject->world, tally->intrusion);
    struct finding *finding =
        REPORT(findings, subject, status,
               "%s held by %s, of the live job on runner %s, which was not given this GPU",
               BYTES(tally->intrusion->bytes), process, tally->intruder->name);

    finding->exempt = tally->intruder;
    finding->partitions = tally->intruded;
    finding->may_pass = true;
    return finding_advise(finding, tally->intruder->scope.source == SCOPE_ALL
                                       ? "That runner names no GPUs. Give it its own, or name this "
                                         "one for both if they are to share it."
                                       : "That job ignores its visibility variables. $GPU_FLAG "
                                         "confines a container to the runner's GPUs.");
}

static bool is_filled_by_intruder(const struct subject *subject, const struct tally *tally,
                                  uint64_t total_bytes) {
    const struct world *world = subject->world;
    uint64_t room_bytes = total_bytes / MAX(subject->gpu->n_partitions, 1) *
                          (unsigned)__builtin_popcount(tally->intruded);

    FOR_EACH(runner, world->runners, world->n_runners)
        if (tally->intrusion && *runner != tally->intruder &&
            runner_uses_gpu(*runner, (size_t)(subject->gpu - world->gpus), tally->intruded))
            return tally->intruding_bytes > room_bytes / FILLED_SHARE;
    return false;
}

static struct finding *report_free(const struct subject *subject, const struct tally *tally,
                                   uint64_t total_bytes, struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);

    if (tally->intrusion)
        return report_intrusion(
            subject, is_filled_by_intruder(subject, tally, total_bytes) ? STATUS_FAIL : STATUS_WARN,
            tally, findings);
    if (tally->largest)
        return report_held(subject, STATUS_WARN, tally, findings);
    return REPORT(findings, subject, STATUS_OK, "%s of %s in use%s",
                  BYTES(vram->counted ? vram->used_bytes : tally->live_bytes), BYTES(total_bytes),
                  tally->live || tally->live_bytes ? ", with a job running" : "");
}

/* Returns a mask of the partitions that are each over the limit. If only their sum is, it returns
 * 0, which stands for all. */
static uint32_t partitions_over(const struct tally *tally, const struct limit *limit,
                                uint64_t total_bytes) {
    uint32_t mask = 0;

    for (size_t i = 0; i < PARTITIONS_MAX; i++)
        mask |=
            limit_is_above(limit, tally->partition_bytes[i], total_bytes) ? UINT32_C(1) << i : 0;
    return mask;
}

static bool is_live_test(const struct holding *holding) {
    return holding->is_our_test && !holding_is_stuck(holding);
}

/* `check` does not know the daemon's occupants, so it recognises the test by its process. */
static bool is_being_tested(const struct subject *subject) {
    enum occupant occupant = gpu_occupant(subject->world, subject->gpu);

    return occupant == OCCUPANT_TEST || gpu_find_holder(subject, is_live_test) ||
           (occupant == OCCUPANT_SITE_COMMAND && gpu_is_idle(subject->world, subject->gpu));
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject),
                                *earlier = subject_sample(subject, PROBE_gpu_vram)->earlier_facts;
    const struct limit *limit = &subject->settings->gpu.vram_held_above;
    const struct gpu *gpu = subject->gpu;
    size_t index = (size_t)(gpu - subject->world->gpus);

    /* If the holders are not known, only a GPU that has no job can be judged, by its total use. */
    const struct sample *holders = subject_sample(subject, PROBE_holders);
    bool can_judge_total = vram->counted && !gpu_has_job(subject->world, gpu, job_runs_steps) &&
                           (!holders || holders->error != -ETIME ||
                            limit_is_above(limit, vram->used_bytes, vram->total_bytes));
    if (!facts_holders(subject) && !can_judge_total) {
        report_missing(subject, subject_sample(subject, PROBE_holders), gpu->address, findings);
        return;
    }

    /* A job that arrives ends the test, and its hook waits until the memory is back. */
    if (is_being_tested(subject)) {
        REPORT(findings, subject, STATUS_SKIP, "it is being tested")->costly = true;
        return;
    }

    struct tally tally = tally_take(subject, index);
    tally.live |= gpu_has_own_job(subject, job_runs_steps);

    /* An APU has no counter of its own, so its use is the sum of what KFD lists. */
    uint64_t used_bytes =
        vram->counted ? vram->used_bytes : tally.live_bytes + tally.held_bytes + tally.dead_bytes;
    /* Memory that is listed for no process is put down to a job that was given this GPU. Any other
     * job accounts only for what it holds. */
    uint64_t other_bytes =
        used_bytes - MIN(used_bytes, tally.live_bytes + tally.live_bytes / OVERHEAD_SHARE);
    uint64_t total_bytes = vram->counted || !gpu->node
                               ? vram->total_bytes
                               : gpu->node->memory_bytes * gpu->n_partitions;
    uint64_t taken_bytes = tally.live || other_bytes < IDLE_VRAM_BYTES
                               ? tally.held_bytes
                               : MAX(other_bytes, tally.held_bytes);
    if (!limit_is_above(limit, taken_bytes, total_bytes)) {
        report_free(subject, &tally, total_bytes, findings);
        return;
    }

    bool by_holders = tally.largest && tally.held_bytes >= taken_bytes / 2;
    struct finding *finding = by_holders ? report_held(subject, STATUS_FAIL, &tally, findings)
                                         : report_ownerless(subject, taken_bytes - tally.held_bytes,
                                                            total_bytes, findings);
    finding->partitions = by_holders ? partitions_over(&tally, limit, total_bytes) : 0;
    finding->may_pass = true;
    finding->confirm_usec = RELEASE_USEC;
    bool is_falling = earlier && vram->used_bytes + 64 * MIB < earlier->used_bytes;
    bool is_rising = earlier && earlier->used_bytes + 64 * MIB < vram->used_bytes &&
                     gpu_has_job(subject->world, gpu, job_runs_steps);

    finding->ends_soon |= is_falling;
    /* Memory that the driver frees late is no sign of a bad GPU, even if that follows each job. */
    finding->may_be_jobs_doing = !by_holders || finding->ends_soon;
    /* The total and the holders are read a moment apart, and a job may allocate in between. */
    finding->provisional =
        is_falling || (by_holders ? tally.ending_bytes > 0
                                  : is_rising || gpu_has_job(subject->world, gpu, job_is_ending));
}

const struct check check_gpu_memory = {
    .manual =
        {
            .summary = "No VRAM is held outside a live job.",
            .reads = "`mem_info_vram_used`, and KFD's record of each process's VRAM and queues. "
                     "MI300A has only the latter. If those leave too much unexplained, it also "
                     "reads each graphics client's `fdinfo`. When a process exits and its forked "
                     "children keep its devices open, its memory counts as theirs.",
            .limits = "Fails above `[gpu] vram_held_above`, and says who holds the VRAM: a "
                      "finished job, another process or nobody. A process that holds less is a "
                      "warning. VRAM that is taken on a runner's own GPUs during its job is not "
                      "judged until the job ends. If a runner has no list of GPUs, any VRAM that "
                      "its job does not hold counts as a leak. A job that uses another runner's "
                      "GPU is a warning, and fails that other runner once it holds a quarter of "
                      "the memory. If it does so from a container with no job's label, the usual "
                      "limit applies. On a partitioned GPU, a holder counts only against its own "
                      "partitions. Also fails if the amount in use can no longer be read.",
            .clears = "By itself, when the memory is freed; a job waits for that. It latches if "
                      "VRAM that nobody holds stays in use for `[daemon] latch_after`. While the "
                      "driver is still tearing a process down, it gets an hour.",
            .action = "End the holder gently, since SIGKILL can leak its VRAM. Memory that nobody "
                      "holds, or a process that cannot be killed, needs a reboot.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS | TRAIT_OF_VRAM | TRAIT_MUST_ANSWER,
    .needs = PROBE_BIT(gpu_vram),
    .uses = PROBE_BIT(pods) | PROBE_BIT(holders) | PROBE_BIT(runner_process),
    .judge = judge,
};
