#include "node/world/samples.h"

#include "node/gpu-use/disturbance.h"
#include "node/private.h"
#include "node/world/scope.h"

/* The probes that find and identify the runners and GPUs, and fill the job variables, run whatever
 * the checks.
 */
#define ALWAYS_PROBED                                                                              \
    (PROBE_BIT(pci) | PROBE_BIT(topology) | PROBE_BIT(rocm) | PROBE_BIT(listeners) |               \
     PROBE_BIT(units) | PROBE_BIT(account) | PROBE_BIT(runner_process) | PROBE_BIT(runner_files) | \
     PROBE_BIT(gpu_access) | PROBE_BIT(gpu_setup))

struct update {
    struct node *node;
    enum per per;
    uint64_t common_probes;
};

/* The probes that are wanted whichever checks apply to a subject. */
static uint64_t find_common_probes(const struct node *node) {
    uint64_t probes = ALWAYS_PROBED | node->tester.probes;

    if (world_has_pods(&node->world))
        probes |= PROBE_BIT(pods) | PROBE_BIT(holders);
    FOR_EACH(site, node->world.sites, node->world.n_sites)
        if (*(*site)->gpu)
            probes |= PROBE_BIT(holders);
    /* No check reads this probe. The daemon needs it to explain failed jobs. */
    if (node->world.is_periodic)
        probes |= PROBE_BIT(strain);
    if (node->world.n_secrets > 0)
        probes |= PROBE_BIT(secrets);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if ((*runner)->engine->containerd_store)
            probes |= PROBE_BIT(containerd);
    return probes;
}

static uint64_t find_own_probes(const struct node *node, const struct subject *subject) {
    bool uses_docker = settings_use_docker(subject->settings);
    uint64_t probes = 0;

    if (node->options.more_probes)
        probes |= node->options.more_probes(subject);
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        const struct check *check = check_get(id);

        if (!check_is_selected(node, id, subject->settings) || check_exemption(node, id, subject))
            continue;
        probes |= check->needs | (check->uses & ~PROBE_BIT(pods));
        /* Only the engine knows where its data is. */
        if (check->per == PER_PLACE && uses_docker)
            probes |= PROBE_BIT(docker_info);
        if ((check->traits & TRAIT_OF_VRAM) && uses_docker &&
            (!subject->runner || runner_may_be_swept(subject->runner)))
            probes |= PROBE_BIT(containers);
    }
    return probes;
}

static uint64_t digest_credentials(uint64_t digest, const struct credentials *credentials) {
    return digest_bytes(digest, credentials,
                        offsetof(struct credentials, groups) +
                            credentials->n_groups * sizeof(gid_t));
}

static uint64_t digest_runner(const struct runner *runner) {
    uint64_t digest = digest_credentials(
        variables_digest(&runner->variables) + runner->has_credentials, &runner->credentials);

    digest = digest_bytes(digest + runner->has_remote_engine, &runner->stand_in,
                          sizeof(runner->stand_in));
    return digest_string(digest, runner->unit.name);
}

/* Adds to the subject's digest whatever else this probe depends on. */
static uint64_t digest_inputs(uint64_t digest, const struct subject *subject,
                              const struct probe *probe) {
    if (probe->of_engine && subject->runner->engine_user)
        digest = digest_string(digest, subject->runner->engine_user->id);
    if (probe->tries_users)
        FOR_EACH(runner, subject->world->runners, subject->world->n_runners)
            digest =
                digest_credentials(digest_string(digest, (*runner)->name), &(*runner)->credentials);

    for (enum probe_id id = 0; id < PROBE_COUNT; id++)
        if ((probe->after & BIT(id)) && probe_get(id)->shapes)
            digest = digest * 31 + sample_version(subject_sample(subject, id));
    return digest;
}

static struct sample **own_samples(const struct subject *subject) {
    if (subject->place)
        return subject->place->samples;
    if (subject->runner)
        return subject->runner->samples;
    return subject->gpu ? subject->gpu->samples : subject->world->samples;
}

static void keep_samples(const struct subject *subject, void *userdata) {
    const struct update *update = userdata;
    struct node *node = update->node;
    struct sample **samples = own_samples(subject);
    uint64_t wanted = update->common_probes | find_own_probes(node, subject);
    uint64_t digest = subject->runner ? digest_runner(subject->runner) : DIGEST_START;
    const char *obstacle =
        gpu_find_obstacle(node, subject, (struct disturbance){.kind = DISTURBANCE_PROBE});

    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        const struct probe *probe = probe_get(id);

        if (probe->per != update->per)
            continue;
        samples[id] =
            (wanted & BIT(id)) && !(probe->touches_gpu && obstacle)
                ? sampler_keep(node->sampler, id, subject, digest_inputs(digest, subject, probe))
                : NULL;
    }
}

void samples_update(struct node *node) {
    struct update update = {.node = node, .common_probes = find_common_probes(node)};

    sampler_begin_update(node->sampler);
    for (update.per = PER_NODE; update.per <= PER_PLACE; update.per++)
        world_visit(&node->world, update.per, keep_samples, &update);
    sampler_end_update(node->sampler);
}

struct measurement {
    const struct runner *runner;
    enum depth depth;
    uint64_t since_usec;
    enum probe_id probe;
    bool complete;
};

static bool share_gpus(const struct runner *a, const struct runner *b) {
    for (size_t i = 0; i < GPUS_MAX; i++)
        if (a->scope.touched[i] && b->scope.touched[i])
            return true;
    return false;
}

static bool concerns(const struct measurement *measurement, const struct subject *subject) {
    const struct runner *runner = measurement->runner;

    if (!runner || subject->runner == runner)
        return true;
    if (subject->gpu)
        return runner_uses_gpu(runner, (size_t)(subject->gpu - subject->world->gpus), 0) ||
               (job_pods_need_here(&runner->job_pods) > 0 && runner->job_pods.n_gpus == 0);
    /* Whether VRAM is a live job's depends on the neighbours' jobs too. */
    return !subject->runner ||
           (measurement->probe == PROBE_runner_process && share_gpus(runner, subject->runner));
}

static void measure(const struct subject *subject, void *userdata) {
    struct measurement *measurement = userdata;
    const struct sample *sample = subject_sample(subject, measurement->probe);
    const struct probe *probe = probe_get(measurement->probe);

    if (!sample || !concerns(measurement, subject) ||
        probe->background != (measurement->depth == DEPTH_BACKGROUND))
        return;
    if (measurement->depth == DEPTH_FULL && measurement->probe == PROBE_docker_ping)
        measurement->complete &= sample_renew(sample, measurement->since_usec);
    else if (measurement->depth >= DEPTH_FULL || probe->rounds == 0 ||
             sample_is_our_trouble(sample) ||
             (measurement->depth == DEPTH_AFTER_JOB && !probe->discovers))
        measurement->complete &= sample_refresh(sample, measurement->since_usec);
    else if (sample->started_usec == 0)
        measurement->complete = false;
}

bool node_measure(struct node *node, const struct runner *runner, enum depth depth,
                  uint64_t since_usec) {
    struct measurement measurement = {.runner = runner,
                                      .depth = depth,
                                      .since_usec = since_usec,
                                      .complete = !node->must_reshape};

    for (; measurement.probe < PROBE_COUNT; measurement.probe++)
        world_visit(&node->world, probe_get(measurement.probe)->per, measure, &measurement);
    return measurement.complete;
}

bool node_discover(struct node *node, uint64_t since_usec) {
    bool complete = sample_refresh(node->world.samples[PROBE_listeners], since_usec);

    complete &= sample_refresh(node->world.samples[PROBE_units], since_usec);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        complete &= sample_refresh((*runner)->samples[PROBE_account], 0);
    return complete && !node->must_reshape;
}

struct renewal {
    enum probe_id probe;
    const struct bitset *runners;
    uint64_t since_usec;
};

static void renew(const struct subject *subject, void *userdata) {
    const struct renewal *renewal = userdata;
    const struct runner *runner = subject->runner;

    if (!runner || (bitset_has(renewal->runners, runner->index) && !runner_live_job(runner)))
        sample_refresh(subject_sample(subject, renewal->probe), renewal->since_usec);
}

void node_renew(struct node *node, uint64_t probes, const struct bitset *runners) {
    for (struct renewal renewal = {.runners = runners, .since_usec = now_usec()};
         renewal.probe < PROBE_COUNT; renewal.probe++)
        if (probes & BIT(renewal.probe))
            world_visit(&node->world, probe_get(renewal.probe)->per, renew, &renewal);
    node_wake(node);
}

void node_trace_holders(struct node *node) {
    struct subject subject = subject_of_node(&node->world);
    const struct holder_facts *holders = facts_holders(&subject);
    uint64_t digest = 0;

    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding->measured >= STATUS_WARN && (finding->traits & TRAIT_OF_VRAM))
            digest = DIGEST_START;
    if (!digest || !holders)
        return;
    FOR_EACH(holding, holders->holdings, holders->count)
        if (holding->worker.pid == 0)
            digest = digest_bytes(digest, &holding->process, sizeof(holding->process));
    if (digest == node->traced_holders)
        return;
    node->traced_holders = digest;
    sample_refresh(node->world.samples[PROBE_strays], node->now.usec);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        sample_refresh((*runner)->samples[PROBE_containers], node->now.usec);
}

void finding_visit_samples(struct node *node, const struct finding *finding,
                           void (*visit)(const struct sample *, uint64_t *), uint64_t *userdata) {
    if (finding->origin >= node->n_origins || finding->needs_no_sample)
        return;

    const struct origin *origin = &node->origins[finding->origin];
    const struct check *check = check_get(origin->check);
    struct world *world = &node->world;

    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        if (!((check->needs | check->uses) & BIT(id)))
            continue;

        const struct sample *own = subject_sample(&origin->subject, id);
        if (own) {
            visit(own, userdata);
            continue;
        }
        /* A check may look at the samples of other subjects than its own. */
        FOR_EACH(gpu, world->gpus, world->n_gpus)
            if (gpu->samples[id] && (!*finding->gpu || streq(finding->gpu, gpu->address)))
                visit(gpu->samples[id], userdata);
        FOR_EACH(runner, world->runners, world->n_runners)
            if ((*runner)->samples[id] && finding_touches(world, finding, *runner))
                visit((*runner)->samples[id], userdata);
    }
}

static void request_sample(const struct sample *sample, uint64_t *since_usec) {
    sample_refresh(sample, *since_usec);
}

void node_recheck(struct node *node, const struct finding *finding, uint64_t since_usec) {
    if (since_usec > node->now.usec)
        node_wake_at(node, since_usec);
    else
        finding_visit_samples(node, finding, request_sample, &since_usec);
}
