#include <inttypes.h>

#include "checks/check.h"
#include "checks/ownership.h"

/* A kernel worker frees VRAM some time after its process exits. */
#define RELEASE_USEC (2 * USEC_PER_SEC)

/* The driver itself uses up to 290 MiB of an Instinct GPU, however low the limit is set. */
#define IDLE_BYTES (512 * MIB)

enum owner {
    OWNER_NOBODY, /* it has exited */
    OWNER_LIVE_JOB,
    OWNER_INTRUDER, /* the live job of a runner that was not given this GPU */
    OWNER_ENDING_JOB,
    OWNER_FINISHED_JOB,
    OWNER_STRANGER,
    OWNER_UNTRACED, /* a container that began during a neighbour's job */
};

struct tally {
    uint64_t live_bytes, held_bytes;
    bool live;     /* a job may be using the GPU */
    size_t n_held; /* holdings outside live jobs */
    uint64_t partition_bytes[PARTITIONS_MAX];
    uint64_t ending_bytes;
    const struct holding *largest, *intrusion;
    enum owner largest_owner;
    const struct runner *intruder;
};

/* A process that has left its worker's tree still has the runner's name in its environment. */
static bool is_of_job(struct world *world, const struct holding *holding, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    if (holding->worker.pid > 0)
        return process_id_equal(holding->worker, runner->worker);
    return files &&
           holding->marks.runner_digest == digest_string(DIGEST_START, files->agent_name) &&
           holding->process.start_ticks >= runner->worker.start_ticks &&
           runner->phase != JOB_AT_GATE;
}

/* For a holder that nothing proves to be anyone's. */
static enum owner guess_owner(struct world *world, const struct holding *holding, size_t gpu,
                              uint32_t partition, const struct runner **ret_runner) {
    enum owner guess = holding->worker.pid > 0   ? OWNER_LIVE_JOB
                       : holding->marks.from_job ? OWNER_FINISHED_JOB
                                                 : OWNER_STRANGER;

    if (holding->exited)
        return OWNER_NOBODY;
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;
        bool given = runner_uses_gpu(runner, gpu, partition);

        if (runner->phase == JOB_NONE)
            continue;
        if (is_of_job(world, holding, *each)) {
            *ret_runner = runner;
            return runner->phase == JOB_ENDING ? OWNER_ENDING_JOB
                   : given                     ? OWNER_LIVE_JOB
                                               : OWNER_INTRUDER;
        }
        /* A job's containers and daemons do not descend from its worker. What began on its GPU
         * during the job gets the benefit of the doubt. */
        if (holding->worker.pid > 0 || holding->process.start_ticks < runner->worker.start_ticks)
            continue;
        if (!given)
            guess = guess == OWNER_STRANGER && *holding->container ? OWNER_UNTRACED : guess;
        else if (runner->phase == JOB_RUNNING)
            guess = OWNER_LIVE_JOB;
        else if (runner->phase == JOB_ENDING && guess != OWNER_LIVE_JOB)
            guess = OWNER_ENDING_JOB;
    }
    return guess;
}

/* A GPU that no runner has may have been given to any other pod. */
static bool is_pods_own(const struct world *world, const struct holding *holding, size_t gpu,
                        uint32_t partition) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, gpu, partition) && *(*runner)->pod)
            return streq((*runner)->pod, holding->pod);
    return true;
}

static enum owner find_owner(struct world *world, const struct holding *holding, size_t gpu,
                             uint32_t partition, const struct runner **ret_runner) {
    const struct container *container;
    struct claim claim = claim_holding(world, holding, &container);

    if (world->settings->kubernetes.pods && *holding->pod &&
        is_pods_own(world, holding, gpu, partition))
        return OWNER_LIVE_JOB;
    if (claim.kind == CLAIM_NONE || holding->worker.pid > 0)
        return guess_owner(world, holding, gpu, partition, ret_runner);
    *ret_runner = claim.runner;
    if (claim.runner->phase == JOB_ENDING && claim.job == claim.runner->spans)
        return OWNER_ENDING_JOB;
    if (claim.kind == CLAIM_FINISHED)
        return OWNER_FINISHED_JOB;
    return runner_uses_gpu(claim.runner, gpu, partition) ? OWNER_LIVE_JOB : OWNER_INTRUDER;
}

static void count_holding(struct world *world, const struct holding *holding, size_t gpu,
                          uint32_t partition, struct tally *tally) {
    const struct runner *runner = NULL;
    enum owner owner = find_owner(world, holding, gpu, partition, &runner);

    if (owner == OWNER_NOBODY)
        return;
    if (owner == OWNER_INTRUDER) {
        tally->intrusion = holding;
        tally->intruder = runner;
    }
    if (owner == OWNER_LIVE_JOB || owner == OWNER_INTRUDER) {
        tally->live = true;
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

static struct tally take_tally(const struct subject *subject, size_t gpu) {
    const struct holder_facts *holders = facts_holders(subject);
    struct world *world = subject->world;
    struct tally tally = {0};

    FOR_EACH(node, world->live.nodes, holders ? world->live.count : 0) {
        if (!streq(node->address, subject->gpu->address))
            continue;
        FOR_EACH(holding, holders->holdings, holders->count)
            if (holding->gpu_id == node->gpu_id)
                count_holding(world, holding, gpu, UINT32_C(1) << node->partition, &tally);
    }
    return tally;
}

static char *describe_process(struct world *world, const struct holding *holding) {
    const struct container *container;

    claim_holding(world, holding, &container);
    return xasprintf("pid %" PRId64 " (%s%s%s)", holding->process.pid, holding->name,
                     *holding->container ? ", container " : "",
                     container ? container->name : holding->container);
}

static const char *find_run_id(struct world *world, const struct holding *holding) {
    const struct container *container;
    struct claim claim = claim_holding(world, holding, &container);

    return claim.job && *claim.job->run_id ? claim.job->run_id : holding->marks.run_id;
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

    struct finding *finding = REPORT(findings, subject, status, "%s", text.data);
    if (tally->largest_owner == OWNER_UNTRACED)
        return finding_advise(finding, "See `docker inspect %s` before you stop it.",
                              largest->container);
    if (*largest->container)
        return finding_advise(finding, "If it is not needed, run `docker stop %s`.",
                              largest->container);
    return finding_advise(finding,
                          "If it is not needed, run `kill %" PRId64 "`. SIGKILL can leak its VRAM.",
                          largest->process.pid);
}

static struct finding *report_ownerless(const struct subject *subject, uint64_t bytes,
                                        struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "%s of %s is in use, and %s", BYTES(bytes),
               BYTES(vram->total_bytes),
               facts_holders(subject) ? "no process holds it" : "its holders could not be read");

    if (facts_holders(subject))
        finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    return finding_advise(finding, "If it stays, the driver has leaked it: reboot.");
}

static struct finding *report_free(const struct subject *subject, const struct tally *tally,
                                   uint64_t total_bytes, struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);

    if (tally->intrusion) {
        _cleanup_free_ char *process = describe_process(subject->world, tally->intrusion);

        return finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "%s held by %s, of the live job on runner %s, which was not given this GPU",
                   BYTES(tally->intrusion->bytes), process, tally->intruder->name),
            "That job ignores its visibility variables. $GPU_FLAG confines a container to the "
            "runner's GPUs.");
    }
    if (tally->largest)
        return report_held(subject, STATUS_WARN, tally, findings);
    return REPORT(findings, subject, STATUS_OK, "%s of %s in use%s",
                  BYTES(vram->counted ? vram->used_bytes : tally->live_bytes), BYTES(total_bytes),
                  tally->live ? ", with a job running" : "");
}

/* Those that are over the limit by themselves; 0, for all, if only their sum is. */
static uint32_t partitions_over(const struct tally *tally, const struct limit *limit,
                                uint64_t total_bytes) {
    uint32_t mask = 0;

    for (size_t i = 0; i < PARTITIONS_MAX; i++)
        mask |=
            limit_is_above(limit, tally->partition_bytes[i], total_bytes) ? UINT32_C(1) << i : 0;
    return mask;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject),
                                *earlier = subject_sample(subject, PROBE_gpu_vram)->earlier_facts;
    const struct limit *limit = &subject->settings->gpu.vram_held_above;
    const struct gpu *gpu = subject->gpu;
    size_t index = (size_t)(gpu - subject->world->gpus);

    /* Without the holders, only a GPU that has no job can be judged, by its total. */
    const struct sample *holders = subject_sample(subject, PROBE_holders);
    bool can_judge_total = vram->counted && !gpu_has_job(subject->world, gpu, JOB_RUNNING) &&
                           (!holders || holders->error != -ETIME ||
                            limit_is_above(limit, vram->used_bytes, vram->total_bytes));
    if (!facts_holders(subject) && !can_judge_total) {
        report_missing(subject, subject_sample(subject, PROBE_holders), gpu->address, findings);
        return;
    }

    /* A job that arrives ends the test, and then waits for its memory like any other. */
    if (gpu_is_under_test(subject->world, gpu) && gpu_is_idle(subject->world, gpu)) {
        REPORT(findings, subject, STATUS_SKIP, "a site command is testing it");
        return;
    }

    struct tally tally = take_tally(subject, index);
    tally.live |= gpu_has_job(subject->world, gpu, JOB_RUNNING);

    /* A live job accounts for what nobody is listed for: page tables, queues, graphics buffers. */
    uint64_t total_bytes = vram->counted || !gpu->node
                               ? vram->total_bytes
                               : gpu->node->memory_bytes * gpu->n_partitions;
    uint64_t taken_bytes = tally.live || !vram->counted || vram->used_bytes < IDLE_BYTES
                               ? tally.held_bytes
                               : MAX(vram->used_bytes, tally.held_bytes);
    if (!limit_is_above(limit, taken_bytes, total_bytes)) {
        report_free(subject, &tally, total_bytes, findings);
        return;
    }

    bool by_holders = tally.largest && tally.held_bytes >= taken_bytes / 2;
    struct finding *finding =
        by_holders ? report_held(subject, STATUS_FAIL, &tally, findings)
                   : report_ownerless(subject, taken_bytes - tally.held_bytes, findings);
    finding->partitions = by_holders ? partitions_over(&tally, limit, total_bytes) : 0;
    finding->may_pass = true;
    finding->confirm_usec = RELEASE_USEC;
    finding->provisional =
        (earlier && vram->used_bytes + 64 * MIB < earlier->used_bytes) ||
        (by_holders ? tally.ending_bytes > 0 : gpu_has_job(subject->world, gpu, JOB_ENDING));
}

const struct check check_gpu_memory = {
    .manual =
        {
            .summary = "No VRAM is held outside a live job.",
            .reads = "`mem_info_vram_used`, and KFD's record of each process's VRAM and queues. "
                     "MI300A has only the latter.",
            .limits = "Fails above `[gpu] vram_held_above`, naming the holder: a finished job, a "
                      "stranger or nobody. A smaller holder is a warning. A live job is never a "
                      "fault, though one on another runner's GPU is a warning; but a container "
                      "there that bears no mark of its job fails that GPU. On a partitioned "
                      "GPU, a holder counts only against its own partitions.",
            .clears = "By itself, when the memory is freed; a job waits for that. VRAM that nobody "
                      "holds is latched after `[daemon] latch_after`.",
            .action = "End the holder gently, since SIGKILL can leak its VRAM. Memory that nobody "
                      "holds needs a reboot.",
        },
    .per = PER_GPU,
    .needs = PROBE_BIT(gpu_vram),
    .uses = PROBE_BIT(holders) | PROBE_BIT(runner_process),
    .judge = judge,
};
