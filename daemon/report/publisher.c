#include "daemon/report/publisher.h"

#include "common/log.h"
#include "node/policy/placement.h"
#include "node/saved.h"
#include "node/view/job-variables.h"

struct publisher {
    struct node *node;
    struct store *store;
    const char *boot_id;
    json_t *runners; /* as last published, by this daemon or an earlier one */
    uint64_t inputs;
};

/* What was set after a lift is not what root meant. */
static bool has_later_latch(const struct policy *policy, const char *check, uint64_t wall_usec) {
    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->latch && track->since_wall_usec > wall_usec &&
            (!*check || streq(track->check, check)))
            return true;
    return false;
}

static void carry_out_lift(struct node *node, const json_t *lift) {
    const char *kind = json_get_string(lift, "kind"), *name = json_get_string(lift, "of");
    struct runner *runner = world_recall_runner(&node->world, name);
    struct hold *hold = !*name   ? &node->world.hold
                        : runner ? &runner->hold
                                 : world_find_gpu_hold(&node->world, name);
    uint64_t wall_usec = json_get_u64(lift, "usec");

    if (streq(kind, "latch") && !has_later_latch(&node->policy, name, wall_usec))
        node_clear(node, *name ? name : NULL, "");
    else if (streq(kind, "hold") && hold && hold->since_wall_usec <= wall_usec)
        hold->is_set = false;
    else
        return;
    log_info("root lifted the %s%s%s while there was no daemon", kind, *name ? " of " : "", name);
}

struct publisher *publisher_new(struct node *node, struct store *store, const char *boot_id) {
    _cleanup_json_ json_t *earlier = store_read(store);
    const json_t *lift;
    size_t i;

    json_array_foreach(json_object_get(earlier, "lifted"), i, lift)
        carry_out_lift(node, lift);
    return xmemdup(
        &(struct publisher){node, store, boot_id, json_incref(json_object_get(earlier, "runners"))},
        sizeof(struct publisher));
}

void publisher_free(struct publisher *publisher) {
    if (publisher)
        json_decref(publisher->runners);
    free(publisher);
}

static json_t *describe_runner(struct node *node, struct runner *runner) {
    static const char *const masks[] = {ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE};
    struct subject subject = subject_of_runner(&node->world, runner);
    _cleanup_free_ char *workspace = runner_workspace(&subject);
    json_t *entry =
        must(json_pack("{so so so s{}}", "directory", json_text(runner->id), "workspace",
                       json_text(workspace), "unit", json_text(runner->unit.name), "masks"));

    /* Containers of one image have the same paths. */
    if (runner_is_in_container(runner))
        json_object_set_new(
            entry, "agent",
            json_text(last_runner_files(&subject) ? last_runner_files(&subject)->agent_name : ""));
    if (!runner->is_known || !node->world.live_known)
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

/* What an earlier daemon knew of a runner stands until this one knows better. */
static json_t *describe_runners(const struct publisher *publisher) {
    struct node *node = publisher->node;
    json_t *runners = must(json_array());

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        struct runner *runner = *each;

        if (!runner_is_swept(runner))
            continue;
        json_t *earlier = json_array_find(publisher->runners, "directory", runner->id),
               *entry = earlier && (!runner->is_known || !node->world.live_known ||
                                    runner_is_out_of_sight(runner))
                            ? json_copy(earlier)
                            : describe_runner(node, runner);

        json_object_set_new(entry, "name", json_text(runner->name));
        json_array_append_new(runners, entry);
    }
    return runners;
}

static void add_obstacles(json_t *list, struct node *node, const struct runner *runner) {
    size_t count;

    if (node_placement(node, runner)->side != SIDE_OUT)
        return;
    _cleanup_free_ struct obstacle *obstacles =
        placement_list_obstacles(node_world(node), node_findings(node), runner, &count);
    FOR_EACH(obstacle, obstacles, count) {
        json_array_append_new(list, json_pack("{ss ss ss so}", "runner", runner ? runner->name : "",
                                              "kind", obstacle->kind, "of", obstacle->of, "cause",
                                              json_text(obstacle->cause)));
        free(obstacle->cause);
    }
}

static uint64_t digest_inputs(const struct node *node) {
    uint64_t digest = node->n_reshapes * 31 + sample_version(node->world.samples[PROBE_rocm]);

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        digest = digest * 31 + sample_version((*runner)->samples[PROBE_gpu_access]);
    return digest;
}

void publisher_update(struct publisher *publisher) {
    struct node *node = publisher->node;

    if (!node->is_ready || node->must_reshape)
        return;
    json_t *content = json_copy(store_content(publisher->store)) ?: must(json_object()),
           *obstacles = must(json_array());

    if (digest_inputs(node) != publisher->inputs) {
        json_t *runners = describe_runners(publisher);

        json_decref(publisher->runners);
        publisher->runners = runners;
        publisher->inputs = digest_inputs(node);
        json_object_update_new(content,
                               json_pack("{ss so sO}", "boot_id", publisher->boot_id, "config",
                                         config_save(node->config, false), "runners", runners));
    }
    add_obstacles(obstacles, node, NULL);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (runner_is_swept(*runner))
            add_obstacles(obstacles, node, *runner);
    json_object_set_new(content, "obstacles", obstacles);
    node_save_hardware(node, content);
    /* The kernel's log is not open to every user. */
    json_object_del(content, "kernel_log");
    store_update(publisher->store, content);
}
