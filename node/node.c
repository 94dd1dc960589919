#include "common/timer.h"
#include "node/inventory.h"
#include "node/sites.h"
#include "node/steps.h"

#define RUNNERS_PER_TURN 8

static void reshape(struct node *node) {
    struct world *world = &node->world;

    node->must_reshape = false;
    node->n_reshapes++;
    inventory_update(world);
    /* The driver may be reloaded under a hold, and its GPUs then come back one by one. */
    FOR_EACH(gpu, world->gpus, node->paused ? world->n_gpus : 0)
        gpu->seen = false;
    runners_update(node);
    places_update(node, NULL);
    sites_update(node);
    samples_update(node);
}

struct round {
    const struct node *node;
    uint64_t number;
    enum probe_id probe;
};

static bool takes_part(const struct round *round, const struct subject *subject) {
    const struct probe *probe = probe_get(round->probe);
    size_t n_turns = howmany(subject->world->n_runners, RUNNERS_PER_TURN);

    if (probe->idle_only && subject->runner->phase != JOB_NONE)
        return false;
    return !probe->crowded || (size_t)node_runner_index(round->node, subject->runner) % n_turns ==
                                  round->number / probe->rounds % n_turns;
}

static void request_round(const struct subject *subject, void *userdata) {
    const struct round *round = userdata;
    const struct probe *probe = probe_get(round->probe);
    const struct sample *sample = subject_sample(subject, round->probe);
    bool is_due = round->number % MAX(probe->rounds, 1) == 0;

    if ((is_due || (sample && sample_is_our_trouble(sample))) && takes_part(round, subject))
        sample_refresh(sample, round->node->now.usec);
}

static void start_round(struct node *node) {
    struct round round = {node, ++node->n_rounds};

    for (; round.probe < PROBE_COUNT; round.probe++)
        world_visit(&node->world, probe_get(round.probe)->per, request_round, &round);
    node->next_round_usec = node->now.usec + node->world.settings->daemon.interval_usec;
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    node_wake(userdata);
    return 0;
}

static void judge(struct node *node) {
    node->must_judge = false;
    if (check_is_selected(node, CHECK_gpu_kernel, node->world.settings))
        kernel_log_update(&node->kernel_log);
    node_judge(node);
    FOR_EACH(finding, node->findings.items, node->findings.count)
        node_recheck(node, finding, finding->recheck_usec);
    node_trace_holders(node);
    sites_run(node);
    node->judge_usec = node->wake_usec;
}

static int on_pass(sd_event_source *source, void *userdata) {
    struct node *node = userdata;
    bool paused = node->resting || policy_find_hold(&node->policy, ""), hurried = node->hurried;
    enum news news = sampler_take_news(node->sampler);
    bool reshapes = node->must_reshape || news == NEWS_SHAPE || paused != node->paused;

    node->now = moment_now();
    node->wake_usec = USEC_NEVER;
    node->hurried = false;
    node->must_judge |= reshapes || news != NEWS_NONE || node->now.usec >= node->judge_usec;
    if (reshapes) {
        node->paused = paused;
        reshape(node);
    }
    if (node->options.periodic) {
        if (node->now.usec >= node->next_round_usec)
            start_round(node);
        node_wake_at(node, node->next_round_usec);
    }
    /* A hook or `check` may be waiting for probes that the last pass had to hold back. Until they
     * answer, the CPU is theirs. */
    if (reshapes && sampler_run(node->sampler) &&
        ((hurried && news == NEWS_NONE) || !node->options.periodic))
        return 0;

    if (node->must_judge)
        judge(node);
    node_wake_at(node, node->judge_usec);
    node->options.on_pass(node->options.userdata);

    /* Children must not start from a world that is known to be out of date. */
    if (!node->must_reshape)
        sampler_run(node->sampler);
    return timer_set(node->event, &node->timer, node->wake_usec, on_timer, node);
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
    _cleanup_(node_freep) struct node *node = xcalloc(1, sizeof(*node));

    node->event = event;
    node->options = *options;
    take_config(node, config);
    node->world.sysroot = options->sysroot;
    node->world.ledger = &node->ledger;
    kernel_log_init(&node->kernel_log, &node->world, event, options->periodic, on_news, node);
    node->must_reshape = true;

    int r = sampler_new(event, options->sysroot, options->recording_path, on_news, node,
                        &node->sampler);
    if (r >= 0)
        r = sd_event_add_defer(event, &node->pass_source, on_pass, node);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(node);
    return 0;
}

void node_free(struct node *node) {
    if (!node)
        return;
    sampler_free(node->sampler);
    sites_done(node);
    kernel_log_done(&node->kernel_log);
    ledger_done(&node->ledger);
    json_decref(node->saved);
    sd_event_source_disable_unref(node->pass_source);
    sd_event_source_disable_unref(node->timer);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        runner_free(*runner);
    free(node->world.places.items);
    findings_done(&node->findings);
    free(node->origins);
    free(node->pod_waiters);
    policy_done(&node->policy);
    config_free(node->config);
    free(node);
}

void node_set_config(struct node *node, struct config *config) {
    struct config *old = node->config;

    take_config(node, config);
    node->now = moment_now();
    node->next_round_usec = 0;
    /* Nothing may be left pointing into the old one. */
    reshape(node);
    node_judge(node);
    config_free(old);
    node_measure(node, NULL, DEPTH_FULL, node->now.usec);
    node_wake(node);
}

void node_wake(struct node *node) {
    node->must_judge = true;
    node_wake_for_request(node);
}

/* sd-event serves first what has been pending longest, and a deferred source is so from its making.
 * If one were reused, slow passes and their children's exits would starve the socket and signals.
 */
void node_wake_for_request(struct node *node) {
    sd_event_source *old = node->pass_source;

    if (sd_event_source_get_enabled(old, NULL) > 0)
        return;
    if (sd_event_add_defer(node->event, &node->pass_source, on_pass, node) >= 0)
        sd_event_source_unref(old);
    else
        sd_event_source_set_enabled(old, SD_EVENT_ONESHOT);
}

void node_reshape(struct node *node) {
    node->must_reshape = true;
    node_wake(node);
}

void node_wake_at(struct node *node, uint64_t usec) {
    node->wake_usec = MIN(node->wake_usec, usec);
}

struct runner *node_find_runner(const struct node *node, const char *name) {
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (streq((*runner)->name, name))
            return *runner;
    return NULL;
}

int node_runner_index(const struct node *node, const struct runner *runner) {
    for (size_t i = 0; i < node->world.n_runners; i++)
        if (node->world.runners[i] == runner)
            return (int)i;
    return -1;
}

const struct standing *node_standing(const struct node *node, const struct runner *runner) {
    return runner ? &watched_of(runner)->standing : &node->standing;
}

const struct finding *node_cause(const struct node *node, const struct runner *runner) {
    enum verdict verdict = node_standing(node, runner)->verdict;
    int index = node_runner_index(node, runner);

    FOR_EACH(finding, node->findings.items, verdict == VERDICT_HEALTHY ? 0 : node->findings.count)
        if (finding_verdict(finding) == verdict &&
            (index < 0 || bitset_has(&finding->runners, (size_t)index)))
            return finding;
    return NULL;
}
