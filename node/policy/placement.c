#include "node/policy/placement.h"

#include "node/policy/verdict.h"

static struct placement find_deserved(const struct placement_query *query) {
    const struct standing *standing = query->standing;
    uint64_t limit_usec = standing->since_usec + query->settings->daemon.unknown_limit_usec;
    bool is_unknown = standing->verdict == VERDICT_UNKNOWN && !standing->in_doubt &&
                      query->settings->daemon.on_unknown == ON_UNKNOWN_WITHDRAW;

    if (query->own_hold->is_set || query->node_hold->is_set)
        return (struct placement){.deserved = SIDE_OUT,
                                  .reason = REASON_HOLD,
                                  .hold =
                                      query->own_hold->is_set ? query->own_hold : query->node_hold};
    if (standing->verdict == VERDICT_UNHEALTHY)
        return (struct placement){.deserved = SIDE_OUT, .reason = REASON_FAULT};
    /* Our own troubles take no runner out, however long they last. */
    if (is_unknown && !standing->blind && query->now_usec >= limit_usec)
        return (struct placement){.deserved = SIDE_OUT, .reason = REASON_UNKNOWN};
    if (query->is_recovering)
        return (struct placement){.deserved = SIDE_OUT, .reason = REASON_RECOVERY};
    if (standing->in_doubt)
        return (struct placement){.deserved = SIDE_AS_IS, .reason = REASON_DOUBT};
    if (is_unknown)
        return (struct placement){.deserved = SIDE_AS_IS,
                                  .reason = REASON_UNKNOWN,
                                  .review_usec = standing->blind ? 0 : limit_usec};
    if (!query->is_known)
        return (struct placement){.deserved = SIDE_AS_IS, .reason = REASON_UNSEEN};
    if (standing->awaits_test)
        return (struct placement){.deserved = SIDE_AS_IS, .reason = REASON_TEST};
    return (struct placement){.deserved = SIDE_IN, .reason = REASON_HEALTHY};
}

struct placement placement_decide(const struct placement_query *query) {
    struct placement placement = find_deserved(query);
    bool is_enforced = query->is_enrolled && (placement.hold || query->is_resetting ||
                                              query->settings->daemon.mode == MODE_ENFORCE);

    placement.side = is_enforced ? placement.deserved : SIDE_IN;
    placement.review_usec = placement.review_usec ?: USEC_NEVER;
    return placement;
}

static const struct hold *find_own_hold(const struct world *world, const struct runner *runner) {
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if (!runner->hold.is_set && gpu_hold_touches(world, *hold, runner))
            return *hold;
    return &runner->hold;
}

static void place_node(const struct placement_pass *pass) {
    standing_update(pass->standing, pass->findings, pass->now);
    *pass->placement = placement_decide(&(struct placement_query){
        .standing = pass->standing,
        .own_hold = &pass->world->hold,
        .node_hold = &pass->world->hold,
        .settings = pass->world->settings,
        .is_enrolled = true,
        .is_known = true,
        .is_recovering = pass->is_recovering,
        .is_resetting = pass->is_resetting,
        .now_usec = pass->now.usec,
    });
}

static void place_runner(const struct placement_pass *pass, struct runner *runner) {
    runner->placement = placement_decide(&(struct placement_query){
        .standing = &runner->standing,
        .own_hold = find_own_hold(pass->world, runner),
        .node_hold = &pass->world->hold,
        .settings = &runner->settings,
        .is_enrolled = runner->settings.runner.enrolled,
        .is_known = runner->is_known,
        .is_recovering = pass->is_recovering,
        .is_resetting = pass->is_resetting,
        .now_usec = pass->now.usec,
    });
    runner->is_latched = runner->standing.has_latch;

    if (!runner->stopped_by_us || runner->placement.hold ||
        runner->standing.verdict == VERDICT_UNHEALTHY)
        runner->fit_since_usec = 0;
    else if (!runner->fit_since_usec)
        runner->fit_since_usec = pass->now.usec;
}

static const char *find_test_spoiler(const struct finding *finding) {
    if (!(finding->traits & TRAIT_OF_GPUS) || finding->invites_test ||
        streq(finding->check, check_name(CHECK_gpu_compute)))
        return NULL;
    if (finding->pending)
        return "it is being measured";
    return finding->measured == STATUS_FAIL ? "it has another fault" : NULL;
}

static void place_gpu(const struct placement_pass *pass, struct gpu *gpu) {
    const struct world *world = pass->world;
    bool is_held = world->hold.is_set || world_find_gpu_hold(world, gpu->address);
    bool is_enforced = world->settings->daemon.mode == MODE_ENFORCE;
    bool awaits_test = false;

    gpu->has_fault = gpu->has_failed_test = false;
    gpu->test_spoiler = NULL;
    FOR_EACH(finding, pass->findings->items, pass->findings->count) {
        if (streq(finding->gpu, gpu->address))
            gpu->has_failed_test |= finding->tested_usec && finding->status == STATUS_FAIL;
        if (!finding_is_of_gpu(finding, gpu->address))
            continue;
        gpu->has_fault |= finding->status == STATUS_FAIL;
        gpu->test_spoiler = gpu->test_spoiler ?: find_test_spoiler(finding);
        awaits_test |= finding->delays_return && !finding->overruled;
    }
    gpu->is_out = is_held || gpu->has_fault || awaits_test || pass->is_recovering;
    gpu->is_kept_from_pods =
        is_held || pass->is_resetting || (is_enforced && (gpu->is_out || gpu->excused));
}

/* The GPUs that a failure is about, as a mask. A fault of the node has all bits. */
static uint64_t gpus_of_finding(const struct world *world, const struct finding *finding) {
    int gpu = world_find_gpu(world, finding->gpu);

    return gpu >= 0 ? BIT(gpu) : UINT64_MAX;
}

/* A fault that no longer shows keeps a taint, but begins none. AMD's operator would unload a driver
 * that it has just loaded. */
static bool calls_for_taint(const struct world *world, const struct finding *finding) {
    bool is_ending =
        finding->measured < STATUS_UNKNOWN && (!finding->latched || finding->is_mending);

    return finding->status == STATUS_FAIL && !finding->runner && !finding->is_of_held_gpu &&
           (!is_ending || world->cluster.is_tainted);
}

/* The GPUs that are to get no new pod, for a fault or, where nothing withholds them, for a hold. */
static uint64_t find_unfit_gpus(const struct placement_pass *pass) {
    const struct world *world = pass->world;
    uint64_t gpus = 0;

    FOR_EACH(finding, pass->findings->items, pass->findings->count)
        if (pass->placement->side == SIDE_OUT && calls_for_taint(world, finding))
            gpus |= gpus_of_finding(world, finding);
    for (size_t i = 0; i < world->n_gpus && !world->cluster.is_polled; i++)
        if (!world->gpus[i].excused && world_find_gpu_hold(world, world->gpus[i].address))
            gpus |= BIT(i);
    return gpus;
}

/* A pod may be what loads the driver, and our taint would shut it out. But a device plugin without
 * a pulse goes on offering GPUs that have gone, and then only the taint keeps pods away. */
static bool must_admit_loader(const struct world *world) {
    return world_lacks_driver(world) && !world->cluster.offers_gpus;
}

/* A fault of one runner is no reason to keep every pod away. While the device plugin withholds
 * failed GPUs, all must fail before the node is tainted. */
static bool deserves_taint(const struct placement_pass *pass) {
    const struct world *world = pass->world;
    size_t n_unfit = (size_t)__builtin_popcountll(find_unfit_gpus(pass));
    size_t limit = world->cluster.is_polled ? GPUS_MAX : world->settings->kubernetes.taint_gpus;
    bool is_drained = pass->is_recovering && pass->placement->side == SIDE_OUT;

    if (!world->settings->kubernetes.taint)
        return false;
    if (pass->placement->hold)
        return true;
    if (must_admit_loader(world))
        return is_drained && !world->cluster.is_after_action;
    return is_drained || (n_unfit > 0 && n_unfit >= MIN(limit, world_count_live_gpus(world)));
}

static enum condition_state find_condition_state(const struct world *world,
                                                 const struct finding *cause) {
    if (world->hold.is_set)
        return CONDITION_HELD;
    if (cause)
        return cause->status == STATUS_FAIL ? CONDITION_UNHEALTHY : CONDITION_NOT_MEASURED;
    return world->cluster.is_braked ? CONDITION_BRAKED : CONDITION_HEALTHY;
}

static struct condition decide_condition(const struct placement_pass *pass) {
    const struct world *world = pass->world;
    struct standing own = verdict_decide(pass->findings, NULL, VIEW_NODE_ONLY);
    struct condition condition = {
        .state = find_condition_state(world, own.cause),
        .cause = own.cause,
        .in_doubt = own.in_doubt,
    };

    FOR_EACH(finding, pass->findings->items, pass->findings->count) {
        if (finding->is_braked && !condition.braked)
            condition.braked = finding;
        if (finding->runner)
            continue;
        condition.in_doubt |= finding->costly && finding_is_suspect(finding);
        if (finding->is_of_held_gpu)
            continue;
        condition.asks_brake |= finding->status == STATUS_FAIL || finding->is_braked;
        if (finding->status == STATUS_FAIL)
            condition.failed_gpus |= gpus_of_finding(world, finding);
    }
    /* A latch or a hold keeps the node out, however many other nodes are. */
    if (own.latch || world->hold.is_set)
        condition.asks_brake = false;
    condition.deserves_taint = deserves_taint(pass);
    return condition;
}

uint64_t placement_update(const struct placement_pass *pass) {
    struct world *world = pass->world;

    place_node(pass);
    world->cluster.condition = decide_condition(pass);
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        place_gpu(pass, gpu);

    standings_update(world->runners, world->n_runners, pass->findings, pass->now);
    uint64_t review_usec = pass->placement->review_usec;
    FOR_EACH(runner, world->runners, world->n_runners) {
        place_runner(pass, *runner);
        review_usec = MIN(review_usec, (*runner)->placement.review_usec);
    }
    return review_usec;
}

bool placement_wants_taint(const struct world *world, bool is_tainted) {
    return world->cluster.condition.deserves_taint ||
           (is_tainted && world->settings->kubernetes.taint && !must_admit_loader(world) &&
            world->settings->daemon.mode == MODE_ENFORCE && testing_holds_fit_gpu(&world->compute));
}

static char *explain_hold(const struct hold *hold) {
    return xasprintf("%s%s is held%s%s", *hold->gpu ? "its GPU " : "it", hold->gpu,
                     *hold->reason ? ": " : "", hold->reason);
}

char *placement_explain(const struct placement *placement, const struct standing *standing) {
    if (placement->hold)
        return explain_hold(placement->hold);
    if (standing->cause)
        return finding_describe(standing->cause);
    if (placement->reason == REASON_RECOVERY)
        return xstrdup("the node is being recovered");
    if (placement->reason == REASON_TEST)
        return xstrdup("a test must pass first");
    return xstrdup("it is being measured");
}

static struct obstacle obstacle_of_hold(const struct hold *hold, const char *of) {
    return (struct obstacle){.kind = "hold",
                             .of = of,
                             .cause = explain_hold(hold),
                             .gpu = *hold->gpu ? hold->gpu : NULL};
}

static struct obstacle obstacle_of_latch(const struct finding *finding) {
    return (struct obstacle){.kind = "latch",
                             .of = finding->check,
                             .cause = finding_describe(finding),
                             .gpu = *finding->gpu ? finding->gpu : NULL,
                             .partitions = finding->partitions};
}

struct obstacle *placement_list_obstacles(const struct world *world,
                                          const struct findings *findings,
                                          const struct runner *runner, size_t *ret_count) {
    struct obstacle *obstacles = NULL;
    size_t count = 0;

    if (runner && runner->hold.is_set)
        *ARRAY_APPEND(obstacles, count) = obstacle_of_hold(&runner->hold, runner->name);
    if (world->hold.is_set)
        *ARRAY_APPEND(obstacles, count) = obstacle_of_hold(&world->hold, "");
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if (runner && gpu_hold_touches(world, *hold, runner))
            *ARRAY_APPEND(obstacles, count) = obstacle_of_hold(*hold, (*hold)->gpu);
    FOR_EACH(finding, findings->items, findings->count)
        if (runner && runner_is_enforced(runner) && finding->latched &&
            finding->status == STATUS_FAIL && finding_counts_against(finding, runner))
            *ARRAY_APPEND(obstacles, count) = obstacle_of_latch(finding);
    *ret_count = count;
    return obstacles;
}

struct obstacle *placement_list_pod_obstacles(const struct world *world,
                                              const struct findings *findings, size_t *ret_count) {
    struct obstacle *obstacles = placement_list_obstacles(world, findings, NULL, ret_count);

    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if ((*hold)->is_set)
            *ARRAY_APPEND(obstacles, *ret_count) = obstacle_of_hold(*hold, (*hold)->gpu);
    FOR_EACH(finding, findings->items, findings->count)
        if (world->settings->daemon.mode == MODE_ENFORCE && finding->latched &&
            finding->status == STATUS_FAIL && !finding->runner)
            *ARRAY_APPEND(obstacles, *ret_count) = obstacle_of_latch(finding);
    return obstacles;
}
