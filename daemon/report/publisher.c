#include "daemon/report/publisher.h"

#include "node/job-variables.h"
#include "node/saved.h"

void publisher_init(struct publisher *publisher, const struct store *of_state,
                    const char *socket_path) {
    store_init_public(&publisher->store, of_state, socket_path);
    _cleanup_json_ json_t *earlier = store_peek(&publisher->store);

    publisher->store.serial = json_get_u64(earlier, "serial");
    publisher->runners = json_incref(json_object_get(earlier, "runners"));
}

static json_t *describe_runner(struct node *node, struct runner *runner) {
    static const char *const masks[] = {ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE};
    struct subject subject = subject_of_runner(&node->world, runner);
    _cleanup_free_ char *workspace = runner_workspace(&subject);
    json_t *own_masks = json_object();

    FOR_EACH(name, masks, ELEMENTSOF(masks))
        json_object_set_new(own_masks, *name,
                            json_text(variables_get(&runner->variables, *name) ?: ""));
    return must(
        json_pack("{ss so so so so}", "name", runner->name, "workspace", json_text(workspace),
                  "masks", own_masks, "env",
                  runner_is_enforced(runner) ? job_variables(node, runner, false) : json_object(),
                  "container_env", job_container_variables(node, runner)));
}

/* What an earlier daemon knew of a runner stands until this one knows better. */
static json_t *describe_runners(const struct publisher *publisher, struct node *node) {
    json_t *runners = must(json_array());

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        struct runner *runner = *each;

        if (!runner_is_swept(runner))
            continue;
        if (runner->is_known && node->world.live_known)
            json_array_append_new(runners, describe_runner(node, runner));
        else
            json_array_append(runners, json_array_find(publisher->runners, "name", runner->name));
    }
    return runners;
}

static uint64_t digest_inputs(const struct node *node) {
    uint64_t digest = node->n_reshapes * 31 + sample_version(node->world.samples[PROBE_rocm]);

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        digest = digest * 31 + sample_version((*runner)->samples[PROBE_gpu_access]);
    return digest;
}

void publisher_update(struct publisher *publisher, struct node *node, const char *boot_id) {
    json_t *content =
        must(publisher->store.state ? json_copy(publisher->store.state) : json_object());
    uint64_t inputs = digest_inputs(node);

    if (inputs != publisher->inputs) {
        json_t *runners = describe_runners(publisher, node);

        json_decref(publisher->runners);
        publisher->runners = runners;
        publisher->inputs = inputs;
        json_object_update_new(content,
                               json_pack("{ss so sO}", "boot_id", boot_id, "config",
                                         config_save_public(node->config), "runners", runners));
    }
    node_save_memory(node, content);
    /* The kernel's log is not open to every user. */
    json_object_del(content, "kernel_log");
    node_wake_at(node, store_update(&publisher->store, content));
}

void publisher_done(struct publisher *publisher) {
    if (publisher->store.n_copies > 0)
        store_done(&publisher->store);
    json_decref(publisher->runners);
}
