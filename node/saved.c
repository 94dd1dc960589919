#include "node/saved.h"

#include "node/inventory.h"

void node_save_memory(struct node *node, json_t *state) {
    bool is_first = !node->saved;

    node->saved = node->saved ?: must(json_object());
    if (is_first || node->saved_reshape != node->n_reshapes)
        json_object_set_new(node->saved, "inventory", inventory_save(&node->world));
    if (is_first || node->ledger.changed)
        json_object_set_new(node->saved, "ledger", ledger_save(&node->ledger));
    if (is_first || node->kernel_log.changed)
        json_object_set_new(node->saved, "kernel_log", kernel_log_save(&node->kernel_log));
    node->saved_reshape = node->n_reshapes;
    node->ledger.changed = node->kernel_log.changed = false;
    json_object_update(state, node->saved);
}

void node_load_memory(struct node *node, const json_t *state, bool same_boot) {
    inventory_load(&node->world, json_object_get(state, "inventory"));
    ledger_load(&node->ledger, json_object_get(state, "ledger"), same_boot);
    if (same_boot)
        kernel_log_load(&node->kernel_log, json_object_get(state, "kernel_log"));
}

size_t node_clear(struct node *node, const char *check) {
    ledger_clear(&node->ledger, check);
    if (!check || streq(check, check_name(CHECK_gpu_kernel)))
        kernel_log_forget(&node->kernel_log);
    return policy_clear(&node->policy, check);
}
