#include "node/saved.h"

#include "node/compute/results.h"
#include "node/policy/policy-state.h"
#include "node/world/inventory.h"

/* An ephemeral runner has a new name for each job, so the ledger would grow without end. */
static json_t *save_ledger(struct node *node) {
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        if (check_get(id)->per == PER_RUNNER)
            ledger_forget_gone_runners(&node->ledger, check_name(id), &node->world);
    return ledger_save(&node->ledger);
}

void node_save_hardware(struct node *node, json_t *state) {
    bool is_first = !node->saved;

    node->saved = node->saved ?: must(json_object());
    if (is_first || node->saved_reshape != node->n_reshapes)
        json_object_set_new(node->saved, "inventory", inventory_save(&node->world));
    if (is_first || node->ledger.changed)
        json_object_set_new(node->saved, "ledger", save_ledger(node));
    if (is_first || node->kernel_log.changed)
        json_object_set_new(node->saved, "kernel_log", kernel_log_save(&node->kernel_log));
    if (node->saved_compute != node->world.compute.serial)
        json_object_set_new(node->saved, "compute", compute_save(&node->world.compute));
    node->saved_compute = node->world.compute.serial;
    node->saved_reshape = node->n_reshapes;
    node->ledger.changed = node->kernel_log.changed = false;
    json_object_update(state, node->saved);
}

void node_load_hardware(struct node *node, const json_t *state, bool same_boot) {
    inventory_load(&node->world, json_object_get(state, "inventory"));
    ledger_load(&node->ledger, json_object_get(state, "ledger"), same_boot);
    compute_load(&node->world.compute, json_object_get(state, "compute"), node->options.state_dir);
    if (same_boot)
        kernel_log_load(&node->kernel_log, json_object_get(state, "kernel_log"));
}

void node_save(struct node *node, json_t *state) {
    json_t *runners = must(json_array());

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners)
        json_array_append_new(
            runners, must(json_pack("{ss so sb sb so*}", "name", (*runner)->name, "directory",
                                    json_text((*runner)->id), "docker_seen", (*runner)->docker_seen,
                                    "latched", (*runner)->is_latched, "awaits_test",
                                    (*runner)->awaits_test ? json_true() : NULL)));
    json_object_update_new(state,
                           must(json_pack("{so so so}", "runners", runners, "policy",
                                          policy_save(&node->policy, &node->world), "stuck_probes",
                                          sampler_save_stuck(node->sampler))));
    node_save_hardware(node, state);
}

void node_load(struct node *node, const json_t *state, bool same_boot) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved) {
        struct runner *runner = world_add_runner(&node->world, json_get_string(saved, "directory"),
                                                 json_get_string(saved, "name"));

        runner->docker_seen = json_get_bool(saved, "docker_seen");
        runner->is_latched = json_get_bool(saved, "latched");
        runner->awaits_test = json_get_bool(saved, "awaits_test");
    }
    policy_load(&node->policy, &node->world, json_object_get(state, "policy"));
    node_load_hardware(node, state, same_boot);
    if (same_boot)
        sampler_load_stuck(node->sampler, json_object_get(state, "stuck_probes"));
    else
        policy_note_reboot(&node->policy);
}

size_t node_accept_gpus(struct node *node) {
    static const enum check_id of_inventory[] = {CHECK_gpu_inventory, CHECK_gpu_partition,
                                                 CHECK_gpu_visibility};
    size_t n_latches = 0;

    inventory_accept(&node->world);
    node_reshape(node);
    FOR_EACH(id, of_inventory, ELEMENTSOF(of_inventory)) {
        ledger_clear(&node->ledger, check_name(*id), "");
        n_latches += policy_accept(&node->policy, check_name(*id), &node->world);
    }
    return n_latches;
}

size_t node_clear(struct node *node, const char *check, const char *gpu) {
    int id = check ? check_find(check) : -1;

    ledger_clear(&node->ledger, check, gpu);
    if (!check || id == CHECK_gpu_compute)
        results_forgive(&node->world.compute, gpu);
    if (!check || (id >= 0 && (check_get((enum check_id)id)->traits & TRAIT_KERNEL_LOG)))
        kernel_log_forget(&node->kernel_log, gpu);
    return policy_clear(&node->policy, check, gpu);
}
