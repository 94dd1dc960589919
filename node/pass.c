#include "node/pass.h"

#include "common/decode.h"
#include "common/timer.h"
#include "node/compute/container-tests.h"
#include "node/compute/schedule.h"
#include "node/gpu-use/sites.h"
#include "node/judge.h"
#include "node/policy/remember.h"
#include "node/private.h"
#include "node/saved.h"
#include "node/world/discovery.h"
#include "node/world/inventory.h"
#include "node/world/places.h"
#include "node/world/samples.h"

/* The node is ready after this long at the latest, so that a hung probe does not hold up the boot.
 */
#define READY_LIMIT_USEC USEC_PER_SEC
/* Each new connection is a slight risk of undoing a stop of Docker, so rounds seldom make one. */
#define RECONNECT_ROUNDS 6
#define RECONNECT_PAUSE_USEC (10 * USEC_PER_SEC)
/* How often a fault is measured while a runner is out for it. */
#define OUTAGE_PACE_USEC USEC_PER_SEC

/* A node, with the timing of its passes and rounds, which no other module needs. */
struct timed_node {
    struct node node; /* first, so that a node leads here */
    sd_event_source *timer, *round_timer;
    uint64_t n_rounds, ready_by_usec;
    bool has_put_off_probes; /* the last pass could not start them, since the world had changed */
};

static struct timed_node *timing_of(struct node *node) {
    return (struct timed_node *)node;
}

/* A held node is drained once all its runners are out. Until then its GPUs are still measured,
 * since a job that was on its way must be checked. */
static void note_drained(struct node *node) {
    bool has_work = false;

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        has_work |= (*runner)->settings.runner.enrolled && !(*runner)->is_held_out;
    node->is_drained = node->world.hold.is_set && (node->is_drained || !has_work);
}

/* No GPU is touched on a drained node, unless an operator tests it, or during a recovery. */
static bool must_pause(struct node *node) {
    note_drained(node);
    return (node->is_drained && !node->tester.operator_test && node->tester.n_runs == 0) ||
           node->recovery_needs == RECOVERY_NEEDS_GPUS_LEFT_ALONE;
}

static void reshape(struct node *node) {
    struct world *world = &node->world;

    node->must_reshape = false;
    node->paused = must_pause(node);

    node->n_reshapes++;
    inventory_update(world);
    /* The driver may be reloaded under a hold, and its GPUs then come back one by one. */
    if (node->paused)
        FOR_EACH(gpu, world->gpus, world->n_gpus)
            gpu->seen = false;
    runners_update(node);
    places_update(node, NULL);
    sites_update(node);
    samples_update(node);
}

struct round {
    uint64_t number, since_usec;
    enum probe_id probe;
};

static bool is_busy(const struct subject *subject) {
    return subject->gpu ? !gpu_is_idle(subject->world, subject->gpu)
                        : runner_live_job(subject->runner) != NULL;
}

static void request_round(const struct subject *subject, void *userdata) {
    const struct round *round = userdata;
    const struct probe *probe = probe_get(round->probe);
    const struct sample *sample = subject_sample(subject, round->probe);
    bool is_due = round->number % MAX(probe->rounds, 1) == 0;
    uint64_t reconnect_rounds = MAX(
        RECONNECT_ROUNDS, RECONNECT_PAUSE_USEC / subject->world->settings->daemon.interval_usec);

    if (!is_due && !(sample && sample_is_our_trouble(sample)))
        return;
    if (probe->idle_only && is_busy(subject))
        return;
    if (round->probe == PROBE_docker_ping && round->number % reconnect_rounds == 0)
        sample_renew(sample, round->since_usec);
    else
        sample_refresh(sample, round->since_usec);
}

/* Starts a round's probes. Their results ask for a pass, so the round asks for one only if it has
 * started nothing. */
static int on_round(sd_event_source *source, uint64_t usec, void *userdata) {
    struct node *node = userdata;
    struct round round = {.number = ++timing_of(node)->n_rounds, .since_usec = now_usec()};

    for (; round.probe < PROBE_COUNT; round.probe++)
        world_visit(&node->world, probe_get(round.probe)->per, request_round, &round);
    if (sd_event_source_get_enabled(node->pass_source, NULL) <= 0 &&
        (node->must_reshape || !sampler_run(node->sampler, FOR_ROUND)))
        node_wake(node);
    return timer_set(node->event, &timing_of(node)->round_timer,
                     round.since_usec + node->world.settings->daemon.interval_usec, on_round, node);
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    node_wake(userdata);
    return 0;
}

/* Nothing signals the end of most faults, such as heat or leaked VRAM, and a runner should not stay
 * out for a whole interval longer. A GPU that a job is using is left to the rounds. */
static bool is_end_awaited(const struct world *world, const struct finding *finding) {
    bool keeps_runner_out = false;

    if (finding->status != STATUS_FAIL || finding->measured != STATUS_FAIL || !finding->may_pass ||
        finding->latched || finding->costly || finding->needs_no_sample)
        return false;
    FOR_EACH_BIT(index, &finding->runners) {
        const struct runner *runner = world->runners[index];

        if (!runner_live_job(runner))
            keeps_runner_out |= runner->placement.side == SIDE_OUT && !runner->placement.hold;
        else if (finding->traits & TRAIT_OF_GPUS)
            return false;
    }
    return keeps_runner_out;
}

static void judge(struct node *node) {
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        if ((check_get(id)->traits & TRAIT_KERNEL_LOG) &&
            check_is_selected(node, id, node->world.settings))
            kernel_log_update(&node->kernel_log);
    node->kernel_log.changed |= mark_events_of_jobs(&node->world);
    node_judge(node);
    FOR_EACH(finding, node->findings.items, node->findings.count) {
        node_recheck(node, finding, finding->recheck_usec);
        if (node->options.periodic && is_end_awaited(&node->world, finding))
            node_recheck(node, finding, finding->sampled_usec + OUTAGE_PACE_USEC);
    }
    node_trace_holders(node);
    container_tests_run(node);
    sites_run(node);
    tester_run(node);
}

static void start_probes(struct node *node) {
    /* A child must not start from a world that is out of date. The next pass follows at once. */
    timing_of(node)->has_put_off_probes = node->must_reshape;
    if (!node->must_reshape)
        sampler_run(node->sampler, node->options.periodic ? FOR_REQUEST : FOR_SURVEY);
}

static void update_world(struct node *node) {
    node->now = moment_now();
    if (sampler_take_reshape(node->sampler) || node->must_reshape ||
        must_pause(node) != node->paused)
        reshape(node);
}

static int on_pass(sd_event_source *source, void *userdata) {
    struct node *node = userdata;

    node->wake_usec = USEC_NEVER;
    update_world(node);
    /* A hook may be waiting for these probes, so they run beside the rest of this pass. Starting
     * them can bring in samples, and they must not count as having begun after this pass did. */
    if (timing_of(node)->has_put_off_probes) {
        start_probes(node);
        update_world(node);
    }
    identities_update(node);
    if (!node->is_ready)
        node->is_ready = node_measure(node, NULL, DEPTH_FULL, 0) ||
                         node_has_reached(node, timing_of(node)->ready_by_usec);
    judge(node);
    node->options.on_pass(node->options.userdata);
    start_probes(node);
    return timer_set(node->event, &timing_of(node)->timer, node->wake_usec, on_timer, node);
}

static void on_news(void *userdata) {
    node_wake(userdata);
}

static void take_config(struct node *node, struct config *config) {
    node->config = config;
    node->world.settings = &config->settings;
    node->world.secrets = config->secrets;
    node->world.n_secrets = config->n_secrets;
}

int node_new(sd_event *event, struct config *config, const struct node_options *options,
             struct node **ret) {
    _cleanup_(node_freep) struct node *node = xcalloc(1, sizeof(struct timed_node));

    node->event = event;
    node->options = *options;
    take_config(node, config);
    node->world.sysroot = options->sysroot;
    node->world.is_periodic = options->periodic;
    node->world.ledger = &node->ledger;
    kernel_log_init(&node->kernel_log, &node->world, event, options->periodic, on_news, node);
    node->kernel_log.transcript = options->kernel_transcript;
    node->must_reshape = true;
    node->run_pass = on_pass;
    timing_of(node)->ready_by_usec = now_usec() + READY_LIMIT_USEC;

    int r = decode_init()
                ?: sampler_new(event, options->sysroot, options->recording_path, on_news, node,
                               &node->sampler);
    if (r >= 0)
        r = sd_event_add_defer(event, &node->pass_source, on_pass, node);
    if (r >= 0 && options->periodic)
        r = timer_set(event, &timing_of(node)->round_timer,
                      now_usec() + config->settings.daemon.interval_usec, on_round, node);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(node);
    return 0;
}

void node_free(struct node *node) {
    if (!node)
        return;
    sampler_free(node->sampler);
    container_tests_done(node);
    sites_done(node);
    tester_done(node);
    kernel_log_done(&node->kernel_log);
    identities_done(node);
    ledger_done(&node->ledger);
    fields_release(job_memory_fields, &node->world.memory);
    hardware_json_free(node->hardware_json);
    sd_event_source_disable_unref(node->pass_source);
    sd_event_source_disable_unref(timing_of(node)->timer);
    sd_event_source_disable_unref(timing_of(node)->round_timer);
    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners)
        runner_free(*runner);
    free(node->world.all_runners);
    FOR_EACH(hold, node->world.gpu_holds, node->world.n_gpu_holds)
        free(*hold);
    free(node->world.gpu_holds);
    free(node->world.places.items);
    findings_done(&node->findings);
    free(node->origins);
    free(node->pod_waiters);
    policy_done(&node->policy);
    config_free(node->config);
    free(node);
}

void node_refresh(struct node *node) {
    node->now = moment_now();
    reshape(node);
    node_judge(node);
    node_wake(node);
}

void node_set_config(struct node *node, struct config *config) {
    /* The old config is freed last, when the refresh has left nothing that points into it. */
    _cleanup_(config_freep) struct config *old = node->config;

    take_config(node, config);
    if (node->options.periodic)
        timer_set(node->event, &timing_of(node)->round_timer, now_usec(), on_round, node);
    node_refresh(node);
    node_measure(node, NULL, DEPTH_FULL, node->now.usec);
}

/* Site commands are left as they are, since a change to them would end their processes. */
void node_suppose_config(struct node *node, struct config *config) {
    take_config(node, config);
    inventory_update(&node->world);
    runners_update(node);
    places_update(node, NULL);
    samples_update(node);
    node_judge(node);
}
