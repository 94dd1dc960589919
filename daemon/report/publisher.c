#include "daemon/report/publisher.h"

#include "common/file.h"
#include "common/log.h"
#include "common/product.h"
#include "daemon/report/outages.h"
#include "node/policy/placement.h"
#include "node/sampling/sampler.h"
#include "node/saved.h"
#include "node/view/job-variables.h"

struct publisher {
    struct node *node;
    struct store *store;
    const char *boot_id;
    json_t *runners; /* as last published, by this daemon or an earlier one */
    uint64_t inputs; /* a digest of what `runners` was made from */
};

/* A command that root ran while there was no daemon. It left this note in the published file. */
struct lift {
    enum lifted {
        LIFTED_NOTHING,
        LIFTED_HOLD,
        LIFTED_LATCH,
    } kind;
    char of[MAX(RUNNER_NAME_SIZE, CHECK_NAME_SIZE)]; /* empty for the node, or for all checks */
    uint64_t wall_usec;
};

static const char *const lifted_names[] = {[LIFTED_HOLD] = "hold", [LIFTED_LATCH] = "latch"};

static const struct field lift_fields[] = {
    FIELD_ENUM(struct lift, "kind", kind, lifted_names),
    FIELD(struct lift, "of", of),
    FIELD(struct lift, "usec", wall_usec),
    {0},
};

static struct hold *find_hold(struct world *world, const char *name) {
    struct runner *runner = world_recall_runner(world, name);

    if (!*name)
        return &world->hold;
    return runner ? &runner->hold : world_find_gpu_hold(world, name);
}

/* A hold or a latch that was set after the lift stays, since root cannot have meant it. */
static void carry_out_lift(struct node *node, const struct lift *lift) {
    struct hold *hold = find_hold(node_world(node), lift->of);

    if (lift->kind == LIFTED_LATCH && !node_has_later_latch(node, lift->of, lift->wall_usec))
        node_clear(node, *lift->of ? lift->of : NULL, "");
    else if (lift->kind == LIFTED_HOLD && hold && hold->since_wall_usec <= lift->wall_usec)
        hold->is_set = false;
    else
        return;
    log_info("root lifted the %s%s%s while there was no daemon", lifted_names[lift->kind],
             *lift->of ? " of " : "", lift->of);
}

struct publisher *publisher_new(struct node *node, struct store *store, const char *boot_id) {
    _cleanup_json_ json_t *earlier = store_read(store);
    struct publisher publisher = {
        .node = node,
        .store = store,
        .boot_id = boot_id,
        .runners = json_incref(json_object_get(earlier, "runners")),
    };
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(earlier, "lifted"), i, item) {
        struct lift lift = {0};

        fields_read(lift_fields, &lift, item);
        carry_out_lift(node, &lift);
    }
    return xmemdup(&publisher, sizeof(publisher));
}

void publisher_free(struct publisher *publisher) {
    if (publisher)
        json_decref(publisher->runners);
    free(publisher);
}

static json_t *describe_runner(struct node *node, struct runner *runner) {
    static const char *const masks[] = {ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE};
    struct subject subject = subject_of_runner(node_world(node), runner);
    _cleanup_free_ char *workspace = runner_workspace(&subject);
    json_t *entry =
        must(json_pack("{so so so s{}}", "directory", json_text(runner->id), "workspace",
                       json_text(workspace), "unit", json_text(runner->unit.name), "masks"));

    /* Containers of one image all have the same paths, so a hook tells them apart by this name. */
    if (runner_is_in_container(runner))
        json_object_set_new(
            entry, "agent",
            json_text(last_runner_files(&subject) ? last_runner_files(&subject)->agent_name : ""));
    if (!runner->is_known || !node_world(node)->live_known)
        return entry;
    FOR_EACH(name, masks, ELEMENTSOF(masks))
        json_object_set_new(json_object_get(entry, "masks"), *name,
                            json_text(variables_get(&runner->variables, *name) ?: ""));
    json_object_set_new(entry, "env",
                        runner_is_tended(runner) ? job_variables(node, runner, false)
                                                 : json_object());
    json_object_set_new(entry, "container_env", job_container_variables(node, runner));
    return entry;
}

/* A runner keeps its earlier entry until we can see both the runner and the GPUs again. */
static json_t *describe_runners(const struct publisher *publisher) {
    struct node *node = publisher->node;
    json_t *runners = must(json_array());

    FOR_EACH(each, node_world(node)->runners, node_world(node)->n_runners) {
        struct runner *runner = *each;

        if (!runner_is_swept(runner))
            continue;
        json_t *earlier = json_array_find(publisher->runners, "directory", runner->id),
               *entry = earlier && (!runner->is_known || !node_world(node)->live_known ||
                                    runner_is_out_of_sight(runner))
                            ? json_copy(earlier)
                            : describe_runner(node, runner);

        json_object_set_new(entry, "name", json_text(runner->name));
        json_array_append_new(runners, entry);
    }
    return runners;
}

/* Returns the new item, which the list owns. */
static json_t *add_obstacle(json_t *list, const char *runner, const struct obstacle *obstacle) {
    json_t *item = must(json_pack("{ss ss ss so}", "runner", runner, "kind", obstacle->kind, "of",
                                  obstacle->of, "cause", json_text(obstacle->cause ?: "")));

    json_array_append_new(list, item);
    return item;
}

static void add_obstacles(json_t *list, struct node *node, const struct runner *runner) {
    size_t count;

    if (node_placement(node, runner)->side != SIDE_OUT)
        return;
    _cleanup_free_ struct obstacle *obstacles =
        placement_list_obstacles(node_world(node), node_findings(node), runner, &count);
    FOR_EACH(obstacle, obstacles, count) {
        add_obstacle(list, runner ? runner->name : "", obstacle);
        free(obstacle->cause);
    }
}

static bool is_of_other_gpu(const struct world *world, const struct kfd_node *logical) {
    FOR_EACH(live, world->live.nodes, world->live.count)
        if (live->render_minor == logical->render_minor)
            return !streq(live->address, logical->address);
    return false;
}

/* A GPU that KFD has lost keeps the render nodes that it had, since a pod may still have those.
 * Once the driver has been loaded anew, they may be another GPU's. */
static json_t *list_render_minors(const struct world *world, const struct obstacle *obstacle) {
    int gpu = world_find_gpu(world, obstacle->gpu);
    const struct topology *topology =
        gpu >= 0 && world->gpus[gpu].node ? &world->live : &world->remembered;
    json_t *minors = must(json_array());

    FOR_EACH(logical, topology->nodes, topology->count)
        if (streq(logical->address, obstacle->gpu) && !is_of_other_gpu(world, logical) &&
            (!obstacle->partitions || (obstacle->partitions & BIT(logical->partition))))
            json_array_append_new(minors, json_integer(logical->render_minor));
    return minors;
}

/* A pod may start while the daemon is away, so its obstacles go by render node and not by name. */
static void add_pod_obstacles(json_t *list, struct node *node) {
    size_t count;
    _cleanup_free_ struct obstacle *obstacles =
        placement_list_pod_obstacles(node_world(node), node_findings(node), &count);

    FOR_EACH(obstacle, obstacles, count) {
        json_t *item = add_obstacle(list, PUBLIC_ANY_POD, obstacle);

        if (obstacle->gpu)
            json_object_set_new(item, "render_minors",
                                list_render_minors(node_world(node), obstacle));
        free(obstacle->cause);
    }
}

/* Working out every runner's variables is too slow for each pass, so it is done only when this
 * digest changes. */
static uint64_t digest_inputs(struct node *node) {
    uint64_t digest =
        node_shape_version(node) * 31 + sample_version(node_world(node)->samples[PROBE_rocm]);

    FOR_EACH(runner, node_world(node)->runners, node_world(node)->n_runners)
        digest = digest * 31 + sample_version((*runner)->samples[PROBE_gpu_access]);
    return digest;
}

void publisher_update(struct publisher *publisher) {
    struct node *node = publisher->node;

    if (!node_is_ready(node) || !node_is_settled(node))
        return;
    json_t *content = json_copy(store_content(publisher->store)) ?: must(json_object()),
           *obstacles = must(json_array());

    if (digest_inputs(node) != publisher->inputs) {
        json_t *runners = describe_runners(publisher);

        json_decref(publisher->runners);
        publisher->runners = runners;
        publisher->inputs = digest_inputs(node);
        json_object_update_new(content, json_pack("{ss so sO}", "boot_id", publisher->boot_id,
                                                  "config", config_save(node_config(node), false),
                                                  "runners", runners));
    }
    add_obstacles(obstacles, node, NULL);
    FOR_EACH(runner, node_world(node)->runners, node_world(node)->n_runners)
        if (runner_is_swept(*runner))
            add_obstacles(obstacles, node, *runner);
    if (node_world(node)->settings->kubernetes.pods)
        add_pod_obstacles(obstacles, node);
    json_object_set_new(content, "obstacles", obstacles);
    node_save_hardware(node, content);
    /* Every user can read this file, but not every user may read the kernel's log. */
    json_object_del(content, "kernel_log");
    store_update(publisher->store, content);
}

/* As much of a saved hold or latch as salvaging needs. */
struct saved_obstacle {
    char runner[RUNNER_NAME_SIZE], check[CHECK_NAME_SIZE];
    enum {
        LATCH_LASTS,
        LATCH_HAS_ENDED
    } latch;
};

static struct saved_obstacle read_saved_obstacle(const json_t *item) {
    static const char *const latch_names[] = {[LATCH_HAS_ENDED] = "ended"};
    static const struct field fields[] = {
        FIELD(struct saved_obstacle, "runner", runner),
        FIELD(struct saved_obstacle, "check", check),
        FIELD_ENUM(struct saved_obstacle, "latch", latch, latch_names),
        {0},
    };
    struct saved_obstacle saved = {0};

    fields_read(fields, &saved, item);
    return saved;
}

/* The config may be what keeps the daemon from starting, so we go by the runner's saved outage. If
 * that was enforced, the mode and `ignore` have been taken into account already. */
static void salvage_runner(json_t *list, const json_t *state, const char *runner) {
    const json_t *policy = json_object_get(state, "policy"), *item;
    struct outage outage = {0};
    size_t i;

    fields_read(outage_fields, &outage, json_object_get(json_object_get(state, "outages"), runner));

    _cleanup_free_ char *cause = outage.cause;
    if (!outage.is_enforced)
        return;
    json_array_foreach(json_object_get(policy, "holds"), i, item) {
        struct saved_obstacle hold = read_saved_obstacle(item);

        if (!*hold.runner || streq(hold.runner, runner))
            add_obstacle(list, runner,
                         &(struct obstacle){.kind = "hold", .of = hold.runner, .cause = cause});
    }
    json_array_foreach(json_object_get(policy, "latches"), i, item) {
        struct saved_obstacle latch = read_saved_obstacle(item);

        if (streq(latch.check, outage.check) && latch.latch == LATCH_LASTS)
            add_obstacle(list, runner,
                         &(struct obstacle){.kind = "latch", .of = latch.check, .cause = cause});
    }
}

void salvage_obstacles(const char *state_folder, const char *socket_path) {
    _cleanup_free_ char *state_path = xasprintf("%s/" STATE_FILE, state_folder),
                        *lasting = xasprintf("%s/" PUBLIC_FILE, state_folder),
                        *beside_socket = xasprintf("%s" PUBLIC_SUFFIX, socket_path);
    _cleanup_json_ json_t *state = NULL, *runners = json_array(), *obstacles = json_array();
    const json_t *runner;
    size_t i;

    if (access(lasting, F_OK) == 0 || state_read(state_path, &state) < 0)
        return;
    json_array_foreach(json_object_get(state, "runners"), i, runner) {
        const char *name = json_get_string(runner, "name");

        json_array_append_new(
            runners, json_pack("{ss so}", "name", name, "workspace",
                               json_textf("%s/_work", json_get_string(runner, "directory"))));
        salvage_runner(obstacles, state, name);
    }
    if (json_array_size(obstacles) == 0)
        return;

    _cleanup_json_ json_t *published = json_pack("{si sO sO}", "version", STATE_VERSION, "runners",
                                                 runners, "obstacles", obstacles);
    state_write(lasting, published, 0644);
    state_write(beside_socket, published, 0644);
}
