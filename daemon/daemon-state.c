/* What the daemon saves, part by part. */
#include "daemon/daemon.h"
#include "daemon/jobs/jobs.h"
#include "daemon/report/orchestrators.h"
#include "daemon/service/reconcile.h"
#include "node/saved.h"

void daemon_save(struct daemon *daemon) {
    struct node *node = daemon->node;

    json_t *state = json_pack("{ss so so so so}", "boot_id", daemon->boot_id, "policy",
                              policy_save(&node->policy), "runners", services_save(daemon), "jobs",
                              jobs_save(daemon), "stuck_probes", sampler_save_stuck(node->sampler));
    json_object_set_new(must(state), "recovery", recovery_save(&daemon->recovery));
    json_object_set_new(state, "remotes", liaisons_save(daemon));
    json_object_set(state, "outages", daemon->outages);
    json_object_set(state, "image_uses", daemon->image_book);
    json_object_set(state, "image_origins", daemon->image_origins);
    node_save_memory(node, state);
    node_wake_at(node, store_update(&daemon->store, state));
}

void daemon_load(struct daemon *daemon, const json_t *state) {
    struct node *node = daemon->node;
    bool same_boot = streq(json_get_string(state, "boot_id"), daemon->boot_id);

    node_load_memory(node, state, same_boot);
    policy_load(&node->policy, json_object_get(state, "policy"));
    services_load(daemon, json_object_get(state, "runners"), same_boot);
    jobs_load(daemon, json_object_get(state, "jobs"), same_boot);
    recovery_load(daemon, json_object_get(state, "recovery"), same_boot);
    liaisons_load(daemon, json_object_get(state, "remotes"));
    daemon->outages = json_copy_object(state, "outages");
    daemon->image_book = json_copy_object(state, "image_uses");
    daemon->image_origins = json_copy_object(state, "image_origins");
    node->resting = daemon->recovery.step != RECOVERY_IDLE;
    if (same_boot)
        sampler_load_stuck(node->sampler, json_object_get(state, "stuck_probes"));
    else
        policy_note_reboot(&node->policy);
}
