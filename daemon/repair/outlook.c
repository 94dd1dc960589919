#include "daemon/repair/outlook.h"

#include <inttypes.h>

#include "checks/gpu/activity.h"
#include "daemon/repair/machine.h"
#include "node/gpu-use/disturbance.h"

/* A repair's lines are saved, so a list within them ends after this many. */
#define LISTED_MAX 8

const char *const repair_action_names[] = {
    [REPAIR_NOTHING] = "nothing",
    [REPAIR_RESET] = "reset",
    [REPAIR_REBOOT] = "reboot",
    [REPAIR_COMMAND] = "command",
};

const char obstacle_mode[] = "runner-health is in observe mode or warn mode";

static const char *find_reset_obstacle(const struct world *world, const struct gpu *gpu,
                                       const struct tried *tried) {
    if (string_list_has(&tried->reset_gpus, gpu->address))
        return "a reset has been tried already";
    return machine_find_reset_obstacle(world, gpu);
}

struct repair_plan outlook_plan(struct node *node, const struct repair_terms *terms,
                                const struct tried *tried) {
    const struct world *world = node_world(node);
    struct repair_query query = {
        .world = world, .findings = node_findings(node), .gpu = terms->gpu};
    struct repair_plan plan = repair_plan(&query);

    /* This runs in every pass, so the machine is looked at only once there is a fault. */
    if (!plan.fault)
        return plan;
    for (size_t i = 0; terms->may_reset && i < world->n_gpus; i++)
        if (!find_reset_obstacle(world, &world->gpus[i], tried))
            query.resettable |= BIT(i);
    query.may_reboot = terms->may_reboot && !tried->reboot && !machine_find_reboot_obstacle(world);
    query.may_run_command = !terms->is_attended && *world->settings->recovery.command;
    return repair_plan(&query);
}

static bool pods_have_sound_gpu(const struct world *world) {
    FOR_EACH(logical, world->live.nodes, world->live.count) {
        int index = world_find_gpu(world, logical->address);

        if ((index < 0 || !world->gpus[index].has_fault) &&
            pods_find_owner(last_pods(world), logical))
            return true;
    }
    return pods_have_unknown_claim(last_pods(world));
}

static bool can_withdraw(const struct runner *runner) {
    const struct settings *settings = &runner->settings;

    if (*runner->pod)
        return settings->kubernetes.enabled && settings->kubernetes.remove_idle;
    return settings->runner.enrolled && settings->local.enabled;
}

const char *outlook_find_obstacle(struct node *node, enum repair_action action) {
    struct world *world = node_world(node);
    struct subject subject = subject_of_node(world);
    bool may_drain = action != REPAIR_COMMAND || world->settings->recovery.drain;

    if (gpu_find_obstacle(node, &subject, (struct disturbance){.kind = DISTURBANCE_RESET}) ==
        obstacle_hold)
        return obstacle_hold;

    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        if (!can_withdraw(runner) && (runner->listener.pid > 0 || runner_live_job(runner)))
            return "a runner that we may not stop is running";
        if (runner->settings.runner.enrolled && !may_drain &&
            (runner->placement.deserved != SIDE_OUT || runner->placement.reason == REASON_RECOVERY))
            return "a runner is still in service, and [recovery] drain is no";
    }
    if (!may_drain && pods_have_sound_gpu(world))
        return "a pod has a GPU that works, and [recovery] drain is no";
    return world->settings->daemon.mode != MODE_ENFORCE ? obstacle_mode : NULL;
}

bool outlook_covers_tuning(const struct repair_terms *terms, const char *address) {
    return terms->is_attended && (!*terms->gpu || streq(terms->gpu, address));
}

/* Returns whether a setting of the GPU is wrong, and sets *ret_obstacle to why it must stay so. */
static bool find_tuning(struct node *node, const struct repair_terms *terms, struct gpu *gpu,
                        struct tuning_change *ret, const char **ret_obstacle) {
    struct subject subject = subject_of_gpu(node_world(node), gpu);

    if (!outlook_covers_tuning(terms, gpu->address) || !tuning_find_change(node, &subject, ret))
        return false;
    *ret_obstacle =
        gpu_find_obstacle(node, &subject, (struct disturbance){.kind = DISTURBANCE_TUNING});
    return true;
}

size_t outlook_find_tunings(struct node *node, const struct repair_terms *terms,
                            struct tuning_change ret[static GPUS_MAX]) {
    struct world *world = node_world(node);
    const char *obstacle;
    size_t count = 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (find_tuning(node, terms, gpu, &ret[count], &obstacle) && !obstacle)
            count++;
    return count;
}

char *outlook_list_gpus(const struct world *world, uint64_t gpus) {
    _cleanup_text_ struct text text = {0};

    for (size_t i = 0; i < world->n_gpus; i++)
        if (gpus & BIT(i))
            text_join(&text, " ", "%s", world->gpus[i].address);
    return xstrdup(text_string(&text));
}

static void describe_tunings(struct node *node, const struct repair_terms *terms,
                             struct string_list *lines) {
    struct world *world = node_world(node);
    struct tuning_change change;
    const char *obstacle;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        if (!find_tuning(node, terms, gpu, &change, &obstacle))
            continue;
        _cleanup_free_ char *words = tuning_describe(&change);

        if (obstacle)
            string_list_addf(lines, "Plan: leave the %s, since %s.", words, obstacle);
        else
            string_list_addf(lines, "Plan: restore the %s.", words);
    }
}

static void name_holders(struct world *world, struct string_list *lines) {
    struct subject subject = subject_of_node(world);
    size_t limit = lines->count + LISTED_MAX;
    int64_t named = 0;

    FOR_EACH_HOLDING(holding, &subject) {
        if (!holding_forbids_reset(holding) || holding->worker.pid > 0 || holding->is_our_test ||
            holding->process.pid == named || lines->count >= limit)
            continue;
        named = holding->process.pid;
        string_list_addf(lines, "Plan: wait for pid %" PRId64 " (%s), which uses a GPU, to end.",
                         named, holding->name);
    }
}

void outlook_describe_plan(struct node *node, const struct repair_terms *terms,
                           const struct tried *tried, struct string_list *lines) {
    struct world *world = node_world(node);
    struct repair_plan plan = outlook_plan(node, terms, tried);

    describe_tunings(node, terms, lines);
    if (plan.action == REPAIR_NOTHING)
        return;
    _cleanup_free_ char *cause = finding_describe(plan.fault);

    string_list_addf(lines, "Fault: %s", cause);
    string_list_addf(lines, "Plan: drain the node, and let its jobs finish.");
    name_holders(world, lines);
    string_list_addf(lines, "Plan: save the evidence.");

    uint64_t firsts = plan.action == REPAIR_RESET ? first_of_each_hive(world, plan.sick) : 0;
    for (size_t i = 0; i < world->n_gpus; i++) {
        if (!(firsts & BIT(i)))
            continue;
        _cleanup_free_ char *hive = outlook_list_gpus(world, hive_of(world, i));

        string_list_addf(lines, "Plan: reset %s, once.", hive);
    }
    if (plan.action == REPAIR_REBOOT)
        string_list_addf(lines, "Plan: reboot.");
    else if (terms->may_reboot)
        string_list_addf(lines, "Plan: reboot, if that does not cure it.");
    string_list_addf(lines, "Plan: measure, test where testing is in use, and bring the runners "
                            "back.");
}

static void explain_no_reset(const struct world *world, const struct finding *fault,
                             const struct tried *tried, struct string_list *lines) {
    int index = world_find_gpu(world, fault->gpu);
    const char *obstacle = NULL;

    if (fault->cure != CURE_RESET) {
        string_list_addf(lines, "A reset cannot cure this.");
        return;
    }
    if (world->n_gpus > 0)
        obstacle = find_reset_obstacle(world, &world->gpus[MAX(index, 0)], tried);
    string_list_addf(lines, "The GPU is not reset now: %s.",
                     obstacle ?: "another GPU of its hive forbids that");
}

static void name_next_step(const struct world *world, const struct finding *fault,
                           const struct tried *tried, struct string_list *lines) {
    const char *no_reboot = machine_find_reboot_obstacle(world);

    if (fault->cure == CURE_DRIVER) {
        string_list_addf(lines, "Next step: wait, since the driver is resetting the GPU itself.");
    } else if (fault->cure == CURE_PERSON || tried->reboot) {
        string_list_addf(lines,
                         "Next step: a power cycle or a person, since a reboot %s this. "
                         "`runner-health capture` gathers what the vendor needs.",
                         tried->reboot ? "has not cured" : "cannot cure");
    } else {
        explain_no_reset(world, fault, tried, lines);
        if (no_reboot)
            string_list_addf(lines, "Next step: a reboot, by hand, since %s.", no_reboot);
        else
            string_list_addf(lines, "Next step: a reboot, by `runner-health repair --reboot`.");
    }
}

bool outlook_describe_rest(struct node *node, const struct repair_terms *terms,
                           const struct tried *tried, struct string_list *lines) {
    const struct findings *findings = node_findings(node);
    struct repair_plan plan = outlook_plan(node, terms, tried);
    size_t n_faults = 0;

    FOR_EACH(finding, findings->items, findings->count) {
        if (!repair_covers(finding, terms->gpu) || n_faults++ >= LISTED_MAX)
            continue;
        _cleanup_free_ char *cause = finding_describe(finding);
        bool is_left_to_operator = finding->cure == CURE_NONE || finding->cure == CURE_PERSON;

        string_list_addf(lines, "Not cured: %s", cause);
        if (is_left_to_operator && finding->advice)
            string_list_addf(lines, "  %s", finding->advice);
    }
    if (plan.fault && plan.action == REPAIR_NOTHING)
        name_next_step(node_world(node), plan.fault, tried, lines);
    return n_faults == 0;
}
