#include "node/saved.h"

#include "common/fields.h"
#include "node/compute/container-tests.h"
#include "node/compute/results.h"
#include "node/policy/policy-state.h"
#include "node/policy/remember.h"
#include "node/private.h"
#include "node/storage/state.h"
#include "node/world/inventory.h"

/* Every pass saves the state, so these large parts are converted again only after a change. */
struct hardware_json {
    json_t *object;
    json_t *job_memory;                  /* apart from the rest, which any user may read */
    uint64_t n_reshapes, compute_serial; /* as of the last conversion */
};

static const struct field container_test_fields[] = {
    FIELD_HEX(struct container_test, "engine", engine_digest),
    FIELD(struct container_test, "proven", proven_steps, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct container_test, "doubted", doubted_steps, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct container_test, "failed", failure_counts, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct container_test, "owed", is_owed, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct container_test, "may_have_left", may_have_left, .flags = FIELD_OMIT_EMPTY),
    {0},
};

/* What the node adds to each entry of "runners", beside the name and the id. */
static const struct field runner_fields[] = {
    FIELD(struct runner, "docker_seen", docker_seen),
    FIELD(struct runner, "latched", is_latched),
    FIELD(struct runner, "awaits_test", awaits_test, .flags = FIELD_OMIT_EMPTY),
    FIELD_STRUCT(struct runner, "container_test", container_test, container_test_fields),
    {0},
};

/* An ephemeral runner has a new name for each job, so the ledger would grow without end. */
static json_t *save_ledger(struct node *node) {
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        if (check_get(id)->per == PER_RUNNER)
            ledger_forget_gone_runners(&node->ledger, check_name(id), &node->world);
    return ledger_save(&node->ledger);
}

void node_save_hardware(struct node *node, json_t *state) {
    bool is_first = !node->hardware_json;

    if (is_first) {
        node->hardware_json = xcalloc(1, sizeof(*node->hardware_json));
        node->hardware_json->object = must(json_object());
    }
    struct hardware_json *last = node->hardware_json;

    if (is_first || last->n_reshapes != node->n_reshapes)
        json_object_set_new(last->object, "inventory", inventory_save(&node->world));
    if (is_first || node->ledger.changed)
        json_object_set_new(last->object, "ledger", save_ledger(node));
    if (is_first || node->kernel_log.changed)
        json_object_set_new(last->object, "kernel_log", kernel_log_save(&node->kernel_log));
    if (last->compute_serial != node->world.compute.serial)
        json_object_set_new(last->object, "compute", compute_save(&node->world.compute));
    last->compute_serial = node->world.compute.serial;
    last->n_reshapes = node->n_reshapes;
    node->ledger.changed = node->kernel_log.changed = false;
    json_object_update(state, last->object);
}

void hardware_json_free(struct hardware_json *json) {
    if (!json)
        return;
    json_decref(json->object);
    json_decref(json->job_memory);
    free(json);
}

void node_load_hardware(struct node *node, const json_t *state, bool same_boot) {
    inventory_load(&node->world, json_object_get(state, "inventory"));
    ledger_load(&node->ledger, json_object_get(state, "ledger"), same_boot);
    compute_load(&node->world.compute, json_object_get(state, "compute"), node->options.state_dir);
    fields_read(job_memory_fields, &node->world.memory, json_object_get(state, "job_memory"));
    if (same_boot)
        kernel_log_load(&node->kernel_log, json_object_get(state, "kernel_log"));
}

static json_t *save_job_memory(struct node *node) {
    json_t **last = &node->hardware_json->job_memory;

    if (!*last || node->world.memory.changed) {
        json_decref(*last);
        *last = fields_write(job_memory_fields, &node->world.memory);
    }
    node->world.memory.changed = false;
    return json_incref(*last);
}

void node_save(struct node *node, json_t *state) {
    json_t *runners = must(json_array());

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners) {
        json_t *entry = must(
            json_pack("{ss so}", "name", (*runner)->name, "directory", json_text((*runner)->id)));

        fields_write_into(entry, runner_fields, *runner);
        json_array_append_new(runners, entry);
    }
    json_object_update_new(state,
                           must(json_pack("{so so so}", "runners", runners, "policy",
                                          policy_save(&node->policy, &node->world), "stuck_probes",
                                          sampler_save_stuck(node->sampler))));
    json_object_set_new(state, STATE_IDENTITIES_KEY, identities_save(node));
    node_save_hardware(node, state);
    json_object_set_new(state, "job_memory", save_job_memory(node));
}

void node_load(struct node *node, const json_t *state, bool same_boot) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved) {
        struct runner *runner = world_add_runner(&node->world, json_get_string(saved, "directory"),
                                                 json_get_string(saved, "name"));

        fields_read(runner_fields, runner, saved);
        runner->container_test.is_owed |= runner->container_test.failure_counts;
    }
    policy_load(&node->policy, &node->world, json_object_get(state, "policy"));
    identities_load(node, json_object_get(state, STATE_IDENTITIES_KEY));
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
    identities_accept(node);
    return n_latches;
}

size_t node_clear(struct node *node, const char *check, const char *gpu) {
    int id = check ? check_find(check) : -1;

    ledger_clear(&node->ledger, check, gpu);
    if (!check || id == CHECK_gpu_compute)
        results_forgive(&node->world.compute, gpu);
    if (!check || id == CHECK_gpu_hangs)
        forget_runs_of_gpu(&node->world, gpu);
    if ((!check || id == CHECK_docker_container) && !*gpu)
        container_tests_clear(node, check != NULL);
    if ((!check || id == CHECK_runner_results) && !*gpu)
        forget_runs_of_runners(&node->world);
    if (!check || (id >= 0 && (check_get((enum check_id)id)->traits & TRAIT_KERNEL_LOG)))
        kernel_log_forget(&node->kernel_log, gpu);
    return policy_clear(&node->policy, check, gpu);
}

bool node_has_later_latch(const struct node *node, const char *check, uint64_t wall_usec) {
    FOR_EACH(track, node->policy.tracks, node->policy.n_tracks)
        if (track->latch && track->since_wall_usec > wall_usec &&
            (!*check || streq(track->check, check)))
            return true;
    return false;
}
